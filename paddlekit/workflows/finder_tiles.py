"""Decides whether OWLViT sees large photos in tiles, since it shrinks each image to 768 pixels."""

import contextlib
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from paddlekit.data.spreading import spread_over
from paddlekit.errors import DataError
from paddlekit.io.imaging.images import ImageSource, read_image
from paddlekit.io.maps import geo
from paddlekit.runtime import checks, logging
from paddlekit.stored.windows import Windows
from paddlekit.tasks.det import word_thresholds

if TYPE_CHECKING:
    from paddlekit.tasks.det.owlvit.model import OWLViT

_WHOLE_PHOTOS, _TILED_PHOTOS, _MOST_TILES = 16, 4, 48
_LARGE, _ZOOM, _OVERLAPS_IN_A_TILE = 2.5, 3.5, 5  # the first as a multiple of the network's input
# One tile among many is more easily a look-alike than one photo is, so it must be plainly better.
_PLAINLY_BETTER = 3.0


def _windows(side: int) -> Windows:
    return Windows(side, side // _OVERLAPS_IN_A_TILE, overview=True)


def tiles_of(model: "OWLViT", images: Sequence[ImageSource], side: int) -> list[np.ndarray]:
    """Cut a sample of tiles from a few of the images. A damaged one is left to the prediction."""
    model.amp = True  # Even one photo is long work in tiles.
    reading, tiles = model.pipeline().arranged(None, "test").reading, list[np.ndarray]()
    photos = spread_over(images, _TILED_PHOTOS)
    for photo in photos:
        with contextlib.suppress(DataError), contextlib.ExitStack() as files:
            pixels = (
                files.enter_context(geo.windows_of(photo, reading))
                if geo.is_large(photo)
                else read_image(photo, reading)
            )
            boxes = _windows(side).boxes((pixels.shape[1], pixels.shape[0])).tolist()
            for x1, y1, x2, y2 in spread_over(boxes, _MOST_TILES // len(photos)):
                tiles.append(pixels[y1:y2, x1:x2].copy())
    return tiles


def _look(
    model: "OWLViT", images: Sequence[ImageSource]
) -> tuple[list[word_thresholds.Choice], list[int]]:
    """Give what each word finds in the images, and their long sides."""
    found, sides = [], []
    for image in logging.with_progress(images, "Trying the scale"):
        with contextlib.suppress(DataError):
            (encoded,) = model.encode([image], remember=True)
            found.append(model.candidates(encoded))
            sides.append(max(encoded.size))
    return word_thresholds.choose(found, model.num_classes), sides


def at_best_scale(model: "OWLViT", images: Sequence[ImageSource]) -> Sequence[ImageSource]:
    """Make the model take tiles if they show a word that large photos, taken whole, do not.

    The result is what the thresholds should be chosen on.
    """
    assert model.fixed_input_shape
    seen = model.fixed_input_shape[0]
    if rasters := [image for image in spread_over(images, _WHOLE_PHOTOS) if geo.is_large(image)]:
        model.card.recipe["image_size"] = seen  # the side of the tiles that these always get
        return [*tiles_of(model, rasters, seen), *(i for i in images if not geo.is_large(i))]
    sample = spread_over(images, _WHOLE_PHOTOS)
    if not sample or max(_look(model, sample[:1])[1], default=0) < _LARGE * seen:
        return images
    whole, sides = _look(model, sample)
    if all(own.is_found for own in whole) or np.median(sides) < _LARGE * seen:
        return images
    windows = _windows(side := max(seen, round(float(np.median(sides)) / _ZOOM)))
    closer = _look(model, tiles := tiles_of(model, images, side))[0]
    gained = [
        name
        for name, far, near in zip(model.card.class_names, whole, closer, strict=True)
        if near.is_found and not far.is_found and near.best_score > _PLAINLY_BETTER * far.best_score
    ]
    if not gained:
        return images
    logging.info(
        f"Only a closer look finds {checks.first_few(map(repr, gained))}, so each photo is also "
        f"seen in tiles of {side}. --tile 0 (`tile=None` in Python) takes photos whole."
    )
    model.card.recipe.update(tile=side, tile_overlap=windows.overlap, tile_overview=True)
    return [*sample, *tiles]
