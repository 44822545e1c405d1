"""Points that stand for objects, which only a reader that `takes_points` gives."""

import dataclasses
from collections.abc import Hashable

from paddlekit.data.labels.annotations import Object


@dataclasses.dataclass(frozen=True)
class Click:
    """The `segmentation` of a point. Clicks of one class and `group` are on one object.

    The point is the centre of its object's box, and so is turned and scaled as any box is.
    """

    group: Hashable = None


def click(name: str, x: float, y: float, group: Hashable = None) -> Object:
    return Object(name, (x - 0.5, y - 0.5, x + 0.5, y + 0.5), segmentation=Click(group))


def as_click_if_point(item: Object) -> Object:
    """Formats without points hold them as boxes of no size."""
    x1, y1, x2, y2 = item.box
    return click(item.name, x1, y1) if (x1, y1) == (x2, y2) and not item.segmentation else item
