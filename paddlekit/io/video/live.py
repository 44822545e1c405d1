"""Cameras and network streams, of which only the newest frame counts."""

import contextlib
import os
import re
import threading
import time
from collections.abc import Callable, Iterator
from fractions import Fraction
from pathlib import Path

import cv2

from paddlekit.errors import DataError, UsageError
from paddlekit.io.video.videos import TIMEOUT_SECONDS, USUAL_RATE, Frame, Video
from paddlekit.runtime import logging

Address = int | str

RECONNECT_SECONDS = 30.0
_SCHEMES = ("rtsp", "rtsps", "http", "https")
_ADDRESS = re.compile(r"([A-Za-z]{2,}[A-Za-z0-9+]*)://(.*)", re.DOTALL)
_TIMEOUT_MS, _POLL_SECONDS, _LONGEST_PAUSE = round(1000 * TIMEOUT_SECONDS), 0.1, 2.0


def address_in(source: object) -> Address | None:
    """Return `source` as a camera's number or a stream's address, or None if it is neither."""
    if isinstance(source, int) and not isinstance(source, bool):
        return source
    if not isinstance(source, str):
        return None
    if source.isascii() and source.isdecimal() and len(source) < 4 and not Path(source).exists():
        return int(source)
    return source if _ADDRESS.fullmatch(source) else None


def public_name(address: Address) -> str:
    """Name a source by its host alone, since a password may lie anywhere else in the address."""
    if isinstance(address, int):
        return f"camera {address}"
    scheme, _, rest = address.partition("://")
    login, _, place = rest.rpartition("@")
    host = "..." if re.search(r"[/?#]", login) else re.split(r"[/?#;&]", place)[0]
    return f"{scheme}://{host}"


@contextlib.contextmanager
def _silently() -> Iterator[None]:
    """Silence OpenCV and FFmpeg, which would print the whole address with its password."""
    os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")
    earlier = cv2.utils.logging.getLogLevel()
    cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
    try:
        yield
    finally:
        cv2.utils.logging.setLogLevel(earlier)


class LiveSource:
    """A camera or stream. A thread reads every frame, and iterating gives the newest one.

    Frame numbers count the dropped frames too. A frame's time is that of its arrival, since many
    cameras send no times or wrong ones. If a whole video lies at the address, it is read frame by
    frame with its own times, and it ends.
    """

    path = None

    def __init__(self, address: Address, reconnect: float = RECONNECT_SECONDS) -> None:
        self._address, self._patience, self.name = address, reconnect, public_name(address)
        if isinstance(address, str) and address.partition(":")[0].lower() not in _SCHEMES:
            raise UsageError(
                f"{self.name} is no stream. Addresses begin with {', '.join(_SCHEMES)}."
            )
        self._capture = self._opened()
        if not self._capture.isOpened():
            cure = "its number" if isinstance(address, int) else "the address and the password"
            raise DataError(f"Can't open {self.name}. Check {cure}, and that it is switched on.")
        rate = self._capture.get(cv2.CAP_PROP_FPS)
        self.pixel_aspect = Fraction(1)
        self.rate = rate if 0 < rate <= 1000 else USUAL_RATE
        self.is_stopped: Callable[[], bool] = lambda: False
        length = self._capture.get(cv2.CAP_PROP_FRAME_COUNT)
        self.is_whole_video = isinstance(address, str) and length > 1
        self._newest: Frame | None = None
        self._changed, self._closed = threading.Condition(), threading.Event()

    def _opened(self) -> cv2.VideoCapture:
        with _silently():
            if isinstance(self._address, int):
                return cv2.VideoCapture(self._address)
            waits = cv2.CAP_PROP_OPEN_TIMEOUT_MSEC, _TIMEOUT_MS, cv2.CAP_PROP_READ_TIMEOUT_MSEC
            return cv2.VideoCapture(self._address, cv2.CAP_FFMPEG, [*waits, _TIMEOUT_MS])

    def _read_on(self) -> None:
        number, lost_at = 0, None
        while not self._closed.is_set():
            if (pixels := self._capture.read()[1]) is not None:
                frame = Frame(number, time.monotonic(), 1 / self.rate, pixels)
                with self._changed:
                    self._newest, number, lost_at = frame, number + 1, None
                    self._changed.notify()
                continue
            if lost_at is None:
                lost_at = time.monotonic()
                logging.warning(f"{self.name} broke off after {number} frames. Reconnecting.")
            if (waited := time.monotonic() - lost_at) >= self._patience:
                break
            self._closed.wait(pause := min(waited, _LONGEST_PAUSE))
            number += round(pause * self.rate)  # things moved on meanwhile
            self._capture.release()
            self._capture = self._opened()
        self._capture.release()

    def __iter__(self) -> Iterator[Frame]:
        if self.is_whole_video:
            self._capture.release()
            yield from Video(str(self._address), self.name)
            return
        start = None
        reader = threading.Thread(target=self._read_on, name="paddlekit camera", daemon=True)
        reader.start()
        try:
            while not self.is_stopped():
                is_over = not reader.is_alive()
                with self._changed:
                    self._changed.wait_for(lambda: self._newest is not None, _POLL_SECONDS)
                    newest, self._newest = self._newest, None
                if newest:
                    start = newest.seconds if start is None else start
                    yield newest._replace(seconds=round(newest.seconds - start, 6))
                elif is_over:
                    raise DataError(
                        f"{self.name} gave no frame for {self._patience:g} seconds. Check the "
                        "connection, or wait longer with --reconnect."
                    )
        finally:
            self._closed.set()
            reader.join(_TIMEOUT_MS / 1000)  # a thread inside OpenCV would abort Python's exit
