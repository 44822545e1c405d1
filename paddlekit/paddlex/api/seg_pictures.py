"""PaddleX's functions that draw a segmenter's result."""

from collections.abc import Mapping, Sequence

import numpy as np

from paddlekit.errors import UsageError
from paddlekit.inference.result import Result
from paddlekit.io.atomic import PathLike
from paddlekit.io.imaging.images import ImageSource
from paddlekit.io.imaging.label_maps import VOC_COLOURS
from paddlekit.runtime import checks
from paddlekit.viz.label_maps import draw_label_map
from paddlekit.viz.predictions import save_picture


def visualize(
    image: ImageSource,
    result: Mapping[str, object] | Result,
    weight: float = 0.6,
    save_dir: PathLike | None = "./",
    color: Sequence[int] | Sequence[Sequence[int]] | None = None,
    *,
    labels: Sequence[str] | None = None,
    legend: bool = True,
) -> np.ndarray | None:
    """Blend a segmenter's label map with its image.

    Args:
        image: A path, encoded bytes or a BGR array.
        result: What `predict` gave for it.
        weight: The photo's share of the blend.
        save_dir: Where to write `visualize_<name>`. With None, the BGR picture is returned.
        color: A BGR triple for each class, nested or flat.
        labels: The names in the legend. By default those of the model that gave `result`.
        legend: Whether to add the legend, under the image.

    Example:
        >>> model = pdx.load_model("segmenter/best_model")
        >>> pdx.seg.visualize("photo.jpg", model.predict("photo.jpg"))
    """
    if isinstance(result, Result):
        labels, result = labels or result.names.tolist(), {"label_map": result.label_map}
    if not isinstance(result, Mapping) or np.asarray(result.get("label_map")).ndim != 2:
        raise UsageError("result must be what a segmenter's predict() gives for one image.")
    label_map = np.asarray(result["label_map"], np.uint8)
    colours = None if color is None else np.ravel(color)
    if colours is not None and (len(colours) % 3 or not len(colours) or np.any(colours // 256)):
        raise UsageError("color must have a BGR triple, from 0 to 255, for each class.")
    names = labels or getattr(result, "labels", None) or [str(number) for number in range(255)]
    palette = VOC_COLOURS[:, ::-1].copy()
    if colours is not None:
        palette[: len(colours) // 3] = colours.reshape(-1, 3)[: len(palette)]
    picture = draw_label_map(
        image,
        label_map,
        names if legend else None,
        checks.number("weight", weight, 0, 1),
        palette,
    )
    if save_dir is None:
        return picture
    save_picture(picture, image, save_dir)
    return None


def get_color_map_list(num_classes: int) -> list[list[int]]:
    """Return Pascal VOC's colour for each class."""
    if checks.whole_number("num_classes", num_classes, 0) > len(VOC_COLOURS):
        raise UsageError(f"There are colours for {len(VOC_COLOURS)} classes, not {num_classes}.")
    return VOC_COLOURS[:num_classes].tolist()
