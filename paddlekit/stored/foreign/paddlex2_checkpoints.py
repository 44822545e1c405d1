"""Describes a checkpoint of PaddleX 2 as one of our own classes, so that it trains on like any.

Its model.yml leaves out a classifier's scale and a segmenter's arguments. The weights show most.
"""

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from paddlekit.errors import UsageError
from paddlekit.io import pickles
from paddlekit.paddlex.second_models import Arguments, native_form

Shapes = Mapping[str, tuple[int, ...]]

_WEIGHTS = "model.pdparams"
_DECODINGS = {"FasterRCNN": "regions", "MaskRCNN": "masked_regions"}


def _by_width(full: int, *scales: float) -> dict[float, float]:
    return {full * scale: scale for scale in scales}


# For each family: a tensor, and the scale that each length of its second axis stands for.
_SCALES: dict[str, tuple[str, dict[float, float]]] = {
    "MobileNetV1": ("blocks.12.pointwise_conv.conv", _by_width(1024, 0.25, 0.5, 0.75, 1.0)),
    "MobileNetV2": ("conv9._conv", _by_width(320, 0.25, 0.5, 0.75, 1.0, 1.5, 2.0)),
    "MobileNetV3_small": ("last_conv", _by_width(576, 0.35, 0.5, 0.75, 1.0, 1.25)),
    "MobileNetV3_large": ("last_conv", _by_width(960, 0.35, 0.5, 0.75, 1.0, 1.25)),
    "PPLCNet": ("last_conv", _by_width(512, 0.25, 0.35, 0.5, 0.75, 1.0, 1.5, 2.0, 2.5)),
    "ShuffleNetV2": (
        "_last_conv._conv",
        {96: 0.25, 128: 0.33, 192: 0.5, 464: 1.0, 704: 1.5, 976: 2.0},
    ),
}


class Native(NamedTuple):
    model: str
    arguments: Arguments
    decoding: str | None

    @property
    def background(self) -> list[str]:
        """Our R-CNNs count the background as class 0, and PaddleX 2's leave it out."""
        return ["background"] if self.decoding else []


@functools.lru_cache(maxsize=4)
def _shapes_in(path: Path, _version: tuple[int, int]) -> Shapes:
    """A run reads its first weights' card several times, so the answer is kept."""
    content = pickles.read(path)
    tensors = content.items() if isinstance(content, dict) else ()
    return {
        name: getattr(value[-1] if isinstance(value, tuple) and value else value, "shape", ())
        for name, value in tensors
    }


def _unstored(model: str, path: Path) -> Arguments:
    family = model.removesuffix("_ssld")
    if family not in (*_SCALES, "UNet", "HRNet", "DeepLabV3P") or not path.is_file():
        return {}
    shapes = _shapes_in(path, (path.stat().st_size, path.stat().st_mtime_ns))
    if model == "UNet":
        return {"use_deconv": "decode.up_sample_list.0.deconv.weight" in shapes}
    if model == "HRNet":
        return {"width": 18 if shapes.get("head.cls.weight", ())[1:2] == (15 * 18,) else 48}
    if model == "DeepLabV3P":
        is_deep = "backbone.bb_2_22.conv0._conv.weight" in shapes
        return {"backbone": "ResNet101_vd" if is_deep else "ResNet50_vd"}
    layer, scales = _SCALES[family]
    if len(shape := shapes.get(f"{layer}.weight", ())) < 2:
        return {}  # The strict loader will name what is missing.
    return {"scale": scales[min(scales, key=lambda width: abs(width - shape[1]))]}


def native_model(model: str, stored: Arguments, folder: Path, is_whole: bool) -> Native:
    """`is_whole` is False for a pruned or quantized one, whose shapes say nothing of its form."""
    given = {**(_unstored(model, folder / _WEIGHTS) if is_whole else {}), **stored}
    try:
        name, arguments = native_form(model, given)
    except (UsageError, TypeError) as error:
        raise ValueError(f"its Model and _init_params are not PaddleX 2.1's ({error})") from error
    if not arguments.get("with_fpn", True):
        # Without FPN, it uses only the sizes that it would have given the first level.
        first, *_ = sizes = stored.get("anchor_sizes") or [[32]]
        arguments["anchor_sizes"] = first if isinstance(first, list) else sizes
    return Native(name, arguments, _DECODINGS.get(name))
