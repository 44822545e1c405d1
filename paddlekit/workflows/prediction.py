"""`paddlekit.predict`: a Result for each image or frame of any source, in bounded memory."""

import functools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from pathlib import Path
from typing import NamedTuple, TypeGuard, cast

import numpy as np
from PIL import Image

from paddlekit.data.spreading import spread_over
from paddlekit.errors import DataError, UsageError
from paddlekit.inference.decoder import Threshold
from paddlekit.inference.pipeline import Pipeline, Query, Tile
from paddlekit.inference.protocols import HasPipeline
from paddlekit.inference.result import Result
from paddlekit.inference.streaming import (
    batches_of,
    is_video,
    page_results,
    results_or_errors,
    tracked_frames,
)
from paddlekit.inference.tracking import Following, TrackingError
from paddlekit.io.atomic import PathLike
from paddlekit.io.files import find_files, in_numeric_order
from paddlekit.io.imaging.images import (
    ImageSource,
    SeveralPagesError,
    find_images,
    own_copy,
    own_path,
)
from paddlekit.io.video import videos
from paddlekit.io.video.live import RECONNECT_SECONDS, LiveSource, address_in
from paddlekit.options.find import Find
from paddlekit.preprocessing.scaling import ScaleError
from paddlekit.runtime import checks, logging
from paddlekit.stored import outputs
from paddlekit.stored.card import ModelCard
from paddlekit.workflows import finder
from paddlekit.workflows.evaluation import as_model
from paddlekit.workflows.pair_sources import as_model_takes

Source = ImageSource | int | Iterable["Source"]

_MOST_KNOWN = 64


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
    white_level: float | None = None,
    track: bool = False,
    count_line: Sequence[float] | None = None,
    patience: int | None = None,
    reconnect: float = RECONNECT_SECONDS,
    find: Find | None = None,
) -> Iterator[Result]:
    """Yield a Result for each image, page and video frame, in order.

    A damaged file in a folder is skipped with a warning, unless all are. Any other fault raises.

    Args:
        model: A model, a Predictor or a model's folder. With `find`, it is "OWLViT".
        source: A file, a folder, a pattern, a BGR array, a PIL image, encoded bytes, a camera's
            number, an RTSP or HTTP address, or any iterable of those. For a model of pairs, it
            is a tuple of two images or folders, a folder of pairs, or a list of such tuples.
        score_threshold: The lowest score that is kept, or 'model' for the model's own thresholds.
            A segmenter takes no notice of it.
        topk: For a classifier, how many of the best classes to give.
        tile: Predict in overlapping tiles of this side. 'model' does so if the model was trained on
            tiles, or if the image is a far larger scene than those that it learned from. None never
            does.
        white_level: The value that stands for white in images that are not 8-bit, such as 4095 for
            12 bits. It is needed only where their values leave that unclear.
        track: Give each Result `track_ids`, and `totals` that count each object once.
        count_line: (x1, y1, x2, y2), in pixels or in shares of the frame's sides. Track, and add
            the crossings of that line to `totals`.
        patience: Track, and let an unseen object keep its id for this many frames. By default that
            is 30 frames or 1.5 seconds, whichever is longer.
        reconnect: The seconds for which a stream that breaks off is tried again.
        find: What to find with no training: words such as "raccoon,cat", or a dictionary from each
            class to its words or its example crops. The thresholds are chosen on `source`.

    Example:
        >>> counts = [result.counts() for result in pdx.predict("output/best_model", "new_photos")]
    """
    query = Query(topk, score_threshold, tile, white_level=white_level)
    if find is not None:
        known = _images(_known_part(source), finder.without_weights(model).card, reconnect)
        with logging.at_most(logging.WARNING):  # They are listed again below.
            sources = [image.source for image in known]
        model = finder.for_images(find, sources, query)
    pipeline = as_model(model).pipeline()
    # A model without transforms, or a wrong path, fails now and not at the first `next`.
    pipeline.arranged(None, "test")
    following = Following.of(track, count_line, pipeline.decoder, patience)
    reconnect = checks.number("reconnect", reconnect)
    images = functools.partial(_images, card=pipeline.card, reconnect=reconnect)
    by_file = functools.partial(_by_file, pipeline, query, following, following.tracker())
    if isinstance(source, str | os.PathLike | int) or (pipeline.card.pair and _are_paths(source)):
        return _results(by_file(list(images(source))))
    if isinstance(source, Sized) or not isinstance(source, Iterable):
        return _results(by_file(images(source)))
    # A generator's frames are answered as they come, and don't wait for a batch to fill.
    return (result for item in source for result in _results(by_file(images(item))))


