"""Rotated boxes, as [..., 4, 2] corners that go clockwise on the screen.

A stretched rectangle is a parallelogram, so that is what corners hold between transforms.
"""

import cv2
import numpy as np

from paddlekit.structures import boxes as box_ops

SIGNS = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]])
"""Of the two half axes, in each corner."""

_TINY, _THINNEST = 1e-12, 1.0
_SHRINK = 1e-8  # keeps two boxes' edges from coinciding, where both would count
_PAIRS_AT_ONCE = 2**11
_NEXT = np.array([1, 2, 3, 0])  # the corner that follows each


def _cross(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return first[..., 0] * second[..., 1] - first[..., 1] * second[..., 0]


def _edges(corners: np.ndarray) -> np.ndarray:
    return corners.take(_NEXT, axis=-2) - corners


def areas(corners: np.ndarray) -> np.ndarray:
    """The boxes' areas, which are negative for corners that go anticlockwise."""
    diagonals = corners[..., 2:, :] - corners[..., :2, :]
    return _cross(diagonals[..., 0, :], diagonals[..., 1, :]) / 2


def extents(corners: np.ndarray) -> np.ndarray:
    """The upright boxes around rotated ones."""
    points = np.ascontiguousarray(corners.swapaxes(0, -2))  # which reduces far faster
    both = np.concatenate([points.min(0, keepdims=True), points.max(0, keepdims=True)], axis=-1)
    return both.swapaxes(0, -2)[..., 0, :]


def from_axes(centres: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Rectangles from [n, 2] half axes, with the area of the parallelograms that those span.

    The first edge is a long one, and runs to the right.
    """
    is_first = np.square(first).sum(1, keepdims=True) >= np.square(second).sum(1, keepdims=True)
    along = np.where(is_first, first, second)
    along = np.where((along[:, :1] > 0) | ((along[:, :1] == 0) & (along[:, 1:] < 0)), along, -along)
    ratio = np.abs(_cross(first, second)) / np.square(along).sum(1).clip(_TINY)
    across = along[:, ::-1] * [-1, 1] * ratio[:, None]
    return (centres[:, None] + SIGNS @ np.stack([along, across], axis=1)).astype(np.float32)


def half_axes(sides: np.ndarray, radians: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    along = np.stack([np.cos(radians), np.sin(radians)], axis=1)
    return along * sides[:, :1] / 2, along[:, ::-1] * [-1, 1] * sides[:, 1:] / 2


def rectangles(corners: np.ndarray) -> np.ndarray:
    """The rectangles with the centres, areas and long edges of [n, 4, 2] parallelograms."""
    edges = _edges(corners.astype(np.float64))
    return from_axes(corners.mean(axis=1), edges[:, 0] / 2, edges[:, 1] / 2)


def described(corners: np.ndarray) -> np.ndarray:
    """[n, 5]: the centre, the long and the short side, and the long one's angle in degrees."""
    edges = _edges(rectangles(corners).astype(np.float64))[:, :2]
    degrees = (np.degrees(np.arctan2(edges[:, 0, 1], edges[:, 0, 0])) + 90) % 180 - 90
    return np.column_stack([corners.mean(axis=1), np.linalg.norm(edges, axis=2), degrees])


def least_rectangle(points: np.ndarray) -> np.ndarray:
    """The corners of the smallest one around some [n, 2] points."""
    origin = points.mean(axis=0)  # OpenCV works in float32, which large rasters would exhaust
    centre, sides, degrees = cv2.minAreaRect((points - origin).astype(np.float32))
    axes = half_axes(np.maximum([sides], _THINNEST), np.radians([degrees]))
    return from_axes((origin + centre)[None], *axes)[0]


def is_parallelogram(points: np.ndarray) -> bool:
    """Whether [n, 2] points form a parallelogram, but for their rounding to pixels."""
    if len(points) != 4:
        return False
    gap = np.linalg.norm(points[0] + points[2] - points[1] - points[3])
    return bool(gap <= 2 + 0.01 * np.ptp(points, axis=0).max())


def moved(corners: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    points = (corners @ matrix[:2, :2].T + matrix[:2, 2]).astype(np.float32)
    return points[:, ::-1] if np.linalg.det(matrix[:2, :2]) < 0 else points


def _parts_inside(own: np.ndarray, other: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From and to which share of its length each edge of `own` lies within `other`."""
    # The boxes go on the last axis, since NumPy is slow on short ones: [x or y, corner, box].
    (x, y), (wall_x, wall_y) = own.T.copy(), other.T.copy()[:, :, None]
    along_x, along_y = wall_x[_NEXT] - wall_x, wall_y[_NEXT] - wall_y
    depth = along_x * (y - wall_y) - along_y * (x - wall_x)
    change = along_x * (y[_NEXT] - y) - along_y * (x[_NEXT] - x)
    crossing = -depth / np.where(change == 0, _TINY, change)
    enters = change >= 0
    start = np.minimum(np.where(enters, crossing, 0).max(axis=0, initial=0), 1)
    return start.T, np.maximum(np.where(enters, 1, crossing).min(axis=0, initial=1), start).T


def _shared_areas(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The outline of the overlap is made of each one's edges within the other (Green's theorem)."""
    origin = (second[:, :1] + second[:, 2:3]) / 2
    pair = first - origin, (second - origin) * (1 - _SHRINK)
    own = np.concatenate(pair)
    start, end = _parts_inside(own, np.concatenate(pair[::-1]))
    halves = np.einsum("ij,ij->i", _cross(own, _edges(own)), end - start)
    return np.maximum(halves[: len(first)] + halves[len(first) :], 0) / 2


def intersections(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The shared areas. It broadcasts, and works out only the pairs whose extents meet."""
    meets = box_ops.intersections(extents(first), extents(second)) > 0
    pairs, shared = np.flatnonzero(meets), np.zeros(meets.shape)
    both = [np.broadcast_to(corners, (*meets.shape, 4, 2)) for corners in (first, second)]
    for start in range(0, len(pairs), _PAIRS_AT_ONCE):
        own = np.unravel_index(pairs[start : start + _PAIRS_AT_ONCE], meets.shape)
        shared[own] = _shared_areas(*(corners[own].astype(np.float64) for corners in both))
    return shared


def iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    shared = intersections(first, second)
    return shared / np.maximum(areas(first) + areas(second) - shared, _TINY)


def cut_to(corners: np.ndarray, size: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
    """Shortens each box to its part within the image, keeping its angle.

    It also gives the upright box around that part.
    """
    corners, boxes = corners.copy(), extents(corners)
    frame = box_ops.corners(np.array([[0, 0, *size]]), np.eye(3))
    for row in np.flatnonzero(((corners < 0) | (corners > size)).any(axis=(1, 2))):
        pair, points = (corners[row : row + 1].astype(np.float64), frame), []
        for own, other in (pair, pair[::-1]):
            start, end = _parts_inside(own, other)
            points += [(own + _edges(own) * at[..., None])[end > start] for at in (start, end)]
        visible, origin, basis = np.concatenate(points), pair[0][0, 0], _edges(pair[0])[0, :2]
        if len(visible) < 6 or abs(np.linalg.det(basis)) < _TINY:  # fewer than three edges
            boxes[row] = 0
            continue
        reach = extents((visible - origin) @ np.linalg.inv(basis))
        corners[row] = origin + box_ops.corners(reach[None], np.eye(3))[0] @ basis
        boxes[row] = extents(visible).clip(0, size * 2)
    return corners, boxes
