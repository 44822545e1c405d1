"""The choices made for a gallery. They do not follow the photos, so that stored ones stay valid."""

from collections.abc import Mapping
from dataclasses import replace
from typing import ClassVar

from paddlekit.errors import DownloadError
from paddlekit.models.backbones import BACKBONES, dinov2
from paddlekit.models.base import BaseAPI
from paddlekit.models.fitting import Fitting
from paddlekit.options.keywords import Settings
from paddlekit.preprocessing.base import Chain
from paddlekit.runtime import logging
from paddlekit.tasks.augmentation import Kinds
from paddlekit.tasks.cls.transforms import Compose, Normalize, SmoothResize
from paddlekit.tasks.recipe import Aliases, DemoArguments, Pretrained, Recipe, card_of
from paddlekit.tasks.recognition.families.recognizer import Recognizer

_BASE, _SMALL = "DINOv2_base", "DINOv2_small"
_SIZES = (224, 168, 126, 84)
_SHARE_OF_A_LIMIT = 0.5  # Val is scored in float32, at half the speed that the budget may count.


class RecognitionRecipe(Recipe):
    batch_for_a_rank: ClassVar[Mapping[str, int]] = {"cpu": 1, "gpu": 1}
    transforms_in_words = "whole images stretched to a square"
    known_augmentation = ()
    published_size = _SIZES[0]
    selftest_floor = "acc1", 0.8  # chance is a sixth

    @classmethod
    def demo_arguments(cls) -> DemoArguments:
        return {"model": Recognizer.__name__, "backbone": "ResNet18", "image_size": 96}

    @classmethod
    def other_models(cls) -> Aliases:
        """A classifier's name means its backbone."""
        return {name: (Recognizer, {"backbone": name}) for name in BACKBONES}

    def model_name(self) -> str:
        return Recognizer.__name__

    def _is_in_time(self, backbone: str, size: int) -> bool:
        """Every photo is stored, so a time limit takes a smaller network, and then size."""
        work = len(self.data.entries) * dinov2.gflop(backbone, size)
        return not self.budget.is_limit or work <= _SHARE_OF_A_LIMIT * self.budget.gflop

    def _published(self) -> str | None:
        """The best DINOv2 that can be had."""
        for name in (_BASE, _SMALL) if self._is_in_time(_BASE, _SIZES[0]) else (_SMALL,):
            try:
                dinov2.WEIGHTS[name].fetch()
            except DownloadError as error:
                logging.warning(f"{error} Until then a smaller network describes the photos.")
            else:
                return name
        return None

    def model_arguments(
        self, model: type[BaseAPI], fitting: Fitting, weights: Pretrained
    ) -> dict[str, object]:
        backbone = fitting.backbone or self.backbone
        if not (backbone or card_of(weights)) and str(weights).upper() == "IMAGENET":
            backbone = self._published()
        return super().model_arguments(model, replace(fitting, backbone=backbone), weights)

    def image_size(self) -> int:
        backbone = self.backbone if self.backbone in dinov2.WEIGHTS else _SMALL
        return next((size for size in _SIZES if self._is_in_time(backbone, size)), _SIZES[-1])

    def basic_augmentation(self, size: int) -> Kinds:
        return frozenset()

    def eval_transforms(self, size: int) -> Chain:
        return Compose([SmoothResize([size, size]), Normalize(**self.rgb_bands())])

    train_transforms = eval_transforms

    def training_cache(self, size: int) -> None:
        """Each photo is read once."""

    def batch_size(self, ranks: int, size: int) -> int:
        return 1

    def epochs(self, steps_per_epoch: int, size: int) -> int:
        return 1

    def settings(self, *_: object, **__: object) -> Settings:
        return {}
