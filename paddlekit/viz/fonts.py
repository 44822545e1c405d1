"""Finds an installed font that can draw a label, in any script."""

import contextlib
import functools
import os
from pathlib import Path

from PIL import ImageFont

from paddlekit.runtime import logging

_FOLDERS = (
    "/usr/share/fonts",
    "/usr/local/share/fonts",
    "~/.local/share/fonts",
    "~/.fonts",
    "/System/Library/Fonts",
    "/Library/Fonts",
    os.environ.get("WINDIR", "C:/Windows") + "/Fonts",
)
Font = ImageFont.FreeTypeFont | ImageFont.ImageFont
_ANY_SIZE = 16
_NEVER_ASSIGNED = "\U0010ffff"

# Each caption would otherwise hold a font of its own, and a long video has many captions.
_default_font = functools.lru_cache(64)(ImageFont.load_default)
_font_in = functools.lru_cache(64)(ImageFont.truetype)


@functools.cache
def _installed() -> list[Path]:
    paths = (p for folder in _FOLDERS for p in Path(folder).expanduser().rglob("*.[to]t[fc]"))
    return sorted(paths, key=lambda path: ("Sans" not in path.name, len(path.name), path))


def _can_draw(font: Font, text: str) -> bool:
    missing = bytes(font.getmask(_NEVER_ASSIGNED))
    return all(bytes(font.getmask(letter)) != missing for letter in set(text) if letter.strip())


@functools.lru_cache(1024)
def font_for(text: str, size: int) -> Font | None:
    """Find an installed font that has all the letters of `text`, or return None."""
    default = _default_font(size)
    if _can_draw(default, text):
        return default
    for path in _installed():
        with contextlib.suppress(OSError):
            font = _font_in(path, size)
            if _can_draw(font, text):
                return font
    return None


def drawable_name(label: str, stand_in: str) -> str:
    """Return `label` on one line, or `stand_in` if no font has its letters."""
    name = " ".join(label.split())
    if font_for(f"{name} 0.123456789", _ANY_SIZE) is None:
        logging.warning_once(
            "No installed font can draw some labels, so pictures show their class ids. "
            "Install one for their script, such as Noto Sans CJK."
        )
        return stand_in
    return name


def font_file_for(text: str) -> str | None:
    """Return the file of a font for `text`, or None if the default font can draw it."""
    path = getattr(font_for(text, _ANY_SIZE), "path", None)
    return os.fspath(path) if isinstance(path, str | Path) else None
