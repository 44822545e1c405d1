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

Outputs = list[np.ndarray]  # the network's outputs, for a batch or for one image
Scored = tuple[int, Any]  # a sample's index, and what `to_score` gave for it


class Task(Protocol):
    output_names: Sequence[str]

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
}


def task_for(card: ModelCard) -> Task:
    if card.model_type not in _TASKS:
        raise ModelError(f"This version has no models of type {card.model_type!r}. Upgrade it.")
    return _TASKS[card.model_type](card)
