"""Reads and writes videos with PyAV, a frame at a time and with each frame's true time."""

import contextlib
import os
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, BinaryIO, NamedTuple

import cv2
import numpy as np

from paddlekit.errors import DataError, FileInUseError
from paddlekit.io import atomic
from paddlekit.runtime import logging, stack

if TYPE_CHECKING:
    import av

_CONTAINERS = "mp4 m4v mov avi mkv webm mpg mpeg wmv asf flv ogv 3gp ts mts m2ts vob mxf h264 h265"
SUFFIXES = frozenset(f".{name}" for name in _CONTAINERS.split())
USUAL_RATE, TIMEOUT_SECONDS = 25.0, 10.0
_SQUARE = Fraction(1)
_MATROSKA_SEGMENT = b"\x18\x53\x80\x67\x01"
_TICKS_PER_SECOND = 90_000  # MPEG's clock, on which all the usual rates fall evenly
# Without B-frames, frames are stored in the order in which they are shown, and keep their lengths.
_H264_OPTIONS = {"preset": "veryfast", "crf": "20", "bf": "0"}
# How PyAV converts BGR, in FFmpeg's numbers: BT.601 in the limited range, from sRGB. Browsers guess
# another standard unless all four are stated.
_COLOUR_TAGS = {"colorspace": 6, "color_range": 1, "color_primaries": 1, "color_trc": 13}


class Frame(NamedTuple):
    number: int
    seconds: float  # since the first frame
    duration: float  # as far as it is known before the next frame
    pixels: np.ndarray  # BGR, and upright


