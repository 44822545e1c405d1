"""A mask as one polygon, for formats that hold nothing else."""

import cv2
import numpy as np

from paddlekit.core.rle import Patch


def outline(patch: Patch) -> np.ndarray:
    """[points, 2] on pixel edges. Holes and separate parts hang on bridges of no width."""
    # Contours run through pixels' centres. At twice the size, those round to the edges.
    doubled = (patch.pixels > 0).astype(np.uint8).repeat(2, axis=0).repeat(2, axis=1)
    contours, _ = cv2.findContours(doubled, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    path, *rings = ((contour[:, 0] + 1) // 2 for contour in contours)
    for ring in rings:
        near = int(np.abs(path - ring[0]).sum(axis=1).argmin())
        knee = [[ring[0][0], path[near][1]]]
        path = np.concatenate([path[: near + 1], knee, ring, ring[:1], knee, path[near:]])
    is_new = np.r_[True, (np.diff(path, axis=0) != 0).any(axis=1)]
    return path[is_new] + np.array([patch.left, patch.top])
