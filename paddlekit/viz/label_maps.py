"""Draws a label map on its image, with a legend of the colours that its classes get there."""

import math
from collections.abc import Sequence

import cv2
import numpy as np

from paddlekit.errors import UsageError
from paddlekit.io.imaging.images import ImageSource
from paddlekit.io.imaging.label_maps import class_pixels
from paddlekit.structures.sample import IGNORE_LABEL
from paddlekit.viz.colours import class_colour
from paddlekit.viz.legends import MOST_LISTED_IN_FULL, Entry, Legend, Plot
from paddlekit.viz.predictions import displayable, scaled_size

# Class 0 is mostly the background, so it only darkens the photo.
_PALETTE = np.array([(0, 0, 0), *map(class_colour, range(IGNORE_LABEL - 1)), (255,) * 3], np.uint8)
_PHOTO_SHARE = 0.5
_RARE = 0.02  # a class with less of the pixels than this might vanish from a shrunken map
_SAMPLED_PIXELS, _LEAST_SAMPLED = 2**16, 64
_STRIP_PIXELS = 2**22


def draw_label_map(
    source: ImageSource,
    label_map: np.ndarray,
    names: Sequence[str] | None,
    photo_share: float = _PHOTO_SHARE,
    colours: np.ndarray | None = None,
    long_side: int | None = None,
) -> np.ndarray:
    """Blend a label map into its image, above a legend if there are `names`. Colours are BGR."""
    image = displayable(source, label_map.shape)
    if image.shape[:2] != label_map.shape:
        raise UsageError("The label map is not the size of this image. Draw it on its own one.")
    drawing = label_map_drawing(image, label_map, names or (), long_side, photo_share, colours)
    return drawing.with_legend()


def label_map_drawing(
    image: np.ndarray,
    label_map: np.ndarray,
    names: Sequence[str],
    long_side: int | None = None,
    photo_share: float = _PHOTO_SHARE,
    colours: np.ndarray | None = None,
    *,
    area: int | None = None,
    is_frame: bool = False,
) -> Plot:
    """`image` is 8-bit BGR, and may be a shrunken copy. Shares are of `area`, if it is given.

    The legend of a video's frame lists all classes, and has the same size in each frame.
    """
    size, pixels = scaled_size(image, long_side), class_pixels(label_map)
    if size != list(image.shape[1::-1]):
        is_shrunk = size[0] < image.shape[1]
        image = cv2.resize(
            image, size, None, 0, 0, cv2.INTER_AREA if is_shrunk else cv2.INTER_LINEAR
        )
    label_map, palette = _resized(label_map, size, pixels), _PALETTE.copy()
    if colours is not None:
        palette[: len(colours)] = colours[: len(palette)]
    picture = cv2.applyColorMap(label_map, palette[:, None])
    cv2.addWeighted(image, photo_share, picture, 1 - photo_share, 0, picture)
    if not names:
        return Plot(picture)

    # A class that is absent gets the colour that it would have on an average pixel.
    swatches = np.array(cv2.mean(image)[:3]) * photo_share + palette * (1 - photo_share)
    for number, colour in _mean_colours(picture, label_map, np.flatnonzero(pixels)).items():
        swatches[number] = colour
    own = [tuple(colour) for colour in np.rint(swatches).astype(int).tolist()]
    names, lists_all = names[:IGNORE_LABEL], is_frame or len(names) <= MOST_LISTED_IN_FULL
    area = area or int(pixels[:IGNORE_LABEL].sum()) or 1
    entries = [
        Entry(own[n], name, _percentage(count / area), f"class {n}", count > 0)
        for n, (name, count) in enumerate(zip(names, pixels.tolist(), strict=False))
        if count or lists_all
    ]
    for n in np.flatnonzero(pixels[len(names) : IGNORE_LABEL]) + len(names):
        entries.append(Entry(own[n], f"class {n}", _percentage(pixels[n] / area)))
    unlabelled = Entry(own[IGNORE_LABEL], "no class")
    room = [entry._replace(amount="100.0%") for entry in [*entries, unlabelled]] if is_frame else []
    if pixels[IGNORE_LABEL]:
        entries.append(unlabelled)
    return Plot(picture, Legend(entries, room_for=room))


def _percentage(share: float) -> str:
    if share == 0:
        return "0%"
    return f"{share:.1%}" if share >= 0.001 else "<0.1%"


def _resized(label_map: np.ndarray, size: Sequence[int], pixels: np.ndarray) -> np.ndarray:
    """Resize a label map so that specks and thin lines of rare classes stay in it."""
    height, width = label_map.shape
    if (width, height) == tuple(size):
        return np.ascontiguousarray(label_map)
    small = cv2.resize(label_map, size, interpolation=cv2.INTER_NEAREST_EXACT)
    is_rare = (pixels > 0) & (pixels < _RARE * label_map.size)
    is_rare[IGNORE_LABEL] = False
    if size[0] < width and is_rare.any():
        step = max(1, _STRIP_PIXELS // width)
        for top in range(0, height, step):
            strip = label_map[top : top + step]
            y, x = np.nonzero(cv2.LUT(strip, is_rare.view(np.uint8)))
            small[(y + top) * size[1] // height, x * size[0] // width] = strip[y, x]
    return small


def _mean_colours(
    picture: np.ndarray, label_map: np.ndarray, numbers: np.ndarray
) -> dict[int, Sequence[float]]:
    """The mean colour of each of those classes in the picture. Large ones are only sampled."""
    step, means = max(1, math.isqrt(label_map.size // _SAMPLED_PIXELS)), {}
    sample = [np.ascontiguousarray(own[::step, ::step]) for own in (picture, label_map)]
    sampled = class_pixels(sample[1])
    for number in numbers.tolist():
        colours, labels = sample if sampled[number] >= _LEAST_SAMPLED else (picture, label_map)
        if (is_own := labels == number).any():
            means[number] = cv2.mean(colours, is_own.view(np.uint8))[:3]
    return means
