"""The detectors that PaddleDetection and PaddleX 2 and 3 export, which include suppression."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from paddlekit.errors import ModelError
from paddlekit.inference.decoder import Outputs, Runner
from paddlekit.preprocessing.geometry import content_end, to_source
from paddlekit.structures import boxes as box_ops
from paddlekit.structures.sample import Instances, Sample, stack_images
from paddlekit.tasks.det.counting.classes import OneClassRule
from paddlekit.tasks.det.decoder import Detection
from paddlekit.tasks.det.nms import BETWEEN_TILES, Suppression

_ROW = 6  # a class, a score and two corners


def from_outputs(sample: Sample) -> np.ndarray:
    """The matrix from the network's pixels to the decoded image's.

    The network undoes the resizing itself, but knows nothing of a crop or of a margin on the left.
    """
    return to_source(sample) @ np.diag(sample.from_source.diagonal())


class ForeignBoxes(Detection):
    """Its results are those of the model's own tool, so none of our rules changes them."""

    decoding: ClassVar[str | None] = "foreign_boxes"
    output_names: ClassVar[Sequence[str]] = ("bbox", "bbox_num")
    takes_one_image = chooses_candidates = True

    def _suppression(self) -> Suppression:
        return BETWEEN_TILES

    @property
    def capacity(self) -> None:
        return None

    @property
    def one_class(self) -> OneClassRule:
        return super().one_class._replace(kept_from=0.0)

    def run(self, runner: Runner, samples: list[Sample]) -> Outputs:
        (sample,) = samples
        outputs = runner(
            stack_images(samples),
            im_shape=np.array([np.minimum(content_end(sample), sample.size)[::-1]], np.float32),
            scale_factor=np.array([sample.from_source.diagonal()[1::-1]], np.float32),
        )
        return [output[None] for output in outputs]

    def rows(self, outputs: Outputs) -> np.ndarray:
        """Each object's class, score and corners. A network that finds none gives any shape."""
        if outputs[0].size < _ROW:
            return np.zeros((0, _ROW), np.float32)
        if outputs[0].shape[1:] != (_ROW,):
            raise ModelError(
                f"The network gives rows of {outputs[0].shape[1]} numbers, and paddlekit reads "
                "only a class, a score and an upright box. Run it with its own tool."
            )
        return outputs[0]

    def wanted(self, classes: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """The places of the real rows that can pass. Fillers have a class of -1 or a score of 0."""
        if (highest := int(classes.max(initial=0))) >= self.card.num_classes:
            raise ModelError(
                f"The network gives the class id {highest}, but the files in {self.card.folder} "
                f"name only {self.card.num_classes} classes. List them all there."
            )
        return np.flatnonzero((classes >= 0) & (scores > self.suppress.score_threshold))

    def _objects_at(self, places: np.ndarray, outputs: Outputs, sample: Sample) -> Instances:
        rows = self.rows(outputs)[places]
        return Instances(rows[:, 2:], rows[:, 0].astype(np.int64), scores=rows[:, 1])

    def detections(self, outputs: Outputs, sample: Sample) -> Instances:
        rows = self.rows(outputs)
        places = self.wanted(rows[:, 0], rows[:, 1])
        places = places[(box_ops.sizes(rows[places, 2:]) > 0).all(axis=1)]
        found = self._objects_at(places, outputs, sample).moved(from_outputs(sample))
        return (
            _within(found, sample) if self.card.postprocess.get("clips") else found
        ).best_first()

    def _in_tile(self, outputs: Outputs, sample: Sample) -> Instances:
        return _within(super()._in_tile(outputs, sample), sample)

    def as_labels(self, outputs: Outputs, sample: Sample) -> Instances:
        return _within(super().as_labels(outputs, sample), sample)


def _within(found: Instances, sample: Sample) -> Instances:
    boxes = found.boxes.clip(0, np.tile(sample.source_size, 2).astype(found.boxes.dtype))
    cut = Instances(boxes, found.classes, fields=found.fields)
    return cut[(box_ops.sizes(boxes) > 0).all(axis=1)]
