"""The classes of what `load_model` returns: one for each task's exports, and `Model` for any."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any

from paddlekit.data.loading.dataset import Dataset
from paddlekit.export.exported import ExportedModel
from paddlekit.export.methods import Exports
from paddlekit.inference.decoder import Threshold
from paddlekit.inference.pipeline import Tile
from paddlekit.inference.protocols import TrainMethod
from paddlekit.io.atomic import PathLike
from paddlekit.io.imaging.images import ImageSource
from paddlekit.options.kinds import DetectionMetric, Devices
from paddlekit.paddlex import methods
from paddlekit.paddlex.dictionaries import Category
from paddlekit.preprocessing.base import Chain


class ExportedClassifier(ExportedModel, methods.ClassifierMethods):
    pass


class ExportedDetector(ExportedModel, methods.DetectorMethods):
    pass


class ExportedSegmenter(ExportedModel, methods.SegmenterMethods):
    pass


class ExportedThresholdModel(ExportedModel, methods.ThresholdMethods[Category]):
    pass


class Model(Exports, methods.TilingMethods, ABC):
    """The type of what `train` and `load_model` return, for editors and type checkers.

    The model's folder decides its task, so this class lists the members of every task. An export
    can't train and has no `net`, and only a recognizer's can be saved.
    """

    model_type: str

    def __new__(cls, *args: object, **kwargs: object) -> "Model":
        raise TypeError("Model is only a type. Get a model from load_model() or train().")

    @classmethod
    def __subclasshook__(cls, kind: type) -> bool:
        return issubclass(kind, Exports)

    @property
    @abstractmethod
    def ignore_index(self) -> int:
        """The label that a segmenter neither learns nor scores."""

    @property
    @abstractmethod
    def net(self) -> Any:
        """The `paddle.nn.Layer`."""

    @property
    @abstractmethod
    def train(self) -> TrainMethod: ...

    @abstractmethod
    def predict(
        self,
        img_file: ImageSource,
        transforms: Chain | None = None,
        topk: int = 1,
        *,
        score_threshold: Threshold = None,
        tile: Tile = None,
    ) -> Any: ...

    @abstractmethod
    def batch_predict(
        self,
        img_file_list: Sequence[ImageSource],
        transforms: Chain | None = None,
        topk: int = 1,
        *,
        score_threshold: Threshold = None,
        tile: Tile = None,
    ) -> list[Any]: ...

    @abstractmethod
    def overlap_tile_predict(
        self,
        img_file: ImageSource,
        tile_size: int | Sequence[int] = ...,
        pad_size: int | Sequence[int] = ...,
        batch_size: int = ...,
        transforms: Chain | None = None,
        *,
        score_threshold: Threshold = None,
        score_map: bool = True,
    ) -> Any: ...

    @abstractmethod
    def evaluate(  # type: ignore[override]  # the tasks order the last arguments differently
        self,
        eval_dataset: Dataset,
        batch_size: int = 1,
        epoch_id: int | None = None,
        *,
        metric: DetectionMetric | None = None,
        return_details: bool = False,
        devices: Devices | None = None,
    ) -> Any: ...

    @abstractmethod
    def add_class(self, name: str, photos: ImageSource | Iterable[ImageSource]) -> None:
        """Give a recognizer photos of a new class, or more photos of a known one."""

    @abstractmethod
    def remove_class(self, name: str) -> None:
        """Let a recognizer forget a class and its photos."""

    @abstractmethod
    def save_model(self, save_dir: PathLike) -> None:
        """Write a checkpoint, which `load_model` opens."""
