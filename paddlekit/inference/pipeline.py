"""Image, transforms, runner, post-processing: `predict`, `evaluate` and the Predictor share it."""

import collections
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from paddlekit.core.card import ModelCard
from paddlekit.core.images import ImageSource
from paddlekit.core.sample import Sample, stack_images
from paddlekit.datasets.base import Dataset
from paddlekit.errors import ModelError, OutOfMemoryError, UsageError
from paddlekit.inference.paddlex import size_inputs
from paddlekit.inference.tasks import Outputs, Scored, Task, task_for
from paddlekit.transforms.base import Chain, global_rng
from paddlekit.transforms.registry import USERS_STEP, arranged_copy, build_transforms
from paddlekit.utils import checks, memory
from paddlekit.utils.threads import prefetch

Runner = Callable[..., Outputs]  # takes NCHW images; one of PaddleX's detectors also their sizes

PREDICT_BATCH = 16
_PIXELS_AT_ONCE = 2**20  # for a segmenter, whose maps are as large as its input


@dataclass(frozen=True)
class Pipeline:
    """`default_transforms` stand in for the card's where those hold a user's own code."""

    card: ModelCard
    runner: Runner
    default_transforms: Chain | None = None

    @property
    def task(self) -> Task:
        return task_for(self.card)

    @property
    def has_transforms(self) -> bool:
        entries = self.card.transforms
        is_stored = bool(entries) and not any(USERS_STEP in entry for entry in entries or ())
        return is_stored or self.default_transforms is not None

    def arranged(self, transforms: Chain | None, mode: str) -> Chain:
        card = self.card
        if transforms is None:
            transforms = self.default_transforms
        if transforms is None:
            if not card.transforms:
                raise UsageError(
                    "This model stores no transforms, because it was not trained with an "
                    "eval_dataset. Pass them with transforms=."
                )
            transforms = build_transforms(card.model_type, card.transforms, card.to_rgb)
            transforms.upright = card.upright
        return arranged_copy(card, transforms, mode)

    def predict(
        self, images: Sequence[ImageSource], transforms: Chain | None, **options: Any
    ) -> list[Any]:
        if not isinstance(images, list | tuple) and getattr(images, "ndim", 0) != 4:
            raise UsageError(
                f"batch_predict takes a list of images, not a {type(images).__name__}."
            )
        chain, task = self.arranged(transforms, "test"), self.task
        results, rng = [], global_rng()
        for start in range(0, len(images), PREDICT_BATCH):
            samples = [chain.load(image, rng) for image in images[start : start + PREDICT_BATCH]]
            for outputs, sample in zip(self.run(samples), samples, strict=True):
                results.append(task.result(outputs, sample, **options))
        return results

    def run(self, samples: list[Sample]) -> list[Outputs]:
        """Each sample's outputs. Padding would change them, so only equal sizes share a batch."""
        by_shape: dict[object, list[int]] = collections.defaultdict(list)
        for position, sample in enumerate(samples):
            self._check_shape(sample)
            by_shape[position if self.card.takes_one_image else sample.image.shape].append(position)
        found = {}
        for positions in self._batches(by_shape.values(), samples):
            rows = self._run_within_memory([samples[position] for position in positions])
            for position, outputs in zip(positions, rows, strict=True):
                found[position] = outputs
                if any(np.isnan(output).any() for output in outputs):
                    raise ModelError(
                        f"The network gives NaN for {samples[position].name}. Check the "
                        "transforms; if they are right, training diverged and needs a lower rate."
                    )
        return [found[position] for position in range(len(samples))]

    def _run_within_memory(self, samples: list[Sample]) -> list[Outputs]:
        """Each sample's outputs. A batch that does not fit runs in halves."""
        try:
            outputs = self.run_batch(samples)
            return [[output[row] for output in outputs] for row in range(len(samples))]
        except Exception as error:
            if not memory.is_out_of_memory(error):
                raise
            if len(samples) == 1:
                raise OutOfMemoryError(
                    "{} does not fit in memory at {}x{}. Predict it in tiles (--tile), or on the "
                    "CPU (--devices cpu).".format(samples[0].name, *samples[0].size)
                ) from error
        half = len(samples) // 2
        return self._run_within_memory(samples[:half]) + self._run_within_memory(samples[half:])

    def _batches(self, groups: Iterable[list[int]], samples: list[Sample]) -> Iterator[list[int]]:
        for group in groups:
            count = len(group)
            if self.card.model_type == "segmenter":
                count = max(1, _PIXELS_AT_ONCE // math.prod(samples[group[0]].size))
            yield from (group[start : start + count] for start in range(0, len(group), count))

    def run_batch(self, samples: list[Sample]) -> Outputs:
        if self.card.kind == "paddlex" and self.card.model_type == "detector":
            outputs = self.runner(stack_images(samples), *size_inputs(self.card, samples[0]))
            return [output[None] for output in outputs]
        return self.runner(stack_images(samples))

    def _check_shape(self, sample: Sample) -> None:
        fixed, channels = self.card.fixed_input_shape, self.card.input_channel
        if sample.image.shape[2] != channels or (fixed and list(sample.size) != fixed):
            wanted = f"({fixed[1]}, {fixed[0]}, {channels})" if fixed else f"(H, W, {channels})"
            raise UsageError(
                f"The transforms turn {sample.name} into shape {sample.image.shape}, but the "
                f"model takes {wanted}. Change the transforms."
            )

    def matched(self, dataset: Dataset) -> Dataset:
        """`dataset` with the model's class ids."""
        check_dataset(dataset, self.card, "eval_dataset")
        dataset = self.task.prepared(dataset)
        if self.card.dataset_labels is not None:
            return dataset.with_labels(self.card.dataset_labels)
        check_class_count(dataset, self.card)
        return dataset

    def score(
        self, dataset: Dataset, batch_size: int, rank: int = 0, world_size: int = 1
    ) -> Iterator[list[Scored]]:
        """Predict this rank's share of a `matched` dataset, a batch at a time."""
        size = checks.whole_number("batch_size", batch_size)
        chain, task = self.arranged(dataset.transforms, "eval"), self.task
        mine = dataset.order(np.random.default_rng(0)).tolist()[rank::world_size]
        batches = [mine[start : start + size] for start in range(0, len(mine), size)]

        def load(indices: list[int]) -> list[Sample]:
            return [dataset.load(index, chain, np.random.default_rng(index)) for index in indices]

        loaded = prefetch(load, batches, dataset.num_workers, dataset.num_workers + 1)
        for indices, samples in zip(batches, loaded, strict=True):
            rows = zip(indices, self.run(samples), samples, strict=True)
            yield [(index, task.to_score(outputs, sample)) for index, outputs, sample in rows]

    def summarise(
        self, dataset: Dataset, scored: list[Scored], **options: Any
    ) -> tuple[dict[str, float], dict[str, Any]]:
        """Metrics and details, in the dataset's order however the work was shared."""
        return self.task.summarise(dataset, sorted(scored, key=lambda row: row[0]), **options)


def check_dataset(dataset: Any, card: ModelCard, name: str) -> None:
    if not isinstance(dataset, Dataset) or dataset.model_type != card.model_type:
        raise UsageError(
            f"{name} must be a dataset from paddlekit.datasets for a {card.model_type}, not a "
            f"{type(dataset).__name__}. To train on a folder, call paddlekit.train(folder)."
        )


def check_class_count(dataset: Dataset, card: ModelCard) -> None:
    if (wanted := len(dataset.labels) + card.first_class) != card.num_classes:
        note = ", and an R-CNN counts the background too" * card.first_class
        raise UsageError(
            f"The model has num_classes={card.num_classes}, but the dataset has "
            f"{len(dataset.labels)} labels{note}. Build {card.model}(num_classes={wanted})."
        )
