"""The choices made for a detection folder."""

import math
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from paddlekit.core import boxes as box_ops
from paddlekit.models.base import BaseAPI
from paddlekit.models.on_backbone import backbone_part
from paddlekit.options.keywords import Settings
from paddlekit.preprocessing.base import Chain
from paddlekit.tasks.det.transforms.batches import BatchRandomShape
from paddlekit.tasks.det.transforms.calls import Compose
from paddlekit.tasks.det.transforms.steps import Normalize, RandomHorizontalFlip, ResizeByLong
from paddlekit.tasks.recipe import Pretrained, Recipe, card_of, is_for_backbone
from paddlekit.utils import logging
from paddlekit.weights.state import read_state

SIZE_RANGE = {"cpu": (320, 512), "gpu": (640, 1024)}
SMALL_OBJECT = 16  # the side in pixels that all but the smallest tenth of objects should keep
_TOO_SMALL = 6
_FINE_TUNING_SHARE = 0.25
_SCALES = (0.8, 0.9, 1.0, 1.1)


class DetectionRecipe(Recipe):
    batch_for_a_rank: ClassVar = {"cpu": 4, "gpu": 8}
    steps_wanted: ClassVar = {"cpu": 900, "gpu": 4000}
    epoch_range: ClassVar = {"cpu": (6, 100), "gpu": (24, 200)}
    rate_at_batch = 2e-3, 4
    extra_settings: ClassVar[Settings] = {
        "clip_grad_norm": 10.0,
        "metric": "COCO",
        "save_interval_epochs": 1,
    }
    transforms_in_words = "flips and several scales for training; the aspect ratio is kept"
    selftest_floor = "bbox_mmap", 0.1

    def model_name(self) -> str:
        return "FCOS"

    @classmethod
    def demo_arguments(cls) -> dict[str, Any]:
        sizes = {"epochs": 14, "image_size": 96, "batch_size": 8}
        return {"model": "FCOS", "backbone": "MobileNetV3_small", **sizes, "learning_rate": 4e-3}

    def check_image_size(self, size: int) -> None:
        if self._small_share() * size < _TOO_SMALL:
            logging.warning(
                f"At {size} px a tenth of the objects are under {_TOO_SMALL} px, and will be hard "
                "to find. Raise the image size, or train on tiles cut from the images."
            )

    def rate_share(self, network: BaseAPI, weights: Pretrained) -> float:
        """A whole detector's weights need only adjusting, and the full rate would erase them."""
        if weights is None or is_for_backbone(weights):
            is_whole = False
        elif card := card_of(weights):
            is_whole = card.model_type == network.model_type
        elif not network.published_weights(weights) and Path(weights).is_file():
            is_whole = not backbone_part(network.convert_state(read_state(Path(weights))))
        else:
            is_whole = True
        return _FINE_TUNING_SHARE if is_whole else 1.0

    def _small_share(self) -> float:
        """The side of an object at the first decile, as a share of its image's long side."""
        shares = [
            math.sqrt(box_ops.areas(np.array(item.box))) / max(annotation.size)
            for _, annotation in self.data.splits["train"]
            for item in annotation.objects
        ]
        return float(np.quantile(shares or [1], 0.1))

    def image_size(self) -> int:
        """Enough for the small objects, but no larger than the images are."""
        long_side = np.median([max(annotation.size) for _, annotation in self.data.splits["train"]])
        wanted = np.clip(SMALL_OBJECT / self._small_share(), *SIZE_RANGE[self.kind])
        return max(64, round(min(wanted, long_side) / 32) * 32)

    def train_transforms(self, size: int) -> Chain:
        sides = [round(size * scale) for scale in _SCALES]
        return Compose(
            [
                ResizeByLong(size),
                RandomHorizontalFlip(),
                Normalize(**self.rgb_bands()),
                BatchRandomShape(sides, "LINEAR", keep_ratio=True),
            ]
        )

    def eval_transforms(self, size: int) -> Chain:
        return Compose([ResizeByLong(size), Normalize(**self.rgb_bands())])
