"""The images in a file that holds several: a TIFF's pages, or an animation's frames."""

import itertools
from collections.abc import Iterator

import numpy as np
from PIL import ImageSequence

from paddlekit.errors import DataError
from paddlekit.io.imaging import rasters
from paddlekit.io.imaging.images import (
    DecodeOptions,
    ImageSource,
    SeveralPagesError,
    from_raster,
    opened_by_pillow,
    read_bytes,
    read_image,
    refuse_pages,
    source_name,
)


def has_pages(source: ImageSource) -> bool:
    try:
        refuse_pages(source)
    except DataError as error:
        return isinstance(error, SeveralPagesError)
    return False


def read_pages(source: ImageSource, reading: DecodeOptions) -> Iterator[np.ndarray]:
    """Yield a file's pages one at a time, each as `read_image` would give it from its own file."""
    data, name = read_bytes(source), source_name(source)
    if not rasters.is_tiff(data):
        with opened_by_pillow(data, name) as animation:
            # An animated PNG may begin with a still for viewers that can't play it.
            first = int(getattr(animation, "default_image", False))
            for frame in itertools.islice(ImageSequence.Iterator(animation), first, None):
                yield read_image(frame, reading)
        return
    for number, page in enumerate(rasters.tiff_pages(data, name)):
        if isinstance(page, rasters.Raster):
            yield from_raster(page, reading, f"{name} #{number}")
        else:
            with opened_by_pillow(data, name) as document:
                document.seek(page)
                yield read_image(document, reading)
