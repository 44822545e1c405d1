"""The types of the options' values."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, Protocol

from paddlekit.runtime.names import PathLike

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
    """A live model, such as `load_model` gives for a checkpoint."""

    def save_model(self, save_dir: PathLike) -> None: ...


OptimizerChoice = OptimizerName | PaddleOptimizer | Callable[[list[Any]], PaddleOptimizer] | None
