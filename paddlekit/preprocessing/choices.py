"""Steps that draw one of several others, and two more random steps that any task can take."""

from collections.abc import Sequence

import numpy as np

from paddlekit.preprocessing import geometry
from paddlekit.preprocessing.base import BatchStep, Transform
from paddlekit.structures.sample import Sample


class RandomChoice(Transform):
    """Apply one of `steps` to each image."""

    def __init__(self, steps: Sequence[Transform]) -> None:
        self.steps = list(steps)

    def apply(self, sample: Sample, rng: np.random.Generator) -> Sample:
        return self.steps[rng.integers(len(self.steps))].apply(sample, rng)


class RandomBatchChoice(BatchStep):
    """Apply one of `steps` to a whole training batch. The last must give the largest images."""

    def __init__(self, steps: Sequence[Transform]) -> None:
        self.steps = list(steps)

    def apply_to_batch(self, samples: list[Sample], rng: np.random.Generator) -> list[Sample]:
        step = self.steps[rng.integers(len(self.steps))]
        return [step.apply(sample, rng) for sample in samples]

    def at_largest(self) -> BatchStep:
        return RandomBatchChoice(self.steps[-1:])


class RandomZoom(Transform):
    """Apply a random `crop`, and stretch what is left to the size that the image had."""

    def __init__(self, crop: Transform) -> None:
        self.crop = crop

    def apply(self, sample: Sample, rng: np.random.Generator) -> Sample:
        return geometry.resize(self.crop.apply(sample, rng), sample.size)


class RandomChannelOrder(Transform):
    """Shuffle the channels of half the images."""

    def __init__(self) -> None:
        pass

    def apply(self, sample: Sample, rng: np.random.Generator) -> Sample:
        if rng.random() >= 0.5:
            return sample
        return sample.with_image(sample.image[..., rng.permutation(sample.image.shape[2])])
