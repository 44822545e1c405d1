"""A JPEG's size, several times as fast as an imaging library finds it."""

import os

_FRAME_MARKERS, _METADATA, _SCAN = (0xC0, 0xC1, 0xC2), 0xE1, 0xDA
_HEAD_BYTES = 4096


def plain_jpeg_size(path: str | os.PathLike[str]) -> tuple[int, int] | None:
    """None for any other file, and for a JPEG with EXIF or XMP, which may turn it."""
    try:
        descriptor = os.open(path, os.O_RDONLY | getattr(os, "O_BINARY", 0))
        try:
            head = os.read(descriptor, _HEAD_BYTES)
        finally:
            os.close(descriptor)
    except (OSError, ValueError):
        return None
    at, size = 2 if head.startswith(b"\xff\xd8") else len(head), None
    while at + 9 <= len(head) and head[at] == 0xFF and head[at + 1] not in (_METADATA, 0xFF):
        if head[at + 1] == _SCAN:
            return size if size and all(size) else None
        if head[at + 1] in _FRAME_MARKERS:
            size = head[at + 7] << 8 | head[at + 8], head[at + 5] << 8 | head[at + 6]
        at += 2 + (head[at + 2] << 8 | head[at + 3])
    return None
