"""Evaluation during training, which also measures the loss on the validation set."""

from dataclasses import dataclass, field

import numpy as np

from paddlekit.engine.trainable import Trainable
from paddlekit.inference.decoder import Outputs
from paddlekit.inference.pipeline import Pipeline
from paddlekit.nn.cpu import fusing
from paddlekit.nn.programs import Program
from paddlekit.structures.sample import Sample


@dataclass(frozen=True, kw_only=True)
class Validation(Pipeline):
    """One pass of `program`, which gives raw outputs, serves both the loss and the predictions."""

    model: Trainable
    program: Program
    losses: list[float] = field(default_factory=list)  # one for each image
    prepared: fusing.PackedWeights = field(default_factory=dict)  # stale after an update

    def run_batch(self, samples: list[Sample]) -> Outputs:
        batch = self.model.collate(samples, np.random.default_rng(0), None)
        with self.program.active(), fusing.constant_weights(self.prepared):
            outputs = self.program(batch.images)
            self.losses.extend([self.model.loss(outputs, batch)["loss"].item()] * len(samples))
            return [output.numpy() for output in self.model.decode(outputs)]
