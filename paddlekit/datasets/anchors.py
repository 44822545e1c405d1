"""Anchors for YOLO that fit a dataset's boxes."""

from collections.abc import Sequence

import numpy as np

from paddlekit.core.boxes import shape_iou, sizes
from paddlekit.datasets.detection import DetectionDataset
from paddlekit.errors import DataError, UsageError
from paddlekit.utils import checks, logging

_MOST_BOXES, _ROUNDS = 50_000, 100


def object_shapes(dataset: DetectionDataset, image_size: int | Sequence[int]) -> np.ndarray:
    """The (width, height) of every box, once the images have that size."""
    target, keeps_ratio = (
        np.array(checks.size_pair("image_size", image_size)),
        np.ndim(image_size) == 0,
    )
    parts = [
        sizes(dataset.targets(index)["instances"].boxes)
        * (target / (max(annotation.size) if keeps_ratio else annotation.size))
        for index, (_, annotation) in enumerate(dataset.file_list)
    ]
    shapes = np.concatenate(parts)
    if not len(shapes):
        raise DataError("The dataset has no boxes to fit anchors to. Check its annotations.")
    return shapes


def cluster_anchors(
    dataset: DetectionDataset, num_anchors: int = 9, image_size: int | Sequence[int] = 608
) -> list[list[int]]:
    """[width, height] pairs, smallest first, by k-means with IoU as the likeness.

    `image_size` is the long side, or the [width, height] that images are stretched to.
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
