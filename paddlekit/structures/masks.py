"""One object's mask, which stays compact through any geometry and is drawn once, when needed."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import cv2
import numpy as np

from paddlekit.structures.boxes import affine, corners
from paddlekit.structures.rle import RLE, Patch, Size


class _Cut(NamedTuple):
    matrix: np.ndarray  # from the source to the image on which `box` lay
    box: Sequence[float]
    keeps_inside: bool


_TO_CENTRES, _TO_EDGES = affine(1, 1, -0.5, -0.5), affine(1, 1, 0.5, 0.5)


def on_centres(matrix: np.ndarray) -> np.ndarray:
    """Our matrices map pixel edges; OpenCV's map pixel centres."""
    return (_TO_CENTRES @ matrix @ _TO_EDGES)[:2]


@dataclass(frozen=True, eq=False)
class Mask:
    """An object's pixels, kept as their `source` and a `matrix` from that to the present image."""

    source: RLE | Patch
    matrix: np.ndarray = field(default_factory=lambda: np.eye(3))
    cuts: tuple[_Cut, ...] = ()

    @classmethod
    def in_box(cls, pixels: np.ndarray, box: np.ndarray) -> "Mask":
        """A small grid of probabilities, stretched over `box`."""
        scale_x, scale_y = (box[2:] - box[:2]) / pixels.shape[::-1]
        return cls(Patch(0, 0, pixels), affine(scale_x, scale_y, box[0], box[1]))

    def moved(self, matrix: np.ndarray) -> "Mask":
        return replace(self, matrix=matrix @ self.matrix)

    def cut(self, box: Sequence[float], keep_inside: bool) -> "Mask":
        return replace(self, cuts=(*self.cuts, _Cut(self.matrix, box, keep_inside)))

    def _decoded(self) -> tuple[Patch, list[_Cut]]:
        """The source's pixels, and the cuts that may take some away."""
        patch = self.source.patch() if isinstance(self.source, RLE) else self.source
        cuts = []
        for cut in self.cuts:
            reach = corners(patch.box[None], cut.matrix)[0]
            is_inside = (reach > np.add(cut.box[:2], -1e-6)) & (reach < np.add(cut.box[2:], 1e-6))
            cuts += [] if cut.keeps_inside and is_inside.all() else [cut]
        return Patch(patch.left, patch.top, patch.pixels.astype(np.float32, copy=False)), cuts

    def _drawn(self, patch: Patch, cuts: list[_Cut], matrix: np.ndarray, size: Size) -> np.ndarray:
        """Draws the mask on a canvas of `size`, to which `matrix` takes the present image."""
        if not patch.pixels.size or min(size) < 1:
            return np.zeros(size[::-1], np.float32)
        whole = on_centres(matrix @ self.matrix @ affine(1, 1, patch.left, patch.top))
        plane = cv2.warpAffine(patch.pixels, whole, size, flags=cv2.INTER_LINEAR)
        for earlier, (x1, y1, x2, y2), keeps_inside in cuts:
            columns, rows = np.arange(size[0]) + 0.5, np.arange(size[1])[:, None] + 0.5
            back = earlier @ np.linalg.inv(matrix @ self.matrix)
            x, y = (a * columns + b * rows + c for a, b, c in back[:2])
            plane *= ((x >= x1) & (x < x2) & (y >= y1) & (y < y2)) == keeps_inside
        return plane

    def within(self, boxes: np.ndarray, size: Size) -> np.ndarray:
        """What each of `boxes` holds of it, from 0 to 1, as [boxes, rows, columns]."""
        source, planes = self._decoded(), np.empty((len(boxes), size[1], size[0]), np.float32)
        for plane, (x1, y1, x2, y2) in zip(planes, boxes.tolist(), strict=True):
            matrix = affine(size[0] / (x2 - x1), size[1] / (y2 - y1)) @ affine(1, 1, -x1, -y1)
            plane[:] = self._drawn(*source, matrix, size)
        return planes

    def patch(self, size: Size) -> Patch:
        """Its pixels, as 0 and 1, on an image of `size`."""
        return self._loose_patch(size).trimmed()

    def _loose_patch(self, size: Size) -> Patch:
        source, cuts = self._decoded()
        reach = corners(source.box[None] + [-1, -1, 1, 1], self.matrix)[0]
        # In Python's own numbers: an image may have a hundred masks, and NumPy's calls add up.
        (left, right), (top, bottom) = (
            (math.floor(min(max(min(axis), 0), side)), math.ceil(min(max(*axis, 0), side)))
            for axis, side in zip(reach.T.tolist(), size, strict=True)
        )
        drawn = self._drawn(source, cuts, affine(1, 1, -left, -top), (right - left, bottom - top))
        return Patch(left, top, (drawn >= 0.5).view(np.uint8))

    def dense(self, size: Size) -> np.ndarray:
        return self._loose_patch(size).dense(size)

    def runs(self, size: Size) -> RLE:
        return RLE.of_patch(self.patch(size), size)

    def polygons(self, size: Size) -> list[list[float]]:
        """Its outlines, on pixel edges. Holes are filled."""
        left, top, pixels = self.patch(size)
        on_corners = cv2.dilate(np.pad(pixels, ((0, 1), (0, 1))), np.ones((2, 2), np.uint8))
        outlines = cv2.findContours(on_corners, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
        return [np.add(outline, (left, top), dtype=float).ravel().tolist() for outline in outlines]

    def joined(self, other: "Mask", size: Size) -> "Mask":
        return Mask(RLE.of_patch(Patch(0, 0, self.dense(size) | other.dense(size)).trimmed(), size))


def mask_array(masks: Iterable[Mask]) -> np.ndarray:
    """An array of Masks, which indexes together with boxes."""
    return np.array(list(masks), dtype=object)


def compact(masks: np.ndarray) -> np.ndarray:
    """An array of Masks, from that or from [objects, rows, columns] pixels."""
    if masks.dtype == object:
        return masks
    return mask_array(Mask(Patch(0, 0, plane > 0).trimmed()) for plane in masks)
