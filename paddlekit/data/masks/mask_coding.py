"""Works out, over a whole dataset, which class each value or colour in its masks stands for."""

import collections
import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from paddlekit.data.problems import facts_or_faults
from paddlekit.errors import DataError
from paddlekit.io.imaging.label_maps import (
    GREY_STEP,
    VOC_COLOURS,
    class_pixels,
    packed,
    read_mask_file,
)
from paddlekit.runtime import checks, logging
from paddlekit.structures.sample import IGNORE_LABEL

Colours = Mapping[int, int]  # from a packed colour to a class id

_WHITE = 255
_VOC = {int(colour): number for number, colour in enumerate(packed(VOC_COLOURS))}
_MOST_COLOURS = 64  # more are the blends of a lossy or smoothed picture
_LEAST_BLURRED_LEVELS, _NEAR, _CRISP_SHARE = 8, 32, 0.8


@dataclasses.dataclass(frozen=True)
class CodedMask:
    """A mask file's distinct `codes`, ascending, with the pixel count and the class id of each."""

    path: Path
    size: tuple[int, int]
    codes: np.ndarray
    counts: np.ndarray
    ids: np.ndarray
    colours: np.ndarray | None  # that each code shows, unless it is a plain grey level
    is_paletted: bool
    nodata: int | None = None

    def read(self, ids: np.ndarray) -> np.ndarray:
        """Reads the label map, with `ids` in place of the codes."""
        codes, ids = read_mask_file(self.path).codes, ids.astype(np.uint8)
        if codes.dtype != np.uint8:
            label_map = ids[np.searchsorted(self.codes, codes).clip(max=len(ids) - 1)]
        else:
            table = np.full(256, IGNORE_LABEL, np.uint8)
            table[self.codes] = ids
            label_map = table[codes]
        if label_map.shape[::-1] == self.size:
            return label_map
        return cv2.resize(label_map, self.size, interpolation=cv2.INTER_NEAREST_EXACT)

    def resized(self, size: tuple[int, int]) -> "CodedMask":
        """Returns the same mask, which `read` then gives at that size."""
        growth = size[0] * size[1] / (self.size[0] * self.size[1])
        counts = np.ceil(self.counts * growth).astype(np.int64)
        return dataclasses.replace(self, size=size, counts=counts)

    def with_ids(self, ids: Sequence[int] | np.ndarray) -> "CodedMask":
        return dataclasses.replace(self, ids=np.array(ids, np.int64))


class Coding(NamedTuple):
    masks: list[CodedMask]
    labels: list[str] | None
    white_is_class: bool = False


def _survey(path: Path) -> CodedMask:
    plane, is_coloured, palette, nodata = read_mask_file(path)
    if plane.dtype == np.uint8:
        counts = class_pixels(plane)
        codes, counts = np.flatnonzero(counts), counts[counts > 0]
    else:
        codes, counts = np.unique(plane, return_counts=True)
    colours = codes if is_coloured else None if palette is None else palette[codes]
    size, ids = (plane.shape[1], plane.shape[0]), codes.astype(np.int64)
    return CodedMask(path, size, codes, counts, ids, colours, palette is not None, nodata)


def decode_masks(
    paths: Sequence[Path], labels: Sequence[str] | None, table: Colours | None = None
) -> Coding:
    """Without `labels`, colours and sparse grey levels may supply names."""
    masks, problems = [], []
    for found in facts_or_faults(_survey, paths, "Reading masks"):
        if isinstance(found, DataError):
            problems.append(str(found))
        else:
            masks.append(found)
    if problems:
        raise DataError(
            f"{len(problems)} of {len(paths)} masks can't be used. "
            + checks.first_few(problems, 10, " ")
        )
    names = None if labels is None else list(labels)
    coding = _by_colour(
        _without_shuffled_palettes(masks, len(labels or ()) or _MOST_COLOURS), names, table
    )
    coding = coding._replace(masks=_without_nodata(coding.masks, coding.labels))
    return _as_two_classes(coding) or coding


def _without_nodata(masks: list[CodedMask], labels: list[str] | None) -> list[CodedMask]:
    """A GeoTIFF's nodata is ignored, unless it is the background, as rasterising tools leave it."""
    marked = [mask for mask in masks if mask.nodata is not None and mask.nodata in mask.codes]
    if not marked:
        return masks
    others = {int(code) for mask in masks for code in mask.codes if code != mask.nodata}
    is_named = bool(labels) and str(labels and labels[0]).strip("_").lower() == "background"
    if any(mask.nodata == 0 for mask in marked):
        is_class = len(others) < 2 or is_named
        meaning = "It is learned as the background" if is_class else "Those pixels are not learned"
        logging.warning(f"Masks such as {marked[0].path} declare 0 as nodata. {meaning}.")
        if is_class:
            return masks
    elif len(others) < 2:
        return masks
    return [m.with_ids(np.where(m.codes == m.nodata, IGNORE_LABEL, m.ids)) for m in masks]


