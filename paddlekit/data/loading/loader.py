"""Training batches whose content depends only on the seed, the epoch and the position in it."""

import functools
import itertools
import math
import pickle
from collections.abc import Callable, Generator
from dataclasses import dataclass, field, replace

import numpy as np

from paddlekit.data.loading.dataset import Dataset
from paddlekit.data.loading.loader_processes import LoaderProcesses
from paddlekit.preprocessing.base import Chain
from paddlekit.runtime import cpu, logging
from paddlekit.runtime.threads import prefetch
from paddlekit.structures.sample import Batch, Sample

_ORDER, _SAMPLE, _BATCH, _SHAPE = range(4)  # keep the random streams apart
_IMAGES_TRIED = 16
FEWEST_PROCESSES = 5  # fewer threads seldom wait for Python's global lock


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
    _started: list[LoaderProcesses] = field(default_factory=list, init=False, compare=False)

    def __len__(self) -> int:
        return self.dataset.num_samples // self.batch_size

    def __iter__(self) -> Generator[Batch, None, None]:
        return self.batches(0)

    def batches(
        self, epoch: int, start: int = 0, scheduled_epoch: int | None = None
    ) -> Generator[Batch, None, None]:
        """Yields the batches of `epoch` from number `start` on, and reads ahead.

        Under a time limit, transforms and losses that change with time follow `scheduled_epoch`.
        """
        stage = epoch if scheduled_epoch is None else scheduled_epoch
        order = self.dataset.order(np.random.default_rng([self.seed, _ORDER, epoch]))
        read, processes = self._reader(self.transforms), self._processes()

        def load(number: int) -> Batch:
            whole = order[number * self.batch_size : (number + 1) * self.batch_size]
            job = whole[self.rank :: self.world_size].tolist(), epoch, stage, number
            samples = (processes and processes.run(*job)) or read(*job)
            rng = np.random.default_rng([self.seed, _BATCH, epoch, number, self.rank])
            return replace(self.collate(samples, rng), epoch=stage)

        ahead = self.dataset.batches_ahead(self.batch_size)
        return prefetch(load, range(start, len(self)), self.dataset.num_workers, ahead)

    def _reader(self, transforms: Chain) -> Callable[..., list[Sample]]:
        return functools.partial(_samples, self.dataset, transforms, self.seed)

    def _processes(self) -> LoaderProcesses | None:
        count = min(self.dataset.num_workers, cpu.usable_cores())
        if count < FEWEST_PROCESSES or self.dataset.parallel_method != "process":
            return None
        theirs = self.transforms.copy()
        if (copies := theirs.small_copies) is not None:
            # Threads share the small copies of large photos, and decode those without the lock.
            self.dataset.load(0, self.transforms, np.random.default_rng(0), 1)
            if copies.is_used:
                return None
            theirs.small_copies = copies.share_of_one_in(count)
        try:
            if not self._started:
                self._started.append(LoaderProcesses(count))
            # For each epoch, as a hook may have changed the data.
            self._started[0].take_on(self._reader(theirs))
        except (pickle.PicklingError, AttributeError, TypeError, OSError) as error:
            logging.debug(f"Loading on threads alone: {error}")
            self.close()
            return None
        return self._started[0]

    def close(self) -> None:
        """End any processes now, instead of when the loader is dropped."""
        while self._started:
            self._started.pop().close()

    def first_image(self, draw: int) -> np.ndarray:
        """Returns the first image as the network would get it, under one random seed."""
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


def _samples(
    dataset: Dataset,
    transforms: Chain,
    seed: int,
    indices: list[int],
    epoch: int,
    stage: int,
    number: int,
) -> list[Sample]:
    def rng(stream: int, key: int) -> np.random.Generator:
        return np.random.default_rng([seed, stream, epoch, key])

    samples = [dataset.load(index, transforms, rng(_SAMPLE, index), stage + 1) for index in indices]
    # Every rank draws the same size for a batch, so that none waits for a larger one.
    return transforms.finish_batch(samples, rng(_SHAPE, number))
