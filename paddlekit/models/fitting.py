"""What a family is told when `paddlekit.train` fits its arguments to a dataset."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

from paddlekit.data.loading.dataset import Dataset
from paddlekit.options.keywords import Settings


@dataclass(frozen=True)
class Fitting:
    image_size: int
    is_light: bool
    """Whether the model will train on a CPU, and so should be small."""
    backbone: str | None
    """The backbone that the user chose, or else the one that the pretrained weights are for."""
    is_shape_free: bool
    """False where the pretrained weights fill the layers after the backbone too."""
    load_dataset: Callable[[], Dataset]

    @functools.cached_property
    def dataset(self) -> Dataset:
        """The train split."""
        return self.load_dataset()

    @property
    def usual_backbone(self) -> str:
        return self.backbone or ("ResNet18" if self.is_light else "ResNet50")


@dataclass(frozen=True)
class FineTuning:
    """The settings with which a family's publisher fine-tunes the `weights` of that name."""

    weights: str
    batch_size: int
    """The batch size that the learning rate in `settings` was published for."""
    settings: Settings

    def as_defaults(self) -> Settings:
        """The same settings, as the defaults of the family's own `train`."""
        return {"pretrain_weights": self.weights, "lr_schedule": "cosine", **self.settings}
