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
# A longer photo, whose usual object has less than that share of its side, is cut into scenes.
_LARGEST_SCENE, _SMALL_SHARE, _OBJECTS_ACROSS = 1024, 1 / 22, 16

_Boxes = list[tuple[Hashable, np.ndarray]]  # each object's class, and its box in shares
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
    """Where it lies, as shares of the sides of its image, or of its scene in a large one."""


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


def _scenes_in(image: np.ndarray, boxes: _Boxes, most: int) -> Iterator[tuple[np.ndarray, _Boxes]]:
    """Cut a photo of small objects into scenes, and yield some of those with their own boxes.

    A model sees such a photo in windows. Where in the photo an object lies then tells it nothing,
    and a few photos hold as many examples as a hundred small images.
    """
    places, size = np.array([box for _, box in boxes]), np.array(image.shape[1::-1])
    usual = np.median(np.sqrt(box_ops.areas(places * np.tile(size, 2))))
    counts = np.maximum(size // (_OBJECTS_ACROSS * usual), 1).astype(int)
    cells = np.minimum(box_ops.centres(places) * counts, counts - 1).astype(int)
    rng = np.random.default_rng(0)
    for cell in rng.permutation(np.unique(cells, axis=0))[:most]:
        local = places * np.tile(counts, 2) - np.tile(cell, 2)
        inside = np.flatnonzero((local[:, :2] < 1).all(axis=1) & (local[:, 2:] > 0).all(axis=1))
        rng.shuffle(inside)  # People label from one side, and only the first few become examples.
        scene = _part(image, np.append(cell, cell + 1) / np.tile(counts, 2))
        # An object that the scene cuts is no example, and only keeps look-alikes off its place.
        is_cut = ((local < 0) | (local > 1)).any(axis=1)
        yield scene, [(UNLABELLED if is_cut[n] else boxes[n][0], local[n]) for n in inside]


def _parts_of(
    number: int, entry: Entry, found: FolderData, moves: Sequence[Move], scenes: int
) -> list[Example]:
    """The examples in one image. A large photo gives those of so many `scenes`."""
    source, target = entry
    if found.kind is LabelKind.LABEL_MAP:
        boxes = list(_region_boxes(target, len(found.labels)))
        return _parts_in(number, source, thumbnail(source, _IMAGE_SIDE), boxes, moves, is_map=True)
    boxes, image = list(_object_boxes(target)), thumbnail(source, _side_for_objects(target))
    shares = [math.sqrt(box_ops.areas(box)) for _, box in boxes]
    if max(target.size) <= _LARGEST_SCENE or np.median(shares or [1]) >= _SMALL_SHARE:
        return _parts_in(number, source, image, boxes, moves)
    first = _MOST_IMAGES_WITH_PARTS * (1 + number)  # which is no other image's number
    cut = enumerate(_scenes_in(image, boxes, scenes), first)
    return [example for n, scene in cut for example in _parts_in(n, source, *scene, moves)]


def _parts_in(
    number: int,
    source: ImageSource,
    image: np.ndarray,
    boxes: _Boxes,
    moves: Sequence[Move],
    is_map: bool = False,
) -> list[Example]:
    # A label map's first class is its background, among which look-alikes may lie.
    taken = np.reshape([box for label, box in boxes if not (is_map and label == 0)], (-1, 4))
    counts, examples = collections.Counter[Hashable](), []
    for label, box in boxes:
        if (
            label is not UNLABELLED
            and counts[label] < _PARTS_OF_A_CLASS
            and min((part := _part(image, box)).shape[:2]) >= _LEAST_PART
        ):
            counts[label] += 1
            examples.append(Example(number, source, label, _squared(part), box))
    # Each image lends its look-alikes to another of its objects, so that all classes get some.
    objects = [example for example in examples if box_ops.areas(example.box) < 0.5]
    for move in moves if objects else ():
        own = _part(image, objects[number % len(objects)].box)
        if (place := _look_alike(image, move(own), taken)) is not None:
            examples.append(
                Example(number, source, UNLABELLED, _squared(_part(image, place)), place)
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
            return _parts_of(
                number, (image, label), found, moves, _MOST_IMAGES_WITH_PARTS // len(entries)
            )
        except DataError:  # Training checks every file next, and names all that are bad.
            return []

    entries = classes_in_turn(found)[: _MOST_WHOLE_IMAGES if is_whole else _MOST_IMAGES_WITH_PARTS]
    workers = cpu.usable_cores()
    parts = prefetch(cut, list(enumerate(entries)), workers, 2 * workers)
    return [example for own in parts for example in own]
