"""The deploy.yaml of PaddleSeg, which PaddleX 3's segmenters have as inference.yml.

PaddleSeg makes floats of an image before any step, and PaddleX 3 does not.
"""

import msgspec

from paddlekit.stored.foreign import steps
from paddlekit.stored.foreign.description import Description
from paddlekit.stored.foreign.steps import Entry, Size, Values


def _resized(size: Size, keeps_ratio: bool, multiple: int, interp: str, in_floats: bool) -> Entry:
    sides = sorted(steps.pair(size)) if keeps_ratio else steps.pair(size)
    rule, method = "sides" if keeps_ratio else "stretch", steps.opencv_filter(interp)
    return steps.resize(rule, sides, method, multiple=multiple or 1, in_floats=in_floats)


def _resize(
    target_size: Size = 512, keep_ratio: bool = False, size_divisor: int = 1, interp: str = "LINEAR"
) -> Entry:
    return _resized(target_size, keep_ratio, size_divisor, interp, in_floats=True)


def _resize_of_paddlex(
    target_size: Size = -1, keep_ratio: bool = True, size_divisor: int = 32, interp: str = "LINEAR"
) -> Entry | None:
    if steps.pair(target_size) == [-1, -1]:
        return None
    return _resized(target_size, keep_ratio, size_divisor, interp, in_floats=False)


def _by_short_side(short_size: int, max_size: float = -1) -> Entry:
    return steps.by_short_side(short_size, max_size, in_floats=True)


def _by_long_side(long_size: int) -> Entry:
    return _limit_long_side(long_size, long_size)


def _limit_long_side(max_long: int = steps.UNLIMITED, min_long: int = 1) -> Entry:
    return steps.resize("long", [min_long, max_long], in_floats=True)


def _pad(
    target_size: Size, im_padding_value: Values = steps.GREY, label_padding_value: int = 255
) -> Entry:
    return steps.pad(steps.pair(target_size), fill=im_padding_value)


def _normalize(mean: Values = 0.5, std: Values = 0.5) -> Entry:
    return steps.normalize(mean, std)


_STEPS: steps.Translations = {
    "Resize": _resize,
    "ResizeByShort": _by_short_side,
    "ResizeByLong": _by_long_side,
    "LimitLong": _limit_long_side,
    "Padding": _pad,
    "Normalize": _normalize,
}
_STEPS_OF_PADDLEX = {**_STEPS, "Resize": _resize_of_paddlex}


def describe(document: dict[str, object], name: str | None) -> Description:
    deploy = msgspec.convert(document["Deploy"], dict[str, object])
    given = steps.by_type(deploy.get("transforms") or [{"type": "Normalize"}])
    return Description(
        "PaddleX 3" if name else "PaddleSeg",
        name or "Segmenter",
        "label maps",
        steps.translated(given, _STEPS_OF_PADDLEX if name else _STEPS),
    )
