"""`paddlekit.predict`: a Result for each image or frame of any source, in bounded memory."""

import functools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np
from PIL import Image

from paddlekit.core import outputs, videos
from paddlekit.core.files import find_files
from paddlekit.core.images import ImageSource, find_images, first_path, own_copy
from paddlekit.core.live import RECONNECT_SECONDS, LiveSource, address_in
from paddlekit.errors import DataError, UsageError
from paddlekit.inference.pipeline import Pipeline, Query, Tile
from paddlekit.inference.postprocessor import Threshold
from paddlekit.inference.protocols import HasPipeline
from paddlekit.inference.result import Result
from paddlekit.inference.streaming import batches_of, frame_results, is_video, results_or_errors
from paddlekit.inference.tracking import Following
from paddlekit.utils import checks, logging
from paddlekit.utils.atomic import PathLike
from paddlekit.workflows.evaluation import as_model

Source = ImageSource | int | Iterable["Source"]


class _Image(NamedTuple):
    source: ImageSource | LiveSource
    is_found: bool = False  # in a folder, and so not named by the caller


def predict(
    model: PathLike | HasPipeline,
    source: Source,
    *,
    score_threshold: Threshold = "model",
    topk: int = 1,
    tile: Tile = "model",
    track: bool = False,
    count_line: Sequence[float] | None = None,
    reconnect: float = RECONNECT_SECONDS,
) -> Iterator[Result]:
    """Yield a Result for each image and video frame, in order.

    A bad file in a folder is skipped with a warning, and any other raises.

    Args:
        model: A model, a Predictor or a model's folder.
        source: A file, a folder, a pattern, a BGR array, a PIL image, encoded bytes, a camera's
            number, an RTSP or HTTP address, or any iterable of those.
        score_threshold: The lowest score that is kept, or 'model' for the model's own thresholds.
            A segmenter takes no notice of it.
        topk: For a classifier, how many of the best classes to give.
        tile: Predict in overlapping tiles of this side. 'model' does so if the model was trained on
            tiles, and None never does.
        track: Give each Result `track_ids`, and `totals` that count each object once.
        count_line: (x1, y1, x2, y2). Track, and add the crossings of that line to `totals`.
        reconnect: The seconds for which a stream that breaks off is tried again.

    Example:
        >>> counts = [result.counts() for result in pdx.predict("output/best_model", "new_photos")]
    """
    query, pipeline = Query(topk, score_threshold, tile), as_model(model).pipeline()
    # A model without transforms, or a wrong path, fails now and not at the first `next`.
    pipeline.arranged(None, "test")
    stacks = pipeline.card.input_channel not in (1, 3)
    following = Following.of(track, count_line, pipeline.postprocessor)
    images = functools.partial(
        _images, stacks=stacks, reconnect=checks.number("reconnect", reconnect)
    )
    results = functools.partial(_results, pipeline, query, following, following.tracker())
    if isinstance(source, str | os.PathLike | int):
        return results(list(images(source)))
    if isinstance(source, Sized) or not isinstance(source, Iterable):
        return results(images(source))
    # A generator's frames are answered as they come, and don't wait for a batch to fill.
    return (result for item in source for result in results(images(item)))


def expanded(source: Path) -> list[Path]:
    """Windows' shells leave wildcards to the program."""
    parts = source.parts
    wild = [n for n, part in enumerate(parts) if set("*?") & set(part) and part != source.anchor]
    if not wild or source.exists():
        return [source]
    return sorted(Path(*parts[: wild[0]]).glob("/".join(parts[wild[0] :]))) or [source]


def _images(source: Source, stacks: bool, reconnect: float) -> Iterator[_Image]:
    """`stacks` tells whether a tuple is one sample, as in change detection."""
    if (address := address_in(source)) is not None:
        yield _Image(LiveSource(address, reconnect))
    elif isinstance(source, str | os.PathLike):
        for path in expanded(Path(source)):
            yield from _files(path)
    elif (
        (isinstance(source, np.ndarray) and source.ndim != 4)
        or isinstance(source, bytes | bytearray | memoryview | Image.Image)
        or (isinstance(source, tuple) and stacks)
    ):
        yield _Image(own_copy(source))
    elif isinstance(source, Iterable):
        for item in source:
            if isinstance(item, int):  # more likely a pixel than a camera
                raise UsageError("source is a list of numbers. Give an array, or one camera.")
            yield from _images(item, stacks, reconnect)
    else:
        raise UsageError(
            "source must be a file, a folder, an array, a PIL image, bytes or a list of those, "
            f"not {source!r}."
        )


def _files(path: Path) -> list[_Image]:
    if not path.exists():
        raise DataError(f"{path} does not exist. Check the path.")
    if not path.is_dir():
        return [_Image(path)]
    return [_Image(file, is_found=True) for file in media_in(path)]


def media_in(folder: Path) -> list[Path]:
    """Its images and videos. What paddlekit drew is left out, unless there is nothing else."""
    found = [*find_images(folder), *find_files(folder, videos.SUFFIXES)]
    if not found:
        raise DataError(f"{folder} holds no images or videos. Check the path.")
    wanted = [path for path in found if not outputs.is_output(path)] or found
    if len(wanted) < len(found):
        logging.info(f"Leaving out {len(found) - len(wanted)} of paddlekit's drawings in {folder}.")
    return sorted(wanted, key=Path.as_posix)


def _results(
    pipeline: Pipeline,
    query: Query,
    following: Following,
    track_stills: Callable[[Result], Result],
    images: Iterable[_Image],
) -> Iterator[Result]:
    for batch in batches_of(pipeline, images, query, lambda image: image.source):
        if is_video(first := batch[0].source):
            try:
                video = first if isinstance(first, LiveSource) else videos.Video(first_path(first))
                yield from map(following.tracker(video.rate), frame_results(pipeline, video, query))
            except DataError as error:
                _skip(batch[0], error)
            continue
        found = results_or_errors(
            pipeline, [cast(ImageSource, image.source) for image in batch], query
        )
        for image, result in zip(batch, found, strict=True):
            if isinstance(result, DataError):
                _skip(image, result)
            else:
                yield track_stills(result)


def _skip(image: _Image, error: DataError) -> None:
    if not image.is_found:
        raise error
    logging.warning(f"Skipped: {error}")
