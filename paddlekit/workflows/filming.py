"""Predicts one video or stream for `paddlekit predict`, and draws it as it goes."""

import contextlib
from collections.abc import Generator
from pathlib import Path

from paddlekit.errors import DataError
from paddlekit.inference.pipeline import Pipeline, Query
from paddlekit.inference.result import Result, legible_plot
from paddlekit.inference.streaming import tracked_frames
from paddlekit.inference.tracking import Following
from paddlekit.io.video import videos
from paddlekit.io.video.live import Address, LiveSource
from paddlekit.runtime import logging
from paddlekit.runtime.signals import StopSignals
from paddlekit.stored import outputs


class StoppedError(DataError):
    """Ctrl-C came before a video's end. Its drawing is whole, and holds the frames until then."""


def drawn_results(
    pipeline: Pipeline,
    source: Path | Address,
    query: Query,
    following: Following,
    movie: Path | None,
    reconnect: float,
) -> Generator[Result, None, None]:
    """Yield each frame's result, and draw it into `movie`, which survives an early end.

    Ctrl-C is the ordinary end of a camera or stream. For a file, it raises a StoppedError.
    """
    if movie:
        videos.import_av()  # so that a camera is not opened in vain
    video = videos.Video(source) if isinstance(source, Path) else LiveSource(source, reconnect)
    failure: DataError | None = None
    count = 0
    with StopSignals() as signals, contextlib.ExitStack() as stack:
        if isinstance(video, LiveSource):
            video.is_stopped = lambda: signals.received is not None
            logging.info(f"Reading {video.name}. Ctrl-C stops.")
        frames = tracked_frames(pipeline, video, query, following)
        stack.enter_context(contextlib.closing(frames))
        while signals.received is None:
            try:
                frame, result = next(frames)
            except StopIteration:
                break
            except DataError as error:
                failure = error
                break
            if movie:
                if count == 0:
                    writer = videos.writing_video(
                        movie, video.rate, outputs.MOVIE_MARK, video.pixel_aspect
                    )
                    add = stack.enter_context(writer)
                add(legible_plot(result), frame.seconds, frame.duration)
            count += 1
            yield result
    if signals.received is not None and (isinstance(source, Path) or count == 0):
        raise StoppedError(f"{video.name} was stopped after {count} frames.")
    if failure:
        raise failure
