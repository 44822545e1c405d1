"""A label map as polygons that are painted over each other, so that none needs a hole."""

from collections.abc import Sequence

import cv2
import numpy as np

from paddlekit.data.formats.shapes import polygon
from paddlekit.data.labels.annotations import Annotation, Object
from paddlekit.data.labels.rasterize import BACKGROUNDS
from paddlekit.io.imaging.label_maps import class_pixels
from paddlekit.structures.outlines import editable_outline
from paddlekit.structures.rle import Patch

_SPECK_PIXELS, _SPECK_SHARE = 9, 2e-5  # smaller regions are less work to draw than to delete


def layers_of(label_map: np.ndarray, labels: Sequence[str]) -> Annotation:
    """The largest comes first. Without a background class, the first fills the whole image."""
    (height, width), pixels = label_map.shape, class_pixels(label_map)[: len(labels)]
    has_background = labels[0].lower() in BACKGROUNDS
    base = 0 if has_background else int(pixels.argmax())
    least, layers = max(_SPECK_PIXELS, _SPECK_SHARE * label_map.size), list[tuple[int, Object]]()
    for number in np.flatnonzero(pixels).tolist():
        plane = (label_map == number).view(np.uint8)
        _, regions, facts, _ = cv2.connectedComponentsWithStats(
            plane, connectivity=4 if number == base else 8
        )
        for region, (x, y, wide, high, area) in enumerate(facts.tolist()[1:], 1):
            is_enclosed = 0 < x < width - wide and 0 < y < height - high
            if area >= least and (number != base or is_enclosed):
                filled = _without_holes(regions[y : y + high, x : x + wide] == region)
                points = editable_outline(Patch(x, y, filled))
                layers.append((int(filled.sum()), polygon(labels[number], points)))
    whole = polygon(labels[base], [0, 0, width, 0, width, height, 0, height])
    ordered = [layer for _, layer in sorted(layers, key=lambda pair: -pair[0])]
    return Annotation((width, height), ordered if has_background else [whole, *ordered])


def _without_holes(pixels: np.ndarray) -> np.ndarray:
    filled = pixels.astype(np.uint8)
    outer, _ = cv2.findContours(filled, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    return cv2.drawContours(filled, outer, -1, (1,), cv2.FILLED)
