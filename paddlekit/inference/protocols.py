"""What users are handed, as editors and type checkers see it."""

from collections.abc import Sequence
from typing import Any, Protocol

from typing_extensions import Unpack

from paddlekit.data.loading.dataset import Dataset
from paddlekit.inference.decoder import Threshold
from paddlekit.inference.evaluator import Metrics
from paddlekit.inference.pipeline import Pipeline, Tile
from paddlekit.inference.result import Result
from paddlekit.io.atomic import PathLike
from paddlekit.io.imaging.images import ImageSource
from paddlekit.options.keywords import TrainOptions
from paddlekit.options.kinds import DetectionMetric, Devices
from paddlekit.preprocessing.base import Chain
from paddlekit.stored.card import ModelCard


class TrainMethod(Protocol):
    def __call__(
        self,
        num_epochs: int,
        train_dataset: Dataset,
        train_batch_size: int = ...,
        eval_dataset: Dataset | None = None,
        *in_paddlex_order: object,
        **options: Unpack[TrainOptions],
    ) -> None:
        """Train, writing `epoch_N/` and `best_model/` under `save_dir`."""


class HasPipeline(Protocol):
    """A live model, an export or a Predictor."""

    card: ModelCard

    def pipeline(self, device: str | None = None) -> Pipeline: ...


class Model(HasPipeline, Protocol):
    """What `train` and `load_model` give. The folder decides its task, so this lists what any has.

    An export can't train or be saved, and has no `net`.
    """

    eval_transforms: Chain | None
    fixed_input_shape: list[int] | None

    @property
    def model_type(self) -> str: ...
    @property
    def labels(self) -> list[str] | None: ...
    @property
    def num_classes(self) -> int: ...
    @property
    def status(self) -> str: ...
    @property
    def completed_epochs(self) -> int: ...
    @property
    def model_name(self) -> str: ...
    @property
    def input_channel(self) -> int: ...
    @property
    def eval_metrics(self) -> Metrics: ...
    @property
    def test_transforms(self) -> Chain | None: ...
    @test_transforms.setter
    def test_transforms(self, transforms: Chain) -> None: ...
    @property
    def ignore_index(self) -> int:
        """For segmenters."""

    @property
    def net(self) -> Any:
        """The `paddle.nn.Layer`."""

    @property
    def train(self) -> TrainMethod: ...

    def __call__(
        self,
        image: ImageSource,
        *,
        score_threshold: Threshold = "model",
        topk: int = 1,
        tile: Tile = "model",
        transforms: Chain | None = None,
    ) -> Result:
        """What is in one image, at the model's own thresholds."""

    def predict(
        self,
        img_file: ImageSource,
        transforms: Chain | None = None,
        topk: int = 1,
        *,
        score_threshold: Threshold = None,
        tile: Tile = None,
    ) -> Any:
        """PaddleX's dictionaries, whose form depends on the task."""

    def batch_predict(
        self,
        img_file_list: Sequence[ImageSource],
        transforms: Chain | None = None,
        topk: int = 1,
        *,
        score_threshold: Threshold = None,
        tile: Tile = None,
    ) -> list[Any]: ...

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
    ) -> Any:
        """For detectors and segmenters."""

    def evaluate(
        self,
        eval_dataset: Dataset,
        batch_size: int = 1,
        epoch_id: int | None = None,
        *,
        metric: DetectionMetric | None = None,
        return_details: bool = False,
        devices: Devices | None = None,
    ) -> Any:
        """The task's metrics; with `return_details`, a pair of those and the details."""

    def export_inference_model(self, save_dir: PathLike) -> None: ...

    def export_onnx_model(
        self,
        save_dir: PathLike,
        onnx_name: str | None = None,
        *,
        opset_version: int = 17,
        end_to_end: bool = False,
        half: bool = False,
    ) -> None: ...

    def export_quant_model(
        self,
        dataset: Dataset,
        save_dir: PathLike,
        batch_size: int = 1,
        batch_num: int = 10,
        cache_dir: PathLike = "./temp",
        *,
        eval_dataset: Dataset | None = None,
        max_drop: float = 1.0,
        end_to_end: bool = False,
    ) -> dict[str, Any]: ...

    def save_model(self, save_dir: PathLike) -> None: ...
    def get_model_info(self) -> dict[str, Any]: ...
