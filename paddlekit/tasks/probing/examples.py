"""Cuts small pictures of each class out of the training images."""

import collections
import itertools
import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np

from paddlekit.data.labels.annotations import Annotation
from paddlekit.data.labels.folder_data import Entry, FolderData, LabelKind
from paddlekit.errors import DataError
from paddlekit.io.imaging.images import ImageSource
from paddlekit.runtime import cpu
from paddlekit.runtime.threads import prefetch
from paddlekit.structures import boxes as box_ops
from paddlekit.viz.predictions import thumbnail

SIDE = 48
WHOLE_IMAGE_KINDS = LabelKind.CLASS, LabelKind.TAGS
UNLABELLED = None
"""The class of a part of an image that resembles an object and has no label."""

_MOST_WHOLE_IMAGES, _MOST_IMAGES_WITH_PARTS = 400, 100
_PARTS_OF_A_CLASS = 3  # in one image, so that no image decides for its class
_IMAGE_SIDE, _LARGEST_IMAGE_SIDE = 512, 4096
_LEAST_PART, _CLEAR_PART, _SEARCHED_PART = 4, 24, 16  # in pixels
_MOST_OVERLAP = 0.2  # with an object, for a part to count as unlabelled

Move = Callable[[np.ndarray], np.ndarray]
"""Flips or turns an array whose first two axes are rows and columns."""


class Example(NamedTuple):
    image_number: int
    source: ImageSource
    label: Hashable
    """A class's name or id, or for an image with several classes a tuple of their ids."""
    picture: np.ndarray
    """The BGR pixels, stretched to a square of `SIDE`."""
    box: np.ndarray
    """Where it lies, as shares of the image's width and height."""


def _squared(image: np.ndarray) -> np.ndarray:
    return cv2.resize(image, (SIDE, SIDE), interpolation=cv2.INTER_AREA)


def _part(image: np.ndarray, box: np.ndarray) -> np.ndarray:
    x1, y1, x2, y2 = np.rint(box * np.tile(image.shape[1::-1], 2)).clip(0).astype(int)
    return image[y1:y2, x1:x2]


def _object_boxes(annotation: Annotation) -> Iterator[tuple[Hashable, np.ndarray]]:
    for item in annotation.objects:
        yield item.name, np.divide(item.box, np.tile(annotation.size, 2))


def _side_for_objects(annotation: Annotation) -> int:
    """Choose a long side at which the image's usual object still shows its shape."""
    sides = [math.sqrt(box_ops.areas(np.array(item.box))) for item in annotation.objects]
    wanted = max(annotation.size) * min(1, _CLEAR_PART / np.median(sides or [math.inf]))
    return int(np.clip(wanted, _IMAGE_SIDE, _LARGEST_IMAGE_SIDE))


def _region_boxes(mask: Any, classes: int) -> Iterator[tuple[Hashable, np.ndarray]]:
    """Yield the box around each connected region of a label map, each class's largest first."""
    label_map = mask.read(np.where((mask.ids >= 0) & (mask.ids < classes), mask.ids, classes))
    step = math.ceil(max(label_map.shape) / _IMAGE_SIDE)
    label_map = label_map[::step, ::step]
    for number in np.unique(label_map[label_map < classes]).tolist():
        regions = cv2.connectedComponentsWithStats((label_map == number).astype(np.uint8))[2][1:]
        for x, y, width, height, _ in regions[np.argsort(-regions[:, 4], kind="stable")]:
            yield number, np.array([x, y, x + width, y + height]) / (label_map.shape[::-1] * 2)


