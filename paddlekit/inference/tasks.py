"""What differs between types of model once the network has run."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

from paddlekit.core.card import ModelCard
from paddlekit.core.images import ImageSource
from paddlekit.core.sample import Sample
from paddlekit.errors import ModelError
from paddlekit.inference.classification import Classification
from paddlekit.inference.detection import Detection
from paddlekit.inference.dynamic_masks import DynamicMasks
from paddlekit.inference.instances import MaskedRegions, RegionDetection
from paddlekit.inference.paddlex import paddlex_task
from paddlekit.inference.segmentation import Segmentation

Outputs = list[np.ndarray]  # the network's outputs, for a batch or for one image
Scored = tuple[int, Any]  # a sample's index, and what `to_score` gave for it


class Task(Protocol):
    output_names: Sequence[str]

    def prepared(self, dataset: Any) -> Any:
        """`dataset`, or a copy that gives the targets which this task needs."""

    def result(self, outputs: Outputs, sample: Sample, **options: Any) -> Any:
        """One image's prediction, in PaddleX's form."""

    def to_score(self, outputs: Outputs, sample: Sample) -> Any:
        """What `summarise` needs of one image. Small, and made of plain data and arrays."""

    def summarise(
        self, dataset: Any, scored: list[Scored], **options: Any
    ) -> tuple[dict[str, float], dict[str, Any]]:
        """PaddleX's metrics, and the details."""

    def mismatch(self, expected: Outputs, actual: Outputs) -> str | None:
        """How two runners' outputs of equal shapes differ, if by more than rounding."""

    def draw(self, source: ImageSource, result: Any, thumbnail: bool = False) -> np.ndarray:
        """A BGR picture of a result."""


_TASKS: dict[str, Callable[[ModelCard], Task]] = {
    "classifier": Classification,
    "detector": Detection,
    "segmenter": Segmentation,
    "regions": RegionDetection,
    "masked_regions": MaskedRegions,
    "dynamic_masks": DynamicMasks,
    "paddlex_boxes": paddlex_task,
    "paddlex_regions": paddlex_task,
}


def task_for(card: ModelCard) -> Task:
    for kind in (card.model_type, card.decoding or card.model_type):
        if kind not in _TASKS:
            raise ModelError(f"This version has no models of type {kind!r}. Upgrade it.")
    return _TASKS[kind](card)
