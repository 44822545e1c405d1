"""What tells SAM which object is meant: a box, clicks on it and clicks beside it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from paddlekit.errors import UsageError
from paddlekit.structures.rle import Size

Numbers = Sequence[float] | Sequence["Numbers"] | np.ndarray

NO_CLICKS = np.zeros((0, 2))


class Prompt(NamedTuple):
    """One object's, in the image's pixels. It has a box, or clicks, or both."""

    box: np.ndarray | None
    clicks: np.ndarray = NO_CLICKS
    negative_clicks: np.ndarray = NO_CLICKS

    @property
    def extent(self) -> np.ndarray:
        """The box around its box and its clicks."""
        corners = NO_CLICKS if self.box is None else self.box.reshape(2, 2)
        points = np.concatenate([corners, self.clicks])
        return np.concatenate([points.min(axis=0), points.max(axis=0)])

    def within(self, crop: Sequence[int]) -> "Prompt":
        """Without the negative clicks that lie outside a crop, and so say nothing there."""
        clicks = self.negative_clicks
        is_inside = ((clicks >= crop[:2]) & (clicks <= crop[2:])).all(axis=1)
        return self._replace(negative_clicks=clicks[is_inside])


def _rows(given: Numbers, width: int, name: str, form: str) -> np.ndarray:
    try:
        rows = np.array(given, np.float64, ndmin=2)
    except (TypeError, ValueError):
        rows = np.full((1, 1), np.nan)
    if rows.size and (rows.shape[1:] != (width,) or not np.isfinite(rows).all()):
        raise UsageError(f"{name} must be {form} in pixels, or a list of those: {given!r:.100}")
    return rows.reshape(-1, width)


def _is_list(value: object) -> bool:
    return isinstance(value, list | tuple) or np.ndim(value) > 0  # type: ignore[arg-type]


def _is_by_object(clicks: Numbers) -> bool:
    """Whether it holds a list of clicks for each object, and not simply clicks."""
    return _is_list(clicks) and any(
        _is_list(own) and (not len(own) or _is_list(own[0]))  # type: ignore[arg-type, index]
        for own in clicks
    )


def _clicks(given: Numbers, name: str, size: Size) -> np.ndarray:
    points = _rows(given, 2, name, "[x, y]")
    for x, y in points[((points < 0) | (points > size)).any(axis=1)].tolist():
        raise UsageError(f"The click at {x:g}, {y:g} is outside the image of {size[0]}x{size[1]}.")
    return points


def _boxes(given: Numbers, size: Size) -> np.ndarray:
    boxes = _rows(given, 4, "boxes", "[x1, y1, x2, y2]")
    inside = boxes.clip(0, size * 2)
    for box in boxes[(inside[:, 2:] <= inside[:, :2]).any(axis=1)].tolist():
        raise UsageError(
            f"The box {box} has no area in the image of {size[0]}x{size[1]}. A box is x1, y1, x2, "
            "y2 in pixels."
        )
    return inside


def prompts_of(
    boxes: Numbers | None, clicks: Numbers | None, negative_clicks: Numbers | None, size: Size
) -> list[Prompt]:
    """Reads the arguments of `EncodedImage.outline`, whose docstring gives their forms."""
    if boxes is None and clicks is None:
        raise UsageError("SAM outlines what it is shown. Give it boxes=, clicks= or both.")
    framed: list[np.ndarray | None] = [] if boxes is None else list(_boxes(boxes, size))
    if clicks is None:
        inside = [NO_CLICKS] * len(framed)
    elif _is_by_object(clicks):
        inside = [_clicks(own, "clicks", size) for own in clicks]  # type: ignore[arg-type]
    else:
        points = _clicks(clicks, "clicks", size)
        is_shared = len(framed) == 1 or not len(points)
        inside = [points] * len(framed) if is_shared else list(points[:, None])
    if boxes is None:
        framed = [None] * len(inside)
        if not all(map(len, inside)):
            raise UsageError("An object without a box needs at least one click on it.")
    if negative_clicks is not None and _is_by_object(negative_clicks):
        outside = [_clicks(own, "negative_clicks", size) for own in negative_clicks]  # type: ignore[arg-type]
    else:
        shared = () if negative_clicks is None else negative_clicks
        outside = [_clicks(shared, "negative_clicks", size)] * len(framed)
    for name, lists in (("clicks", inside), ("negative_clicks", outside)):
        if len(lists) != len(framed):
            raise UsageError(
                f"There are {len(framed)} objects, and {name} for {len(lists)}. Give a list of "
                "clicks for each object, which may be empty."
            )
    return list(map(Prompt, framed, inside, outside))
