"""The detectors that PaddleX 1.3 exported. Their graphs take sizes too, and include suppression."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from paddlekit.inference.decoder import Outputs, Runner
from paddlekit.stored.card import ModelCard
from paddlekit.structures.sample import Instances, Sample, stack_images
from paddlekit.tasks.det.decoder import Detection
from paddlekit.tasks.det.nms import BETWEEN_TILES, Suppression


class PaddlexBoxes(Detection):
    """A YOLO, which also takes `im_size`."""

    output_names: ClassVar[Sequence[str]] = ("bbox",)
    takes_one_image = True
    paddlex_models: ClassVar[Sequence[str]] = ("YOLOv3", "PPYOLO")

    @classmethod
    def reads(cls, card: ModelCard) -> bool:
        return card.kind == "paddlex" and card.model in cls.paddlex_models

    def _suppression(self) -> Suppression:
        return BETWEEN_TILES

    def _size_inputs(self, sample: Sample) -> list[np.ndarray]:
        return [np.array([sample.source_size[::-1]], np.int32)]

    def run(self, runner: Runner, samples: list[Sample]) -> Outputs:
        outputs = runner(stack_images(samples), *self._size_inputs(samples[0]))
        return [output[None] for output in outputs]

    def _unsorted(self, outputs: Outputs, sample: Sample) -> Instances:
        """Rows are a class, a score, and corners that name the last pixel inside."""
        rows = outputs[0] if outputs[0].shape[1:] == (6,) else np.zeros((0, 6), np.float32)
        boxes = rows[:, 2:] + np.array([0, 0, 1, 1], np.float32)
        return Instances(boxes, rows[:, 0].astype(np.int64) - self.first_class, scores=rows[:, 1])

    def detections(self, outputs: Outputs, sample: Sample) -> Instances:
        return self._unsorted(outputs, sample).best_first()


class PaddlexRegions(PaddlexBoxes):
    """An R-CNN, which also takes `im_info` and `im_shape`."""

    first_class = 1
    paddlex_models: ClassVar[Sequence[str]] = ("FasterRCNN",)

    def _size_inputs(self, sample: Sample) -> list[np.ndarray]:
        source = np.array([sample.source_size[::-1]])
        resized = np.rint(source * sample.from_source.diagonal()[1::-1])
        return [
            np.append(part, [[last]], axis=1).astype(np.float32)
            for part, last in ((resized, sample.scale), (source, 1))
        ]
