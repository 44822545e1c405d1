"""The infer_cfg.yml of PaddleDetection, which PaddleX 3's detectors have as inference.yml."""

from typing import Literal

import msgspec

from paddlekit.stored.foreign import steps
from paddlekit.stored.foreign.description import Description
from paddlekit.stored.foreign.steps import Entry, Size, UnsupportedError, Values

_OTHER_TASKS = {
    "pose estimation": ("HRNet", "HigherHRNet", "TopDownHRNet", "VitPose_TopDown", "METRO_Body"),
    "tracking": ("JDE", "FairMOT", "DeepSORT", "ByteTrack", "CenterTrack"),
}
_LAYOUT_STEPS = ("layout_nms", "layout_unclip_ratio", "layout_merge_bboxes_mode")


class _File(msgspec.Struct):
    steps: object = msgspec.field(name="Preprocess")
    arch: str = "Detector"
    label_list: list[object] | None = None
    draw_threshold: float = 0.5


def _resize(target_size: Size, keep_ratio: bool = True, interp: int | str = 1) -> Entry:
    size, method = steps.pair(target_size, height_first=True), steps.opencv_filter(interp)
    rule, sides = ("short", sorted(size)) if keep_ratio else ("stretch", size)
    return steps.resize(rule, sides, method, by_factor=True)


def _resize_of_paddlex(target_size: Size, keep_ratio: bool = False, interp: int | str = 2) -> Entry:
    size = steps.pair(target_size, height_first=True)
    rule, sides = ("sides", sorted(size)) if keep_ratio else ("stretch", size)
    return steps.resize(rule, sides, steps.opencv_filter(interp))


def _normalize(
    mean: Values = steps.IMAGENET_MEAN,
    std: Values = steps.IMAGENET_STD,
    is_scale: bool = True,
    norm_type: Literal["mean_std", "none"] = "mean_std",
) -> Entry:
    mean, std = (0, 1) if norm_type == "none" else (mean, std)
    return steps.normalize(mean, std, 1 / 255 if is_scale else 1)


def _pad(
    size: Size,
    fill_value: Values = 114,
    pad_mode: int = 0,
    offsets: list[int] | None = None,
    size_divisor: int = 32,
) -> Entry:
    return steps.pad(steps.pair(size, height_first=True), 1, fill_value, pad_mode, offsets)


def _pad_of_paddlex(size: Size, fill_value: Values = steps.GREY) -> Entry:
    return _pad(size, fill_value)


def _pad_to_stride(stride: int = 0) -> Entry | None:
    return steps.pad(None, stride) if stride > 0 else None


_STEPS: steps.Translations = {
    "Resize": _resize,
    "NormalizeImage": _normalize,
    "Pad": _pad,
    "PadStride": _pad_to_stride,
    "Permute": steps.no_step,
}
_STEPS_OF_PADDLEX = {**_STEPS, "Resize": _resize_of_paddlex, "Pad": _pad_of_paddlex}


def describe(document: dict[str, object], name: str | None) -> Description:
    file = msgspec.convert(document, _File)
    for task, architectures in _OTHER_TASKS.items():
        if file.arch in architectures:
            raise UnsupportedError(f"its own tool's code for {task} ({file.arch})")
    if extra := next(filter(document.get, _LAYOUT_STEPS), None):
        raise UnsupportedError(f"the post-processing step {extra}")
    return Description(
        "PaddleX 3" if name else "PaddleDetection",
        name or file.arch,
        "objects",
        steps.translated(steps.by_type(file.steps), _STEPS_OF_PADDLEX if name else _STEPS),
        list(map(str, file.label_list or ())) or None,
        # Only PaddleX 3 cuts boxes to the image.
        more={"score_threshold": file.draw_threshold, "postprocess": {"clips": bool(name)}},
    )
