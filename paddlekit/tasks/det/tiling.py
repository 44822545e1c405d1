"""Detection in an image too large to shrink: tile by tile, with a margin around each."""

import itertools
from collections.abc import Callable, Iterator

import numpy as np

from paddlekit.inference.decoder import Outputs, Tiles
from paddlekit.structures import boxes as box_ops
from paddlekit.structures.sample import Instances, Sample
from paddlekit.tasks.det.nms import merged

Detect = Callable[[Outputs, Sample], Instances]

EDGE_SHARE = 0.025  # of a window: a box this near an inner edge counts as cut by it
COVERED, TOUCHING = 0.6, 0.2  # shares of a cut box's area
# A slice has this share of its area in its object, and spans this share of its width or height.
SPANNED = 0.4
WEAKER = 0.5  # a box with less than this share of another's score does not speak for it


def windows_of(size: np.ndarray, tiles: Tiles) -> np.ndarray:
    """The tiles with their margins, as boxes on an image of this `size`.

    All have one size, so that objects have one scale. Windows at the border move inwards.
    """
    tile, margin, extent = tiles.tile, tiles.margin, np.minimum(tiles.window, size)
    starts = [
        np.unique(
            np.clip(np.arange(0, size[axis], tile[axis]) - margin[axis], 0, (size - extent)[axis])
        )
        for axis in (0, 1)
    ]
    return np.array([[x, y, x + extent[0], y + extent[1]] for x, y in itertools.product(*starts)])


def _shares_inside(pieces: Instances, others: Instances) -> np.ndarray:
    """For each pair of rows, how much of the piece's area lies in the other."""
    own, geometry = pieces.outlines()
    return geometry.intersections(own, others.outlines()[0]) / geometry.areas(own).clip(1e-9)


def _covers(pieces: Instances, others: Instances, share: float) -> np.ndarray:
    """For each pair of rows, whether the other has the piece's class and that share of its area."""
    return (_shares_inside(pieces, others) > share) & (pieces.classes == others.classes)


def _is_slice_of(pieces: Instances, others: Instances) -> np.ndarray:
    """A slice of an object may look like another class, as a circle's edge does like a triangle.

    Much of it lies in the object's box, and it spans much of that one way. A real object inside
    another is seen uncut by the tile that shows the outer one whole, and so needs no pieces.
    """
    spans = (box_ops.sizes(pieces.boxes) / box_ops.sizes(others.boxes).clip(1e-9)).max(axis=1)
    return (_shares_inside(pieces, others) > SPANNED) & (spans > SPANNED)


def uncovered(pieces: Instances, whole: Instances) -> Instances:
    """A copy of the cut boxes whose object was not also seen whole."""
    is_covered = np.zeros(len(pieces), bool)
    for own, other in box_ops.meeting_pairs(pieces.boxes, whole.boxes):
        speaks = whole.confidence[other] > WEAKER * pieces.confidence[own]
        pair = pieces[own], whole[other]
        is_covered[own[speaks & (_covers(*pair, COVERED) | _is_slice_of(*pair))]] = True
    return pieces[~is_covered]


def _mend(pieces: Instances, whole: Instances, size: tuple[int, int]) -> Instances:
    """Join the parts of each object that no tile shows whole."""
    joined = uncovered(pieces, whole)  # whose boxes grow in place
    scores, is_kept = joined.confidence, np.zeros(len(joined), bool)
    for index, box in enumerate(joined.boxes):
        near = np.flatnonzero(
            is_kept[:index] & (box_ops.intersections(box, joined.boxes[:index]) > 0)
        )
        if len(near):
            own, others = joined[np.full(len(near), index)], joined[near]
            near = near[_covers(own, others, TOUCHING) | _covers(others, own, TOUCHING)]
        if not len(near):
            is_kept[index] = True
        elif scores[index] > WEAKER * scores[partner := near[0]]:
            other = joined.boxes[partner]
            other[:2], other[2:] = np.minimum(other, box)[:2], np.maximum(other, box)[2:]
            for field, values in joined.fields.items():
                values[partner] = field.merged(values[[partner, index]], size)
    return joined[is_kept]


def placed(found: Instances, window: np.ndarray) -> Instances:
    """Moves the objects that were found in a window to their places in the whole image."""
    inside = found.cut((0, 0, *box_ops.sizes(window)), keep_inside=True)
    return inside.moved(box_ops.affine(1, 1, *window[:2]))


def looks_at(
    image: np.ndarray, windows: np.ndarray, tiles: Tiles, detect: Detect
) -> Iterator[tuple[Instances, Instances]]:
    """For each window, the objects that it shows whole, and those that its inner edges cut."""
    frame = np.array([0, 0, image.shape[1], image.shape[0]])
    for start in range(0, len(windows), tiles.batch_size):
        batch = windows[start : start + tiles.batch_size]
        parts = tiles.run([image[y1:y2, x1:x2] for x1, y1, x2, y2 in batch])
        for window, (outputs, sample) in zip(batch, parts, strict=True):
            found = placed(detect(outputs, sample), window)
            reach = 1 + EDGE_SHARE * np.tile(sample.source_size, 2)
            is_cut = ((np.abs(found.boxes - window) < reach) & (window != frame)).any(axis=1)
            yield found[~is_cut], found[is_cut]


def joined_looks(
    looks: list[tuple[Instances, Instances]],
    overview: Instances | None,
    tiles: Tiles,
    size: tuple[int, int],
    iou_threshold: float,
) -> Instances:
    """The `overview` is from the whole image at once, and has the objects larger than a tile."""
    whole, pieces = map(list, zip(*looks, strict=True))
    if overview is not None:
        # Shrunk so far, the image shows smaller objects at a scale that was never learned.
        whole.append(overview[(box_ops.sizes(overview.boxes) > tiles.window / 2).any(axis=1)])
    found = merged(whole, iou_threshold)
    mended = _mend(Instances.joined(pieces).best_first(), found, size)
    return merged([found, mended], iou_threshold)


def detect_in_tiles(
    image: np.ndarray, tiles: Tiles, detect: Detect, iou_threshold: float
) -> Instances:
    size, overview = (image.shape[1], image.shape[0]), None
    looks = list(looks_at(image, windows_of(np.array(size), tiles), tiles, detect))
    if len(looks) == 1:
        return Instances.joined([looks[0][0]]).best_first()
    if isinstance(image, np.ndarray):  # else it is too large to read
        ((overview, _),) = looks_at(image, np.array([[0, 0, *size]]), tiles, detect)
    return joined_looks(looks, overview, tiles, size, iou_threshold)
