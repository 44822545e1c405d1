"""The choices made for a classification folder."""

import math
from typing import Any

import numpy as np

from paddlekit.core.images import read_image
from paddlekit.datasets.imagenet import Entry
from paddlekit.transforms.classification import (
    CenterCrop,
    Compose,
    Normalize,
    RandomCrop,
    RandomHorizontalFlip,
    ResizeByShort,
)

SMALLEST_SIZE = 32
_LARGEST_SIZE = {"cpu": 160, "gpu": 224}
_STEPS_WANTED = {"cpu": 300, "gpu": 2000}
_EPOCH_RANGE = {"cpu": (5, 30), "gpu": (15, 60)}
_IMAGES_FOR_RESNET50 = 2000
_IMAGES_MEASURED = 32
_BATCH, _RATE_AT_THAT_BATCH = 32, 3e-3
_WARMUP_SHARE = 0.1
_EARLY_LAYERS = ("backbone.stem", "backbone.stages.0")


def choose_model(images: int, kind: str) -> str:
    return "ResNet50" if kind == "gpu" and images >= _IMAGES_FOR_RESNET50 else "ResNet18"


def choose_image_size(entries: list[Entry], kind: str) -> int:
    """No larger than the images are, but large enough for a network of stride 32."""
    spread = entries[:: max(1, len(entries) // _IMAGES_MEASURED)]
    short_side = np.median([min(read_image(path).shape[:2]) for path, _ in spread])
    return int(np.clip(round(short_side / 32) * 32, 64, _LARGEST_SIZE[kind]))


def choose_batch_size(images: int, ranks: int) -> int:
    """Small sets get small batches, so that an epoch still has several updates."""
    wanted = min(_BATCH * ranks, max(8, images // 8 // 8 * 8), images)
    return max(ranks, wanted - wanted % ranks)


def choose_epochs(steps_per_epoch: int, kind: str) -> int:
    return int(np.clip(math.ceil(_STEPS_WANTED[kind] / steps_per_epoch), *_EPOCH_RANGE[kind]))


def choose_settings(
    steps_per_epoch: int,
    epochs: int,
    batch_size: int,
    kind: str,
    from_imagenet: bool,
    optimizer: Any,
) -> dict[str, Any]:
    """Arguments for `train`. The rate and decay suit the `optimizer` that was asked for."""
    rate, decay = _RATE_AT_THAT_BATCH * math.sqrt(batch_size / _BATCH), 0.01
    if isinstance(optimizer, str) and optimizer.lower() != "adamw":
        rate *= {"momentum": 10, "sgd": 50}.get(optimizer.lower(), 0.3)
        decay = 1e-4
    return {
        "optimizer": "adamw",
        "learning_rate": float(f"{rate:.2g}"),
        "weight_decay": decay,
        "lr_schedule": "cosine",
        "warmup_steps": int(_WARMUP_SHARE * steps_per_epoch * epochs),
        "warmup_start_lr": float(f"{rate / 25:.2g}"),
        "label_smoothing": 0.1,
        # ImageNet's first layers suit most photos, and their backward pass is dear on a CPU.
        "freeze": _EARLY_LAYERS if from_imagenet and kind == "cpu" else (),
        "amp": kind == "gpu",
        "use_vdl": True,
        "log_interval_steps": min(50, max(1, steps_per_epoch // 4)),
    }


def train_transforms(size: int) -> Compose:
    return Compose([RandomCrop(size, lower_scale=0.5), RandomHorizontalFlip(), Normalize()])


def eval_transforms(size: int) -> Compose:
    return Compose([ResizeByShort(size), CenterCrop(size), Normalize()])
