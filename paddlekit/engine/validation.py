"""Evaluation during training, which also measures the loss on the validation set."""

from dataclasses import dataclass, field

import numpy as np
import paddle

from paddlekit.data.loading.dataset import Dataset
from paddlekit.data.loading.windows import cut_window
from paddlekit.engine.trainable import Trainable
from paddlekit.inference.decoder import Outputs
from paddlekit.inference.pipeline import Pipeline
from paddlekit.nn.cpu import fusing
from paddlekit.nn.programs import Program
from paddlekit.preprocessing.base import Chain
from paddlekit.structures.sample import Sample, stack_images


@dataclass(frozen=True, kw_only=True)
class Validation(Pipeline):
    """One pass of `program`, which gives raw outputs, serves both the loss and the predictions."""

    model: Trainable
    program: Program
    losses: list[float] = field(default_factory=list)  # one for each image
    prepared: fusing.PackedWeights = field(default_factory=dict)  # stale after an update

    def run_batch(self, samples: list[Sample]) -> Outputs:
        if not self.card.recipe.get("tile"):
            return self._with_loss(samples)
        with self.program.active(), fusing.constant_weights(self.prepared):
            return self._decoded(self.program(stack_images(samples)))

    def after_tiles(self, dataset: Dataset, index: int, chain: Chain, side: int) -> None:
        """A photo's loss is that of one window, which is the same in every epoch."""
        rng = np.random.default_rng(index)
        window = cut_window(dataset.image(index), dataset.labels_alone(index), chain, side, rng)
        self._with_loss([chain.transformed(window, rng)])

    def _with_loss(self, samples: list[Sample]) -> Outputs:
        batch = self.model.collate(samples, np.random.default_rng(0), None)
        with self.program.active(), fusing.constant_weights(self.prepared):
            outputs = self.program(batch.images)
            self.losses.extend([self.model.loss(outputs, batch)["loss"].item()] * len(samples))
            return self._decoded(outputs)

    def _decoded(self, outputs: list[paddle.Tensor]) -> Outputs:
        return [output.numpy() for output in self.model.decode(outputs)]
