"""The choices made for a detection folder."""

import math
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from paddlekit.core import boxes as box_ops
from paddlekit.core.folder import open_model_folder
from paddlekit.datasets.anchors import cluster_anchors
from paddlekit.datasets.detection import DetectionDataset
from paddlekit.det import transforms
from paddlekit.recipes.recipe import Recipe
from paddlekit.transforms.base import Chain
from paddlekit.utils import logging

_SIZE_RANGE = {"cpu": (320, 512), "gpu": (640, 1024)}
_SMALL_OBJECT = 16  # the side in pixels that all but the smallest tenth of objects should keep
_TOO_SMALL = 6
_LARGEST_SIZE_FOR_3_LEVELS = 512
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
        is_yolo = name in ("YOLOv3", "PPYOLO")
        if is_yolo:
            chosen["train_random_shapes"] = None
        is_name = str(weights).upper() in ("IMAGENET", "COCO")  # a data folder may be called that
        if weights is not None and not is_name and Path(weights).is_dir():
            card = open_model_folder(weights)[1]
            if card.model == name:
                return {
                    k: v for k, v in {**card.init_params, **chosen}.items() if k != "num_classes"
                }
            if card.model_type == "classifier":
                chosen.setdefault("backbone", card.model)
        elif weights is not None and str(weights).upper() != "IMAGENET":
            return chosen
        is_light = self.kind == "cpu"
        if is_yolo or name == "FCOS":
            chosen.setdefault("backbone", "ResNet18" if is_light else "ResNet50")
        if is_yolo:
            dataset = DetectionDataset(
                self.data.splits["train"], self.data.labels, self.eval_transforms(size)
            )
            chosen.update(anchors=cluster_anchors(dataset, 9, size), anchor_iou_threshold=0.6)
            chosen.update({"neck_channels": 128} if is_light else {})
        if name == "PPYOLO":
            chosen["with_dcn_v2"] = not is_light and chosen["backbone"].startswith("ResNet")
        if name == "FCOS" and is_light:
            chosen.update(
                fpn_channels=64, head_convs=2, levels=3 if size <= _LARGEST_SIZE_FOR_3_LEVELS else 5
            )
        return chosen

    def rate_share(self, weights: Any) -> float:
        """A whole detector's weights need only adjusting, and the full rate would erase them."""
        return 1.0 if weights is None or str(weights).upper() == "IMAGENET" else 0.25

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
                transforms.Normalize(),
                transforms.BatchRandomShape(sides, "LINEAR", keep_ratio=True),
            ]
        )

    def eval_transforms(self, size: int) -> Chain:
        return transforms.Compose([transforms.ResizeByLong(size), transforms.Normalize()])
