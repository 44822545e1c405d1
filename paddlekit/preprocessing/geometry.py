"""Geometric operations. Each moves the image and all targets, and records how to undo it."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import cv2
import numpy as np
from PIL import Image

from paddlekit.errors import DataError, UsageError
from paddlekit.io.imaging.rasters import MAX_PIXELS
from paddlekit.preprocessing import strips
from paddlekit.structures.boxes import affine, areas, corners, intersections, map_boxes
from paddlekit.structures.fields import Warp
from paddlekit.structures.masks import on_centres
from paddlekit.structures.sample import IGNORE_LABEL, Sample

Size = tuple[int, int]  # width, height

_LEAST_VISIBLE = 0.25  # of its area, for an object to keep its box
_INTERPOLATIONS = ("NEAREST", "LINEAR", "CUBIC", "AREA", "LANCZOS4")
INTERPOLATION_NAMES = (*_INTERPOLATIONS, "RANDOM")
PILLOW_FILTERS = {"LINEAR": Image.Resampling.BILINEAR, "CUBIC": Image.Resampling.BICUBIC}


def interpolation(name: str, rng: np.random.Generator) -> int:
    """Return OpenCV's flag for an interpolation's name. 'RANDOM' draws one."""
    name = _INTERPOLATIONS[rng.integers(len(_INTERPOLATIONS))] if name == "RANDOM" else name
    # The plain NEAREST takes each block's corner, which shifts the picture against its boxes.
    return cv2.INTER_NEAREST_EXACT if name == "NEAREST" else getattr(cv2, f"INTER_{name}")


def _moved(
    sample: Sample,
    image: np.ndarray,
    matrix: np.ndarray,
    move_plane: Callable[[np.ndarray, int], np.ndarray],
    label_fill: int = IGNORE_LABEL,
) -> Sample:
    """Return `sample` with `image`, and with its targets moved by `matrix` as the image was.

    `move_plane(plane, fill)` does to a mask or label map what was done to the image.
    """
    height, width = image.shape[:2]
    instances, label_map = sample.instances, sample.label_map
    if instances is not None:
        instances = instances.warped(Warp(matrix, (width, height), move_plane))
    if len(ignored := sample.ignored):
        ignored = map_boxes(ignored, matrix, (width, height))
        ignored = ignored[(ignored[:, 2:] > ignored[:, :2]).all(axis=1)]
    return replace(
        sample,
        image=image.reshape(height, width, -1),
        instances=instances,
        ignored=ignored,
        label_map=None if label_map is None else move_plane(label_map, label_fill),
        from_source=matrix @ sample.from_source,
    )


def as_float(image: np.ndarray) -> np.ndarray:
    """Convert to float32, in which PaddleX interpolates so as neither to round nor to clip."""
    return np.ascontiguousarray(_forwards(image), np.float32)


def _forwards(image: np.ndarray) -> np.ndarray:
    """Copy a view with reversed channels or columns by OpenCV, ten times as fast as NumPy."""
    if image.shape[2:] != (3,) or image.dtype not in (np.uint8, np.float32) or not image.size:
        return image
    if image.strides[2] < 0:
        return cv2.cvtColor(_forwards(image[..., ::-1]), cv2.COLOR_BGR2RGB)
    return cv2.flip(image[:, ::-1], 1) if image.strides[1] < 0 else image


def by_bands(image: np.ndarray, work: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """Apply `work` to four channels at a time, as many of OpenCV's functions take no more."""
    if image.shape[2] <= 4:
        return work(np.asarray(_forwards(image), np.float32))  # a crop need not be copied
    parts = [work(as_float(image[..., n : n + 4])) for n in range(0, image.shape[2], 4)]
    return np.dstack(parts)


def fill_colour(fill: Sequence[float], channels: int) -> Sequence[float]:
    return fill if len(fill) == channels else [float(np.mean(fill))] * channels


def check_size(sample: Sample, size: Size) -> None:
    if size[0] * size[1] > MAX_PIXELS // 4:
        raise DataError(
            f"Resizing {sample.size} to {size} is over the limit of {MAX_PIXELS // 4:,} pixels. "
            "Crop the image, or set max_size."
        )


