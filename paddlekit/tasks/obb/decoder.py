"""From a rotated detector's outputs to its results."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from paddlekit.inference.decoder import Outputs
from paddlekit.preprocessing.geometry import to_source
from paddlekit.structures import boxes as box_ops
from paddlekit.structures import rotated
from paddlekit.structures.sample import Instances, Sample
from paddlekit.structures.standard_fields import CORNERS
from paddlekit.tasks.det.decoder import Detection, EndToEndBoxes


class RotatedDetection(Detection):
    """For each cell, the network gives class scores and a shape of six numbers.

    Those are the centre, the two sides, and a vector at twice the first side's angle. A box that is
    turned by half a circle is the same box, and has the same vector.
    """

    model_type, task_name = "rotated_detector", "obb"
    output_names: ClassVar[Sequence[str]] = ("shapes", "scores")
    fields = (CORNERS,)

    def detections(self, outputs: Outputs, sample: Sample) -> Instances:
        self.check_outputs(outputs, outputs[:2][-1])
        rows = self.likely_rows(outputs[1])
        shapes, back = outputs[0][rows].astype(np.float64), to_source(sample)
        axes = rotated.half_axes(shapes[:, 2:4], np.arctan2(shapes[:, 5], shapes[:, 4]) / 2)
        centres, *axes_back = (part @ back[:2, :2].T for part in (shapes[:, :2], *axes))
        corners = rotated.from_axes(centres + back[:2, 2], *axes_back)
        boxes = rotated.extents(corners).clip(0, sample.source_size * 2).astype(np.float32)
        is_seen = (box_ops.sizes(boxes) > 0).all(axis=1)  # not those that lie in the padding
        scores = outputs[1][rows[is_seen]]
        return self.suppress(boxes[is_seen], scores, {CORNERS: corners[is_seen]}, self.spared)


class EndToEndCorners(EndToEndBoxes, RotatedDetection):
    decoding: ClassVar[str | None] = "final_corners"
    output_names: ClassVar[Sequence[str]] = ("boxes", "scores", "class_ids", "corners")
