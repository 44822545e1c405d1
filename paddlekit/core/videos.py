"""Reads and writes videos a frame at a time."""

import contextlib
import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

import cv2
import numpy as np

from paddlekit.errors import DataError, FileInUseError
from paddlekit.utils import atomic, logging, native_paths, workspaces

_CONTAINERS = "mp4 m4v mov avi mkv webm mpg mpeg wmv asf flv ogv 3gp ts mts m2ts vob mxf h264 h265"
SUFFIXES = frozenset(f".{name}" for name in _CONTAINERS.split())
_USUAL_RATE, _MOST_TRIES = 25.0, 1000
_MATROSKA_SEGMENT = b"\x18\x53\x80\x67\x01"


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
        """BGR, and upright. A video that breaks off raises after its last good frame."""
        stated, count = self._capture.get(cv2.CAP_PROP_FRAME_COUNT), 0
        try:
            while (frame := self._capture.read()[1]) is not None:
                count += 1
                yield frame
            # Containers only estimate their length, so fewer frames prove nothing on their own.
            tries = range(int(min(stated - count, _MOST_TRIES)))
            has_gap = any(self._capture.grab() for _ in tries)
        finally:
            self._capture.release()
        if not count:
            raise DataError(
                f"{self.path} is damaged, or in a codec that OpenCV lacks. Save it as MP4."
            )
        if has_gap or (count < stated and _is_cut_short(self.path)):
            raise DataError(
                f"{self.path} breaks off after {count} of its {stated:.0f} frames. Replace it, or "
                "save what is left as a new video."
            )


def _boxes(file: BinaryIO, size: int) -> Iterator[tuple[bytes, int]]:
    """An MP4 is a row of boxes. Gives the kind of each, and where it says that it ends."""
    position = 0
    while position < size:
        file.seek(position)
        header = file.read(16)
        length = int.from_bytes(header[:4], "big")
        length = int.from_bytes(header[8:], "big") if length == 1 else length
        if length < 8:
            return
        position += length
        yield header[4:8], position


def _is_cut_short(path: Path) -> bool:
    """Whether an MP4, AVI or Matroska file is shorter than its own header says."""
    if not path.is_file():
        return False
    size = path.stat().st_size
    with path.open("rb") as file:
        start = file.read(64)
        if start[4:8] == b"ftyp":
            return any(end > size for _, end in _boxes(file, size))
    if start.startswith(b"RIFF"):
        return int.from_bytes(start[4:8], "little") > size
    # A length of eight bytes follows the mark. A recording that was streamed leaves it all ones.
    length = start.partition(_MATROSKA_SEGMENT)[2][:7]
    return length != b"\xff" * 7 and int.from_bytes(length, "big") > size


def _is_whole(path: Path, frames: int) -> bool:
    """OpenCV does not report a failed write. It puts an MP4's index last."""
    size = path.stat().st_size
    with path.open("rb") as file:
        if list(_boxes(file, size))[-1:] != [(b"moov", size)]:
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
