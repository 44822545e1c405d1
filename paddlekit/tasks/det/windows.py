"""Detection in a large photo by a model that has learned from windows of such photos.

Training chose an overlap that holds nearly every object, so the window whose core holds an object's
centre also shows it whole. Only the objects near a seam have to be compared between windows.
"""

import numpy as np

from paddlekit.inference.decoder import Tiles
from paddlekit.stored.windows import Windows
from paddlekit.structures import boxes as box_ops
from paddlekit.structures.sample import Instances
from paddlekit.tasks.det.nms import merged
from paddlekit.tasks.det.tiling import WEAKER, Detect, placed

SEAM_SLACK = 0.2
"""Two windows may disagree on an object's centre by this share of its size."""
SAME_OBJECT = 0.4
"""The IoU from which the boxes of two windows are taken for one object."""
EDGE_REACH = 0.01
"""A box that comes within this share of a window's side of an inner edge is cut by that edge."""
LARGE = 0.8
"""The overview answers for objects whose long side is over this share of the overlap."""
COVERED = 0.2
"""A piece with this share of its area in another box belongs to that box's object."""


def _sorted_out(
    found: Instances, window: np.ndarray, core: np.ndarray, size: tuple[int, int], own: Windows
) -> tuple[Instances, Instances, Instances]:
    """One window's objects: those that only it has, those that another may have, and pieces."""
    is_inner = window != np.array([0, 0, *size])
    sizes, centres = box_ops.sizes(found.boxes), box_ops.centres(found.boxes)
    depths = np.hstack([centres - core[:2], core[2:] - centres]) / np.tile(sizes, 2).clip(1)
    depth = np.where(is_inner, depths, np.inf).min(axis=1)
    is_cut = ((np.abs(found.boxes - window) < EDGE_REACH * own.side) & is_inner).any(axis=1)
    is_shared = depth < SEAM_SLACK
    if own.overview:
        is_shared |= sizes.max(axis=1) > LARGE * own.overlap
    is_kept = depth > -SEAM_SLACK
    is_whole = is_kept & ~is_cut
    return found[is_whole & ~is_shared], found[is_whole & is_shared], found[is_kept & is_cut]


def _unexplained(pieces: Instances, whole: Instances) -> Instances:
    """The best piece of each object that was nowhere seen whole, so that none goes unreported."""
    pieces = pieces.best_first()
    others, is_kept = Instances.joined([pieces, whole]), np.ones(len(pieces), bool)
    for own, other in box_ops.meeting_pairs(pieces.boxes, others.boxes):
        shared = box_ops.intersections(pieces.boxes[own], others.boxes[other])
        is_part = shared > COVERED * box_ops.areas(pieces.boxes[own])
        is_sure = others.confidence[other] > WEAKER * pieces.confidence[own]
        speaks = np.where(other < len(pieces), other < own, is_part & is_sure)
        is_kept[own[speaks & (pieces.classes[own] == others.classes[other])]] = False
    return pieces[is_kept]


def _within(found: Instances, size: tuple[int, int]) -> Instances:
    """Cuts the boxes to a photo that was padded, and drops those that lie in the padding."""
    boxes = found.boxes.clip(0, size * 2).astype(np.float32)
    return Instances(boxes, found.classes, fields=found.fields)[
        box_ops.sizes(boxes).min(axis=1) > 0
    ]


def detect_in_windows(image: np.ndarray, tiles: Tiles, detect: Detect) -> Instances:
    """The objects in a photo of any size, best first."""
    own, size = tiles.windows, (image.shape[1], image.shape[0])
    assert own is not None
    windows, cores, looks = own.boxes(size), own.cores(size), []
    for start in range(0, len(windows), tiles.batch_size):
        batch = slice(start, start + tiles.batch_size)
        parts = tiles.run([own.padded(image[y1:y2, x1:x2]) for x1, y1, x2, y2 in windows[batch]])
        for window, core, part in zip(windows[batch], cores[batch], parts, strict=True):
            found = _within(placed(detect(*part), window), size)
            looks.append(_sorted_out(found, window, core, size, own))
    alone, shared, pieces = map(list, zip(*looks, strict=True))
    # A raster that is too large to read is no array, and can only be seen in windows.
    if own.overview and len(windows) > 1 and isinstance(image, np.ndarray):
        found = detect(*tiles.run([image])[0])
        shared.append(found[box_ops.sizes(found.boxes).max(axis=1) > LARGE * own.overlap])
    if len(windows) > 1:
        shared = [merged(shared, SAME_OBJECT)]
    whole = Instances.joined([*alone, *shared])
    return Instances.joined([whole, _unexplained(Instances.joined(pieces), whole)]).best_first()
