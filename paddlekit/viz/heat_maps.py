"""Draws an anomaly detector's heat map on its image."""

import cv2
import numpy as np

from paddlekit.io.imaging.images import ImageSource
from paddlekit.structures.sample import Instances
from paddlekit.viz.detections import Mark, draw_marks
from paddlekit.viz.fonts import drawable_name
from paddlekit.viz.legends import Entry, Legend, Plot
from paddlekit.viz.pages import FALSE_ALARM, HIT
from paddlekit.viz.predictions import displayable, scaled_size

_REACH, _OPACITY = 0.12, 0.6  # the scores either side of the threshold over which colours change
_KEY = {"under the limit": 0.25, "at it": 0.5, "over it": 0.9}  # levels of the colour map


def draw_heat_map(
    source: ImageSource,
    heat: np.ndarray,
    threshold: float,
    regions: np.ndarray,
    words: str,
    long_side: int | None = None,
    has_legend: bool = False,
) -> Plot:
    """Colours follow the threshold and not the image's own range, so a good image stays clear.

    `regions` are boxes in shares of the image's size. A good image has none. `words` are the
    verdict, and then any details after a colon. They head the legend, or else are a caption.
    """
    image = displayable(source)
    size = scaled_size(image, long_side)
    way = cv2.INTER_AREA if size[0] < image.shape[1] else cv2.INTER_LINEAR
    image, heat = cv2.resize(image, size, interpolation=way), cv2.resize(heat, size)
    above = max(_REACH, float(heat.max()) - threshold)  # so that only the peak is reddest
    # Half of the colour map lies under the threshold, and half over it.
    slopes = np.where(heat < threshold, np.float32(0.5 / _REACH), np.float32(0.5 / above))
    picture = _tinted(image, ((heat - threshold) * slopes + 0.5).clip(0, 1))
    boxes = np.vstack([regions, [[0, 0, 1, 1]]]) * np.tile(size, 2)
    colour, stand_in = (FALSE_ALARM.bgr, "defect") if len(regions) else (HIT.bgr, "good")
    verdict, colon, details = words.partition(":")
    frame = Mark(colour) if has_legend else Mark(colour, verdict, stand_in, colon + details)
    marks = [*[Mark(FALSE_ALARM.bgr)] * len(regions), frame]
    picture = draw_marks(picture, Instances(boxes, np.arange(len(boxes))), marks, long_side)
    usual = np.full((1, len(_KEY), 3), cv2.mean(image)[:3]).astype(np.uint8)
    swatches = _tinted(usual, np.array([list(_KEY.values())]))[0].tolist()
    key = [Entry(tuple(own), name) for name, own in zip(_KEY, swatches, strict=True)]
    return Plot(picture, Legend(key, drawable_name(verdict, stand_in) + colon + details))


def _tinted(image: np.ndarray, level: np.ndarray) -> np.ndarray:
    colours = cv2.applyColorMap((level * 255).astype(np.uint8), cv2.COLORMAP_TURBO)
    share = (2 * level).clip(0, 1).astype(np.float32) * _OPACITY
    return cv2.blendLinear(image, colours, 1 - share, share)