def resize_smoothly(sample: Sample, size: Size, interp: str) -> Sample:
    """Resize with Pillow. 8 bits stay 8 bits, as that rounding moves DETR's boxes by a pixel."""
    check_size(sample, size)
    image = strips.resized_by_pillow(sample.image, size, PILLOW_FILTERS[interp])
    matrix = affine(size[0] / sample.size[0], size[1] / sample.size[1])
    return _moved(sample, image, matrix, lambda plane, fill: _warp(plane, matrix, size, fill))


def resize(sample: Sample, size: Size, method: int = cv2.INTER_LINEAR) -> Sample:
    check_size(sample, size)
    # Channels are resized apart, so reversing them can wait until there may be fewer pixels.
    order = -1 if sample.image.strides[2] < 0 else 1
    if strips.suits(image := sample.image[..., ::order], size, method):
        image = strips.shrunk(image, size, method)
    else:
        image = by_bands(image, lambda part: cv2.resize(part, size, interpolation=method))
    image = image.reshape(size[1], size[0], -1)[..., ::order]
    matrix = affine(size[0] / sample.size[0], size[1] / sample.size[1])
    if method == cv2.INTER_NEAREST:  # labels must come from the very pixels that were kept
        return _moved(sample, image, matrix, lambda p, _: cv2.resize(p, size, interpolation=method))
    return _moved(sample, image, matrix, lambda plane, fill: _warp(plane, matrix, size, fill))


def with_shrunk(sample: Sample, image: np.ndarray) -> Sample:
    """Replace the sample's image with a smaller one of the same scene, and scale the targets."""
    return with_view(sample, image, affine(*np.divide(image.shape[1::-1], sample.size)))


def with_view(sample: Sample, image: np.ndarray, matrix: np.ndarray) -> Sample:
    """Replace the sample's image with the view of the same scene to which `matrix` takes it."""
    size = image.shape[1], image.shape[0]
    return _moved(sample, image, matrix, lambda plane, fill: _warp(plane, matrix, size, fill))


def aimed_corner(
    size: Size,
    extent: np.ndarray,
    boxes: np.ndarray,
    odds: np.ndarray,
    share: float,
    rng: np.random.Generator,
) -> np.ndarray:
    """Draw the top left corner of a window of `extent` on an image of `size`.

    That `share` of the windows holds one of the `boxes`, and the others fall anywhere.
    """
    room = np.subtract(size, extent)
    if not len(boxes) or rng.random() >= share:
        return rng.integers(room + 1)
    box = boxes[rng.choice(len(boxes), p=odds / odds.sum())]
    first, last = box[2:] - extent, box[:2]  # in the other order if the box is the larger
    return np.rint(first + (last - first) * rng.random(2)).clip(0, room).astype(int)


def without_slivers(sample: Sample, window: np.ndarray) -> Sample:
    """Drop the objects of which `window` shows too little for them to keep their boxes."""
    if sample.instances is None:
        return sample
    boxes = sample.instances.boxes
    # An object that fills the window is still one, however little of it that is.
    least = _LEAST_VISIBLE * np.minimum(areas(boxes), areas(window))
    return replace(sample, instances=sample.instances[intersections(boxes, window) >= least])


def crop(sample: Sample, left: int, top: int, size: Size) -> Sample:
    window = np.s_[top : top + size[1], left : left + size[0]]
    return _moved(sample, sample.image[window], affine(1, 1, -left, -top), lambda p, _: p[window])


