"""Steps that act on a whole training batch for detection."""

from collections.abc import Sequence

import numpy as np

from paddlekit.errors import UsageError
from paddlekit.preprocessing import geometry
from paddlekit.preprocessing.base import BatchStep, global_rng
from paddlekit.runtime import checks
from paddlekit.structures.sample import Instances, Sample
from paddlekit.tasks.det.assignment import Grid, match_anchors

SHAPES = [320, 352, 384, 416, 448, 480, 512, 544, 576, 608]

Rows = list[tuple[np.ndarray, ...]]  # what ArrangeYOLOv3 gives for 'train'


class BatchRandomShape(BatchStep):
    """Resize a batch to one square drawn from `random_shapes`, or to that long side."""

    def __init__(
        self,
        random_shapes: Sequence[int] = SHAPES,
        interp: str = "RANDOM",
        *,
        keep_ratio: bool = False,
    ) -> None:
        if not isinstance(random_shapes, list | tuple | range) or not random_shapes:
            raise UsageError(f"random_shapes must be a list of sizes, not {random_shapes!r}.")
        self.random_shapes = [checks.whole_number("A shape", side) for side in random_shapes]
        self.interp = checks.one_of("interp", interp, geometry.INTERPOLATION_NAMES)
        self.keep_ratio = bool(keep_ratio)

    def apply_to_batch(self, samples: list[Sample], rng: np.random.Generator) -> list[Sample]:
        side, method = int(rng.choice(self.random_shapes)), geometry.interpolation(self.interp, rng)
        if self.keep_ratio:
            return [geometry.scale(s, side / max(s.size), method) for s in samples]
        return [geometry.resize(s, (side, side), method) for s in samples]

    def at_largest(self) -> BatchStep:
        return BatchRandomShape([max(self.random_shapes)], self.interp, keep_ratio=self.keep_ratio)

    def __call__(self, batch_data: Rows) -> Rows:
        samples = [Sample.of(row[0].transpose(1, 2, 0)) for row in batch_data]
        resized = self.apply_to_batch(samples, global_rng())
        pairs = zip(resized, batch_data, strict=True)
        return [(sample.image.transpose(2, 0, 1), *row[1:]) for sample, row in pairs]


class GenerateYoloTarget(BatchStep):
    """Called on a batch, appends each level's targets as [anchors, 6 + classes, rows, columns].

    The six are the box's four offsets, its loss weight and its score. Models build their own
    targets, so within a `Compose` this does nothing.
    """

    def __init__(
        self,
        anchors: Sequence[Sequence[float]],
        anchor_masks: Sequence[Sequence[int]],
        downsample_ratios: Sequence[int],
        num_classes: int = 80,
        iou_thresh: float = 1.0,
    ) -> None:
        if len(anchor_masks) != len(downsample_ratios):
            raise UsageError("anchor_masks and downsample_ratios must have one entry a level.")
        self.anchors, self.anchor_masks = anchors, anchor_masks
        self.downsample_ratios = downsample_ratios
        self.num_classes = checks.whole_number("num_classes", num_classes)
        self.iou_thresh = checks.number("iou_thresh", iou_thresh, 0, 1)

    def __call__(self, batch_data: Rows) -> Rows:
        return [(*row, *self._targets(*row[:4])) for row in batch_data]

    def _targets(
        self, image: np.ndarray, shares: np.ndarray, classes: np.ndarray, scores: np.ndarray
    ) -> list[np.ndarray]:
        size = image.shape[2], image.shape[1]
        centres, sides = shares[:, :2] * size, shares[:, 2:] * size
        boxes = np.hstack([centres - sides / 2, centres + sides / 2])
        objects = Instances(boxes, classes, weights=scores)[(sides > 0).all(axis=1) & (scores > 0)]
        grid = Grid(size, self.downsample_ratios)
        matches = match_anchors(
            objects.boxes, grid, self.anchors, self.anchor_masks, self.iou_thresh
        )
        shapes = [(len(m), *shape) for m, shape in zip(self.anchor_masks, grid.shapes, strict=True)]
        counts = [int(np.prod(shape)) for shape in shapes]
        flat = np.zeros((sum(counts), 6 + self.num_classes), np.float32)
        matched = objects[matches.objects]
        flat[matches.slots, :6] = np.column_stack(
            [matches.offsets, matches.emphasis, matched.shares]
        )
        flat[matches.slots, 6 + matched.classes] = 1
        levels = zip(np.split(flat, np.cumsum(counts)[:-1]), shapes, strict=True)
        return [level.reshape(*shape, -1).transpose(0, 3, 1, 2) for level, shape in levels]
