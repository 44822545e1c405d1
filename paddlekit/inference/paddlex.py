"""The detectors that PaddleX 1.3 exported. Their graphs take sizes too, and include suppression."""

from typing import Any

import cv2
import numpy as np

from paddlekit.core import boxes as box_ops
from paddlekit.core.card import ModelCard
from paddlekit.core.masks import Mask, mask_array
from paddlekit.core.runs import Patch, Runs
from paddlekit.core.sample import Sample
from paddlekit.inference.detection import Detection
from paddlekit.inference.instances import WithMasks
from paddlekit.inference.nms import Detections, Suppression

_BETWEEN_TILES = Suppression("greedy", 0.0, -1, -1, 0.5)


def size_inputs(card: ModelCard, sample: Sample) -> list[np.ndarray]:
    """A YOLO's `im_size`, or an R-CNN's `im_info` and `im_shape`."""
    source = np.array([sample.source_size[::-1]])
    if card.decoding == "paddlex_boxes":
        return [source.astype(np.int32)]
    resized = np.rint(source * sample.from_source.diagonal()[1::-1])
    return [
        np.append(part, [[last]], axis=1).astype(np.float32)
        for part, last in ((resized, sample.scale), (source, 1))
    ]


class PaddlexBoxes(Detection):
    output_names = ("bbox",)

    def __init__(self, card: ModelCard) -> None:
        self._card, self.suppress = card, _BETWEEN_TILES

    def detections(self, outputs: list[np.ndarray], sample: Sample) -> Detections:
        """Rows are a class, a score, and corners that name the last pixel inside."""
        rows = outputs[0] if outputs[0].shape[1:] == (6,) else np.zeros((0, 6), np.float32)
        order = np.argsort(-rows[:, 1], kind="stable")
        rows, masks = rows[order], None
        if len(outputs) > 1:
            pairs = zip(outputs[1][order], rows, strict=True)
            masks = mask_array(_pasted(grids[int(row[0])], row[2:], sample) for grids, row in pairs)
        classes = rows[:, 0].astype(np.int64) - self._card.first_class
        return Detections(
            rows[:, 2:] + np.array([0, 0, 1, 1], np.float32), classes, rows[:, 1], masks
        )


class PaddlexMasks(WithMasks, PaddlexBoxes):
    output_names = ("bbox", "mask")  # type: ignore[assignment]


def paddlex_task(card: ModelCard) -> Any:
    return (PaddlexMasks if card.model == "MaskRCNN" else PaddlexBoxes)(card)


def _pasted(grid: np.ndarray, box: np.ndarray, sample: Sample) -> Mask:
    """As Detectron does: a rim of zeros, stretched over a box that grows to match."""
    reach = box_ops.sizes(box) / 2 * (1 + 2 / len(grid))
    (x1, y1), (x2, y2) = np.add(box_ops.centres(box), [-reach, reach]).astype(int).tolist()
    pixels = cv2.resize(np.pad(grid, 1), (max(1, x2 - x1 + 1), max(1, y2 - y1 + 1))) > 0.5
    pixels &= x2 >= x1 and y2 >= y1  # a box under a pixel wide or high may cover none
    return Mask(
        Runs.of_patch(Mask(Patch(x1, y1, pixels)).patch(sample.source_size), sample.source_size)
    )
