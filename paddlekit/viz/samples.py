"""Draws a sample's own labels on it."""

from collections.abc import Sequence

import numpy as np

from paddlekit.core.boxes import to_xywh
from paddlekit.core.masks import compact
from paddlekit.core.sample import Sample
from paddlekit.viz.detections import draw_detections
from paddlekit.viz.label_maps import draw_label_map


def draw_sample(
    sample: Sample, labels: Sequence[str], is_rgb: bool, long_side: int | None = None
) -> np.ndarray:
    """A BGR picture."""
    image = sample.image[..., ::-1] if is_rgb and sample.image.shape[2] == 3 else sample.image
    if sample.label_map is not None:
        return draw_label_map(image, sample.label_map, labels, long_side=long_side)
    objects = sample.objects
    entries = [
        {"category_id": number, "category": labels[number], "bbox": box}
        for number, box in zip(objects.classes.tolist(), to_xywh(objects.boxes), strict=True)
    ]
    for entry, mask in zip(
        entries, () if objects.masks is None else compact(objects.masks), strict=False
    ):
        entry["mask"] = mask.runs(sample.size).to_coco()
    return draw_detections(image, entries, 0, long_side=long_side)
