"""The inference.yml of PaddleClas, which PaddleX 3's classifiers have too."""

from pathlib import PureWindowsPath

import msgspec

from paddlekit.stored.foreign import steps
from paddlekit.stored.foreign.description import NAMES_FILE, Description
from paddlekit.stored.foreign.steps import Entry, Size, UnsupportedError, Values

_PILLOW_FILTERS = ("NEAREST", "LANCZOS", "BILINEAR", "BICUBIC", "BOX", "HAMMING")  # by their flags
_ONE_CLASS, _TAGS = "Topk", "MultiLabelThreshOutput"
_IDLE = ("main_indicator", "SavePreLabel")  # which choose what is shown, and copy files


class _Reading(msgspec.Struct):
    label_list: list[object] | None = None
    class_id_map_file: str | None = None
    threshold: float | list[float] | dict[object, float] = 0.5


def _resize(
    size: Size | None = None,
    resize_short: int = 0,
    interpolation: str | int | None = None,
    backend: str = "cv2",
    return_numpy: bool = True,
) -> Entry:
    if backend.lower() != "pil":
        interp = steps.opencv_filter("LINEAR" if interpolation is None else interpolation)
    else:
        name = "BILINEAR" if interpolation is None else str(interpolation).upper()
        flags = {str(flag): own for flag, own in enumerate(_PILLOW_FILTERS)}
        name = {**flags, "LANCZOS4": "LANCZOS"}.get(name, name)
        if name not in _PILLOW_FILTERS:
            raise UnsupportedError(f"the interpolation {interpolation!r}")
        interp = f"PIL_{name}"
    if resize_short > 0:
        return steps.by_short_side(resize_short, interp=interp)
    if size is None:
        raise ValueError("ResizeImage has neither a size nor a resize_short")
    return steps.resize("stretch", steps.pair(size), interp)


def _normalize(
    scale: str | float = 1 / 255,
    mean: Values = steps.IMAGENET_MEAN,
    std: Values = steps.IMAGENET_STD,
    order: str = "",
    channel_num: int = 3,
    output_fp16: bool = False,
) -> Entry:
    if channel_num != 3 or output_fp16:
        raise UnsupportedError(
            f"NormalizeImage's {'output_fp16' if output_fp16 else 'channel_num'}"
        )
    return steps.normalize(mean, std, _quotient(scale))


def _quotient(scale: str | float) -> float:
    """PaddleClas evaluates text such as 1.0/255.0 as Python. Only a division is read here."""
    above, _, below = str(scale).partition("/")
    try:
        if (value := float(above) / float(below or 1)) > 0:
            return value
    except (ValueError, ZeroDivisionError):
        pass
    raise ValueError(f"NormalizeImage's scale must be a number or a fraction, not {scale!r}")


def _decode(
    to_rgb: bool = True,
    to_np: bool = True,
    channel_first: bool = False,
    backend: str = "cv2",
) -> None:
    """Images are decoded anyway. `describe` reads the colour order."""


_STEPS: steps.Translations = {
    "DecodeImage": _decode,
    "ResizeImage": _resize,
    "CropImage": steps.crop,
    "NormalizeImage": _normalize,
    "ToCHWImage": steps.no_step,
}


def describe(document: dict[str, object], name: str | None) -> Description:
    after = msgspec.convert(document.get("PostProcess") or {}, dict[str, object])
    kinds = [kind for kind in after if kind not in _IDLE] or [_ONE_CLASS]
    if unknown := [kind for kind in kinds if kind not in (_ONE_CLASS, _TAGS)]:
        raise UnsupportedError(f"the post-processing step {unknown[0]}")
    reading = msgspec.convert(after.get(kinds[0]) or {}, _Reading)
    before = msgspec.convert(document["PreProcess"], dict[str, object])
    given = steps.by_name(before.get("transform_ops"))
    labels = list(map(str, reading.label_list or ()))
    return Description(
        "PaddleX 3" if name else "PaddleClas",
        name or "Classifier",
        "tags" if kinds[0] == _TAGS else "classes",
        steps.translated(given, _STEPS),
        labels or None,
        # The path is one of the machine that exported it, so only the file's name is of use.
        PureWindowsPath(reading.class_id_map_file or NAMES_FILE).name,
        to_rgb=bool(dict(given).get("DecodeImage", {}).get("to_rgb", True)),
        more=_thresholds(reading) if kinds[0] == _TAGS else {},
    )


def _thresholds(reading: _Reading) -> dict[str, object]:
    if not isinstance(given := reading.threshold, dict):
        return {"class_thresholds" if isinstance(given, list) else "score_threshold": given}
    by_id = {str(key): value for key, value in given.items()}
    usual, count = by_id.get("default", 0.5), len(reading.label_list or ())
    return {"class_thresholds": [by_id.get(str(number), usual) for number in range(count)]}
