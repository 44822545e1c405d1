"""The predictions that a page or a timing needs, each made in the model's own way."""

import functools
import math
import time
from collections.abc import Callable

import numpy as np

from paddlekit.data.loading.dataset import Dataset
from paddlekit.inference.pipeline import Pipeline, Query
from paddlekit.inference.result import Result
from paddlekit.io.imaging.images import ImageSource, read_image

_PIXELS_FOR_A_PAGE, _FEWEST_IMAGES = 40_000_000, 4
_MOST_RUNS, _SECONDS, _LONG_RUN = 3, 0.5, 5


class PagePredictor:
    """Predicts a dataset's images as their evaluation did, and knows when a page has had enough."""

    def __init__(self, pipeline: Pipeline, dataset: Dataset) -> None:
        self._pipeline, self._dataset, self._pixels = pipeline, dataset, list[int]()

    @property
    def is_spent(self) -> bool:
        """Whether more would take too long, since a large photo in tiles takes seconds."""
        return len(self._pixels) >= _FEWEST_IMAGES and sum(self._pixels) >= _PIXELS_FOR_A_PAGE

    def later(self, index: int) -> Callable[[], Result]:
        return functools.partial(self._predict, index)

    def _predict(self, index: int) -> Result:
        # Given transforms would keep the pipeline from tiling an unusually large scene.
        transforms = None if self._pipeline.has_transforms else self._dataset.transforms
        result = next(self._pipeline.results([self._dataset.image(index)], Query(), transforms))
        self._pixels.append(math.prod(result.size))
        return result


def is_tiled(pipeline: Pipeline) -> bool:
    """Whether it sees a photo in tiles, which a one-file export does inside its graph."""
    return bool(pipeline.tile_side(Query()) or pipeline.card.windows)


def work_for(pipeline: Pipeline, image: ImageSource) -> Callable[[], object]:
    """Return what to time: from the transformed pixels to the result, or all tiles of a photo."""
    chain = pipeline.arranged(None, "test")
    if is_tiled(pipeline):
        pixels = read_image(image, chain.reading)
        return lambda: next(pipeline.results([pixels], Query()))
    sample = chain.load(image, np.random.default_rng(0))
    return lambda: pipeline.decoder.result(pipeline.run([sample])[0], sample)


def least_seconds(work: Callable[[], object]) -> float:
    """Time the work. The first run also warms it up, so only a long one is not repeated."""
    times = list[float]()
    while len(times) < _MOST_RUNS and sum(times[1:]) < _SECONDS and sum(times) < _LONG_RUN:
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)