def is_video(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES


def import_av() -> ModuleType:
    """Import PyAV, which is an extra because its wheels hold x264 and x265 under the GPL."""
    stack.require_extra("video", "av")
    import av

    return av


def _display_matrix(frame: "av.VideoFrame") -> np.ndarray:
    """How the file wants its frames turned and mirrored. A row (x, y) is multiplied by it."""
    tag = frame.side_data.get("DISPLAYMATRIX")
    return np.eye(2) if tag is None else np.frombuffer(bytes(tag), np.int32).reshape(3, 3)[:2, :2]


def _upright(pixels: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    if abs(matrix[0, 1]) > abs(matrix[0, 0]):
        pixels, matrix = cv2.transpose(pixels), matrix[::-1]
    if matrix[0, 0] < 0:
        pixels = cv2.flip(pixels, 1)
    if matrix[1, 1] < 0:
        pixels = cv2.flip(pixels, 0)
    return np.ascontiguousarray(pixels)


class Video:
    """A video in a file or at an address, read frame by frame. Messages call it `name`."""

    def __init__(self, source: Path | str, name: str | None = None) -> None:
        self.path = source if isinstance(source, Path) else None
        self.name, self._av = name or str(source), import_av()
        # FFmpeg would take the start of a relative name such as `12:30.mp4` for a protocol.
        place = str(self.path.absolute()) if self.path else source
        timeout = None if self.path else TIMEOUT_SECONDS
        try:
            self._file = self._av.open(place, metadata_errors="ignore", timeout=timeout)
        except self._av.FFmpegError as error:
            # PyAV's own message holds the whole address, perhaps with a password.
            raise self._unreadable(error.strerror) from None
        self._stream = self._file.streams.best("video")
        if self._stream is None or self._stream.codec_context is None:
            self._file.close()
            raise self._unreadable("it has no pictures that FFmpeg can decode")
        self._stream.thread_type = "AUTO"
        self.rate = float(self._stream.guessed_rate or USUAL_RATE)
        self.pixel_aspect = Fraction(self._stream.sample_aspect_ratio or 1)
        """A pixel's width over its height. It is known for upright frames once one is read."""

    def _unreadable(self, reason: str) -> DataError:
        return DataError(
            f"{self.name} is damaged, or can't be read as a video ({reason}). Replace it, or save "
            "it again as MP4."
        )

    def frames(self) -> Iterator[np.ndarray]:
        return (frame.pixels for frame in self)

    def __iter__(self) -> Iterator[Frame]:
        """Yield the frames. A video that breaks off raises DataError after its last good frame."""
        count, has_fault = 0, False
        with self._file:
            length = (self._file.duration or 0) / self._av.time_base
            stated = self._stream.frames or round(length * self.rate)
            try:
                for frame in self._timed(self._decoded()):
                    count += 1
                    yield frame
            except self._av.FFmpegError:
                has_fault = True
        if not count:
            raise self._unreadable("it has no whole frame")
        # Containers only estimate their length, so fewer frames prove nothing on their own.
        if has_fault or (count < stated and self.path and _is_cut_short(self.path)):
            total = f" of its {stated}" if stated > count else ""
            raise DataError(
                f"{self.name} breaks off after {count}{total} frames. Replace it, or save what is "
                "left as a new video."
            )

    def _decoded(self) -> Iterator["av.VideoFrame"]:
        has_begun = False
        for packet in self._file.demux(self._stream):
            try:
                frames = packet.decode()
            except self._av.InvalidDataError:
                # A recording of a broadcast may start with frames that refer to earlier ones.
                if has_begun:
                    raise
                continue
            has_begun = has_begun or bool(frames)
            yield from frames

    def _timed(self, frames: Iterator["av.VideoFrame"]) -> Iterator[Frame]:
        """Give each frame its time. One without a later timestamp simply follows the one before."""
        tick, seconds, duration = float(self._stream.time_base), 0.0, 0.0
        matrix, earlier = np.eye(2), None
        # PyAV's shared converter keeps threads, for which a forked child would wait for ever.
        converter = self._av.video.reformatter.VideoReformatter()
        for number, frame in enumerate(frames):
            # AVI records only when a frame is to be decoded, and not when it is to be shown.
            stamp = frame.dts if self._file.format.name == "avi" else frame.pts
            if stamp is not None and earlier is not None and stamp > earlier:
                seconds += (stamp - earlier) * tick
            else:
                seconds += duration
            earlier, duration = stamp, max(frame.duration * tick, 0) or 1 / self.rate
            if self._stream.duration and self._file.format.name.startswith("mov"):
                # Where frames are stored out of order, each may come with another's length.
                left = self._stream.duration * tick - seconds
                duration = min(duration, max(left, 1 / self.rate))
            if number == 0:
                matrix = _display_matrix(frame)
                if abs(matrix[0, 1]) > abs(matrix[0, 0]):
                    self.pixel_aspect = 1 / self.pixel_aspect
            pixels = _upright(converter.reformat(frame, format="bgr24").to_ndarray(), matrix)
            yield Frame(number, round(seconds, 6), duration, pixels)


def _boxes(file: BinaryIO, size: int) -> Iterator[tuple[bytes, int]]:
    """Yield the kind of each top-level box in an MP4 file, and where it says that it ends."""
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


class _Encoder:
    """Adds frames to an open MP4 file as H.264, which every browser plays."""

    def __init__(
        self, file: "av.container.OutputContainer", rate: float, pixel_aspect: Fraction
    ) -> None:
        self._pixel_aspect = pixel_aspect
        self._av, self._file, self._rate = import_av(), file, rate
        self._stream: av.VideoStream = None
        self._size, self._end, self._last_tick = (0, 0), 0.0, -1
        self._lengths: dict[int, int] = {}  # of the frames that the encoder still holds, in ticks

    def _begin(self, width: int, height: int) -> None:
        rate = Fraction(self._rate).limit_denominator(1001)
        self._stream = stream = self._file.add_stream("libx264", rate, _H264_OPTIONS)
        # Browsers need colour at half the resolution, and that needs even sides.
        stream.width, stream.height = width + width % 2, height + height % 2
        stream.pix_fmt, self._size = "yuv420p", (width, height)
        stream.codec_context.sample_aspect_ratio = self._pixel_aspect
        for name, value in _COLOUR_TAGS.items():
            setattr(stream.codec_context, name, value)
        stream.time_base = stream.codec_context.time_base = Fraction(1, _TICKS_PER_SECOND)

    def __call__(
        self, pixels: np.ndarray, seconds: float | None = None, duration: float | None = None
    ) -> None:
        """Show BGR `pixels` from that time on. Without times, frames follow at the even rate."""
        if self._stream is None:
            self._begin(*pixels.shape[1::-1])
        if pixels.shape[1::-1] != self._size:
            pixels = cv2.resize(pixels, self._size)
        right, below = (side % 2 for side in self._size)
        pixels = cv2.copyMakeBorder(pixels, 0, below, 0, right, cv2.BORDER_REPLICATE)
        seconds, duration = self._end if seconds is None else seconds, duration or 1 / self._rate
        self._end = seconds + duration
        self._last_tick = max(self._last_tick + 1, round(seconds * _TICKS_PER_SECOND))
        self._lengths[self._last_tick] = max(1, round(duration * _TICKS_PER_SECOND))
        frame = self._av.VideoFrame.from_ndarray(pixels, format="bgr24")
        frame.pts, frame.time_base = self._last_tick, Fraction(1, _TICKS_PER_SECOND)
        self._write(frame)

    def _write(self, frame: "av.VideoFrame | None") -> None:
        for packet in self._stream.encode(frame):
            packet.duration = self._lengths.pop(packet.pts)
            self._file.mux(packet)

    def finish(self) -> None:
        if self._stream is not None:
            self._write(None)


@contextlib.contextmanager
def writing_video(
    path: Path, rate: float, last_box: bytes = b"", pixel_aspect: Fraction = _SQUARE
) -> Iterator[_Encoder]:
    """Yield a function that adds a frame to an MP4 file. `last_box` is appended to the file."""
    av, is_complete = import_av(), False
    try:
        # Python writes the bytes, so that every failed write raises, the very last one included.
        with atomic.staged_file(path) as temporary, temporary.open("wb") as file:
            container = av.open(file, "w", format="mp4")
            try:
                yield (encoder := _Encoder(container, rate, pixel_aspect))
                encoder.finish()
            except BaseException:
                with contextlib.suppress(OSError, av.FFmpegError):  # it would hide the first error
                    container.close()
                raise
            container.close()
            file.seek(0, os.SEEK_END)
            file.write(last_box)
            is_complete = True
    except FileInUseError as error:
        if not is_complete:  # so it is about another file
            raise
        logging.warning(f"{error} It was not updated.")
