"""From SAM's four coarse answers to a prompt, to one mask in the image's pixels."""

from typing import NamedTuple

import cv2
import numpy as np

from paddlekit.outlining.prompts import Prompt
from paddlekit.structures import boxes as box_ops
from paddlekit.structures.masks import on_centres
from paddlekit.structures.rle import Patch, Size

# SAM 2 trusts its first mask if shifting the logits by this much leaves that share of its area.
_SHIFT, _LEAST_STABILITY = 0.05, 0.98
_SPECK_SHARE = 0.02  # of a mask's area
_LEAST_FIT = 0.1  # the IoU of a mask's extent with its box
_DOT_RADIUS = 1.5
# The ground comes within a few cells of at least three of a photo's edges.
_GROUND_EDGES, _EDGE_CELLS = 3, 2


class Answer(NamedTuple):
    """A mask for any prompt, and then three for what one click may mean: a thing or its parts."""

    logits: np.ndarray
    scores: np.ndarray
    to_image: np.ndarray
    """The matrix from the logits' grid to the image."""

    def ranked(self, prompt: Prompt, others: np.ndarray) -> list[int]:
        """The masks' numbers, the best first. `others` are points that lie on other objects."""
        if prompt.box is None and len(prompt.clicks) + len(prompt.negative_clicks) == 1:
            worth = self.scores - self.cover(others)
            return [*(np.argsort(-worth[1:], kind="stable") + 1).tolist(), 0]
        rest = (np.argsort(-self.scores[1:], kind="stable") + 1).tolist()
        sure, possible = (np.count_nonzero(self.logits[0] > level) for level in (_SHIFT, -_SHIFT))
        return [0, *rest] if sure >= _LEAST_STABILITY * possible else [*rest, 0]

    def cover(self, points: np.ndarray) -> np.ndarray:
        """Whether each mask covers any of the points."""
        cells = np.floor((points - self.to_image[:2, 2]) / np.diag(self.to_image)[:2]).astype(int)
        x, y = cells[((cells >= 0) & (cells < self.logits.shape[:0:-1])).all(axis=1)].T
        return np.count_nonzero(self.logits[:, y, x] > 0, axis=1) > 0

    def extent(self, prompt: Prompt, others: np.ndarray) -> np.ndarray | None:
        """The box around the best mask in a whole photo, or None if that shows no one object.

        A click on something that is too small to see gives the ground on which that lies.
        """
        best = self.ranked(prompt, others)[0]
        cells = self._cells(best)
        edges = np.count_nonzero(np.abs(cells - (0, 0, *self.logits.shape[:0:-1])) <= _EDGE_CELLS)
        if edges >= _GROUND_EDGES or cells[0] == cells[2] or self.cover(others)[best]:
            return None
        return self._in_image(cells)

    def _cells(self, number: int) -> np.ndarray:
        x, y, width, height = cv2.boundingRect((self.logits[number] > 0).view(np.uint8))
        return np.array([x, y, x + width, y + height])

    def _in_image(self, cells: np.ndarray) -> np.ndarray:
        return box_ops.corners(cells[None], self.to_image)[0, ::2].ravel()

    def patch(self, number: int, limits: np.ndarray) -> Patch:
        """One mask's pixels within a box of whole pixels."""
        loose = self._in_image(np.add(self._cells(number), (-1, -1, 1, 1)))
        reach = np.concatenate([np.floor(loose[:2]), np.ceil(loose[2:])])
        left, top, right, bottom = reach.clip([*limits[:2]] * 2, [*limits[2:]] * 2).astype(int)
        if not (right > left and bottom > top):
            return Patch(0, 0, np.zeros((0, 0), np.uint8))
        matrix = on_centres(box_ops.affine(1, 1, -left, -top) @ self.to_image)
        plane = cv2.warpAffine(
            self.logits[number],
            matrix,
            (right - left, bottom - top),
            borderMode=cv2.BORDER_REPLICATE,
        )
        return Patch(int(left), int(top), (plane > 0).view(np.uint8)).trimmed()


def pixels_in(box: np.ndarray, size: Size) -> np.ndarray:
    """The box of the pixels whose centres it holds, or of one pixel if it holds none."""
    start = np.ceil(box[:2] - 0.5).clip(0, np.subtract(size, 1))
    return np.concatenate([start, np.floor(box[2:] + 0.5).clip(start + 1, size)]).astype(int)


def as_published(answer: Answer, prompt: Prompt, crop: np.ndarray) -> tuple[Patch, float]:
    """SAM's own mask and its score. The mask may be empty, or reach beyond its box."""
    best = answer.ranked(prompt, np.zeros((0, 2)))[0]
    return answer.patch(best, crop), float(answer.scores[best])


def tidied(
    answer: Answer, prompt: Prompt, crop: np.ndarray, others: np.ndarray, size: Size
) -> tuple[Patch, float]:
    """A mask that can be a label: within its box, without specks or pinholes, and never empty.

    Where SAM finds nothing, it is the box or a dot, and has the score 0.
    """
    limits = crop if prompt.box is None else pixels_in(prompt.box, size)
    for number in answer.ranked(prompt, others):
        patch = without_specks(answer.patch(number, limits), prompt.clicks)
        if patch.pixels.size and (
            prompt.box is None or box_ops.iou(patch.box, limits).item() >= _LEAST_FIT
        ):
            return patch, max(float(answer.scores[number]), 1e-6)
    if prompt.box is None:
        dot = np.concatenate([prompt.clicks[0] - _DOT_RADIUS, prompt.clicks[0] + _DOT_RADIUS])
        limits = pixels_in(dot, size)
    left, top, right, bottom = limits.tolist()
    return Patch(left, top, np.ones((bottom - top, right - left), np.uint8)), 0.0


def without_specks(patch: Patch, clicks: np.ndarray) -> Patch:
    """Drops the parts and fills the holes that are tiny beside the whole. A clicked part stays."""
    if not patch.pixels.size:
        return patch
    least = _SPECK_SHARE * np.count_nonzero(patch.pixels)
    _, parts, facts, _ = cv2.connectedComponentsWithStats(np.pad(patch.pixels, 1))
    areas = facts[:, cv2.CC_STAT_AREA]
    is_kept = areas >= min(least, areas[1:].max())
    places = np.floor(clicks - (patch.left - 1, patch.top - 1)).astype(int)
    x, y = places.clip(0, np.subtract(parts.shape[::-1], 1)).T
    is_kept[parts[y, x]], is_kept[0] = True, False
    ground = (~is_kept[parts]).view(np.uint8)
    _, gaps, facts, _ = cv2.connectedComponentsWithStats(ground, connectivity=4)
    is_inside = facts[:, cv2.CC_STAT_AREA] < least
    is_inside[0], is_inside[gaps[0, 0]] = True, False
    return Patch(patch.left, patch.top, is_inside[gaps[1:-1, 1:-1]].view(np.uint8)).trimmed()
