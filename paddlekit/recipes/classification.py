"""The choices made for a classification folder."""

from typing import Any, ClassVar

import numpy as np

from paddlekit.cls import transforms
from paddlekit.core.images import size_and_orientation
from paddlekit.errors import UsageError
from paddlekit.recipes.recipe import Recipe
from paddlekit.transforms.base import Chain

_LARGEST_SIZE = {"cpu": 160, "gpu": 224}
_IMAGES_FOR_RESNET50 = 2000
_IMAGES_MEASURED = 32


class ClassificationRecipe(Recipe):
    batch_for_a_rank: ClassVar = {"cpu": 32, "gpu": 32}
    steps_wanted: ClassVar = {"cpu": 300, "gpu": 2000}
    epoch_range: ClassVar = {"cpu": (5, 30), "gpu": (15, 60)}
    rate_at_batch = 3e-3, 32
    extra_settings: ClassVar = {"label_smoothing": 0.1}
    transforms_in_words = "random crops and flips for training, the central square otherwise"

    def model_name(self) -> str:
        return (
            "ResNet50" if self.kind == "gpu" and self.images >= _IMAGES_FOR_RESNET50 else "ResNet18"
        )

    def model_arguments(self, name: str, size: int, backbone: str | None, weights: Any) -> dict:
        if backbone is not None:
            raise UsageError(
                "backbone is for detectors and segmenters. Choose a classifier with model."
            )
        return {"input_shape": [size, size]} if name == "AlexNet" else {}

    def image_size(self) -> int:
        """No larger than the images are, but large enough for a network of stride 32."""
        spread = self.data.splits["train"][:: max(1, self.images // _IMAGES_MEASURED)]
        short_side = np.median([min(size_and_orientation(path)[0]) for path, _ in spread])
        return int(np.clip(round(short_side / 32) * 32, 64, _LARGEST_SIZE[self.kind]))

    def train_transforms(self, size: int) -> Chain:
        crop = transforms.RandomCrop(size, lower_scale=0.5)
        return transforms.Compose(
            [crop, transforms.RandomHorizontalFlip(), transforms.Normalize(**self.rgb_bands())]
        )

    def eval_transforms(self, size: int) -> Chain:
        steps = [
            transforms.ResizeByShort(size),
            transforms.CenterCrop(size),
            transforms.Normalize(**self.rgb_bands()),
        ]
        return transforms.Compose(steps)