def place(
    sample: Sample,
    left: int,
    top: int,
    size: Size,
    fill: Sequence[float] = (0,),
    label_fill: int = IGNORE_LABEL,
) -> Sample:
    """Put the image at (left, top) on a canvas of `size`. What falls outside is cut off."""
    x1, y1 = max(left, 0), max(top, 0)
    x2 = max(x1, min(left + sample.size[0], size[0]))
    y2 = max(y1, min(top + sample.size[1], size[1]))

    def on_canvas(plane: np.ndarray, value: Sequence[float] | int) -> np.ndarray:
        canvas = np.empty((size[1], size[0], *plane.shape[2:]), plane.dtype)
        canvas[0] = value
        canvas[1:y1] = canvas[max(y2, 1) :] = canvas[0]
        canvas[y1:y2, :x1], canvas[y1:y2, x2:] = canvas[0, :x1], canvas[0, x2:]
        canvas[y1:y2, x1:x2] = plane[y1 - top : y2 - top, x1 - left : x2 - left]
        return canvas

    image = on_canvas(as_float(sample.image), fill_colour(fill, sample.image.shape[2]))
    return _moved(sample, image, affine(1, 1, left, top), on_canvas, label_fill)


def scale(sample: Sample, factor: float, method: int = cv2.INTER_LINEAR) -> Sample:
    width, height = (max(1, round(side * factor)) for side in sample.size)
    return replace(resize(sample, (width, height), method), scale=sample.scale * factor)


def flip(sample: Sample, horizontal: bool) -> Sample:
    width, height = sample.size
    axis, matrix = (1, affine(-1, 1, width, 0)) if horizontal else (0, affine(1, -1, 0, height))
    return _moved(sample, np.flip(sample.image, axis), matrix, lambda p, _: np.flip(p, axis))


def rotate(sample: Sample, degrees: float) -> Sample:
    """Turn anticlockwise on the same canvas: nearest pixels, black corners."""
    size = sample.size
    matrix = np.eye(3)
    matrix[:2] = cv2.getRotationMatrix2D((size[0] / 2, size[1] / 2), degrees, 1)
    image = by_bands(sample.image, lambda part: _warp(part, matrix, size, 0))
    return _moved(sample, image, matrix, lambda plane, fill: _warp(plane, matrix, size, fill))


def rotate_whole(sample: Sample, degrees: float, fill: Sequence[float], label_fill: int) -> Sample:
    """Turn anticlockwise on a canvas that grows to hold it all."""
    matrix = np.eye(3)
    matrix[:2] = cv2.getRotationMatrix2D((0, 0), degrees, 1)
    reach = corners(np.array([[0, 0, *sample.size]]), matrix)[0]
    matrix[:2, 2] = -reach.min(axis=0)
    width, height = np.ceil(np.ptp(reach, axis=0) - 1e-6).astype(int).tolist()
    size, colour = (width, height), np.array(fill_colour(fill, sample.image.shape[2]), np.float32)
    turned = by_bands(sample.image - colour, lambda p: cv2.warpAffine(p, on_centres(matrix), size))
    image = turned.reshape(height, width, -1) + colour
    return _moved(sample, image, matrix, lambda p, v: _warp(p, matrix, size, v), label_fill)


def transpose(sample: Sample) -> Sample:
    return _moved(sample, sample.image.swapaxes(0, 1), np.eye(3)[[1, 0, 2]], lambda p, _: p.T)


def _warp(plane: np.ndarray, matrix: np.ndarray, size: Size, fill: int) -> np.ndarray:
    return cv2.warpAffine(
        np.ascontiguousarray(plane),
        on_centres(matrix),
        size,
        flags=cv2.INTER_NEAREST,
        borderValue=fill,
    )


def to_source(sample: Sample) -> np.ndarray:
    """Return the matrix that undoes the geometric steps that the sample went through."""
    if np.isnan(sample.from_source).any():
        raise UsageError(
            "A step of your own moved the image, so results can't be mapped back to it. For "
            "evaluation and prediction, resize and pad with paddlekit's transforms."
        )
    return np.linalg.inv(sample.from_source)


def content_end(sample: Sample) -> np.ndarray:
    """Where the decoded image's far corner lies in the transformed one. Padding may follow it."""
    whole = np.array([[0, 0, *sample.source_size]])
    return np.rint(corners(whole, sample.from_source)[0, 2]).astype(int)


def boxes_to_source(sample: Sample, boxes: np.ndarray) -> np.ndarray:
    """Map boxes from the transformed image back to the pixels of the decoded one."""
    return map_boxes(boxes, to_source(sample), sample.source_size)