def _look_alike(image: np.ndarray, moved: np.ndarray, taken: np.ndarray) -> np.ndarray | None:
    """Find the box of the unlabelled place that is most like the picture `moved`, if any fits.

    Where only the left-hand parts are labelled, this finds the right-hand ones.
    """
    scale = min(1.0, _SEARCHED_PART / min(moved.shape[:2]), _IMAGE_SIDE / max(image.shape[:2]))
    if scale * min(moved.shape[:2]) < _LEAST_PART:
        return None
    scene, wanted = (
        cv2.resize(np.ascontiguousarray(a), None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        for a in (image, moved)
    )
    if np.greater(wanted.shape[:2], scene.shape[:2]).any():
        return None
    misfit = cv2.matchTemplate(scene, wanted, cv2.TM_SQDIFF)
    size, extent = np.array(wanted.shape[1::-1]), np.tile(scene.shape[1::-1], 2)
    for x1, y1, x2, y2 in taken * extent:
        margin_x, margin_y = _MOST_OVERLAP * np.minimum(size, (x2 - x1, y2 - y1))
        rows = slice(max(0, int(y1 - size[1] + margin_y)), math.ceil(y2 - margin_y) + 1)
        columns = slice(max(0, int(x1 - size[0] + margin_x)), math.ceil(x2 - margin_x) + 1)
        misfit[rows, columns] = np.inf
    if not np.isfinite(misfit.min()):
        return None
    corner = np.array(np.unravel_index(misfit.argmin(), misfit.shape))[::-1]
    return np.r_[corner, corner + size] / extent


def _parts_of(number: int, entry: Entry, found: FolderData, moves: Sequence[Move]) -> list[Example]:
    is_map = found.kind is LabelKind.LABEL_MAP
    boxes = list(_region_boxes(entry[1], len(found.labels)) if is_map else _object_boxes(entry[1]))
    image = thumbnail(entry[0], _IMAGE_SIDE if is_map else _side_for_objects(entry[1]))
    # A label map's first class is its background, among which look-alikes may lie.
    taken = np.reshape([box for label, box in boxes if not (is_map and label == 0)], (-1, 4))
    counts, examples = collections.Counter[Hashable](), []
    for label, box in boxes:
        if (
            counts[label] < _PARTS_OF_A_CLASS
            and min((part := _part(image, box)).shape[:2]) >= _LEAST_PART
        ):
            counts[label] += 1
            examples.append(Example(number, entry[0], label, _squared(part), box))
    # Each image lends its look-alikes to another of its objects, so that all classes get some.
    objects = [example for example in examples if box_ops.areas(example.box) < 0.5]
    for move in moves if objects else ():
        own = _part(image, objects[number % len(objects)].box)
        if (place := _look_alike(image, move(own), taken)) is not None:
            examples.append(
                Example(number, entry[0], UNLABELLED, _squared(_part(image, place)), place)
            )
    return examples


def classes_in_turn(found: FolderData) -> list[Entry]:
    """Order the training images so that any first part of them has the classes evenly."""
    entries = sorted(found.splits["train"], key=lambda entry: found.lot(entry[0], 0))
    groups = collections.defaultdict(list)
    for entry, rarest_class in zip(entries, found.strata(entries), strict=True):
        groups[rarest_class].append(entry)
    return [entry for turn in itertools.zip_longest(*groups.values()) for entry in turn if entry]


def examples_of(found: FolderData, moves: Sequence[Move]) -> list[Example]:
    """Cut out examples: whole images if the labels are the images', and else objects or regions."""
    is_whole = found.kind in WHOLE_IMAGE_KINDS

    def cut(numbered: tuple[int, Entry]) -> list[Example]:
        number, (image, label) = numbered
        try:
            if is_whole:
                picture = _squared(thumbnail(image, 2 * SIDE))
                return [Example(number, image, label, picture, np.array([0.0, 0, 1, 1]))]
            return _parts_of(number, (image, label), found, moves)
        except DataError:  # Training checks every file next, and names all that are bad.
            return []

    entries = classes_in_turn(found)[: _MOST_WHOLE_IMAGES if is_whole else _MOST_IMAGES_WITH_PARTS]
    workers = cpu.usable_cores()
    parts = prefetch(cut, list(enumerate(entries)), workers, 2 * workers)
    return [example for own in parts for example in own]
