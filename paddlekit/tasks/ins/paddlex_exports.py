"""The Mask R-CNNs that PaddleX 1.3 exported."""

import cv2
import numpy as np

from paddlekit.inference.decoder import Outputs
from paddlekit.structures import boxes as box_ops
from paddlekit.structures.masks import Mask, mask_array
from paddlekit.structures.rle import RLE, Patch
from paddlekit.structures.sample import Instances, Sample
from paddlekit.structures.standard_fields import MASKS
from paddlekit.tasks.det.paddlex_exports import PaddlexRegions
from paddlekit.tasks.ins.decoder import WithMasks


class PaddlexMasks(WithMasks, PaddlexRegions):
    output_names = ("bbox", "mask")
    paddlex_models = ("MaskRCNN",)

    def _unsorted(self, outputs: Outputs, sample: Sample) -> Instances:
        found = super()._unsorted(outputs, sample)
        pairs = zip(outputs[1][: len(found)], outputs[0][: len(found)], strict=True)
        masks = mask_array(_pasted(grids[int(row[0])], row[2:], sample) for grids, row in pairs)
        return found.with_fields({MASKS: masks})


def _pasted(grid: np.ndarray, box: np.ndarray, sample: Sample) -> Mask:
    """As Detectron does: a rim of zeros, stretched over a box that grows to match."""
    reach = box_ops.sizes(box) / 2 * (1 + 2 / len(grid))
    (x1, y1), (x2, y2) = np.add(box_ops.centres(box), [-reach, reach]).astype(int).tolist()
    pixels = cv2.resize(np.pad(grid, 1), (max(1, x2 - x1 + 1), max(1, y2 - y1 + 1))) > 0.5
    pixels &= x2 >= x1 and y2 >= y1  # a box under a pixel wide or high may cover none
    return Mask(
        RLE.of_patch(Mask(Patch(x1, y1, pixels)).patch(sample.source_size), sample.source_size)
    )
