"""Reads and writes videos a frame at a time."""

import contextlib
import math
from collections.abc import Callable, Iterator
from pathlib import Path

import cv2
import numpy as np

from paddlekit.errors import DataError, FileInUseError
from paddlekit.utils import atomic, logging, native_paths, workspaces

_CONTAINERS = "mp4 m4v mov avi mkv webm mpg mpeg wmv asf flv ogv 3gp ts mts m2ts vob mxf h264 h265"
SUFFIXES = frozenset(f".{name}" for name in _CONTAINERS.split())
_USUAL_RATE, _LEAST_SHARE_READ = 25.0, 0.9


def is_video(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES


def _opencv_name(path: Path) -> str | bytes:
    """OpenCV crashes on text that stands for a name that is not UTF-8."""
    return str(path.absolute()) if native_paths.is_utf8(path) else bytes(path.absolute())


class Video:
    def __init__(self, path: Path) -> None:
        self.path, self._capture = path, cv2.VideoCapture(_opencv_name(path))
        self.name, rate = str(path), self._capture.get(cv2.CAP_PROP_FPS)
        self.rate = rate if math.isfinite(rate) and rate > 0 else _USUAL_RATE

    def numbered(self) -> Iterator[tuple[int, np.ndarray]]:
        return enumerate(self.frames())

    def frames(self) -> Iterator[np.ndarray]:
        """BGR, and upright. Containers only estimate their length, so a few may be lacking."""
        stated, count = self._capture.get(cv2.CAP_PROP_FRAME_COUNT), 0
        try:
            while (frame := self._capture.read()[1]) is not None:
                count += 1
                yield frame
        finally:
            self._capture.release()
        if not count:
            raise DataError(
                f"{self.path} is damaged, or in a codec that OpenCV lacks. Save it as MP4."
            )
        if count < _LEAST_SHARE_READ * stated:
            logging.warning(f"{self.path} ends after {count} of its {stated:.0f} frames.")


def _is_whole(path: Path, frames: int) -> bool:
    """OpenCV does not report a failed write. An MP4 is a row of boxes, with its index last."""
    size, position, kind = path.stat().st_size, 0, b""
    with path.open("rb") as file:
        while position < size:
            file.seek(position)
            header = file.read(16)
            length, kind = int.from_bytes(header[:4], "big"), header[4:8]
            length = int.from_bytes(header[8:], "big") if length == 1 else length
            if length < 8:
                return False
            position += length
    if (position, kind) != (size, b"moov"):
        return False
    capture = cv2.VideoCapture(_opencv_name(path))
    try:
        return capture.get(cv2.CAP_PROP_FRAME_COUNT) == frames
    finally:
        capture.release()


@contextlib.contextmanager
def writing_video(
    path: Path, rate: float, last_box: bytes = b""
) -> Iterator[Callable[[np.ndarray], None]]:
    """Yield a function that adds a frame to an MP4 file. `last_box` is appended to the file."""
    writer, size, count = cv2.VideoWriter(), None, 0

    def add(frame: np.ndarray) -> None:
        nonlocal size, count
        codec, size = cv2.VideoWriter.fourcc(*"mp4v"), size or frame.shape[1::-1]
        if not writer.isOpened() and not writer.open(_opencv_name(temporary), codec, rate, size):
            workspaces.check_room(temporary.parent)
            raise DataError(f"OpenCV can't write {path}. Leave out the folder for pictures.")
        # OpenCV drops a frame of another size without a word.
        writer.write(frame if frame.shape[1::-1] == size else cv2.resize(frame, size))
        count += 1

    is_complete = False
    try:
        with atomic.staged_file(path) as temporary:
            try:
                yield add
            finally:
                writer.release()
            if not _is_whole(temporary, count):
                workspaces.check_room(temporary.parent)
                raise DataError(f"OpenCV wrote only a part of {path}. Check the disk's free space.")
            with temporary.open("ab") as file:
                file.write(last_box)
            is_complete = True
    except FileInUseError as error:
        if not is_complete:  # so it is about another file
            raise
        logging.warning(f"{error} It was not updated.")
