"""Draws a label map on its image, with a legend."""

from collections.abc import Sequence

import cv2
import numpy as np
from PIL import Image, ImageDraw

from paddlekit.errors import UsageError
from paddlekit.io.imaging.images import ImageSource
from paddlekit.io.imaging.label_maps import VOC_COLOURS, class_pixels
from paddlekit.viz.fonts import drawable_name, font_for
from paddlekit.viz.predictions import displayable, scaled_size

_LEAST_FONT, _SIDE_IN_LETTERS = 10, 32


def draw_label_map(
    source: ImageSource,
    label_map: np.ndarray,
    names: Sequence[str] | None,
    photo_share: float = 0.6,
    colours: np.ndarray | None = None,
    long_side: int | None = None,
) -> np.ndarray:
    """Blend a label map into its image, with a legend if there are `names`. Colours are BGR."""
    image = displayable(source, label_map.shape)
    if image.shape[:2] != label_map.shape:
        raise UsageError("The label map is not the size of this image. Draw it on its own one.")
    if long_side:
        size = scaled_size(label_map, long_side)
        image = cv2.resize(image, size, interpolation=cv2.INTER_AREA)
        label_map = cv2.resize(label_map, size, interpolation=cv2.INTER_NEAREST_EXACT)
    palette = VOC_COLOURS[:, ::-1].copy()
    if colours is not None:
        palette[: len(colours)] = colours[: len(palette)]
    picture = cv2.applyColorMap(np.ascontiguousarray(label_map), palette[:, None])
    cv2.addWeighted(image, photo_share, picture, 1 - photo_share, 0, picture)
    if names is not None:
        pixels = class_pixels(label_map)[: len(names)]
        shown = np.argsort(-pixels, kind="stable")[: np.count_nonzero(pixels)]
        _add_legend(picture, {drawable_name(names[n], f"class {n}"): palette[n] for n in shown})
    return picture


def _add_legend(picture: np.ndarray, entries: dict[str, np.ndarray]) -> None:
    """Draw a legend of the largest classes in the corner, over at most half of each side."""
    height, width = picture.shape[:2]
    size = max(_LEAST_FONT, max(height, width) // _SIDE_IN_LETTERS)
    line = size * 3 // 2
    names = list(entries)[: height // 2 // line]
    if not names:
        return
    text_width = max(font_for(name, size).getlength(name) for name in names)  # type: ignore[union-attr]
    legend = Image.new(
        "RGB", (min(width // 2 + 1, int(text_width) + line + 4), line * len(names)), "white"
    )
    pen = ImageDraw.Draw(legend)
    for row, name in enumerate(names):
        swatch = 2, row * line + 2, line - 3, row * line + line - 3
        pen.rectangle(swatch, tuple(entries[name].tolist()), "black")
        pen.text((line, row * line + size // 6), name, "black", font_for(name, size))
    picture[: legend.height, : legend.width] = np.asarray(legend)