def _without_shuffled_palettes(masks: list[CodedMask], classes: int) -> list[CodedMask]:
    """Editors and PNG optimisers renumber each file's palette. Then only its colours count."""
    indices = collections.defaultdict(set)
    for mask in masks:
        if (
            mask.is_paletted
            and mask.colours is not None
            and len(set(mask.colours)) == len(mask.ids)
        ):
            for colour, code in zip(mask.colours.tolist(), mask.codes.tolist(), strict=True):
                indices[colour].add(code)
    # With more colours than classes and an ignored one, the files only display ids differently.
    if len(indices) > classes + 1 or all(len(codes) == 1 for codes in indices.values()):
        return masks
    logging.warning("The masks' palettes number their colours differently, so colours are used.")
    is_grey = not any(colour % GREY_STEP for colour in indices)

    def unpaletted(mask: CodedMask) -> CodedMask:
        if not mask.is_paletted or mask.colours is None:
            return mask
        colours = None if is_grey else mask.colours
        shown = dataclasses.replace(mask, is_paletted=False, colours=colours)
        return shown.with_ids(mask.colours // GREY_STEP)

    return [unpaletted(mask) for mask in masks]


def _hex(colour: int) -> str:
    return f"#{colour:06x}"


def _by_colour(masks: list[CodedMask], labels: list[str] | None, table: Colours | None) -> Coding:
    first_with: dict[int, Path] = {}
    for mask in masks:
        if mask.colours is not None and not mask.is_paletted:
            first_with = {**dict.fromkeys(mask.colours.tolist(), mask.path), **first_with}
            if len(first_with) > _MOST_COLOURS + len(table or labels or ()):
                raise DataError(
                    f"The masks have over {_MOST_COLOURS} colours, as in {mask.path}. Save them "
                    "as PNG, without smoothing, and resize them by nearest pixels only."
                )
    if first_with and table is None:
        table, labels = _guessed_table(masks, first_with, labels)
    if table is None:
        return Coding(masks, labels)
    if unknown := [f"{_hex(c)} (in {path})" for c, path in first_with.items() if c not in table]:
        raise DataError(
            f"The masks have colours of no class: {checks.first_few(unknown)}. Correct them, or "
            "add them to the colour table. A class named 'ignore' is not learned."
        )

    def coded(mask: CodedMask) -> CodedMask:
        shown = (mask.ids * GREY_STEP if mask.colours is None else mask.colours).tolist()
        is_known = all(colour in table for colour in shown)
        return mask.with_ids([table[colour] for colour in shown]) if is_known else mask

    return Coding([coded(mask) for mask in masks], labels)


def _guessed_table(
    masks: list[CodedMask], first_with: dict[int, Path], labels: list[str] | None
) -> tuple[Colours, list[str] | None]:
    from_palettes = {
        colour: code
        for mask in masks
        if mask.is_paletted and mask.colours is not None
        for colour, code in zip(mask.colours.tolist(), mask.codes.tolist(), strict=True)
    }
    count = _MOST_COLOURS if labels is None else max(2, len(labels))
    voc = {colour: n for colour, n in _VOC.items() if n < count or n == IGNORE_LABEL}
    for table in (voc, from_palettes):
        if first_with.keys() <= table.keys():
            return table, labels
    # A mask of one grey, such as all black, was read as a grey level.
    greys = {int(n) * GREY_STEP for mask in masks if mask.colours is None for n in mask.ids}
    colours = sorted({*first_with, *greys})
    is_plain = labels is not None and len(labels) <= 2 and len(colours) == 2 and colours[0] == 0
    if len(colours) > _MOST_COLOURS or not (labels is None or is_plain):
        raise DataError(
            f"The masks have the colours {checks.first_few(map(_hex, colours), 12)}, as in "
            f"{next(iter(first_with.values()))}, and nothing says which is which class. Add "
            "labelmap.txt with a line `name:R,G,B` for each, or pass colors=."
        )
    if labels is None:
        logging.warning("No file names the masks' colours, so each is a class under its own code.")
    return {c: n for n, c in enumerate(colours)}, labels or list(map(_hex, colours))


def _as_two_classes(coding: Coding) -> Coding | None:
    """Black and white masks. Elsewhere 255 means 'ignore', which would leave nothing to learn."""
    masks, labels = coding.masks, coding.labels
    ids, counts = (np.concatenate([getattr(m, key) for m in masks]) for key in ("ids", "counts"))
    levels = set(ids.tolist())
    if len(labels or ()) > 2 or min(levels) < 0:
        return None
    white = 65535 if max(levels) > _WHITE else _WHITE
    is_crisp = (ids < _NEAR) | (ids > _WHITE - _NEAR)
    is_blurred = (
        len(levels) >= _LEAST_BLURRED_LEVELS
        and white == _WHITE
        and counts[is_crisp].sum() > _CRISP_SHARE * counts.sum()
        and any(_WHITE - _NEAR < level < _WHITE for level in levels)
    )
    is_white = is_blurred or (white in levels and levels <= {0, white})
    if labels is not None and len(labels) == 1 and (is_white or 1 in levels):
        logging.warning(f"The only label is {labels[0]!r}, so 0 is taken as the background.")
        coding = coding._replace(labels=["background", *labels])
    if not is_white:
        return coding
    logging.warning(
        f"The masks are black and white, so {'over 127' if is_blurred else white} is read as "
        "class 1, and not as pixels to ignore."
    )
    return Coding([mask.with_ids(mask.ids > white // 2) for mask in masks], coding.labels, True)


def entries_of(
    rows: Sequence[Sequence[Path]], masks: Sequence[CodedMask]
) -> list[tuple[Path | tuple[Path, ...], CodedMask]]:
    """Each row is one or more images, and then the mask."""
    images = [tuple(row[:-1]) if len(row) > 2 else row[0] for row in rows]
    return list(zip(images, masks, strict=True))
