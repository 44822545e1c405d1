"""Run-length coded masks, in COCO's order: down each column, starting with a run of zeros."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

Size = tuple[int, int]  # width, height
_FIRST_CHARACTER, _MORE, _NEGATIVE, _DIGIT_BITS, _MOST_DIGITS = 48, 0x20, 0x10, 5, 8


class Patch(NamedTuple):
    """The part of a mask around its object. `pixels` run from 0 to 1."""

    left: int
    top: int
    pixels: np.ndarray

    @property
    def box(self) -> np.ndarray:
        rows, columns = self.pixels.shape
        return np.array([self.left, self.top, self.left + columns, self.top + rows])

    @property
    def window(self) -> tuple[slice, slice]:
        rows, columns = self.pixels.shape
        return slice(self.top, self.top + rows), slice(self.left, self.left + columns)

    def trimmed(self) -> "Patch":
        rows, columns = (np.flatnonzero(self.pixels.any(axis=axis)) for axis in (1, 0))
        if not len(rows):
            return Patch(0, 0, np.zeros((0, 0), self.pixels.dtype))
        pixels = self.pixels[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
        return Patch(self.left + int(columns[0]), self.top + int(rows[0]), pixels.copy())

    def dense(self, size: Size) -> np.ndarray:
        plane = np.zeros(size[::-1], np.uint8)
        plane[self.window] = self.pixels
        return plane


class RLE(NamedTuple):
    """A run-length coded mask, whose cost follows the object's outline and not the image's area."""

    size: Size
    lengths: np.ndarray

    @classmethod
    def of_patch(cls, patch: Patch, size: Size) -> "RLE":
        # The changes down each column are found in the order of memory, and sorted afterwards.
        padded = np.zeros((len(patch.pixels) + 2, patch.pixels.shape[1]), bool)
        padded[1:-1] = patch.pixels
        row, column = np.divmod(np.flatnonzero(padded[1:] != padded[:-1]), padded.shape[1])
        places, counts = np.unique(
            (column + patch.left) * size[1] + row + patch.top, return_counts=True
        )
        edges = places[(counts == 1) & (places < size[0] * size[1])]  # else a run goes on
        return cls(size, np.diff([0, *edges, size[0] * size[1]]).astype(np.uint32))

    @classmethod
    def of_polygons(cls, polygons: Sequence[Sequence[float]], size: Size) -> "RLE":
        """Filled by COCO's own rule, so that scores equal those of its tools."""
        from faster_coco_eval.core import mask as coco

        if not polygons:
            return cls(size, np.array([size[0] * size[1]], np.uint32))
        return cls.of_coco(coco.merge(coco.frPyObjects(list(polygons), size[1], size[0])))

    @classmethod
    def union(cls, parts: Sequence["RLE"], size: Size) -> "RLE":
        from faster_coco_eval.core import mask as coco

        if not parts:
            return cls.of_polygons([], size)
        return cls.of_coco(coco.merge([part.to_coco() for part in parts]))

    @classmethod
    def of_coco(cls, rle: dict[str, Any]) -> "RLE":
        """Reads either form of COCO's RLE. Raises ValueError if the runs don't fill their image."""
        (height, width), counts = map(int, rle["size"]), rle["counts"]
        lengths = _unpacked(counts) if isinstance(counts, str | bytes) else np.array(counts, float)
        is_valid = lengths.ndim == 1 and (lengths >= 0).all() and (lengths % 1 == 0).all()
        if not is_valid or min(width, height) < 1 or lengths.sum() != width * height:
            raise ValueError(f"its runs don't add up to {width}x{height} pixels")
        return cls((width, height), lengths.astype(np.uint32))

    @property
    def area(self) -> int:
        return int(self.lengths[1::2].sum())

    def to_coco(self) -> dict[str, object]:
        from faster_coco_eval.core import mask as coco

        width, height = self.size
        listed = {"size": [height, width], "counts": self.lengths.tolist()}
        packed = coco.frPyObjects(listed, height, width)["counts"]
        return {**listed, "counts": packed.decode() if isinstance(packed, bytes) else packed}

    def patch(self) -> Patch:
        height, edges = self.size[1], np.cumsum(self.lengths, dtype=np.int64)
        filled = 2 * np.flatnonzero(self.lengths[1::2]) + 1
        if not len(filled):
            return Patch(0, 0, np.zeros((0, 0), np.uint8))
        left, right = edges[filled[0] - 1] // height, -(-edges[filled[-1]] // height)
        lengths = np.diff(edges.clip(left * height, right * height), prepend=left * height)
        flat = np.repeat((np.arange(len(lengths)) % 2).astype(np.uint8), lengths)
        return Patch(int(left), 0, flat.reshape(-1, height).T).trimmed()


def _unpacked(text: str | bytes) -> np.ndarray:
    """The library decodes only to a whole image, and trusts the text not to overrun it."""
    data = text.encode() if isinstance(text, str) else text
    codes = np.frombuffer(data, np.uint8).astype(np.int64) - _FIRST_CHARACTER
    ends = np.flatnonzero((codes & _MORE) == 0)
    digits = np.diff(ends, prepend=-1)
    if not len(ends) or (codes >> 6).any() or codes[-1] & _MORE or digits.max() > _MOST_DIGITS:
        raise ValueError("its counts are not COCO's compressed text")
    starts = ends - digits + 1
    shifts = _DIGIT_BITS * (np.arange(len(codes)) - np.repeat(starts, digits))
    lengths = np.add.reduceat((codes & (_MORE - 1)) << shifts, starts)
    lengths -= np.where(codes[ends] & _NEGATIVE, 1 << (_DIGIT_BITS * digits), 0)
    for first in (1, 2):  # from the fourth on, each is relative to the one two before
        lengths[first::2] = lengths[first::2].cumsum()
    return lengths
