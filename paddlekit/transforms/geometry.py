"""Geometric operations. Each moves the image and all targets, and records how to undo it."""

from collections.abc import Callable
from dataclasses import replace

import cv2
import numpy as np

from paddlekit.core.images import MAX_PIXELS
from paddlekit.core.sample import IGNORE_LABEL, Instances, Sample
from paddlekit.errors import DataError

Size = tuple[int, int]  # width, height


def _affine(scale_x: float, scale_y: float, shift_x: float = 0, shift_y: float = 0) -> np.ndarray:
    return np.array([[scale_x, 0, shift_x], [0, scale_y, shift_y], [0, 0, 1]], np.float64)


def map_boxes(boxes: np.ndarray, matrix: np.ndarray, size: Size) -> np.ndarray:
    """The boxes around the mapped corners of `boxes`, clipped to `size`."""
    corners = (
        boxes[:, [0, 1, 2, 1, 2, 3, 0, 3]].reshape(-1, 4, 2) @ matrix[:2, :2].T + matrix[:2, 2]
    )
    mapped = np.concatenate([corners.min(axis=1), corners.max(axis=1)], axis=1)
    return mapped.clip(0, size * 2).astype(np.float32)


def _moved(
    sample: Sample,
    image: np.ndarray,
    matrix: np.ndarray,
    move_plane: Callable[[np.ndarray, int], np.ndarray],
) -> Sample:
    """`move_plane(plane, fill)` does to a mask or label map what was done to the image."""
    height, width = image.shape[:2]
    instances, label_map = sample.instances, sample.label_map
    if instances is not None:
        boxes, masks = map_boxes(instances.boxes, matrix, (width, height)), instances.masks
        if masks is not None:
            masks = np.array([move_plane(mask, 0) for mask in masks], np.uint8)
            masks = masks.reshape(-1, height, width)
        has_area = (boxes[:, 2:] > boxes[:, :2]).all(axis=1)
        instances = Instances(boxes, instances.classes, masks)[has_area]
    return replace(
        sample,
        image=image.reshape(height, width, -1),
        instances=instances,
        label_map=None if label_map is None else move_plane(label_map, IGNORE_LABEL),
        from_source=matrix @ sample.from_source,
    )


def as_float(image: np.ndarray) -> np.ndarray:
    """PaddleX interpolates in float32, so that resizing neither rounds nor clips."""
    return np.ascontiguousarray(image, np.float32)


def resize(sample: Sample, size: Size, interpolation: int = cv2.INTER_LINEAR) -> Sample:
    if size[0] * size[1] > MAX_PIXELS // 4:
        raise DataError(
            f"Resizing {sample.size} to {size} is over the limit of {MAX_PIXELS // 4:,} pixels. "
            "Crop the image, or set max_size."
        )
    image = cv2.resize(as_float(sample.image), size, interpolation=interpolation)
    matrix = _affine(size[0] / sample.size[0], size[1] / sample.size[1])
    return _moved(sample, image, matrix, lambda plane, fill: _warp(plane, matrix, size, fill))


def crop(sample: Sample, left: int, top: int, size: Size) -> Sample:
    window = np.s_[top : top + size[1], left : left + size[0]]
    return _moved(sample, sample.image[window], _affine(1, 1, -left, -top), lambda p, _: p[window])


def flip(sample: Sample, horizontal: bool) -> Sample:
    width, height = sample.size
    axis, matrix = (1, _affine(-1, 1, width, 0)) if horizontal else (0, _affine(1, -1, 0, height))
    return _moved(sample, np.flip(sample.image, axis), matrix, lambda p, _: np.flip(p, axis))


def rotate(sample: Sample, degrees: float) -> Sample:
    """Turn anticlockwise on the same canvas: nearest pixels, black corners."""
    size = sample.size
    matrix = np.eye(3)
    matrix[:2] = cv2.getRotationMatrix2D((size[0] / 2, size[1] / 2), degrees, 1)
    image = _warp(as_float(sample.image), matrix, size, 0)
    return _moved(sample, image, matrix, lambda plane, fill: _warp(plane, matrix, size, fill))


def _warp(plane: np.ndarray, matrix: np.ndarray, size: Size, fill: int) -> np.ndarray:
    # Our matrices map pixel edges; OpenCV's map pixel centres.
    on_centres = _affine(1, 1, -0.5, -0.5) @ matrix @ _affine(1, 1, 0.5, 0.5)
    return cv2.warpAffine(
        np.ascontiguousarray(plane), on_centres[:2], size, flags=cv2.INTER_NEAREST, borderValue=fill
    )


def boxes_to_source(sample: Sample, boxes: np.ndarray) -> np.ndarray:
    """Boxes on the transformed image, in the pixels of the decoded one."""
    return map_boxes(boxes, np.linalg.inv(sample.from_source), sample.source_size)


def plane_to_source(sample: Sample, plane: np.ndarray, fill: int = 0) -> np.ndarray:
    """A mask or label map on the transformed image, at the size of the decoded one."""
    return _warp(plane, np.linalg.inv(sample.from_source), sample.source_size, fill)
