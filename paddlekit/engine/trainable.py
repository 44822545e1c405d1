"""What training needs of a model."""

from collections.abc import Iterable, Sequence
from typing import Protocol

import numpy as np
import paddle

from paddlekit.data.loading.dataset import Dataset
from paddlekit.data.loading.loader import TrainLoader
from paddlekit.engine.checkpoint import Checkpoint
from paddlekit.io.atomic import PathLike
from paddlekit.options.choices import Options
from paddlekit.options.settings import TrainSettings
from paddlekit.preprocessing.base import Chain
from paddlekit.pruning.channels import Channels
from paddlekit.pruning.prunable import Prunable
from paddlekit.stored.card import ModelCard
from paddlekit.structures.sample import Batch, Sample
from paddlekit.weights.state import State


class Trainable(Prunable, Protocol):
    frozen_bn: bool

    @property
    def has_weights(self) -> bool: ...
    @property
    def sgd_backbone_factor(self) -> float: ...
    @property
    def test_transforms(self) -> Chain | None: ...
    @test_transforms.setter
    def test_transforms(self, transforms: Chain) -> None: ...

    @classmethod
    def option_defaults(cls) -> Options: ...

    # Data.
    def arrange_transforms(self, transforms: Chain, mode: str = "train") -> Chain: ...
    def collate(
        self, samples: list[Sample], rng: np.random.Generator, settings: TrainSettings | None
    ) -> Batch: ...
    def build_train_data_loader(
        self,
        dataset: Dataset,
        batch_size: int,
        *,
        seed: int = 0,
        rank: int = 0,
        world_size: int = 1,
        settings: TrainSettings | None = None,
    ) -> TrainLoader: ...

    # Weights.
    def net_initialize(
        self,
        pretrain_weights: PathLike | None = None,
        *,
        seed: int | None = None,
        labels: Sequence[str] = (),
    ) -> None: ...
    def fit_classes(self, source: object, labels: Sequence[str]) -> None: ...
    def fit_priors(self, samples: Iterable[Sample]) -> None: ...
    def fit_inputs(self, transforms: Chain) -> None: ...
    def adopt(self, checkpoint: Checkpoint) -> None: ...
    def set_variant(self, variant: dict[str, str]) -> None: ...
    def narrow_to(self, state: State, card: ModelCard) -> None: ...
    def add_roundings(self, names: Iterable[str]) -> None: ...
    def channels(self, transforms: Chain | None = None) -> Channels: ...
    def move_to(self, device: str) -> None: ...

    # Teachers.
    def distillation_loss(self, outputs: object, teachers: object) -> paddle.Tensor: ...
