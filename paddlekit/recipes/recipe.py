"""What a task's recipe decides, and the choices that all tasks make alike."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from paddlekit.core.card import ModelCard
from paddlekit.core.folder import open_model_folder
from paddlekit.datasets.folder_data import FolderData
from paddlekit.engine.optimizers import backbone_parameters
from paddlekit.models.base import BaseAPI
from paddlekit.models.zoo import model_classes
from paddlekit.transforms.base import Chain

SMALLEST_SIZE = 32

_WARMUP_SHARE = 0.1
# SegFormer's AdamW rate for new layers, with its batch. Larger batches raise it only so far.
_GPU_RATE, _GPU_RATE_BATCH, _MOST_GPU_RATE = 6e-4, 16, 1e-3
_LEAST_FOR_A_GPU = 8  # images, from which each BatchNorm takes its statistics
_EARLY_LAYERS = ("backbone.stem", "backbone.stages.0")


def card_of(weights: Any) -> ModelCard | None:
    """The card of `pretrain_weights`, if those are a model folder."""
    is_name = str(weights).upper() in ("IMAGENET", "COCO", "CITYSCAPES")  # or a data folder's
    is_folder = isinstance(weights, str | Path) and not is_name and Path(weights).is_dir()
    return open_model_folder(weights)[1] if is_folder else None


def is_for_backbone(weights: Any) -> bool:
    """Whether `pretrain_weights` leaves the shape of the layers after the backbone free."""
    return weights is None or str(weights).upper() in ("IMAGENET", "PADDLECLAS")


def backbone_of(card: ModelCard) -> str:
    """The name under which other tasks know a classifier's backbone."""
    known = model_classes().get(card.model)
    return (known(**card.init_params).backbone if known else "") or card.model


@dataclass(frozen=True)
class Recipe:
    """`kind` is 'cpu' or 'gpu', and the tables are keyed by it. `bands` is empty for photos."""

    data: FolderData
    kind: str
    bands: Mapping[str, Any] = field(default_factory=dict)
    colours: Mapping[str, Any] = field(default_factory=dict)  # Normalize's, if not ImageNet's

    batch_for_a_rank: ClassVar[Mapping[str, int]]
    steps_wanted: ClassVar[Mapping[str, int]]
    epoch_range: ClassVar[Mapping[str, tuple[int, int]]]
    rate_at_batch: ClassVar[tuple[float, int]]
    extra_settings: ClassVar[Mapping[str, Any]]
    transforms_in_words: ClassVar[str]

    @property
    def images(self) -> int:
        return len(self.data.splits["train"])

    @property
    def channels(self) -> int:
        return len(self.bands["mean"]) if self.bands else 3

    def rgb_bands(self) -> dict[str, Any]:
        """Normalize's arguments, for tasks whose transforms turn three channels to RGB."""
        order = -1 if self.channels == 3 else 1
        return {key: value[::order] for key, value in self.bands.items()} or dict(self.colours)

    def tile_size(self) -> int | None:
        """The side of the parts that the images are cut into, if they are."""
        return None

    def model_name(self) -> str:
        raise NotImplementedError

    def model_arguments(self, name: str, size: int, backbone: str | None, weights: Any) -> dict:
        """The constructor's arguments, other than num_classes. `weights` is `pretrain_weights`."""
        raise NotImplementedError

    def image_size(self) -> int:
        raise NotImplementedError

    def train_transforms(self, size: int) -> Chain:
        raise NotImplementedError

    def eval_transforms(self, size: int) -> Chain:
        raise NotImplementedError

    def rate_share(self, weights: Any) -> float:
        return 1.0

    def batch_size(self, ranks: int) -> int:
        """Small sets get small batches, so that an epoch still has several updates."""
        most = self.batch_for_a_rank[self.kind] * ranks
        wanted = min(most, max(8, self.images // 8 // 8 * 8), self.images)
        if self.kind == "gpu":
            wanted = max(wanted, min(self._least_for_a_gpu * ranks, self.images))
        return max(ranks, wanted - wanted % ranks)

    @property
    def _least_for_a_gpu(self) -> int:
        return min(_LEAST_FOR_A_GPU, self.batch_for_a_rank["gpu"])

    def gpus_filled(self, available: int) -> int:
        """How many GPUs get a full share of a batch that is at most an eighth of the images."""
        return int(np.clip(self.images // 8 // self._least_for_a_gpu, 1, available))

    def epochs(self, steps_per_epoch: int) -> int:
        wanted = math.ceil(self.steps_wanted[self.kind] / steps_per_epoch)
        return int(np.clip(wanted, *self.epoch_range[self.kind]))

    def _adamw_rate(self, batch_size: int, network: BaseAPI, weights: Any) -> float:
        usual, usual_batch = self.rate_at_batch
        rate = usual * math.sqrt(batch_size / usual_batch) * network.rate_share
        if self.kind == "gpu":
            rate = min(rate, _GPU_RATE * math.sqrt(batch_size / _GPU_RATE_BATCH), _MOST_GPU_RATE)
        return rate * self.rate_share(weights)

    def _slows_backbone(self, network: BaseAPI, given: dict[str, Any]) -> bool:
        return (
            self.kind == "gpu"
            and given.get("pretrain_weights", "IMAGENET") is not None
            and network.rate_share == 1  # any other has a rate that is low throughout
            and "learning_rate" not in given  # which then holds for every layer
            and str(given.get("optimizer", "adamw")).lower() == "adamw"
            and bool(backbone_parameters(network.net))
        )

    def settings(
        self,
        steps_per_epoch: int,
        epochs: int,
        batch_size: int,
        network: BaseAPI,
        given: dict[str, Any],
    ) -> dict[str, Any]:
        """Arguments for `train`. The rate and decay suit those that the user has `given`."""
        weights = given.get("pretrain_weights", "IMAGENET")
        rate, decay = self._adamw_rate(batch_size, network, weights), 0.01
        early: tuple[str, ...] = ()
        # Published first layers suit most photos, and their backward pass is dear on a CPU.
        if network.published_weights(weights) and self.kind == "cpu" and not self.bands:
            names = [name for name, _ in network.net.named_parameters()]
            early = tuple(p for p in _EARLY_LAYERS if any(name.startswith(p) for name in names))
        optimizer = given.get("optimizer")
        if isinstance(optimizer, str) and optimizer.lower() != "adamw":
            rate *= {"momentum": 10, "sgd": 50}.get(optimizer.lower(), 0.3)
            decay = 1e-4
        return {
            "optimizer": "adamw",
            "learning_rate": float(f"{rate:.2g}"),
            **({"backbone_lr_factor": "auto"} if self._slows_backbone(network, given) else {}),
            "weight_decay": decay,
            "lr_schedule": "cosine",
            "warmup_steps": int(_WARMUP_SHARE * steps_per_epoch * epochs),
            "warmup_start_lr": float(f"{rate / 25:.2g}"),
            "freeze": early,
            "amp": self.kind == "gpu",
            "use_vdl": True,
            "log_interval_steps": min(50, max(1, steps_per_epoch // 4)),
            **self.extra_settings,
        }
