"""Self-contained HTML pages. All text is escaped, and no page runs a script or loads a thing."""

import base64
import html
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

import cv2
import numpy as np

from paddlekit.errors import UsageError
from paddlekit.io import atomic
from paddlekit.stored import outputs
from paddlekit.stored.paths import Shortener
from paddlekit.viz.charts import COLOURS, Chart

_HEAD = """<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="generator" content="paddlekit">
<meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy"
 content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<style>
body { font: 16px/1.45 system-ui, sans-serif; max-width: 72rem; margin: 1.5rem auto;
 padding: 0 1rem; overflow-wrap: anywhere; color: #1a1a1a; background: white }
h1 { font-size: 1.4rem } h2 { font-size: 1.2rem; margin-top: 2rem }
p, dl { max-width: 46rem }
.lead { font-size: 1.2rem; font-weight: 600 }
.error, .warning { border-left: 4px solid #c62828; padding: .1rem .7rem; margin: .6rem 0 }
.warning { border-color: #e0a000 }
.wide { overflow-x: auto; margin: 1rem 0 }
table { border-collapse: collapse; font-size: 14px; overflow-wrap: normal }
th, td { border-bottom: 1px solid #ddd; padding: .3rem .45rem; text-align: left }
td { font-variant-numeric: tabular-nums }
.long { overflow-wrap: anywhere; min-width: 9rem }
tr > :first-child, .pinned tr > :last-child { position: sticky; left: 0; z-index: 1;
 background: white }
tr > .long:first-child { max-width: 40vw }
.pinned tr > :last-child { left: auto; right: 0; box-shadow: inset 1px 0 #888 }
.matrix tr > * { text-align: center; vertical-align: bottom; min-width: 1.4em }
.matrix tr > :first-child { text-align: left; max-width: 28vw; min-width: 4.5em;
 overflow-wrap: anywhere }
.matrix th span { display: inline-block; writing-mode: vertical-rl; transform: rotate(180deg);
 text-align: left; max-height: 9em; overflow-wrap: anywhere }
dl { font-size: 14px } dt { font-weight: 600; float: left; margin-right: .4rem }
dd { margin: 0 0 .3rem }
.grid { display: grid; gap: 1rem;
 grid-template-columns: repeat(auto-fill, minmax(min(100%, 340px), 1fr)) }
.grid.small { grid-template-columns: repeat(auto-fill, minmax(160px, 1fr)) }
figure { margin: 0 }
figure.set { grid-column: 1 / -1; border-top: 1px solid #ddd; padding-top: .5rem }
figure.set > figcaption { font-weight: 600 } figure.set .grid { align-items: end }
img, svg { display: block; width: 100% }
figcaption, .key, .title { font-size: 14px }
.key span { display: inline-block; margin-right: .8rem }
.key i { display: inline-block; width: .8em; height: .8em; margin-right: .3em;
 outline: 1px solid #888 }
@media (max-width: 480px) { table { font-size: 12px } th, td { padding: .3rem .2rem } }
</style>
"""
_LONG_CELL = 24  # characters, beyond which a cell may break anywhere

PICTURE_SIDE = 720  # twice a phone's width, for its fine screen


class Swatch(NamedTuple):
    name: str
    bgr: tuple[int, ...]

    @property
    def css(self) -> str:
        return "#{2:02x}{1:02x}{0:02x}".format(*self.bgr)


# From Okabe and Ito's palette, which colour-blind people can tell apart.
HIT = Swatch("right", (233, 180, 86))
MISS = Swatch("missed", (66, 228, 240))
FALSE_ALARM = Swatch("false alarm", (0, 94, 213))
IGNORED = Swatch("not scored", (150, 150, 150))


class Figure(NamedTuple):
    """One item of a gallery: BGR pictures of one image by their titles, and a caption."""

    pictures: Mapping[str, np.ndarray]
    caption: str


def _text(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.3f}" if abs(value) < 10 else f"{value:.1f}"
    return "" if value is None else html.escape(str(value))


def _short(count: int) -> str:
    """Write a count of pixels in a few characters, such as 1.2M."""
    for unit, letter in ((10**9, "G"), (10**6, "M"), (10**3, "k")):
        if count >= max(10_000, 0.9995 * unit):
            return f"{count / unit:.3g}{letter}"
    return str(count)


def _shaded(shade: float) -> str:
    """The tint is opaque, since other cells scroll under a pinned one."""
    red, green, blue = (round(255 - shade * dimming) for dimming in (129, 81, 21))
    return f' style="background: rgb({red}, {green}, {blue})"' if shade else ""


def _key(swatches: Iterable[Swatch]) -> str:
    spans = (f'<span><i style="background: {s.css}"></i>{_text(s.name)}</span>' for s in swatches)
    return f'<div class="key">{"".join(spans)}</div>'


def _image(pixels: np.ndarray) -> str:
    content = cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, 80])[1].tobytes()
    return f'<img alt="" src="data:image/jpeg;base64,{base64.b64encode(content).decode()}">'


