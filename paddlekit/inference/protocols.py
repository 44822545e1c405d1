"""Structural types for a model's `train`, and for anything that can predict."""

from typing import Protocol

from typing_extensions import Unpack

from paddlekit.data.loading.dataset import Dataset
from paddlekit.inference.pipeline import Pipeline
from paddlekit.options.keywords import TrainOptions
from paddlekit.stored.card import ModelCard


class TrainMethod(Protocol):
    def __call__(
        self,
        num_epochs: int,
        train_dataset: Dataset,
        train_batch_size: int = ...,
        eval_dataset: Dataset | None = None,
        *in_paddlex_order: object,
        **options: Unpack[TrainOptions],
    ) -> None:
        """Train, writing `epoch_N/` and `best_model/` under `save_dir`."""


class HasPipeline(Protocol):
    """A live model, an export or a Predictor."""

    card: ModelCard

    def pipeline(self, device: str | None = None) -> Pipeline: ...
