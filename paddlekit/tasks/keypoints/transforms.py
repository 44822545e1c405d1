"""The random views from which a keypoint model learns."""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from paddlekit.preprocessing import geometry
from paddlekit.preprocessing.base import Transform
from paddlekit.structures import boxes as box_ops
from paddlekit.structures.fields import Warp
from paddlekit.structures.masks import on_centres
from paddlekit.structures.sample import Instances, Sample
from paddlekit.tasks.det.transforms.windows import ON_AN_OBJECT, RandomWindow
from paddlekit.tasks.keypoints.field import HIDDEN, field_in

_SHIFT = 0.1  # of the window. An image that fits into it would otherwise always lie in its middle.
_FAR = 1e9
_MOST_PATCHES, _PATCH_SIDES = 4, (0.08, 0.25)  # for each object, and as shares of its mean side


def _extents(points: np.ndarray) -> np.ndarray:
    """The box around each object's points. One without any gets a point at the origin."""
    is_used = points[..., 2:] > 0
    low = np.where(is_used, points[..., :2], _FAR).min(axis=1)
    high = np.where(is_used, points[..., :2], -_FAR).max(axis=1)
    return np.where(is_used.any(axis=1), np.hstack([low, high]), 0)


def _turned(objects: Instances, matrix: np.ndarray, factors: np.ndarray) -> Instances:
    """Moves the objects, and gives each box the margins that it had around its points.

    The box around a turned box is too large, most of all for a long object.
    """
    moved = objects.moved(matrix)
    if (field := field_in(objects)) is None:
        return moved
    old = objects.fields[field]
    margins = (objects.boxes - _extents(old)) * np.tile(factors, 2)
    boxes = (_extents(moved.fields[field]) + margins).astype(np.float32)
    # Points in one corner say little of where the rest of the object has gone.
    is_spanned = (
        box_ops.sizes(_extents(old)).max(axis=1) > box_ops.sizes(objects.boxes).max(axis=1) / 2
    )
    half = box_ops.sizes(objects.boxes) * factors / 2
    centres = box_ops.centres(moved.boxes)
    plain = np.hstack([centres - half, centres + half]).astype(np.float32)
    return replace(moved, boxes=np.where(is_spanned[:, None], boxes, plain))


@dataclass(repr=False)
class TiltedWindow(RandomWindow):
    """A `RandomWindow` that is also shifted, and turned by up to `degrees` either way."""

    degrees: float = 0.0

    def apply(self, sample: Sample, rng: np.random.Generator) -> Sample:
        factors, objects = self.drawn_factors(sample, rng), sample.objects
        extent = np.divide(self.window, factors)
        size = np.rint(extent).clip(1, sample.size).astype(int)
        odds = np.take(self.class_weights, objects.classes)
        corner = geometry.aimed_corner(sample.size, size, objects.boxes, odds, ON_AN_OBJECT, rng)
        centre = corner + size / 2 + extent * rng.uniform(-_SHIFT, _SHIFT, 2)
        turn = np.eye(3)
        turn[:2] = cv2.getRotationMatrix2D((0, 0), rng.uniform(-1, 1) * self.degrees, 1)
        matrix = box_ops.affine(*factors, *np.divide(self.window, 2)) @ turn
        matrix = matrix @ box_ops.affine(1, 1, *-centre)
        window = int(self.window[0]), int(self.window[1])

        def warp(part: np.ndarray) -> np.ndarray:
            fill = cv2.mean(np.ascontiguousarray(part[::8, ::8]))
            return cv2.warpAffine(part, on_centres(matrix), window, borderValue=fill)

        image = geometry.by_bands(sample.image, warp)
        view = geometry.with_view(replace(sample, instances=None), image, matrix)
        view = replace(view, instances=_turned(objects, matrix, factors))
        view = geometry.without_slivers(view, np.array([0, 0, *window]))
        return replace(view, instances=view.objects.warped(Warp(np.eye(3), window, lambda p, _: p)))


class CoverParts(Transform):
    """Paints a few patches on each object. The points under them are then labelled as hidden.

    A model thus learns to place a point from the rest of its object, and to say that it is hidden,
    even from data that marks no point so.
    """

    def __init__(self) -> None:
        pass

    def apply(self, sample: Sample, rng: np.random.Generator) -> Sample:
        objects = sample.objects
        if (field := field_in(objects)) is None or not len(objects):
            return sample
        boxes = objects.boxes.repeat(rng.integers(_MOST_PATCHES + 1, size=len(objects)), axis=0)
        centres = rng.uniform(boxes[:, :2], boxes[:, 2:])
        half = (
            np.sqrt(box_ops.areas(boxes))[:, None] * rng.uniform(*_PATCH_SIDES, centres.shape) / 2
        )
        patches = np.rint(np.hstack([centres - half, centres + half])).clip(0).astype(int)
        image, points = sample.image.copy(), objects.fields[field].copy()
        for left, top, right, bottom in patches.tolist():
            # The colour of some pixel suits any number of bands and any range of values.
            image[top:bottom, left:right] = sample.image[tuple(rng.integers(sample.size[::-1]))]
            is_under = (points[..., :2] >= (left, top)) & (points[..., :2] < (right, bottom))
            points[is_under.all(axis=2) & (points[..., 2] > 0), 2] = HIDDEN
        return replace(sample, image=image, instances=objects.with_fields({field: points}))
