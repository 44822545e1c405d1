"""A mask as one polygon, for formats that hold nothing else."""

import cv2
import numpy as np

from paddlekit.structures.rle import Patch

_LEAST_SLACK, _SLACK_SHARE, _SPECK_SHARE = 0.75, 0.01, 0.02


def outline(patch: Patch, inset: float = 0) -> np.ndarray:
    """A mask's outline, as [points, 2] on pixel edges.

    Holes and separate parts hang on bridges of no width, so that one polygon holds them all.
    Right and lower edges move inwards by `inset`, for tools that paint each pixel a line touches.
    """
    return _joined(_rings(patch, inset)) + np.array([patch.left, patch.top])


def editable_outline(patch: Patch) -> np.ndarray:
    """As `outline`, with few enough points for a person to move, and without specks.

    It strays by at most a hundredth of the object's size, or by the stairs of its pixels.
    """
    area, rings = np.count_nonzero(patch.pixels), _rings(patch)
    sizes = [cv2.contourArea(ring.astype(np.int32)) for ring in rings]
    slack, simple = max(_LEAST_SLACK, _SLACK_SHARE * area**0.5), []
    for ring, size in zip(rings, sizes, strict=True):
        if size >= min(_SPECK_SHARE * area, max(sizes)):
            fewer = cv2.approxPolyDP(ring.astype(np.int32), slack, closed=True)[:, 0]
            keeps_area = len(fewer) > 2 and cv2.contourArea(fewer) > size / 2
            simple.append(fewer if keeps_area else ring)
    return _joined(simple) + np.array([patch.left, patch.top])


def _rings(patch: Patch, inset: float = 0) -> list[np.ndarray]:
    # Contours run through pixels' centres. At twice the size, those round to the edges.
    doubled = (patch.pixels > 0).astype(np.uint8).repeat(2, axis=0).repeat(2, axis=1)
    contours, _ = cv2.findContours(doubled, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    return [(contour[:, 0] + 1) // 2 - contour[:, 0] % 2 * inset for contour in contours]


def _joined(parts: list[np.ndarray]) -> np.ndarray:
    path, *rings = parts
    for ring in rings:
        near = int(np.abs(path - ring[0]).sum(axis=1).argmin())
        knee = [[ring[0][0], path[near][1]]]
        path = np.concatenate([path[: near + 1], knee, ring, ring[:1], knee, path[near:]])
    is_new = np.r_[True, (np.diff(path, axis=0) != 0).any(axis=1)]
    return path[is_new]
