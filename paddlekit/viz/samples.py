"""Draws a sample's own labels on it."""

from collections.abc import Sequence

import numpy as np

from paddlekit.structures.sample import Sample
from paddlekit.viz.detections import draw_objects
from paddlekit.viz.label_maps import draw_label_map


def draw_sample(sample: Sample, labels: Sequence[str], is_rgb: bool) -> np.ndarray:
    image = sample.image[..., ::-1] if is_rgb and sample.image.shape[2] == 3 else sample.image
    if sample.label_map is not None:
        return draw_label_map(image, sample.label_map, labels)
    return draw_objects(image, sample.objects, labels)
