"""Training batches whose content depends only on the seed, the epoch and the position in it."""

import itertools
import math
from collections.abc import Callable, Generator
from dataclasses import dataclass, replace

import numpy as np

from paddlekit.core.sample import Batch, Sample
from paddlekit.data.dataset import Dataset
from paddlekit.preprocessing.base import Chain
from paddlekit.utils.threads import prefetch

_ORDER, _SAMPLE, _BATCH, _SHAPE = range(4)  # keep the random streams apart
_IMAGES_TRIED = 16


@dataclass(frozen=True)
class TrainLoader:
    """This rank's share of each batch of `batch_size`. A short last batch is dropped."""

    dataset: Dataset
    transforms: Chain
    collate: Callable[[list[Sample], np.random.Generator], Batch]
    batch_size: int
    seed: int = 0
    rank: int = 0
    world_size: int = 1

    def __len__(self) -> int:
        return self.dataset.num_samples // self.batch_size

    def __iter__(self) -> Generator[Batch, None, None]:
        return self.batches(0)

    def batches(
        self, epoch: int, start: int = 0, scheduled_epoch: int | None = None
    ) -> Generator[Batch, None, None]:
        """The batches of `epoch` from number `start` on, read ahead on threads.

        Under a time limit, transforms and losses that change with time follow `scheduled_epoch`.
        """
        stage = epoch if scheduled_epoch is None else scheduled_epoch

        def rng(stream: int, *keys: int) -> np.random.Generator:
            return np.random.default_rng([self.seed, stream, epoch, *keys])

        order = self.dataset.order(rng(_ORDER))

        def load(number: int) -> Batch:
            whole = order[number * self.batch_size : (number + 1) * self.batch_size]
            samples = [
                self.dataset.load(index, self.transforms, rng(_SAMPLE, index), stage + 1)
                for index in whole[self.rank :: self.world_size]
            ]
            # Every rank draws the same size for a batch, so that none waits for a larger one.
            samples = self.transforms.finish_batch(samples, rng(_SHAPE, number))
            return replace(self.collate(samples, rng(_BATCH, number, self.rank)), epoch=stage)

        ahead = self.dataset.batches_ahead(self.batch_size)
        return prefetch(load, range(start, len(self)), self.dataset.num_workers, ahead)

    def first_image(self, draw: int) -> np.ndarray:
        """The dataset's first image as the network would get it, under one draw of chance."""
        rng = np.random.default_rng(draw)
        indices = range(min(2, len(self.dataset)))  # the second is for steps that mix images
        samples = [self.dataset.load(index, self.transforms, rng, 1) for index in indices]
        return self.collate(self.transforms.finish_batch(samples, rng), rng).images[0]

    def largest_batch(self) -> Batch:
        """This rank's share of a batch that needs as much memory as any, as far as a sample shows.

        Batches are padded, so it holds the widest and the tallest image, and the most crowded.
        """
        samples = [
            self.dataset.load(index, self.transforms, np.random.default_rng(index), 1)
            for index in self.dataset.unlike_indices(_IMAGES_TRIED)
        ]
        measures = (lambda s: s.size[0], lambda s: s.size[1], lambda s: len(s.objects))
        extremes = itertools.cycle(max(samples, key=measure) for measure in measures)
        chosen = list(itertools.islice(extremes, self.batch_size // self.world_size))
        if len(chosen) == 1:
            chosen = [max(samples, key=lambda sample: math.prod(sample.size))]
        rng = np.random.default_rng(0)
        return self.collate(self.transforms.at_largest().finish_batch(chosen, rng), rng)
