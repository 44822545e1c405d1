"""Measures a dataset's bands, to normalise images that are not 8-bit photos."""

import statistics
from collections.abc import Mapping, Sequence

import numpy as np

from paddlekit.errors import DataError
from paddlekit.io.imaging.images import ImageSource, is_jpeg, read_at_least, refuse_pages
from paddlekit.io.maps import geo
from paddlekit.preprocessing import scaling
from paddlekit.preprocessing.levels import Levels

_IMAGES_MEASURED, _SIDE_MEASURED = 32, 128
_FULL_SCALE = {"uint8": 255.0, "uint16": 65535.0, "float32": 1.0}


def scale_faults(images: Mapping[str, Levels], bands: int) -> dict[str, str]:
    """Names the images that the default training would refuse for their values, and why."""
    are_photos = bands in (1, 3) and any(levels.type == "uint8" for levels in images.values())
    return scaling.misfits(images, scaling.pixels_of_training(images, are_photos, bands))


def measure_bands(sources: Sequence[ImageSource], channels: int | None) -> dict[str, list[float]]:
    """Returns Normalize's arguments in `read_image`'s order of bands, or none for photos."""
    images, some = [], sources[:: max(1, len(sources) // _IMAGES_MEASURED)]
    if channels in (None, 3) and all(map(is_jpeg, some)):
        return {}
    for source in some:
        try:
            if channels is None:  # so that pages are not counted as bands
                refuse_pages(source)
            image = read_at_least(source, _SIDE_MEASURED, channels)
        except DataError:
            continue  # the check before training names them all at once
        step = max(1, max(image.shape[:2]) // _SIDE_MEASURED)
        geo.mark_missing(has_data := np.ones(image.shape[:2], bool), source, False)
        if (kept := has_data[::step, ::step]).any():
            images.append(image[::step, ::step][kept])
    are_photos = all(image.shape[1] in (1, 3) for image in images) and channels != 1
    if not images or (are_photos and any(image.dtype == np.uint8 for image in images)):
        return {}
    bands, kind = statistics.mode((image.shape[1], image.dtype.name) for image in images)
    values = np.concatenate([i for i in images if (i.shape[1], i.dtype.name) == (bands, kind)])
    shares = values.astype(np.float64) / _FULL_SCALE[kind]
    mean, std = shares.mean(axis=0).tolist(), shares.std(axis=0).tolist()
    return {
        "mean": [float(f"{value:.7g}") for value in mean],
        "std": [float(f"{value or 1:.7g}") for value in std],
        "min_val": [0.0] * bands,
        "max_val": [_FULL_SCALE[kind]] * bands,
    }
