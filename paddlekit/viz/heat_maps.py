"""Draws an anomaly detector's heat map on its image."""

import cv2
import numpy as np

from paddlekit.io.imaging.images import ImageSource
from paddlekit.structures.sample import Instances
from paddlekit.viz.detections import Mark, draw_marks
from paddlekit.viz.pages import FALSE_ALARM, HIT
from paddlekit.viz.predictions import displayable, scaled_size

_REACH, _OPACITY = 0.12, 0.6  # the scores either side of the threshold over which colours change


def draw_heat_map(
    source: ImageSource,
    heat: np.ndarray,
    threshold: float,
    regions: np.ndarray,
    words: str,
    long_side: int | None = None,
) -> np.ndarray:
    """Colours follow the threshold and not the image's own range, so a good image stays clear.

    `regions` are boxes in shares of the image's size. A good image has none.
    """
    image = displayable(source)
    size = scaled_size(image, long_side)
    image, heat = cv2.resize(image, size, interpolation=cv2.INTER_AREA), cv2.resize(heat, size)
    above = max(_REACH, float(heat.max()) - threshold)  # so that only the peak is reddest
    level = np.interp(heat, [threshold - _REACH, threshold, threshold + above], [0, 0.5, 1])
    colours = cv2.applyColorMap((level * 255).astype(np.uint8), cv2.COLORMAP_TURBO)
    share = (2 * level).clip(0, 1).astype(np.float32) * _OPACITY
    picture = cv2.blendLinear(image, colours, 1 - share, share)
    boxes = np.vstack([regions, [[0, 0, 1, 1]]]) * np.tile(size, 2)
    verdict = (
        Mark(FALSE_ALARM.bgr, words, "defect") if len(regions) else Mark(HIT.bgr, words, "good")
    )
    marks = [*[Mark(FALSE_ALARM.bgr)] * len(regions), verdict]
    return draw_marks(picture, Instances(boxes, np.arange(len(boxes))), marks, long_side)
