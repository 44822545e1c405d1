"""A tiny OWL-ViT with generated weights under transformers' names, and inputs for it."""

import functools
import string
import zlib

import numpy as np

WIDTH, TEXT_WIDTH, LAYERS, SIDE, PATCH, TOKENS = 32, 128, 2, 64, 16, 24
_LETTERS = string.ascii_lowercase + string.digits
_PIECES = [*_LETTERS, *(f"{letter}</w>" for letter in _LETTERS), "<|startoftext|>", "<|endoftext|>"]
VOCABULARY = {piece: number for number, piece in enumerate(["!", *_PIECES])}
ROWS = [[73, 3, 1, 56, 74], [73, 9, 74], [73, 4, 15, 43, 74]]
"""Three texts as tokens."""


def _shapes():
    def dense(name, inputs, outputs):
        return {f"{name}.weight": (outputs, inputs), f"{name}.bias": (outputs,)}

    def norm(name, width):
        return {f"{name}.weight": (width,), f"{name}.bias": (width,)}

    vision, text = "owlvit.vision_model", "owlvit.text_model"
    shapes = {
        f"{vision}.embeddings.class_embedding": (WIDTH,),
        f"{vision}.embeddings.patch_embedding.weight": (WIDTH, 3, PATCH, PATCH),
        f"{vision}.embeddings.position_embedding.weight": ((SIDE // PATCH) ** 2 + 1, WIDTH),
        f"{text}.embeddings.token_embedding.weight": (len(VOCABULARY), TEXT_WIDTH),
        f"{text}.embeddings.position_embedding.weight": (TOKENS, TEXT_WIDTH),
        "owlvit.text_projection.weight": (TEXT_WIDTH, TEXT_WIDTH),
        "owlvit.visual_projection.weight": (TEXT_WIDTH, WIDTH),
        "owlvit.logit_scale": (),
        **norm(f"{text}.final_layer_norm", TEXT_WIDTH),
        **dense("class_head.dense0", WIDTH, TEXT_WIDTH),
    }
    for name in (f"{vision}.pre_layernorm", f"{vision}.post_layernorm", "layer_norm"):
        shapes |= norm(name, WIDTH)
    for name in ("class_head.logit_shift", "class_head.logit_scale"):
        shapes |= dense(name, WIDTH, 1)
    for number, outputs in enumerate([WIDTH, WIDTH, 4]):
        shapes |= dense(f"box_head.dense{number}", WIDTH, outputs)
    for tower, width in ((vision, WIDTH), (text, TEXT_WIDTH)):
        for layer in (f"{tower}.encoder.layers.{number}" for number in range(LAYERS)):
            for part in ("q", "k", "v", "out"):
                shapes |= dense(f"{layer}.self_attn.{part}_proj", width, width)
            shapes |= norm(f"{layer}.layer_norm1", width) | norm(f"{layer}.layer_norm2", width)
            shapes |= dense(f"{layer}.mlp.fc1", width, 4 * width)
            shapes |= dense(f"{layer}.mlp.fc2", 4 * width, width)
    return shapes


@functools.cache
def tiny_state():
    """RandomState gives the same numbers in every version of NumPy, as the stored outputs need."""
    state = {}
    for name, shape in _shapes().items():
        values = np.random.RandomState(zlib.crc32(name.encode())).normal(size=shape)
        spread = np.prod(shape[1:]) ** -0.5 if len(shape) > 1 else 0.2
        is_gain = "norm" in name and name.endswith("weight")
        state[name] = np.asarray(values * spread + is_gain, np.float32)
    return state


def tiny_images():
    return np.random.RandomState(0).normal(size=(2, 3, SIDE, SIDE)).astype(np.float32)


def scores_of(logits):
    """Our scores for transformers' logits. A box's best class keeps its own."""
    return 1 / (1 + np.exp(0.5 * logits.max(axis=-1, keepdims=True) - 1.5 * logits))


def make_tiny(monkeypatch):
    """Put the tiny model in place of the published one."""
    from paddlekit.tasks.det.owlvit import building, network, published, text

    def read_tower(is_text):
        return (published.text_state if is_text else published.image_state)(tiny_state())

    shape = network.Shape(SIDE, PATCH, WIDTH, LAYERS, 2, TEXT_WIDTH)
    monkeypatch.setattr(published, "read_tower", read_tower)
    monkeypatch.setattr(text, "published_tokenizer", lambda: text.tokenizer_of(VOCABULARY, []))
    monkeypatch.setattr(building, "Shape", lambda: shape)