class Page:
    def __init__(self, title: str, roots: Iterable[Path] = ()) -> None:
        """Start a page. Paths in its text are shown relative to `roots`, a dataset's folders."""
        self._parts = [_HEAD, f"<title>{_text(title)}</title><h1>{_text(title)}</h1>"]
        self._shortened = Shortener(roots)

    def heading(self, text: str) -> None:
        self._parts.append(f"<h2>{_text(text)}</h2>")

    def paragraph(self, text: str, style: Literal["", "lead", "error", "warning"] = "") -> None:
        self._parts.append(f'<p class="{style}">{_text(self._shortened(text))}</p>')

    def folded(self, summary: str, lines: Iterable[str]) -> None:
        """Add lines that show only when the summary is clicked."""
        items = "".join(f"<li>{_text(self._shortened(line))}" for line in lines)
        self._parts.append(
            f"<details><summary>{_text(summary)}</summary><ul>{items}</ul></details>"
        )

    def definitions(self, meanings: Mapping[str, str]) -> None:
        pairs = (f"<dt>{_text(word)}<dd>{_text(text)}" for word, text in meanings.items())
        self._parts.append(f"<dl>{''.join(pairs)}</dl>")

    def key(self, swatches: Iterable[Swatch]) -> None:
        self._parts.append(_key(swatches))

    def table(self, rows: Iterable[Sequence[object]]) -> None:
        """Add a table whose first column stays in view. A short row's last cell fills the row."""
        self._parts.append('<div class="wide"><table>')
        width = 0
        for y, row in enumerate(rows):
            cells, width = [], width or len(row)
            for x, text in enumerate(map(_text, row), 1):
                kind = ' class="long"' if len(text) > _LONG_CELL else ""
                span = f' colspan="{width - x + 1}"' if x == len(row) < width else ""
                cells.append(f"<{'td' if y else 'th'}{kind}{span}>{text}")
            self._parts.append(f"<tr>{''.join(cells)}")
        self._parts.append("</table></div>")

    def matrix(
        self, corner: str, names: Sequence[str], counts: np.ndarray, pins_last: bool
    ) -> None:
        """Add a square of shaded counts, as narrow as it can be.

        If it must still scroll, the rows' names stay in view, and with `pins_last` the last column.
        """
        self._parts.append(f'<div class="wide"><table class="matrix{" pinned" * pins_last}">')
        header = "".join(f"<th><span>{_text(name)}</span>" for name in names)
        self._parts.append(f"<tr><th>{_text(corner)}{header}")
        # The root keeps a few errors visible beside a large diagonal.
        shades = np.sqrt(counts / max(1, counts.max()))
        for name, row, own in zip(names, counts.tolist(), shades.tolist(), strict=True):
            cells = (f"<td{_shaded(shade)}>{_short(n)}" for n, shade in zip(row, own, strict=True))
            self._parts.append(f"<tr><td>{_text(name)}{''.join(cells)}")
        self._parts.append("</table></div>")

    def charts(self, charts: Iterable[Chart]) -> None:
        self._parts.append('<div class="grid">')
        for chart in charts:
            swatches = [Swatch(n, colour) for n, colour in zip(chart.lines, COLOURS, strict=False)]
            drawing = chart.svg([swatch.css for swatch in swatches])
            title = f'<div class="title"><b>{_text(chart.title)}</b></div>'
            self._parts.append(
                f"<figure>{title}{drawing}{_key(s for s in swatches if s.name)}</figure>"
            )
        self._parts.append("</div>")

    def gallery(self, figures: Iterable[Figure]) -> None:
        parts, is_small = [], True
        for pictures, caption in figures:
            is_small &= all(max(picture.shape[:2]) < PICTURE_SIDE for picture in pictures.values())
            words = f"<figcaption>{_text(caption)}</figcaption>"
            if len(pictures) == 1:
                parts.append(f"<figure>{_image(*pictures.values())}{words}</figure>")
                continue
            titled = (
                f'<div class="title">{_text(t)}{_image(p)}</div>' for t, p in pictures.items()
            )
            parts.append(
                f'<figure class="set">{words}<div class="grid">{"".join(titled)}</div></figure>'
            )
        self._parts += [f'<div class="grid{" small" if is_small else ""}">', *parts, "</div>"]

    def save(self, path: Path) -> bool:
        """Write the page, or return False if another program holds the earlier one open."""
        check_page_path(path)
        content = "\n".join(self._parts).encode(errors="backslashreplace")
        return atomic.write_unless_held(path, outputs.sealed_page(content))


def check_page_path(path: Path) -> None:
    """Refuse to replace any file but a page of paddlekit's that nobody has edited."""
    atomic.check_folder_path(path.parent)
    if path.is_file():
        with path.open("rb") as file:
            if outputs.PAGE_MARK not in file.read(len(_HEAD)):
                raise UsageError(f"{path} exists and is not a page of paddlekit's. Move it away.")
        if outputs.is_edited(path):
            raise UsageError(f"{path} exists and was edited, so it is not replaced. Move it away.")
