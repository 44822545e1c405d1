"""The types of the options' values."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, Protocol

Devices = Literal["auto", "cpu"] | int | Sequence[int]
ScheduleName = Literal["piecewise", "cosine", "polynomial", "exponential", "constant"]
WarmupName = Literal["linear", "constant"]
OptimizerName = Literal["momentum", "sgd", "adam", "adamw", "rmsprop"]
DetectionMetric = Literal["VOC", "COCO"]


class PaddleOptimizer(Protocol):
    def step(self) -> None: ...


class Callback(Protocol):
    """An instance of a subclass of `paddlekit.Hook`."""

    every_rank: bool


class Teacher(Protocol):
    """A model such as `load_model` gives, for a checkpoint or an export."""

    def pipeline(self) -> object: ...


OptimizerChoice = OptimizerName | PaddleOptimizer | Callable[[list[Any]], PaddleOptimizer] | None
