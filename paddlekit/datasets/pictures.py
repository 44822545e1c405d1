"""Draws a dataset's own labels on its images."""

from typing import Any

import cv2
import numpy as np

from paddlekit.viz.detections import draw_detections
from paddlekit.viz.label_maps import draw_label_map
from paddlekit.viz.predictions import displayable

SIDE = 360


def draw_truth(dataset: Any, index: int) -> np.ndarray:
    """An image with its labels, as a model gets them."""
    image, targets = dataset.image(index), dataset.file_list[index]
    if dataset.model_type == "segmenter":
        label_map = dataset.label_map(targets[0])
        if len(targets) > 2:  # a tile
            x1, y1, x2, y2 = targets[2]
            label_map = label_map[y1:y2, x1:x2]
        return draw_label_map(image, label_map, dataset.labels, long_side=SIDE)
    if dataset.model_type == "classifier":
        pixels = displayable(image)
        size = [max(1, round(n * SIDE / 2 / max(pixels.shape[:2]))) for n in pixels.shape[1::-1]]
        return cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)
    entries = []
    for item in targets[1].objects:
        x1, y1, x2, y2 = item.box
        entry = {"category_id": dataset.labels.index(item.name), "category": item.name}
        masks = {"mask": item.segmentation.to_coco()} if hasattr(item.segmentation, "area") else {}
        entries.append({**entry, "bbox": [x1, y1, x2 - x1, y2 - y1], **masks})
    return draw_detections(image, entries, 0, long_side=SIDE)
