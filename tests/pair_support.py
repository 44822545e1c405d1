"""Generated pairs, in which only a comparison shows what has changed."""

from pathlib import Path

import cv2
import numpy as np

SIDE = 64


def draw_pair(seed):
    """Both images have one bright square, and only the second has another, whose box is given."""
    rng = np.random.default_rng(seed)
    before = cv2.resize(rng.integers(0, 140, (8, 8, 3), np.uint8), (SIDE, SIDE))
    old, new = (
        np.array(divmod(cell, 2)) * 32 + rng.integers(0, 14, 2) for cell in rng.permutation(4)[:2]
    )
    before[old[1] : old[1] + 18, old[0] : old[0] + 18] = 60, 200, 250
    after = before.copy()
    after[new[1] : new[1] + 18, new[0] : new[0] + 18] = 60, 200, 250
    return before, after, (*new, *(new + 18))


def write_pairs(root, count=12, boxes=False):
    """Writes `before`, `after` and `label` folders, with masks or with YOLO's boxes."""
    for name in ("before", "after", "label"):
        Path(root, name).mkdir(parents=True)
    for n in range(count):
        before, after, (x1, y1, x2, y2) = draw_pair(n)
        cv2.imwrite(f"{root}/before/{n}.png", before)
        cv2.imwrite(f"{root}/after/{n}.png", after)
        if boxes:
            row = np.array([(x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1]) / SIDE
            Path(root, f"label/{n}.txt").write_text(" ".join(map(str, [0, *row])))
        else:
            mask = np.zeros((SIDE, SIDE), np.uint8)
            mask[y1:y2, x1:x2] = 255
            cv2.imwrite(f"{root}/label/{n}.png", mask)
    return Path(root)
