"""Reads and writes videos a frame at a time."""

import contextlib
import math
from collections.abc import Callable, Iterator
from pathlib import Path

import cv2
import numpy as np

from paddlekit.errors import DataError, FileInUseError
from paddlekit.utils import atomic, logging

SUFFIXES = frozenset(
    f".{name}" for name in ("mp4", "m4v", "mov", "avi", "mkv", "webm", "mpg", "mpeg", "wmv")
)
_USUAL_RATE, _LEAST_SHARE_READ = 25.0, 0.9


def is_video(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES


class Video:
    def __init__(self, path: Path) -> None:
        self.path, self._capture = path, cv2.VideoCapture(str(path.absolute()))
        rate = self._capture.get(cv2.CAP_PROP_FPS)
        self.rate = rate if math.isfinite(rate) and rate > 0 else _USUAL_RATE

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


@contextlib.contextmanager
def writing_video(path: Path, rate: float) -> Iterator[Callable[[np.ndarray], None]]:
    """Yield a function that adds a frame to an MP4 file."""
    writer, size = cv2.VideoWriter(), None

    def add(frame: np.ndarray) -> None:
        nonlocal size
        codec, size = cv2.VideoWriter.fourcc(*"mp4v"), size or frame.shape[1::-1]
        if not writer.isOpened() and not writer.open(str(temporary.absolute()), codec, rate, size):
            raise DataError(f"OpenCV can't write {path}. Leave out the folder for pictures.")
        # OpenCV drops a frame of another size without a word.
        writer.write(frame if frame.shape[1::-1] == size else cv2.resize(frame, size))

    is_complete = False
    try:
        with atomic.staged_file(path, ".mp4") as temporary:
            try:
                yield add
                is_complete = True
            finally:
                writer.release()
    except FileInUseError as error:
        if not is_complete:  # so it is about another file
            raise
        logging.warning(f"{error} It was not updated.")
