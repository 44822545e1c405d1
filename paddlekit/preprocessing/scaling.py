"""Brings an image's values to the scale that a model was trained on, or refuses them."""

import statistics
from collections.abc import Mapping, Sequence

from paddlekit.errors import DataError
from paddlekit.preprocessing.levels import CEILINGS, OVERSHOOT, WHITE_8, WHITE_14, WHITE_16, Levels
from paddlekit.runtime import checks
from paddlekit.stored.pixels import EIGHT_BITS, Pixels

_LEEWAY = 4  # how many times past the training range values may go
_DARKER = 8  # how many times under the darkest training image those of another type may stay
_USUAL_SPREAD = 32  # between the brightest and the darkest, where the card does not say
_LIKE_8_BITS = (64, 256)
_FILLED = 0.75  # of a depth, which the brightest of many images reaches
_LEAST_OF_A_SCALE = 2  # images; a single one may just be dark

_WHITE_LEVEL_HINT = (
    " It may be dark, or have fewer bits than its type holds, so predict can be told which value "
    "is white: --white-level (white_level=) is 4095 for 12 bits, and 65535 for 16."
)


class ScaleError(DataError):
    """An image's values are on another scale than the model's, and it is not clear which."""


def factor_for(
    found: Levels,
    trained: Pixels,
    name: str,
    white_level: float | None = None,
    may_be_part: bool = False,
) -> float:
    """Return the factor that brings an image's values to the scale of the training images.

    `white_level` is the image's white, as the user gave it.
    An image that `may_be_part` of a larger one
    can be far darker than any whole one.
    """
    target = WHITE_8 if trained.type == "uint8" else trained.white
    if white_level and found.type != "uint8":
        white: float | None = white_level
    elif trained.type == "uint8":
        is_like_training = found.type == "uint16" and found.high <= (trained.white or -1)
        shows_its_own = found.white and not may_be_part
        white = trained.white if is_like_training and not shows_its_own else found.white
    elif _is_on_scale(found, trained, may_be_part):
        return 1
    elif found.type == trained.type == "uint16" and found.median <= trained.high < found.high:
        white = None  # it may be a glint on the model's own scale
    else:
        white = found.white
    if target and white:
        return target / white
    usual = f"{trained.type} pixels from {trained.low:g} to {trained.high:g}"
    raise ScaleError(
        f"{name} has {found}, but the training images have {usual}. Give it on that scale."
        + (_WHITE_LEVEL_HINT if target else "")
    )


def _is_on_scale(found: Levels, trained: Pixels, may_be_part: bool) -> bool:
    if found.type == "uint8":
        return _LIKE_8_BITS[0] <= trained.high <= _LIKE_8_BITS[1]
    is_too_high = found.high > _LEEWAY * max(trained.high, 1)
    if found.type != trained.type:
        dimmest = trained.high / _USUAL_SPREAD if trained.dimmest is None else trained.dimmest
        is_a_fraction = found.white == 1 and trained.high > _LEEWAY * OVERSHOOT
        is_too_low = is_a_fraction or (0 < _DARKER * found.high < dimmest and found.high <= WHITE_8)
        return not is_too_high and not is_too_low
    if is_too_high:  # Measurements may have hot spots, but nothing in a photo is past white.
        is_past_white = trained.white or found.high > _USUAL_SPREAD * max(trained.high, 1)
        return not is_past_white and found.median <= trained.high
    return may_be_part or not _fills_a_smaller_scale(found, trained.dimmest or 0)


def _fills_a_smaller_scale(found: Levels, dimmest: float) -> bool:
    """Whether the image peaks as one of fewer bits would, far under every training image."""
    if found.white == 1:
        return dimmest > _DARKER * OVERSHOOT
    return any(top / 2 < found.high <= top and dimmest > _LEEWAY * top for top in CEILINGS)


def pixels_of_training(images: Mapping[str, Levels], expects_8_bits: bool, bands: int) -> Pixels:
    """Return the pixel scale that a model learns from `images`, which are keyed by name."""
    by_type: dict[str, list[Levels]] = {}
    for levels in images.values():
        by_type.setdefault(levels.type, []).append(levels)
    for kind in by_type.keys() - {"uint8"}:
        _refuse_two_scales({name: own.high for name, own in images.items() if own.type == kind})
    commonest = statistics.mode(levels.type for levels in images.values())
    is_mixed = len(by_type) > 1
    if commonest == "uint8" or (is_mixed and expects_8_bits):
        return EIGHT_BITS._replace(white=_shared_white(by_type.get("uint16", [])))
    usual = by_type[commonest]
    peaks, white = [levels.high for levels in usual], _shared_white(usual)
    # Only photos have a white. Thermal counts and reflectance leave most of their depth unused.
    if not white or bands > 3 or not (is_mixed or _LEEWAY * min(peaks) >= white):
        white = None
    return Pixels(commonest, min(levels.low for levels in usual), max(peaks), white, min(peaks))


def misfits(images: Mapping[str, Levels], usual: Pixels) -> dict[str, str]:
    """Return the images that can't be brought to the scale `usual`, each with the reason."""
    reasons = {}
    for name, levels in images.items():
        try:
            factor_for(levels, usual, name)
        except ScaleError as error:  # only prediction has the option
            reasons[name] = str(error).removesuffix(_WHITE_LEVEL_HINT)
    return reasons


def _shared_white(images: Sequence[Levels]) -> float | None:
    """Images of one type are taken to have one scale, which the brightest of them show."""
    if not images:
        return None
    low, high = min(levels.low for levels in images), max(levels.high for levels in images)
    white = max(images, key=lambda levels: levels.high).white
    if not white and images[0].type == "uint16" and len(images) >= _LEAST_OF_A_SCALE:
        white = next((top for top in CEILINGS if _FILLED * top <= high <= top), None)
    return white if white and _LEEWAY * (high - low) >= white else None


def _refuse_two_scales(peaks: Mapping[str, float]) -> None:
    """Dark images peak anywhere. Those of a smaller depth all peak just under its top."""
    for top in (1, *CEILINGS[:-1]):
        lower = [name for name, peak in peaks.items() if _FILLED * top <= peak <= top]
        higher = [name for name, peak in peaks.items() if peak > top]
        least_higher = min((peaks[name] for name in higher), default=0)
        if min(len(lower), len(higher)) >= _LEAST_OF_A_SCALE and least_higher > _DARKER * top:
            raise ScaleError(
                f"The images are on two scales. {checks.first_few(lower, 3)} go up to {top}, and "
                f"{checks.first_few(higher, 3)} up to {max(peaks.values()):g}. Save them on one."
            )


def as_steps_take(trained: Pixels, expects_8_bits: bool) -> Pixels:
    """Transforms that are set for 8 bits divide 16 by 257, so a full 16 have a known white."""
    is_full = trained.type == "uint16" and trained.high > WHITE_14
    return trained._replace(white=WHITE_16) if expects_8_bits and is_full else trained
