"""The choices made for a classification folder."""

from typing import Any, ClassVar

import numpy as np

from paddlekit.core.images import size_and_orientation
from paddlekit.options.keywords import Settings
from paddlekit.preprocessing.base import Chain
from paddlekit.tasks.cls.transforms import (
    CenterCrop,
    Compose,
    Normalize,
    RandomCrop,
    RandomHorizontalFlip,
    ResizeByShort,
)
from paddlekit.tasks.recipe import Recipe

_LARGEST_SIZE = {"cpu": 160, "gpu": 224}
_IMAGES_FOR_RESNET50 = 2000
_IMAGES_MEASURED = 32


class ClassificationRecipe(Recipe):
    batch_for_a_rank: ClassVar = {"cpu": 32, "gpu": 32}
    steps_wanted: ClassVar = {"cpu": 300, "gpu": 2000}
    epoch_range: ClassVar = {"cpu": (5, 30), "gpu": (15, 60)}
    rate_at_batch = 3e-3, 32
    extra_settings: ClassVar[Settings] = {"label_smoothing": 0.1}
    transforms_in_words = "random crops and flips for training, the central square otherwise"
    published_size = 224
    varies_backbone = False
    selftest_floor = "acc1", 0.8  # chance is a third

    def model_name(self) -> str:
        return (
            "ResNet50" if self.kind == "gpu" and self.images >= _IMAGES_FOR_RESNET50 else "ResNet18"
        )

    @classmethod
    def demo_arguments(cls) -> dict[str, Any]:
        sizes = {"epochs": 8, "image_size": 48, "batch_size": 16}
        return {"model": "ResNet18", **sizes, "learning_rate": 1e-3}

    def image_size(self) -> int:
        """No larger than the images are, but large enough for a network of stride 32."""
        spread = self.data.splits["train"][:: max(1, self.images // _IMAGES_MEASURED)]
        short_side = np.median([min(size_and_orientation(path)[0]) for path, _ in spread])
        return int(np.clip(round(short_side / 32) * 32, 64, _LARGEST_SIZE[self.kind]))

    def train_transforms(self, size: int) -> Chain:
        crop = RandomCrop(size, lower_scale=0.5)
        return Compose([crop, RandomHorizontalFlip(), Normalize(**self.rgb_bands())])

    def eval_transforms(self, size: int) -> Chain:
        steps = [
            ResizeByShort(size),
            CenterCrop(size),
            Normalize(**self.rgb_bands()),
        ]
        return Compose(steps)
