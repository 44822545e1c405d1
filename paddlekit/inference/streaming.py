"""Predicts any number of images and videos, holding only a batch of them at a time."""

import itertools
import os
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

import numpy as np

from paddlekit.errors import DataError
from paddlekit.inference.pipeline import PREDICT_BATCH, Pipeline, Query
from paddlekit.inference.result import Result
from paddlekit.inference.tracking import Following
from paddlekit.io.imaging.images import ImageSource, source_name
from paddlekit.io.imaging.pages import read_pages
from paddlekit.io.video import videos
from paddlekit.io.video.live import LiveSource
from paddlekit.preprocessing.levels import levels_of
from paddlekit.stored.pixels import EIGHT_BITS

Item = TypeVar("Item")


def is_video(source: object) -> bool:
    if isinstance(source, LiveSource):
        return True
    return isinstance(source, str | os.PathLike) and videos.is_video(Path(source))


def tracked_frames(
    pipeline: Pipeline, video: videos.Video | LiveSource, query: Query, following: Following
) -> Generator[tuple[videos.Frame, Result], None, None]:
    is_live = isinstance(video, LiveSource) and not video.is_whole_video
    track = following.tracker(video.rate, is_live)
    for frame in video:
        (result,) = pipeline.results([frame.pixels], query)
        placed = replace(result, path=video.path, frame=frame.number, seconds=frame.seconds)
        yield frame, track(placed)


def page_results(pipeline: Pipeline, source: ImageSource, query: Query) -> Iterator[Result]:
    """Predicts each page of a file for which `results_or_errors` gave a SeveralPagesError."""
    if isinstance(source, tuple):
        raise DataError(f"{source_name(source)} can't be stacked, as a file has several pages.")
    chain, path = pipeline.arranged(None, "test"), None
    if isinstance(source, str | os.PathLike):
        path = Path(source)
    if not query.white_level and chain.pixels == EIGHT_BITS:
        # Pages have one scale, so a bright one says what a dark one can't.
        deep = itertools.takewhile(lambda p: p.dtype != np.uint8, read_pages(source, chain.reading))
        measured = [levels_of(page, source) for page in deep]
        brightest = max(measured, key=lambda levels: levels.high, default=None)
        query = replace(query, white_level=brightest and brightest.white)
    for number, page in enumerate(read_pages(source, chain.reading)):
        try:
            (result,) = pipeline.results([page], query)
        except DataError as error:
            name = f"{source_name(source)} #{number}"
            raise type(error)(str(error).replace(source_name(page), name)) from error
        yield replace(result, path=path, frame=number)


def batches_of(
    pipeline: Pipeline, sources: Iterable[Item], query: Query, image_of: Callable[[Item], object]
) -> Iterator[list[Item]]:
    """Groups the sources into batches, in their order. A video is a batch of its own."""
    is_large = pipeline.tile_side(query) or pipeline.decoder.gives_maps
    for are_videos, run in itertools.groupby(sources, lambda item: is_video(image_of(item))):
        count = 1 if is_large or are_videos else PREDICT_BATCH
        while batch := list(itertools.islice(run, count)):
            yield batch


def results_or_errors(
    pipeline: Pipeline, images: Sequence[ImageSource], query: Query
) -> list[Result | DataError]:
    """A bad image does not cost the others their results."""
    try:
        return list(pipeline.results(images, query))
    except DataError as error:
        if len(images) == 1:
            return [error]
    return [found for image in images for found in results_or_errors(pipeline, [image], query)]
