"""Anchors, levels and limits that fit a dataset's boxes."""

from collections.abc import Sequence

import numpy as np

from paddlekit.data.loading.dataset import Dataset
from paddlekit.errors import DataError, UsageError
from paddlekit.runtime import checks, logging
from paddlekit.structures.boxes import shape_iou, sizes
from paddlekit.tasks.det.datasets import DetectionDataset
from paddlekit.tasks.det.window_choice import most_in_a_window

_MOST_BOXES, _ROUNDS = 50_000, 100
_LEAST_ANCHOR, _LEAST_STEP = 8, 1.5


def _window_side(dataset: Dataset) -> int | None:
    return dataset.sampler.sampling.side if dataset.sampler else None


def object_shapes(dataset: Dataset, image_size: int | Sequence[int]) -> np.ndarray:
    """The (width, height) of every box, once the images or their windows have that size."""
    target = np.array(checks.size_pair("image_size", image_size))
    keeps_ratio = np.ndim(image_size) == 0
    parts = [
        sizes(dataset.targets(index)["instances"].boxes)
        * (
            target
            / (_window_side(dataset) or (max(annotation.size) if keeps_ratio else annotation.size))
        )
        for index, (_, annotation) in enumerate(dataset.file_list)
    ]
    shapes = np.concatenate(parts)
    if not len(shapes):
        raise DataError("The dataset has no boxes to fit anchors to. Check its annotations.")
    return shapes


def cluster_anchors(
    dataset: Dataset, num_anchors: int = 9, image_size: int | Sequence[int] = 608
) -> list[list[int]]:
    """[width, height] pairs, smallest first, by k-means with IoU as the likeness.

    Args:
        dataset: A dataset with boxes.
        num_anchors: How many pairs.
        image_size: The long side, or the [width, height] that images are stretched to.

    Example:
        >>> len(pdx.det.cluster_anchors(pdx.datasets.load("my_boxes"), 3, image_size=416))
        3
    """
    if not isinstance(dataset, DetectionDataset):
        raise UsageError(f"Anchors need a dataset of boxes, not a {type(dataset).__name__}.")
    count = checks.whole_number("num_anchors", num_anchors)
    shapes = object_shapes(dataset, image_size)
    shapes = shapes[np.argsort(shapes.prod(axis=1))][:: -(-len(shapes) // _MOST_BOXES)]
    # Evenly spread in log-area, so that a rare size gets an anchor too. No seed is needed.
    areas = shapes.prod(axis=1)
    starts = np.geomspace(np.quantile(areas, 0.01), np.quantile(areas, 0.99), count)
    anchors = shapes[np.searchsorted(areas, starts).clip(0, len(shapes) - 1)]
    for _ in range(_ROUNDS):
        owner, earlier = shape_iou(shapes, anchors).argmax(axis=1), anchors.copy()
        for index in np.unique(owner):
            anchors[index] = np.median(shapes[owner == index], axis=0)
        if (anchors == earlier).all():
            break
    anchors = np.rint(anchors[np.argsort(anchors.prod(axis=1))]).clip(1)
    logging.info(
        f"Anchors fit the boxes with a mean IoU of {shape_iou(shapes, anchors).max(1).mean():.2f}."
    )
    return anchors.astype(int).tolist()


def five_sizes(shapes: np.ndarray, finest_at_most: float) -> np.ndarray:
    """Choose an anchor size for each of five levels, in even steps that span the objects' sizes."""
    small, large = np.quantile(np.sqrt(shapes.prod(axis=1)), [0.1, 0.99])
    first = np.clip(small, _LEAST_ANCHOR, finest_at_most)
    return np.geomspace(first, max(large, first * _LEAST_STEP**4), 5)


def most_results(dataset: Dataset) -> int:
    """Choose a limit on an image's results, with room above the most crowded image."""
    side = _window_side(dataset)
    return max(100, *(most_in_a_window(entry, side) * 3 // 2 for _, entry in dataset.file_list))