def _known_part(source: Source) -> Source:
    """Some of the source that can be looked at in advance. An iterator would be used up by it."""
    if isinstance(source, list | tuple) or (isinstance(source, np.ndarray) and source.ndim == 4):
        return [_known_part(item) for item in spread_over(list(source), _MOST_KNOWN)]
    return [] if isinstance(source, Iterator) else source


def expanded(source: Path) -> list[Path]:
    """Windows' shells leave wildcards to the program."""
    parts = source.parts
    wild = [n for n, part in enumerate(parts) if set("*?") & set(part) and part != source.anchor]
    if not wild or source.exists():
        return [source]
    found = Path(*parts[: wild[0]]).glob("/".join(parts[wild[0] :]))
    return in_numeric_order(list(found)) or [source]


def _are_paths(source: object) -> TypeGuard[Sequence[PathLike]]:
    is_list = isinstance(source, list | tuple) and bool(source)
    return is_list and all(isinstance(s, str | os.PathLike) for s in cast(list[object], source))


def _files(sources: Sequence[PathLike], card: ModelCard) -> Iterator[_Image]:
    listed = [(path, media_in(path)) for source in sources for path in expanded(Path(source))]
    named = {path for path, _ in listed}
    for image in as_model_takes(listed, card):
        yield _Image(image, is_found=own_path(image) not in named)


def _images(source: Source, card: ModelCard, reconnect: float) -> Iterator[_Image]:
    stacks = bool(card.pair) or card.input_channel not in (1, 3)  # so a tuple is one sample
    if (address := address_in(source)) is not None:
        yield _Image(LiveSource(address, reconnect))
    elif isinstance(source, str | os.PathLike):
        yield from _files([source], card)
    elif card.pair and _are_paths(source):
        yield from _files(source, card)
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
            yield from _images(item, card, reconnect)
    else:
        raise UsageError(
            "source must be a file, a folder, an array, a PIL image, bytes or a list of those, "
            f"not {source!r}."
        )


def media_in(place: Path) -> list[Path]:
    """List a file, or a folder's images and videos, without paddlekit's drawings among others."""
    if not place.exists():
        raise DataError(f"{place} does not exist. Check the path.")
    if not place.is_dir():
        return [place]
    found = [*find_images(place), *find_files(place, videos.SUFFIXES)]
    if not found:
        raise DataError(f"{place} holds no images or videos. Check the path.")
    wanted = [path for path in found if not outputs.is_output(path)] or found
    if len(wanted) < len(found):
        logging.info(f"Leaving out {len(found) - len(wanted)} of paddlekit's drawings in {place}.")
    return in_numeric_order(wanted)


def _results(files: Iterable[tuple[_Image, Iterator[Result]]]) -> Iterator[Result]:
    has_result, first_fault = False, None
    for image, results in files:
        has_begun = False
        try:
            for result in results:
                has_result = has_begun = True
                yield result
        except DataError as error:
            # A file that breaks off, or a sound one on another scale, would leave a count short.
            if not image.is_found or has_begun or isinstance(error, ScaleError | TrackingError):
                raise
            logging.warning(f"Skipped: {error}")
            first_fault = first_fault or error
    if first_fault and not has_result:
        raise DataError(f"No file could be predicted. {first_fault}") from first_fault


def _by_file(
    pipeline: Pipeline,
    query: Query,
    following: Following,
    track_stills: Callable[[Result], Result],
    images: Iterable[_Image],
) -> Iterator[tuple[_Image, Iterator[Result]]]:
    """Each file's results, which raise its fault when they are read."""

    def of_video(source: ImageSource | LiveSource) -> Iterator[Result]:
        video = source if isinstance(source, LiveSource) else videos.Video(own_path(source))
        yield from (result for _, result in tracked_frames(pipeline, video, query, following))

    def of_image(source: ImageSource, found: Result | DataError) -> Iterator[Result]:
        if isinstance(found, SeveralPagesError):
            yield from map(following.tracker(), page_results(pipeline, source, query))
        elif isinstance(found, DataError):
            raise found
        else:
            yield track_stills(found)

    for batch in batches_of(pipeline, images, query, lambda image: image.source):
        if is_video(batch[0].source):
            yield batch[0], of_video(batch[0].source)
            continue
        sources = [cast(ImageSource, image.source) for image in batch]
        found = results_or_errors(pipeline, sources, query)
        yield from zip(batch, map(of_image, sources, found), strict=True)
