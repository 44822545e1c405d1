"""Self-contained HTML pages. All text is escaped, and no page runs a script or loads a thing."""

import base64
import html
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from paddlekit.core.outputs import PAGE_MARK
from paddlekit.errors import UsageError
from paddlekit.utils import atomic

_HEAD = """<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="generator" content="paddlekit">
<meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy"
 content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<style>
body { font: 15px/1.4 system-ui, sans-serif; max-width: 72rem; margin: 2rem auto; padding: 0 1rem }
table { border-collapse: collapse; margin: 1rem 0; display: block; overflow-x: auto }
th, td { border-bottom: 1px solid #ddd; padding: .25rem .7rem; text-align: left }
td { font-variant-numeric: tabular-nums }
img { max-width: 100% }
figure { display: inline-block; vertical-align: top; margin: 0 .6rem .8rem 0; max-width: 100% }
figcaption { font-size: 13px; width: 0; min-width: 100%; overflow-wrap: anywhere }
</style>
"""


def _text(value: Any) -> str:
    return html.escape(f"{value:.4g}" if isinstance(value, float) else str(value))


class Page:
    def __init__(self, title: str) -> None:
        self._parts = [_HEAD, f"<title>{_text(title)}</title><h1>{_text(title)}</h1>"]

    def heading(self, text: str) -> None:
        self._parts.append(f"<h2>{_text(text)}</h2>")

    def paragraph(self, text: str) -> None:
        self._parts.append(f"<p>{_text(text)}</p>")

    def table(self, rows: Iterable[Sequence[Any]], shades: np.ndarray | None = None) -> None:
        """`shades`, from 0 to 1, tint the cells after the header and the first column."""
        self._parts.append("<table>")
        for y, row in enumerate(rows):
            cells = []
            for x, value in enumerate(row):
                shade = float(shades[y - 1, x - 1]) if shades is not None and x and y else 0
                style = (
                    f' style="background: rgba(40, 120, 220, {0.6 * shade:.2f})"' if shade else ""
                )
                cells.append(f"<td{style}>{_text(value)}" if y else f"<th>{_text(value)}")
            self._parts.append(f"<tr>{''.join(cells)}")
        self._parts.append("</table>")

    def picture(self, image: np.ndarray | bytes, caption: str) -> None:
        """BGR pixels, or a PNG file's bytes."""
        kind, data = ("png", image) if isinstance(image, bytes) else ("jpeg", _jpeg(image))
        source = f"data:image/{kind};base64,{base64.b64encode(data).decode()}"
        self._parts.append(
            f'<figure><img alt="" src="{source}"><figcaption>{_text(caption)}</figcaption></figure>'
        )

    def save(self, path: Path) -> bool:
        """False if another program holds the earlier page."""
        check_page_path(path)
        return atomic.write_unless_held(
            path, "\n".join(self._parts).encode(errors="backslashreplace")
        )


def check_page_path(path: Path) -> None:
    """Only a page of ours is replaced."""
    if path.is_file():
        with path.open("rb") as file:
            if PAGE_MARK not in file.read(len(_HEAD)):
                raise UsageError(f"{path} exists and is not a page of paddlekit's. Move it away.")


def _jpeg(image: np.ndarray) -> bytes:
    return cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, 85])[1].tobytes()
