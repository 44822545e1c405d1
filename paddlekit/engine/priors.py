"""Lets a new head start from how common each class is in the training samples."""

from collections.abc import Iterable
from typing import Protocol, runtime_checkable

import numpy as np

from paddlekit.data.loading.dataset import Dataset
from paddlekit.engine.trainable import Trainable
from paddlekit.structures.sample import Sample

_SAMPLES = 32


@runtime_checkable
class FitsPriors(Protocol):
    def fit_priors(self, samples: Iterable[Sample]) -> None:
        """Called before a new run. The samples are loaded only if it goes through them."""


def fit_priors(model: Trainable, dataset: Dataset, seed: int) -> None:
    if isinstance(model, FitsPriors):
        transforms = model.arrange_transforms(dataset.transforms, "train")
        rng = np.random.default_rng(seed)
        indices = np.sort(dataset.order(rng)[:_SAMPLES]).tolist()
        model.fit_priors(dataset.load(index, transforms, rng, 1) for index in indices)
