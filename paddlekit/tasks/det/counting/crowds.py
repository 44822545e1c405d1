"""Finds all of a crowd with a network whose graph can give only so many objects at once.

Such an image is looked at again in parts. Each look sees the same input with all but one window
painted over, so objects keep the scale and the place that the network expects.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from paddlekit.errors import ModelError
from paddlekit.inference.end_to_end import UNLIMITED
from paddlekit.stored.card import ModelCard
from paddlekit.structures import boxes as box_ops
from paddlekit.structures.sample import Instances, Sample
from paddlekit.tasks.det.nms import merged, reaches

PROPOSALS_FOR_AN_OBJECT, ANCHORS_FOR_AN_OBJECT = 3, 6

_CELLS_FOR_AN_OBJECT = 10
# Some queries and proposals are always spent on duplicates, so objects go missing well before all
# of them are used.
_FULL_SHARE = 2 / 3
# A window's margin holds this share of the objects, if it can within this share of the window.
_USUAL_SIZES, _USUAL_MARGIN = 0.95, 1 / 8
_MOST_STRAYS = 0.2  # of the capacity
_LEAST_SHRINKING, _MOST_HALVINGS, _COLOUR_SAMPLES = 0.9, 12, 64


def capacity_of(card: ModelCard, has_masks: bool) -> int | None:
    """About how many objects the graph can give for one image. None if it has no limit."""
    arguments, settings = card.init_params, card.postprocess
    shares = [("test_post_nms_top_n", PROPOSALS_FOR_AN_OBJECT)]
    shares.append(("test_pre_nms_top_n", ANCHORS_FOR_AN_OBJECT))
    if card.kind == "paddlex":
        shares += [("nms_keep_topk", 1), ("nms_topk", _CELLS_FOR_AN_OBJECT)]
    if card.kind == "paddlex" or (has_masks and card.kind != "checkpoint"):
        shares.append(("keep_top_k", 1))
    limits = [(arguments.get(name), each) for name, each in shares]
    is_limit_inside = card.is_end_to_end and not card.export.get(UNLIMITED)
    if is_limit_inside or settings.get("method") == "none":  # the latter has a row for each query
        limits += [(settings.get("keep_topk"), 1), (settings.get("topk"), _CELLS_FOR_AN_OBJECT)]
    counts = [limit // each for limit, each in limits if isinstance(limit, int) and limit >= each]
    return min(counts, default=None)


def may_be_full(count: int, capacity: int | None) -> bool:
    return capacity is not None and count >= _FULL_SHARE * capacity


@dataclass(frozen=True)
class Crowd:
    """One image, and how to look at it. `thresholds` say which rows are objects."""

    sample: Sample
    detect: Callable[[Sample], Instances]
    capacity: int
    thresholds: np.ndarray
    iou_threshold: float

    def completed(self, found: Instances) -> Instances:
        """What a look at the whole image `found`, or more if that look was full."""
        return self._in_halves(found, np.array([0, 0, *self.sample.source_size], float), 0)

    def _in_halves(self, found: Instances, window: np.ndarray, depth: int) -> Instances:
        passing = self._passing(found)
        if not may_be_full(len(passing), self.capacity):
            return found
        axis = int(box_ops.sizes(window).argmax())
        middle, length = box_ops.centres(window)[axis], box_ops.sizes(window)[axis]
        median, large = np.quantile(box_ops.sizes(passing.boxes).max(axis=1), [0.5, _USUAL_SIZES])
        margin = min(large, max(median, _USUAL_MARGIN * length))
        if length / 2 + 1.5 * margin > _LEAST_SHRINKING * length:
            return found  # so many boxes of this size lie on top of each other, and are no crowd
        if depth == _MOST_HALVINGS:
            raise ModelError(
                f"Even a small part of {self.sample.name} has more objects than the "
                f"{self.capacity} that this model's graph can give, so some would go uncounted. "
                "Train it with more queries or proposals, or choose FCOS, which has no limit."
            )
        parts = [found[box_ops.sizes(found.boxes).max(axis=1) > margin]]
        for edge, outwards in ((axis + 2, 1), (axis, -1)):
            half = window.copy()
            half[edge] = middle + outwards * 1.5 * margin
            if (part := self._look_at(half)) is None:
                return found
            part = self._in_halves(part, half, depth + 1)
            # Each half answers for its own side. An object on the line is taken from both, and
            # merging keeps one.
            beyond = (box_ops.centres(part.boxes)[:, axis] - middle) * outwards
            is_cut = np.abs(part.boxes[:, edge] - half[edge]) < margin / 4
            parts.append(part[(beyond < margin / 2) & ~is_cut])
        both = merged(parts, self.iou_threshold)
        return both if len(self._passing(both)) > len(passing) else found

    def _passing(self, found: Instances) -> Instances:
        return found[reaches(found.confidence, found.classes, self.thresholds)]

    def _look_at(self, window: np.ndarray) -> Instances | None:
        """Detects with all but `window` painted over.

        It gives None if the model finds many objects in the paint too, as an untrained one does.
        """
        image = self.sample.image
        corners = box_ops.corners(window[None], self.sample.from_source)[0]
        (x1, y1), (x2, y2) = np.rint([corners.min(axis=0), corners.max(axis=0)]).astype(int).clip(0)
        step = max(1, min(image.shape[:2]) // _COLOUR_SAMPLES)
        painted = np.empty(image.shape, image.dtype)
        painted[:] = np.median(image[::step, ::step], axis=(0, 1))
        painted[y1:y2, x1:x2] = image[y1:y2, x1:x2]
        found = self.detect(self.sample.with_image(painted))
        centres = box_ops.centres(found.boxes)
        is_inside = ((centres >= window[:2]) & (centres <= window[2:])).all(axis=1)
        is_blind = len(self._passing(found[~is_inside])) > _MOST_STRAYS * self.capacity
        return None if is_blind else found[is_inside]
