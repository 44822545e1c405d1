"""The functions that PaddleX 1.3 has too, but that give something else in PaddleX 2."""

from collections.abc import Mapping, Sequence

import numpy as np

from paddlekit.io.atomic import PathLike
from paddlekit.io.imaging.images import ImageSource
from paddlekit.io.imaging.label_maps import VOC_COLOURS
from paddlekit.paddlex.api import conversion, seg_pictures


def dataset_conversion(
    source: str, to: str, pics: PathLike, anns: PathLike, save_dir: PathLike
) -> None:
    """Convert a labelling tool's files. In Pascal VOC, a box is then xmax - xmin wide."""
    conversion.convert_drawings(source, to, pics, anns, save_dir, names_last_pixel=False)


def visualize_segmentation(
    image: ImageSource,
    result: Mapping[str, object],
    weight: float = 0.6,
    save_dir: PathLike | None = "./",
    color: Sequence[int] | None = None,
) -> np.ndarray | None:
    """Blend a label map with its image. `color` has BGR values, and there is no legend."""
    given = [] if color is None else np.ravel(color).tolist()
    colours = [*given, *VOC_COLOURS.ravel()[len(given) :].tolist()]
    return seg_pictures.visualize(image, result, weight, save_dir, colours, legend=False)


visualize = visualize_segmentation
