"""The instance segmenters that PaddleDetection and PaddleX 2 and 3 export."""

import cv2
import numpy as np

from paddlekit.inference.decoder import Outputs
from paddlekit.structures.masks import Mask, mask_array
from paddlekit.structures.rle import Patch
from paddlekit.structures.sample import Instances, Sample
from paddlekit.structures.standard_fields import MASKS
from paddlekit.tasks.det.foreign import ForeignBoxes, from_outputs
from paddlekit.tasks.ins.decoder import WithMasks


def _patch(plane: np.ndarray) -> Patch:
    """The network gives each mask as large as the image, with -1 where a batch was padded."""
    pixels = (plane > 0).view(np.uint8)
    left, top, width, height = cv2.boundingRect(pixels)
    return Patch(left, top, pixels[top : top + height, left : left + width].copy())


class ForeignMasks(WithMasks, ForeignBoxes):
    decoding, output_names = "foreign_masks", ("bbox", "bbox_num", "mask")

    def _objects_at(self, places: np.ndarray, outputs: Outputs, sample: Sample) -> Instances:
        masks = mask_array(Mask(_patch(outputs[2][place])) for place in places)
        return super()._objects_at(places, outputs, sample).with_fields({MASKS: masks})


class ForeignMasksAlone(WithMasks, ForeignBoxes):
    """SOLOv2 gives no boxes, so each is the extent of its mask."""

    decoding = "foreign_masks_alone"
    output_names = ("bbox_num", "cate_label", "cate_score", "segm")

    def detections(self, outputs: Outputs, sample: Sample) -> Instances:
        _, classes, scores, planes = outputs
        places = self.wanted(classes, scores)
        patches = [_patch(planes[place]) for place in places]
        found = Instances(
            np.array([patch.box for patch in patches], np.float32).reshape(-1, 4),
            classes[places].astype(np.int64),
            scores=scores[places],
            fields={MASKS: mask_array(map(Mask, patches))},
        )
        has_area = np.array([patch.pixels.size > 0 for patch in patches], bool)
        return found[has_area].moved(from_outputs(sample)).best_first()
