"""The choices made for a detection folder."""

import math
from typing import Any, ClassVar

import numpy as np

from paddlekit.core import boxes as box_ops
from paddlekit.datasets.detection import DetectionDataset
from paddlekit.det import transforms
from paddlekit.recipes.detector_arguments import FITTERS, Job
from paddlekit.recipes.recipe import Recipe, backbone_of, card_of, is_for_backbone
from paddlekit.transforms.base import Chain
from paddlekit.utils import logging

_SIZE_RANGE = {"cpu": (320, 512), "gpu": (640, 1024)}
_SMALL_OBJECT = 16  # the side in pixels that all but the smallest tenth of objects should keep
_TOO_SMALL = 6
_MOST_ENLARGEMENT = 1.5
_SCALES = (0.8, 0.9, 1.0, 1.1)


class DetectionRecipe(Recipe):
    batch_for_a_rank: ClassVar = {"cpu": 4, "gpu": 8}
    steps_wanted: ClassVar = {"cpu": 900, "gpu": 4000}
    epoch_range: ClassVar = {"cpu": (6, 100), "gpu": (24, 200)}
    rate_at_batch = 2e-3, 4
    extra_settings: ClassVar = {"clip_grad_norm": 10.0, "metric": "COCO", "save_interval_epochs": 1}
    transforms_in_words = "flips and several scales for training; the aspect ratio is kept"

    def model_name(self) -> str:
        return "FCOS"

    def model_arguments(self, name: str, size: int, backbone: str | None, weights: Any) -> dict:
        """Light heads for a CPU, unless the weights are a whole detector's, which fix the shape."""
        if self._small_share() * size < _TOO_SMALL:
            logging.warning(
                f"At {size} px a tenth of the objects are under {_TOO_SMALL} px, and will be hard "
                "to find. Raise the image size, or train on tiles cut from the images."
            )
        chosen: dict[str, Any] = {} if backbone is None else {"backbone": backbone}
        if name in ("YOLOv3", "PPYOLO"):
            chosen["train_random_shapes"] = None
        if card := card_of(weights):
            if card.model == name:
                return {
                    k: v for k, v in {**card.init_params, **chosen}.items() if k != "num_classes"
                }
            if card.model_type == "classifier":
                chosen.setdefault("backbone", backbone_of(card))
        elif not is_for_backbone(weights):
            return chosen
        if name not in FITTERS:
            return chosen
        is_light = self.kind == "cpu"
        chosen.setdefault("backbone", "ResNet18" if is_light else "ResNet50")
        dataset = DetectionDataset(
            self.data.splits["train"], self.data.labels, self.eval_transforms(size)
        )
        return {**chosen, **FITTERS[name](Job(dataset, size, chosen["backbone"], is_light))}

    def rate_share(self, weights: Any) -> float:
        """A whole detector's weights need only adjusting, and the full rate would erase them."""
        return 1.0 if is_for_backbone(weights) else 0.25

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
        wanted = np.clip(_SMALL_OBJECT / self._small_share(), *_SIZE_RANGE[self.kind])
        return max(64, round(min(wanted, long_side) / 32) * 32)

    def train_transforms(self, size: int) -> Chain:
        sides = [round(size * scale) for scale in _SCALES]
        return transforms.Compose(
            [
                transforms.ResizeByLong(size),
                transforms.RandomHorizontalFlip(),
                transforms.Normalize(**self.rgb_bands()),
                transforms.BatchRandomShape(sides, "LINEAR", keep_ratio=True),
            ]
        )

    def eval_transforms(self, size: int) -> Chain:
        return transforms.Compose(
            [transforms.ResizeByLong(size), transforms.Normalize(**self.rgb_bands())]
        )


class InstanceRecipe(DetectionRecipe):
    """For models with masks."""

    batch_for_a_rank: ClassVar = {"cpu": 2, "gpu": 4}
    rate_at_batch = 1e-3, 2

    def model_name(self) -> str:
        return "MaskRCNN"

    def image_size(self) -> int:
        """A mask needs more pixels than a box, so small objects may be enlarged."""
        long_side = np.median([max(annotation.size) for _, annotation in self.data.splits["train"]])
        wanted = min(
            _SMALL_OBJECT / self._small_share(),
            long_side * _MOST_ENLARGEMENT,
            _SIZE_RANGE[self.kind][1],
        )
        return max(super().image_size(), round(wanted / 32) * 32)
