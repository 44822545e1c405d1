"""OWL-ViT's published files, and their tensors under our names."""

import dataclasses
import functools
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import cv2
import numpy as np
import paddle
import safetensors
from paddle import nn

from paddlekit.nn.layers import use_tuned_layers
from paddlekit.weights.pretrained import Weights
from paddlekit.weights.renaming import Rules, renamed
from paddlekit.weights.state import State
from paddlekit.weights.training_data import TrainingData

_Layer = TypeVar("_Layer", bound=nn.Layer)

_TEXT = "owlvit.text_"
_UNUSED = r"owlvit\.(logit_scale|visual_projection)|.*position_ids"
_FROM_TRANSFORMERS: Rules = (
    (r"^owlvit\.(vision|text)_model\.", ""),
    (r"^embeddings\.class_embedding", "token"),
    (r"^embeddings\.patch_embedding", "patches"),
    (r"^embeddings\.position_embedding\.weight", "positions"),
    (r"^embeddings\.token_embedding\.weight", "vocabulary"),
    (r"^encoder\.layers\.", "blocks."),
    (r"\.self_attn\.q_proj\.", ".query."),
    (r"\.self_attn\.k_proj\.", ".key."),
    (r"\.self_attn\.v_proj\.", ".value."),
    (r"\.self_attn\.out_proj\.", ".mix."),
    (r"\.mlp\.fc1\.", ".widen."),
    (r"\.mlp\.fc2\.", ".narrow."),
    (r"\.layer_norm1\.", ".norm_before."),
    (r"\.layer_norm2\.", ".norm_after."),
    (r"^pre_layernorm\.", "first_norm."),
    (r"^(post_layernorm|final_layer_norm)\.", "last_norm."),
    (r"^layer_norm\.", "merged_norm."),
    (r"^box_head\.dense(\d)\.", r"boxes.layers.\1."),
    (r"^(class_head\.dense0|owlvit\.text_projection)\.", "embed."),
    (r"^class_head\.logit_", ""),
)


def _converted(state: State, biased: str) -> State:
    """Our dense layers all have a bias, so the one that is published without gets zeros."""
    ours = renamed(state, _FROM_TRANSFORMERS, _UNUSED)
    for name, array in ours.items():
        if name.endswith(".weight") and array.ndim > 1:  # NumPy transposes far more slowly
            ours[name] = cv2.transpose(array.reshape(len(array), -1))
    return {**ours, f"{biased}.bias": np.zeros_like(ours[f"{biased}.weight"][0])}


def image_state(state: State) -> State:
    ours = _converted({n: a for n, a in state.items() if not n.startswith(_TEXT)}, "patches")
    return {**ours, "token": ours["token"].reshape(1, 1, -1)}


def text_state(state: State) -> State:
    return _converted({n: a for n, a in state.items() if n.startswith(_TEXT)}, "embed")


WEIGHTS = Weights(
    "google/owlvit-base-patch32",
    "Apache-2.0",
    image_state,
    mean=(0.48145466, 0.4578275, 0.40821073),
    std=(0.26862954, 0.26130258, 0.27577711),
    revision="cbc355fb364588351c5d51c7f74465e8e7ec6f72",
    sha256="4dbe0399f0b7d7c8dddf1535a98769cc30743bebc877aea681998c8d984ce52b",
    data=TrainingData("CLIP's web images, then detection sets", "not all published"),
    resumable=True,
    sizing=({"SmoothResize": {"size": [768, 768], "interp": "CUBIC"}},),
)
VOCABULARY = dataclasses.replace(
    WEIGHTS,
    file="vocab.json",
    sha256="e089ad92ba36837a0d31433e555c8f45fe601ab5c221d4f607ded32d9f7a4349",
)
MERGES = dataclasses.replace(
    WEIGHTS,
    file="merges.txt",
    sha256="9fd691f7c8039210e0fced15865466c65820d09b63988b0174bfe25de299051a",
)


@functools.cache
def _checked_file() -> Path:
    return WEIGHTS.fetch()


def read_tower(is_text: bool) -> State:
    """Read one tower's tensors, and leave the other's on the disk."""
    with safetensors.safe_open(_checked_file(), "numpy") as file:
        names = [name for name in file.keys() if name.startswith(_TEXT) == is_text]  # noqa: SIM118
        state = {name: file.get_tensor(name) for name in names}
    return text_state(state) if is_text else image_state(state)


def filled(build: Callable[[], _Layer], state: State) -> _Layer:
    """Build a layer on the CPU with these tensors, without the seconds that random ones take."""
    with paddle.LazyGuard():
        layer = build()
    for name, parameter in layer.named_parameters():
        assert list(state[name].shape) == parameter.shape, name
        parameter.get_tensor().set(state[name], paddle.CPUPlace())
    use_tuned_layers(layer)
    return layer
