"""What the recipes share that train a small head on DINOv2 and leave DINOv2 as it is.

Their transforms give each image one view or a few, so that its features are computed only once.
"""

import math
from dataclasses import replace
from typing import ClassVar

from paddlekit.models.backbones import dinov2
from paddlekit.models.base import BaseAPI
from paddlekit.models.fitting import Fitting
from paddlekit.models.subclasses import accepts
from paddlekit.stored.card import ModelCard
from paddlekit.tasks.augmentation import Kinds
from paddlekit.tasks.recipe import Pretrained, Recipe, card_of
from paddlekit.tasks.search import Wishes

BACKBONE = "DINOv2_small"
USEFUL_STRETCH = 3
"""From DINOv2, more than this many times a recipe's usual steps only learn the images by heart."""
_OTHER_SECONDS = 6  # for loading the weights, the last checkpoint and the report
_LEAST_CELLS = 6  # a side; with fewer patches, DINOv2 tells little apart


class FrozenRecipe(Recipe):
    """A task's frozen recipe inherits from this first, and then from its fine-tuning recipe."""

    encoding_share: ClassVar[float] = 0.75
    """The share of a time limit that the frozen layers may take. The head learns in the rest."""
    needs_trial: ClassVar[bool] = False
    """Whether it must win a trial to be chosen. If not, it is chosen unless it loses one."""

    def patches_within(self, seconds: float) -> float:
        """How many patches DINOv2 may encode on this CPU under a time limit of `seconds`."""
        each = dinov2.seconds_for_a_patch(self.backbone or BACKBONE)
        return self.encoding_share * max(0.0, seconds - _OTHER_SECONDS) / each

    def _size_in_time(self, size: int, cell: int, shape_share: float = 1.0) -> int:
        """Lower `size` until there is time to encode each image once.

        `shape_share` is the share of a square of that size which an image fills.
        """
        images = self.images + len(self.data.splits.get(self.data.scored_split, ()))
        cells = math.sqrt(self.patches_in_time / images / shape_share)
        return size if cells * cell >= size else min(size, max(_LEAST_CELLS, int(cells)) * cell)

    def suits_data(self) -> bool:
        """DINOv2 has seen only photos, so with other bands a network must learn throughout."""
        return not self.bands

    def after_trial(self, tuned: Recipe, size: int | None, seed: int) -> Recipe:
        """The recipe that did best in a short trial, for a task where one can tell."""
        return self

    def after_search(self, wishes: Wishes) -> Recipe:
        """This recipe with the model that a search has chosen, for a task that has one."""
        return self

    def following(self, parent: ModelCard) -> "FrozenRecipe":
        """This recipe for a run that starts from the weights of an earlier model."""
        return self

    def basic_augmentation(self, size: int) -> Kinds:
        return frozenset()

    def smaller_model(self) -> list[str]:
        choice = "--backbone" if self.varies_backbone else "--model"
        return [choice, "ResNet18"]

    def model_arguments(
        self, model: type[BaseAPI], fitting: Fitting, weights: Pretrained
    ) -> dict[str, object]:
        if accepts(model, "backbone") and not fitting.backbone and not card_of(weights):
            fitting = replace(fitting, backbone=BACKBONE)
        return super().model_arguments(model, fitting, weights)

    def _first_layers(self, network: BaseAPI, weights: Pretrained) -> list[str]:
        return [] if weights is None else list(dinov2.PRETRAINED_PARTS)

    def _adamw_rate(self, batch_size: int, network: BaseAPI, weights: Pretrained) -> float:
        """Only new layers learn at this rate, so a GPU needs no lower one."""
        usual, usual_batch = self.rate_at_batch
        return usual * (batch_size / usual_batch) ** 0.5
