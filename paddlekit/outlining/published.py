"""SAM 2.1's four sizes, their published files, and how those map to our network."""

import numpy as np

from paddlekit.outlining.hiera import Config
from paddlekit.weights.pretrained import Weights
from paddlekit.weights.renaming import Rules, renamed
from paddlekit.weights.state import State
from paddlekit.weights.training_data import TrainingData

_FOR_VIDEO_OR_MASK_PROMPTS = (
    r"memory_|mask_downsample|object_pointer|temporal_|occlusion_|no_memory_pos|no_object_"
    r"|prompt_encoder\.(mask_embed|shared_embedding)|mask_decoder\.pred_obj_score_head"
)
_PROJECTIONS = {"q": "query", "k": "key", "v": "value", "o": "mix"}
_RULES: Rules = (
    (r"^vision_encoder\.backbone\.", "encoder."),
    (r"patch_embed\.projection", "stem"),
    (r"pos_embed_window", "window_positions"),
    (r"pos_embed$", "positions"),
    (r"(blocks\.\d+)\.layer_norm1", r"\1.norm_before"),
    (r"(blocks\.\d+)\.layer_norm2", r"\1.norm_after"),
    (r"(blocks\.\d+)\.proj\.", r"\1.shortcut."),
    (r"(blocks\.\d+)\.attn\.proj", r"\1.mix"),
    (r"(blocks\.\d+)\.mlp\.proj_in", r"\1.widen"),
    (r"(blocks\.\d+)\.mlp\.proj_out", r"\1.narrow"),
    (r"^vision_encoder\.neck\.convs\.(\d)", lambda m: f"encoder.laterals.{3 - int(m[1])}"),
    (r"^shared_image_embedding\.positional_embedding", "decoder.frequencies"),
    (r"^mask_decoder\.(transformer\.)?", "decoder."),
    (r"\.self_attn\.", ".among_tokens."),
    (r"\.layer_norm1\.", ".among_tokens.norm."),
    (r"\.cross_attn_token_to_image\.", ".to_image."),
    (r"\.layer_norm2\.", ".to_image.norm."),
    (r"\.mlp\.proj_in\.", ".feed_forward.dense.layers.0."),
    (r"\.mlp\.proj_out\.", ".feed_forward.dense.layers.1."),
    (r"\.layer_norm3\.", ".feed_forward.norm."),
    (r"\.cross_attn_image_to_token\.", ".to_tokens."),
    (r"\.layer_norm4\.", ".to_tokens.norm."),
    (r"\.final_attn_token_to_image\.", ".last_look."),
    (r"\.layer_norm_final_attn\.", ".last_look.norm."),
    (r"\.([qkvo])_proj\.", lambda m: f".{_PROJECTIONS[m[1]]}."),
    (r"\.upscale_layer_norm\.", ".halves_norm."),
    (r"\.output_hypernetworks_mlps\.", ".mask_heads."),
    (r"\.iou_prediction_head\.", ".iou_head."),
    (r"(mask_heads\.\d|iou_head)\.layers\.0\.", r"\1.layers.1."),
    (r"\.proj_in\.", ".layers.0."),
    (r"\.proj_out\.", ".layers.2."),
)


def from_transformers(state: State) -> State:
    """Raises KeyError for a file of another network."""
    ours = renamed(state, _RULES, unused=_FOR_VIDEO_OR_MASK_PROMPTS)

    def joined(*names: str) -> np.ndarray:
        return np.concatenate([ours.pop(f"{name}.weight") for name in names])

    ours["decoder.roles"] = joined("prompt_encoder.point_embed", "prompt_encoder.not_a_point_embed")
    tokens = "obj_score_token", "iou_token", "mask_tokens"
    ours["decoder.output_tokens"] = joined(*(f"decoder.{name}" for name in tokens))
    constant = joined("prompt_encoder.no_mask_embed") + ours.pop("no_memory_embedding")
    ours["encoder.laterals.2.bias"] = ours["encoder.laterals.2.bias"] + constant.ravel()
    for name in [name for name in ours if ".attn.qkv." in name]:
        for part, array in zip(("query", "key", "value"), np.split(ours.pop(name), 3), strict=True):
            ours[name.replace("attn.qkv", part)] = array
    for name, array in ours.items():
        if name.endswith(".weight") and (array.ndim == 2 or array.shape[2:] == (1, 1)):
            ours[name] = array.reshape(array.shape[:2]).T
    # Each fine level passes through two dense layers with nothing between them, which are one.
    for level, (theirs, own) in enumerate((("conv2", "to_quarters"), ("conv1", "to_halves"))):
        weight, bias = (ours.pop(f"decoder.conv_s{level}.{part}") for part in ("weight", "bias"))
        bias = bias + ours.pop(f"decoder.upscale_{theirs}.bias")
        lateral = f"encoder.laterals.{level}"
        ours[f"{lateral}.weight"] = ours[f"{lateral}.weight"] @ weight
        ours[f"{lateral}.bias"] = ours[f"{lateral}.bias"] @ weight + bias
        filters = ours.pop(f"decoder.upscale_{theirs}.weight")
        ours[f"decoder.{own}"] = filters.transpose(0, 2, 3, 1).reshape(len(filters), -1)
    return ours


def name_of_size(size: str) -> str:
    return "SAM" if size == "tiny" else f"SAM_{size}"


def _weights(size: str, revision: str, sha256: str) -> Weights:
    data = TrainingData("SA-1B and SA-V", "SA-1B for research only, SA-V CC BY 4.0")
    return Weights(
        f"facebook/sam2.1-hiera-{size}",
        "Apache-2.0",
        from_transformers,
        data=data,
        revision=revision,
        sha256=sha256,
        resumable=True,
    )


CONFIGS = {
    "tiny": Config(96, 1, (1, 2, 7, 2), (5, 7, 9)),
    "small": Config(96, 1, (1, 2, 11, 2), (7, 10, 13)),
    "base_plus": Config(112, 2, (2, 3, 16, 3), (12, 16, 20), position_side=14),
    "large": Config(144, 2, (2, 6, 36, 4), (23, 33, 43), (8, 4, 16, 8)),
}
WEIGHTS = {
    "tiny": _weights(
        "tiny",
        "de431c4043854a71d8101e17995dfe596bf101a5",
        "48c14467e5cf9e51870511feb72c89688e82dd74523142c0538b663e193ac2a7",
    ),
    "small": _weights(
        "small",
        "ee5bba1d82bb8749febdf90f45e84b687142ba03",
        "0a4067b11ce1e23d5229203f11c718a823060d15a4b23fa2372a7d4b77cbbc60",
    ),
    "base_plus": _weights(
        "base-plus",
        "b7320756a13354e7530a63935656d35b2f91a290",
        "2012733a0de5d03efd1bba550a2847c4551be9ef2e0d497c83074df66189f780",
    ),
    "large": _weights(
        "large",
        "665f8e2ad61cf5f53d65644ff27c8ee525124610",
        "dc407dce21301fd94abb395c5099b4f2c455fdc8a8f261ac3d0ea6d4cd197230",
    ),
}
