"""Keeps objects out of the parts of a raster that have no data."""

import itertools
from dataclasses import replace
from pathlib import Path

import numpy as np

from paddlekit.data.labels.annotations import Annotation
from paddlekit.io.maps import geo
from paddlekit.runtime import logging
from paddlekit.structures.masks import Mask, mask_array
from paddlekit.structures.rle import RLE, Patch
from paddlekit.structures.sample import Instances
from paddlekit.structures.standard_fields import MASKS

# Where the edge of the data runs across an object's corners, half of its box is still missing.
_LEAST_WITH_DATA = 1 / 4


def _box_patch(box: np.ndarray, size: tuple[int, int]) -> Patch:
    """The pixels that a box touches, and at least one."""
    left, top = start = np.floor(box[:2]).clip(0, np.subtract(size, 1)).astype(int)
    width, height = np.ceil(box[2:]).clip(start + 1, size).astype(int) - start
    return Patch(int(left), int(top), np.ones((height, width), np.uint8))


def _pixels_of(found: Instances, row: int, size: tuple[int, int]) -> Patch:
    patch = None
    if found.masks is not None:
        patch = found.masks[row].patch(size)
    elif found.corners is not None:
        patch = RLE.of_polygons([found.corners[row].ravel().tolist()], size).patch()
    return patch if patch and patch.pixels.any() else _box_patch(found.boxes[row], size)


def within_data(found: Instances, coverage: geo.Coverage) -> Instances:
    """Boxes and masks end where the data does. A rotated box keeps its shape, if it stays."""
    size, boxes, is_kept = coverage.shape[::-1], found.boxes.copy(), np.ones(len(found), bool)
    masks = None if found.masks is None else list(found.masks)
    for row in range(len(found)):
        whole = _pixels_of(found, row, size)
        seen = whole._replace(pixels=whole.pixels * coverage[whole.window])
        share = seen.pixels.sum() / whole.pixels.sum()
        is_kept[row] = share >= _LEAST_WITH_DATA
        if is_kept[row] and share < 1 and found.corners is None:
            seen = seen.trimmed()
            boxes[row] = boxes[row].clip(np.tile(seen.box[:2], 2), np.tile(seen.box[2:], 2))
            if masks is not None:
                masks[row] = Mask(RLE.of_patch(seen, size))
    found = found.with_fields({MASKS: None if masks is None else mask_array(masks)})
    return replace(found, boxes=boxes)[is_kept]


def labels_within_data(image: Path, annotation: Annotation) -> Annotation:
    """Labels that are cut from a vector layer may lie where the raster shows nothing."""
    if not annotation.objects:
        return annotation
    with geo.coverage_of(image) as coverage:
        if coverage is None:
            return annotation
        patches = (
            _box_patch(np.array(one.box), coverage.shape[::-1]) for one in annotation.objects
        )
        are_seen = [coverage[patch.window].any() for patch in patches]
    if all(are_seen):
        return annotation
    logging.info_once("Labelled objects that lie where their image has no data are left out.")
    return replace(annotation, objects=list(itertools.compress(annotation.objects, are_seen)))
