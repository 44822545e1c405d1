"""What the tools' lists of preprocessing steps have in common."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import msgspec

Entry = dict[str, dict[str, Any]]  # a step of ours, as model.yml holds it
Translations = Mapping[str, Callable[..., Entry | None]]
Size = int | list[int]
Values = float | list[float]

UNLIMITED = 2**31 - 1
IMAGENET_MEAN, IMAGENET_STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
GREY = [127.5]
OPENCV_FILTERS = ("NEAREST", "LINEAR", "CUBIC", "AREA", "LANCZOS4")  # in the order of their flags

_PAD_MODES = {0: "start", 1: "centre", 2: "end"}


class UnsupportedError(Exception):
    """The export needs something that paddlekit lacks. The message names it."""


def pair(size: Size, height_first: bool = False) -> list[int]:
    """Return [width, height]."""
    return [size, size] if isinstance(size, int) else size[:: -1 if height_first else 1]


def listed(values: Values) -> list[float]:
    return values if isinstance(values, list) else [values]


def opencv_filter(given: int | str) -> str:
    name = dict(enumerate(OPENCV_FILTERS)).get(given) if isinstance(given, int) else given.upper()
    name = {"BILINEAR": "LINEAR", "BICUBIC": "CUBIC", "LANCZOS": "LANCZOS4"}.get(name or "", name)
    if name not in OPENCV_FILTERS:
        raise UnsupportedError(f"the interpolation {given!r}")
    return name


def resize(rule: str, sides: Sequence[int], interp: str = "LINEAR", **more: int) -> Entry:
    return {"ExactResize": {"rule": rule, "sides": list(sides), "interp": interp, **more}}


def by_short_side(short: int, most: float = -1, interp: str = "LINEAR", **more: int) -> Entry:
    return resize(
        "short", [short, int(min(most, UNLIMITED)) if most > 0 else UNLIMITED], interp, **more
    )


def crop(size: Size = 224) -> Entry:
    return {"ExactCrop": {"size": pair(size)}}


def pad(
    size: list[int] | None,
    multiple: int = 1,
    fill: Values = 0,
    mode: int = 0,
    offsets: list[int] | None = None,
) -> Entry:
    """`mode` is the `pad_mode` of PaddleDetection and PaddleX 2, in which -1 takes the offsets."""
    place = _PAD_MODES.get(mode, offsets)
    return {"ExactPad": {"size": size, "multiple": multiple, "fill": listed(fill), "place": place}}


def normalize(mean: Values, std: Values, scale: float = 1 / 255) -> Entry:
    """(pixel * scale - mean) / std, restated for pixels that are divided by 255."""
    unit = round(255 * scale, 12)
    mean, std = ([value / unit for value in listed(values)] for values in (mean, std))
    return {"Normalize": {"mean": mean, "std": std}}


def no_step() -> None:
    """For a step that only puts the channels first, which happens to every batch anyway."""


def by_name(steps: object) -> list[tuple[str, dict[str, object]]]:
    """The steps of a list in the form `- Name: {arguments}`."""
    entries = msgspec.convert(steps, list[dict[str, dict[str, object] | None]])
    return [(name, arguments or {}) for entry in entries for name, arguments in entry.items()]


def by_type(steps: object) -> list[tuple[str, dict[str, object]]]:
    """The steps of a list in the form `- {type: Name, arguments}`."""
    entries = msgspec.convert(steps, list[dict[str, object]])
    return [(str(entry.pop("type", None)), entry) for entry in map(dict, entries)]


def translated(steps: Iterable[tuple[str, dict[str, object]]], known: Translations) -> list[Entry]:
    """Our steps for theirs. A step or an argument that is not `known` is refused by name."""
    entries = []
    for name, arguments in steps:
        if name not in known:
            raise UnsupportedError(f"the preprocessing step {name}")
        if entry := _called(name, known[name], arguments):
            entries.append(entry)
    # Pixels that go in as they are still have 255 for white, which this step records.
    is_scaled = any("Normalize" in entry for entry in entries)
    return entries if is_scaled else [*entries, normalize(0, 1, scale=1)]


def _called(
    name: str, translate: Callable[..., Entry | None], arguments: dict[str, object]
) -> Entry | None:
    """The translation's own annotations say what each argument may be."""
    parameters, given = inspect.signature(translate).parameters, {}
    for key, value in arguments.items():
        if key not in parameters:
            raise UnsupportedError(f"the argument {key} of the step {name}")
        if value is not None:
            try:
                given[key] = msgspec.convert(value, parameters[key].annotation, strict=False)
            except msgspec.ValidationError as error:
                raise ValueError(f"{name}'s {key} can't be {value!r}") from error
    for key, parameter in parameters.items():
        if key not in given and parameter.default is parameter.empty:
            raise ValueError(f"{name} lacks its {key}")
    return translate(**given)


def final_size(entries: list[Entry]) -> list[int] | None:
    """The [width, height] that these steps make of every image, if they make one."""
    size = None
    for name, arguments in (item for entry in entries for item in entry.items()):
        if name == "ExactResize":
            size = arguments["sides"] if arguments["rule"] == "stretch" else None
        size = arguments.get("size") or size
        if size and (multiple := arguments.get("multiple")) and not arguments.get("size"):
            size = [side + -side % multiple for side in size]
    return size
