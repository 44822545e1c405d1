"""Each detector's constructor arguments, fitted to a dataset. Light ones suit a CPU."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from paddlekit.datasets.anchors import cluster_anchors, object_shapes
from paddlekit.datasets.detection import DetectionDataset

Arguments = dict[str, Any]
_LARGEST_SIZE_FOR_3_LEVELS = 512
_LEAST_ANCHOR, _LEAST_STEP, _LONG_RATIO = 8, 1.5, 3.0
_LEAST_GRID, _MOST_GRID = 4, 80


class Job(NamedTuple):
    dataset: DetectionDataset
    size: int
    backbone: str
    is_light: bool


def _yolo(job: Job) -> Arguments:
    fitted = {"anchors": cluster_anchors(job.dataset, 9, job.size), "anchor_iou_threshold": 0.6}
    return {**fitted, "neck_channels": 128} if job.is_light else fitted


def _ppyolo(job: Job) -> Arguments:
    return {**_yolo(job), "with_dcn_v2": not job.is_light and job.backbone.startswith("ResNet")}


def _fcos(job: Job) -> Arguments:
    levels = 3 if job.size <= _LARGEST_SIZE_FOR_3_LEVELS else 5
    return {"fpn_channels": 64, "head_convs": 2, "levels": levels} if job.is_light else {}


def _five_sizes(shapes: np.ndarray, finest_at_most: float) -> np.ndarray:
    """Sizes for five levels that span the objects', in even steps."""
    small, large = np.quantile(np.sqrt(shapes.prod(axis=1)), [0.1, 0.99])
    first = np.clip(small, _LEAST_ANCHOR, finest_at_most)
    return np.geomspace(first, max(large, first * _LEAST_STEP**4), 5)


def _faster_rcnn(job: Job) -> Arguments:
    shapes = object_shapes(job.dataset, job.size)
    flat, tall = np.quantile(shapes[:, 1] / shapes[:, 0], [0.1, 0.9]).tolist()
    ratios = [flat] * (flat < 1 / _LONG_RATIO) + [0.5, 1.0, 2.0] + [tall] * (tall > _LONG_RATIO)
    fitted: Arguments = {
        "anchor_sizes": np.rint(_five_sizes(shapes, 32)).astype(int).tolist(),
        "aspect_ratios": [float(f"{ratio:.2g}") for ratio in ratios],
        "keep_top_k": _most_results(job),
    }
    if job.is_light:
        fitted.update(fpn_num_channels=64, box_head_channels=256, regions_per_image=128)
        fitted.update(train_proposals=600, test_pre_nms_top_n=600)
        fitted["test_post_nms_top_n"] = 3 * fitted["keep_top_k"]
    return fitted


def _most_results(job: Job) -> int:
    return max(100, *(len(entry.objects) * 3 // 2 for _, entry in job.dataset.file_list))


def _mask_rcnn(job: Job) -> Arguments:
    light = {"mask_head_channels": 64, "mask_head_convs": 2} if job.is_light else {}
    return {**_faster_rcnn(job), **light}


def _solov2(job: Job) -> Arguments:
    sizes = _five_sizes(object_shapes(job.dataset, job.size), 48)
    # Two objects of a level's size that touch must not share a cell.
    grids = np.clip(
        np.rint(job.size / np.minimum(sizes, sizes[0] * 1.4 ** np.arange(5)) * 2),
        _LEAST_GRID,
        _MOST_GRID,
    )
    step = sizes[1] / sizes[0]
    return {
        "preset": "light" if job.is_light else "standard",
        "num_grids": grids.astype(int).tolist(),
        "scale_ranges": np.rint(sizes[:, None] * [1 / step, step]).astype(int).tolist(),
        "nms_keep_topk": _most_results(job),
        "nms_topk": 5 * _most_results(job),
    }


FITTERS: dict[str, Callable[[Job], Arguments]] = {
    "YOLOv3": _yolo,
    "PPYOLO": _ppyolo,
    "FCOS": _fcos,
    "FasterRCNN": _faster_rcnn,
    "MaskRCNN": _mask_rcnn,
    "SOLOv2": _solov2,
}
