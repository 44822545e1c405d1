"""Puts a legend under a picture, where it covers nothing."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from paddlekit.viz.fonts import drawable_name, font_for

MOST_LISTED_IN_FULL = 12
"""A model with up to this many classes has them all in its legends, even those that are absent."""

_LEAST_FONT, _SIDE_IN_LETTERS, _LEAST_WIDTH_IN_LETTERS = 12, 36, 16
_TALLEST = 0.6  # of the picture's long side. A taller legend gets smaller letters.
_LINE, _SWATCH, _GAP = 1.5, 1.1, 0.5  # in letters
_PAPER, _INK, _FAINT_INK = (255, 255, 255), (20, 20, 20), (120, 120, 120)
_LARGEST_KEPT_FONT = 64  # larger words would fill the memory


class Entry(NamedTuple):
    """A colour, in BGR, and what it stands for. `stand_in` is written if no font has the `name`."""

    colour: tuple[int, ...]
    name: str
    amount: str = ""
    stand_in: str = ""
    is_present: bool = True


class Legend(NamedTuple):
    entries: Sequence[Entry] = ()
    heading: str = ""
    room_for: Sequence[Entry] = ()
    """If given, the layout is that of these entries, so that all frames of a video get one size."""


class Plot(NamedTuple):
    """A BGR picture, and the legend that explains it."""

    picture: np.ndarray
    legend: Legend = Legend()

    def with_legend(self) -> np.ndarray:
        """The picture at the top left, unchanged. A narrow one is padded to the legend's width."""
        if not (self.legend.entries or self.legend.heading):
            return self.picture
        height, width = self.picture.shape[:2]
        strip = _strip(self.legend, width, height)
        sheet = np.full((height + len(strip), strip.shape[1], 3), _PAPER[0], np.uint8)
        sheet[:height, :width], sheet[height:] = self.picture, strip
        return sheet


class _Layout(NamedTuple):
    letters: int
    width: int
    columns: int
    column_width: int
    rows: int

    @property
    def line(self) -> int:
        return round(self.letters * _LINE)


def _name(entry: Entry) -> str:
    return drawable_name(entry.name, entry.stand_in)


@functools.lru_cache(4096)
def _length(text: str, letters: int) -> float:
    font = font_for(text, letters)
    return font.getlength(text) if font else 0.0


def _layout(entries: Sequence[Entry], letters: int, picture_width: int) -> _Layout:
    width = max(picture_width, letters * _LEAST_WIDTH_IN_LETTERS)
    words = (_length(_name(own), letters) + _length(own.amount, letters) for own in entries)
    inner = width - round(letters * _GAP)
    column_width = min(inner, math.ceil(max(words, default=0) + letters * (_SWATCH + 4 * _GAP)))
    columns = inner // column_width
    return _Layout(letters, width, columns, column_width, math.ceil(len(entries) / columns))


def _fitting_layout(entries: Sequence[Entry], width: int, height: int) -> _Layout:
    """Letters grow with the picture, and shrink again where there are many entries."""
    side = max(width, height)
    letters = max(_LEAST_FONT, min(side // _SIDE_IN_LETTERS, width // _LEAST_WIDTH_IN_LETTERS))
    while True:
        layout = _layout(entries, letters, width)
        is_cramped = layout.columns == 1 and layout.column_width >= width - letters
        is_tall = layout.rows * layout.line > _TALLEST * side
        if letters == _LEAST_FONT or not (is_tall or (is_cramped and letters > side / 72)):
            break
        letters = max(_LEAST_FONT, letters * 9 // 10)
    if is_tall:  # even in the smallest letters, so it becomes about square and not a long ribbon
        columns = math.isqrt(len(entries) * layout.line // layout.column_width)
        return _layout(entries, letters, max(width, columns * layout.column_width + letters))
    return layout


def _shortened(text: str, fits: Callable[[str], bool]) -> str:
    """Leave out the middle, since similar names tend to differ at one of their ends."""
    shown, kept = text, min(len(text), 200) // 2
    while kept > 1 and not fits(shown):
        kept -= 1
        shown = f"{text[:kept]}...{text[-kept:]}"
    return shown


def _word(text: str, letters: int, ink: tuple[int, ...]) -> Image.Image:
    size = math.ceil(_length(text, letters)) + 1, round(letters * _LINE)
    picture, font = Image.new("RGB", size, _PAPER), font_for(text, letters)
    ImageDraw.Draw(picture).text((0, round(letters * 1.1)), text, ink, font, "ls")
    return picture


# A video's frames repeat the same words, and rendering letters is slow.
_kept_word = functools.lru_cache(1024)(_word)


def _strip(legend: Legend, width: int, height: int) -> np.ndarray:
    layout = _fitting_layout(legend.room_for or legend.entries, width, height)
    letters, line, has_heading = layout.letters, layout.line, int(bool(legend.heading))
    gap, swatch = round(letters * _GAP), round(letters * _SWATCH)
    strip = Image.new("RGB", (layout.width, (layout.rows + has_heading) * line + 2 * gap), _PAPER)
    pen, word = ImageDraw.Draw(strip), _kept_word if letters <= _LARGEST_KEPT_FONT else _word
    if legend.heading:
        share = (layout.width - 2 * gap) / max(1, _length(legend.heading, letters))
        strip.paste(word(legend.heading, max(1, int(letters * min(1, share))), _INK), (gap, gap))
    for number, entry in enumerate(legend.entries):
        row, column = divmod(number, layout.columns)
        x, y = gap + column * layout.column_width, gap + (row + has_heading) * line
        top = y + (line - swatch) // 2
        pen.rectangle((x, top, x + swatch, top + swatch), entry.colour, _FAINT_INK)
        room = layout.column_width - swatch - 3 * gap - _length(entry.amount, letters)
        name = _shortened(_name(entry), lambda text: _length(text, letters) <= room)  # noqa: B023
        x += swatch
        for text in (name, entry.amount):
            picture = word(text, letters, _INK if entry.is_present else _FAINT_INK)
            strip.paste(picture, (x + gap, y))
            x += gap + picture.width
    return np.asarray(strip)
