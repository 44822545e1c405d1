"""Line charts as SVG. One is drawn for a phone's width, so its text is readable on any screen."""

import html
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

# Okabe and Ito's palette, in BGR. A chart has at most this many lines.
COLOURS = (
    *((0, 0, 0), (178, 114, 0), (0, 94, 213), (115, 158, 0)),
    *((167, 121, 204), (0, 159, 230), (233, 180, 86), (128, 128, 128)),
)
_WIDTH, _HEIGHT, _FONT = 340, 220, 13
_LEFT, _RIGHT, _TOP, _BOTTOM = 56, 326, 10, 176
_MOST_DOTS = 30

Line = tuple[Sequence[float] | np.ndarray, Sequence[float] | np.ndarray]  # its xs and ys


def _ticks(values: np.ndarray, least_step: float = 0) -> np.ndarray:
    """Choose about five round numbers, from below the values to above them."""
    low, high = float(values.min()), float(values.max())
    rough = max((high - low) / 5 or abs(high) / 5 or 1, least_step)
    power = 10 ** math.floor(math.log10(rough))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)
    first = math.floor(low / step + 1e-9)
    return np.arange(first, max(first + 1, math.ceil(high / step - 1e-9)) + 1) * step


class Chart(NamedTuple):
    title: str
    x_label: str
    lines: Mapping[str, Line]
    is_of_shares: bool = False
    """Whether both axes run from 0 to 1. Otherwise x counts something, such as epochs."""

    def svg(self, colours: Sequence[str]) -> str:
        """Draw the chart, leaving out points that are not finite."""
        lines = [np.array(line, float).T for line in self.lines.values()]
        lines = [points[np.isfinite(points).all(axis=1)] for points in lines]
        every = np.concatenate([*lines, np.zeros((0, 2))])
        if self.is_of_shares or not len(every):
            every = np.array([[0, 0], [1, 1]])
        xs, ys = _ticks(every[:, 0], 0 if self.is_of_shares else 1), _ticks(every[:, 1])

        def across(x: np.ndarray) -> np.ndarray:
            return np.interp(x, xs[[0, -1]], [_LEFT, _RIGHT]).round(1)

        def down(y: np.ndarray) -> np.ndarray:
            return np.interp(y, ys[[0, -1]], [_BOTTOM, _TOP]).round(1)

        parts = [_label((_LEFT + _RIGHT) / 2, _HEIGHT - 6, self.x_label, "middle")]
        for value, x in zip(xs, across(xs), strict=True):
            parts.append(f'<path d="M{x} {_TOP}V{_BOTTOM}" stroke="#ddd"/>')
            parts.append(_label(x, _BOTTOM + _FONT + 4, f"{value:.4g}", "middle"))
        for value, y in zip(ys, down(ys), strict=True):
            parts.append(f'<path d="M{_LEFT} {y}H{_RIGHT}" stroke="#ddd"/>')
            parts.append(_label(_LEFT - 6, y + _FONT / 3, f"{value:.4g}", "end"))
        for points, colour in reversed(list(zip(lines, colours, strict=True))):
            places = list(zip(across(points[:, 0]), down(points[:, 1]), strict=True))
            path = " ".join(f"{x},{y}" for x, y in places)
            parts.append(
                f'<polyline points="{path}" fill="none" stroke="{colour}" stroke-width="2"/>'
            )
            if len(places) <= _MOST_DOTS and not self.is_of_shares:
                parts += [f'<circle cx="{x}" cy="{y}" r="2.5" fill="{colour}"/>' for x, y in places]
        frame = f'viewBox="0 0 {_WIDTH} {_HEIGHT}" font-size="{_FONT}" role="img"'
        return f'<svg {frame} aria-label="{html.escape(self.title)}">{"".join(parts)}</svg>'


def _label(x: float, y: float, text: str, anchor: str) -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}">{html.escape(text)}</text>'
