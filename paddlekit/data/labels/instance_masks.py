"""Turns COCO's three ways of writing a mask into one, and names the masks that are wrong."""

from dataclasses import replace

import numpy as np

from paddlekit.data.labels.annotations import Annotation, Object, Repairs, box_outline
from paddlekit.errors import DataError
from paddlekit.io.imaging.images import turned_upright
from paddlekit.structures import boxes as box_ops
from paddlekit.structures.rle import RLE, Patch, Size

_FARTHEST = 8  # in image sizes; filling a polygon costs as much as its outline is long
_LEAST_FIT = 0.2  # IoU of a mask's extent with its box
_LEAST_SIDE_JUDGED = 8


def _polygons(written: list[object], size: Size) -> list[list[float]]:
    is_flat = not isinstance(written[0], list)
    is_points = not is_flat and all(isinstance(p, list) and len(p) == 2 for p in written)
    polygons = []
    for polygon in [written] if is_flat or is_points else written:
        points = np.array(polygon, np.float64).ravel()
        if len(points) % 2 or not (np.abs(points) <= _FARTHEST * max(size)).all():
            raise ValueError("a polygon must be pairs of numbers near the image")
        polygons += [points.tolist()] if len(points) >= 6 else []
    return polygons


def _runs(written: list[object] | dict[str, object], size: Size) -> RLE:
    if isinstance(written, list) and len(written) == 1 and isinstance(written[0], dict):
        written = written[0]
    if isinstance(written, list):
        return RLE.of_polygons(_polygons(written, size), size)
    runs = RLE.of_coco(written)
    if runs.size != size:
        raise ValueError("it is {}x{}, on an image of {}x{}".format(*runs.size, *size))
    return runs


def _upright(runs: RLE, orientation: int) -> RLE:
    plane = turned_upright(runs.patch().dense(runs.size), orientation)
    return RLE.of_patch(Patch(0, 0, plane).trimmed(), runs.size[::-1])


def _mask(item: Object, annotation: Annotation, place: str) -> RLE:
    if not item.segmentation:
        if not item.crowd:
            raise DataError(
                f"{place} has no mask. Instance segmentation needs COCO's `segmentation` for every "
                "object. Add it, or train on boxes alone (--task det)."
            )
        return RLE.of_polygons(box_outline(item.box), annotation.size)
    try:
        if annotation.turned_by:
            return _upright(_runs(item.segmentation, annotation.size[::-1]), annotation.turned_by)
        return _runs(item.segmentation, annotation.size)
    except (KeyError, TypeError, ValueError, OverflowError) as error:
        reason = f"it has no {error}" if isinstance(error, KeyError) else error
        raise DataError(
            f"{place} has a wrong mask: {reason}. Repair or export it again."
        ) from error


def with_read_masks(annotation: Annotation, image: str, repairs: Repairs) -> Annotation:
    """Returns `annotation` with each object's `segmentation` as RLE."""
    objects = []
    for number, item in enumerate(annotation.objects, 1):
        place = f"Object {number} ({item.name}) of {image}"
        if isinstance(item.segmentation, RLE):
            objects.append(item)
            continue
        runs, box = _mask(item, annotation, place), np.array(item.box)
        is_large = box_ops.sizes(box).min() >= _LEAST_SIDE_JUDGED
        if not runs.area:
            repairs.note("Dropped objects whose masks cover no pixel", image)
            continue
        if is_large and box_ops.iou(runs.patch().box, box) < _LEAST_FIT:
            repairs.note("Some masks lie apart from their boxes, so check both", image)
        objects.append(item._replace(segmentation=runs, area=item.area or runs.area))
    return replace(annotation, objects=objects)


def is_its_box(item: Object) -> bool:
    try:
        points = np.array(item.segmentation, np.float64).reshape(-1, 2, 1)
    except (TypeError, ValueError):
        return False
    to_edges = np.abs(points - np.reshape(item.box, (2, 2)).T).min(axis=2)
    return len(points) in (4, 5) and bool((to_edges <= 1).all())


def mask_counts(objects: list[Object]) -> tuple[int, int]:
    """Counts the objects with a mask and without. Converters write boxes as polygons."""
    single = [item for item in objects if not item.crowd]
    masked = [item for item in single if item.segmentation]
    if all(map(is_its_box, masked)):
        return 0, len(single)
    return len(masked), len(single) - len(masked)
