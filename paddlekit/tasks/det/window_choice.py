"""Chooses the scale that a dataset's objects need, and the windows that show them at that scale."""

import collections
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from paddlekit.data.labels.annotations import Annotation
from paddlekit.stored.windows import Windows
from paddlekit.structures import boxes as box_ops

# In the network's pixels: the side that all but a tenth of each class should keep, and the side at
# which a usual object shows the details that tell classes apart.
_SMALL_OBJECT, _USUAL_OBJECT = 20, 64
_FEWEST_OF_A_CLASS = 5  # Fewer boxes may be slips of the mouse.
_HELD_SHARE, _ROOM = 0.99, 1.1  # The overlap holds this share of the objects, with room to spare.
_LEAST_OVERLAP, _MOST_OVERLAP = 1 / 16, 0.4  # of a window's side
_MANY_OF_A_CLASS = 0.1  # If this share of a class is larger than the overlap, it needs an overview.
_MOST_FOR_EMPTY_PHOTOS = 0.2  # of the windows
# A quarter of some class is under the first side, and few of any class are over the second length.
_TINY_OBJECT, _LONGEST_AMONG_TINY = 20, 160
_MOST_ZOOM, _MOST_STRETCH = 1.6, 1.3
_ZOOM_DEVIATIONS, _STRETCH_DEVIATIONS = 1.2, 0.7


@dataclass(frozen=True)
class ObjectSizes:
    """The width and height of each training object in its photo's pixels, and its class."""

    sizes: np.ndarray
    names: np.ndarray

    @classmethod
    def of(cls, annotations: Sequence[Annotation]) -> "ObjectSizes":
        objects = [item for own in annotations for item in own.objects if not item.crowd]
        boxes = np.reshape([item.box for item in objects], (-1, 4))
        return cls(box_ops.sizes(boxes), np.array([item.name for item in objects], object))

    def _by_class(self, values: np.ndarray) -> list[np.ndarray]:
        """The values of each class that has enough objects, or else all values together."""
        counts = collections.Counter(self.names.tolist())
        common = [name for name, count in counts.items() if count >= _FEWEST_OF_A_CLASS]
        return [values[self.names == name] for name in common] or [values]

    @property
    def lengths(self) -> np.ndarray:
        return self.sizes.max(axis=1)

    def needed_scale(self) -> float:
        """The factor by which photos may be scaled. It is over 1 if their objects are tiny."""
        if not len(self.sizes):
            return 0.0
        sides = np.sqrt(self.sizes.prod(axis=1))
        small = min(np.quantile(own, 0.1) for own in self._by_class(sides))
        return float(max(_SMALL_OBJECT / small, _USUAL_OBJECT / np.median(sides)))

    def are_tiny(self) -> bool:
        """Whether some class needs a level at stride 4, and none needs one beyond stride 16."""
        sides = np.sqrt(self.sizes.prod(axis=1))
        small = min(np.quantile(own, 0.25) for own in self._by_class(sides))
        long = max(np.quantile(own, 0.9) for own in self._by_class(self.lengths))
        return bool(small < _TINY_OBJECT and long <= _LONGEST_AMONG_TINY)

    def variety(self) -> tuple[float, float]:
        """The factors by which a class's objects differ in size, and in the ratio of their sides.

        A zoom within those shows what new photos will. One beyond them would only blur the line
        between classes that differ in size, as coins under a fixed camera do.
        """
        widths, heights = np.log(self.sizes.clip(1e-3)).T
        size, ratio = (
            np.median([own.std() for own in self._by_class(values)])
            for values in ((widths + heights) / 2, widths - heights)
        )
        zoom, stretch = math.exp(_ZOOM_DEVIATIONS * size), math.exp(_STRETCH_DEVIATIONS * ratio)
        return round(min(zoom, _MOST_ZOOM), 2), round(min(stretch, _MOST_STRETCH), 2)

    def windows(self, side: int) -> Windows:
        """Windows of that side, with an overlap that holds nearly every object if it can."""
        most, lengths = _MOST_OVERLAP * side, self.lengths * _ROOM
        overview = any((own > most).mean() >= _MANY_OF_A_CLASS for own in self._by_class(lengths))
        # A rare class must fit too, however many small objects the others have.
        held = [np.quantile(own, _HELD_SHARE) for own in self._by_class(lengths) if len(own)]
        overlap = np.clip(max(held, default=0), _LEAST_OVERLAP * side, most)
        return Windows(side, math.floor(overlap), bool(overview))


def occupied_cells(annotation: Annotation, side: float) -> int:
    """How many squares of that side, in a grid over the photo, hold an object's centre."""
    centres = box_ops.centres(np.reshape([item.box for item in annotation.objects], (-1, 4)))
    return len(np.unique(centres // side, axis=0))


def most_in_a_window(annotation: Annotation, side: int | None) -> int:
    """About how many objects the most crowded window holds. Without a side, that is the photo."""
    if side is None or not annotation.objects:
        return len(annotation.objects)
    centres = box_ops.centres(np.array([item.box for item in annotation.objects]))
    shifts = itertools.product((0, side / 2), repeat=2)
    grids = ((centres + shift) // side for shift in shifts)
    return max(int(np.unique(cells, axis=0, return_counts=True)[1].max()) for cells in grids)


def windows_for_each(weights: np.ndarray, total: float) -> np.ndarray:
    """Share an epoch's windows among the photos. Those without objects have the weight 0.

    Every photo gets at least one, and the empty photos never get more than the others together.
    """
    is_empty = weights == 0
    for_empty = total * min(_MOST_FOR_EMPTY_PHOTOS, is_empty.mean())
    for_others = max(total - for_empty, is_empty.sum())
    counts = for_others * weights / max(weights.sum(), 1)
    counts[is_empty] = for_empty / max(is_empty.sum(), 1)
    return np.rint(counts).clip(1).astype(int)
