"""`predict`, `evaluate` and the exports as users call them, for live and exported models alike."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from paddlekit.core.card import ModelCard
from paddlekit.core.images import ImageSource
from paddlekit.datasets.base import Dataset
from paddlekit.inference.pipeline import Pipeline
from paddlekit.inference.tasks import Scored
from paddlekit.inference.tiling import predict_tiled
from paddlekit.metrics.detection import METRIC_KEYS
from paddlekit.parallel.devices import Devices, is_writer, resolve_devices
from paddlekit.parallel.supervisor import run_ranks
from paddlekit.parallel.worker import Rank
from paddlekit.transforms.base import Chain
from paddlekit.utils import builds, checks, cpu, logging, stack
from paddlekit.utils.atomic import PathLike

if TYPE_CHECKING:
    from paddlekit.export.exporter import Exporter


class Predicts:
    """Something with a card that can give a pipeline."""

    card: ModelCard

    def pipeline(self, device: str | None = None) -> Pipeline:
        """The prediction path, on `device` or where the network already is."""
        raise NotImplementedError

    @property
    def labels(self) -> list[str] | None:
        return self.card.labels

    @property
    def num_classes(self) -> int:
        return self.card.num_classes

    @property
    def status(self) -> str:
        return self.card.status

    def _evaluate(
        self,
        dataset: Dataset,
        batch_size: int,
        epoch: int | None,
        devices: Devices | None,
        **options: Any,
    ) -> tuple[dict[str, float], dict[str, Any]]:
        logging.debug(f"Evaluating {self.card.model}{f' after epoch {epoch}' if epoch else ''}.")
        places = places_for(devices, self.card)
        pipeline = self.pipeline(places[0] if len(places) == 1 else None)
        dataset = pipeline.matched(dataset)
        scored: list[Scored] = []
        if len(places) > 1:
            shares = run_ranks(functools.partial(_score_share, self, dataset, batch_size), places)
            scored = [row for share in shares for row in share]
        else:
            with (
                cpu.reusing_freed_memory(),
                logging.progress_bar(len(dataset), "Evaluating") as bar,
            ):
                for rows in pipeline.score(dataset, batch_size):
                    scored += rows
                    bar.update(len(rows))
        return pipeline.summarise(dataset, scored, **options)


def places_for(devices: Devices | None, card: ModelCard) -> list[str]:
    """The devices asked for; none for 'where the model is'."""
    if devices is None:
        return []
    gpus = stack.gpu_count() if stack.is_installed("paddle") else 0
    if card.kind == "onnx":  # whose runtime finds GPUs for itself, or says why it can't
        if builds.onnx_gpu_providers() or isinstance(devices, list | tuple):
            gpus = gpus or builds.nvidia_gpu_count()
        elif devices == "auto":
            gpus = min(gpus or builds.nvidia_gpu_count(), 1)
    return resolve_devices(devices, gpus)


def _score_share(model: Predicts, dataset: Dataset, batch_size: int, rank: Rank) -> list[Scored]:
    scored = []
    for rows in model.pipeline(rank.device).score(dataset, batch_size, rank.index, rank.world_size):
        scored += rows
        rank.watchdog.tick()
    return scored


class Exports:
    """Every export is run against the model, and nothing is written if they differ."""

    def exporter(self) -> "Exporter":
        raise NotImplementedError

    def export_inference_model(self, save_dir: PathLike) -> None:
        """Write a folder for Paddle Inference."""
        if is_writer():
            self.exporter().to_paddle(save_dir)

    def export_onnx_model(
        self, save_dir: PathLike, onnx_name: str | None = None, *, opset_version: int = 17
    ) -> None:
        """Write a folder with model.yml and `onnx_name` (model.onnx), which needs no Paddle."""
        if is_writer():
            self.exporter().to_onnx(save_dir, onnx_name, opset_version)

    def write_float_onnx(self, folder: Path) -> ModelCard:
        """An ONNX export for another tool to start from."""
        with logging.at_most(logging.WARNING):
            self.exporter().to_onnx(folder, None, 17)
        return ModelCard.read(folder)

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
    ) -> dict[str, Any]:
        """Write an int8 ONNX folder, and return its metric, size and latency before and after.

        It calibrates on `batch_size * batch_num` images of `dataset`, and measures on the others,
        or on `eval_dataset`. If it can't stay within `max_drop` points, nothing is written.
        `cache_dir` is not used.
        """
        from paddlekit.export.int8 import export_int8

        count = checks.whole_number("batch_size", batch_size)
        count *= checks.whole_number("batch_num", batch_num)
        if not is_writer():
            return {}
        return export_int8(self, dataset, eval_dataset, count, max_drop, Path(save_dir))


class Classifies(Predicts):
    """PaddleX's methods of a classifier. An image is a path, encoded bytes or a BGR array."""

    def predict(
        self, img_file: ImageSource, transforms: Chain | None = None, topk: int = 1
    ) -> list[dict[str, Any]]:
        """The `topk` best classes, each as {category_id, category, score}."""
        return self.batch_predict([img_file], transforms, topk)[0]

    def batch_predict(
        self, img_file_list: Sequence[ImageSource], transforms: Chain | None = None, topk: int = 1
    ) -> list[list[dict[str, Any]]]:
        """What `predict` gives, for each image."""
        return self.pipeline().predict(img_file_list, transforms, topk=topk)

    def evaluate(
        self,
        eval_dataset: Dataset,
        batch_size: int = 1,
        epoch_id: int | None = None,
        return_details: bool = False,
        *,
        devices: Devices | None = None,
    ) -> Any:
        """Top-1 and top-k accuracy; with `return_details`, a pair of those and the details.

        Classes are matched to the model's by name. `devices` shares the work between processes.
        """
        metrics, details = self._evaluate(eval_dataset, batch_size, epoch_id, devices)
        return (metrics, details) if return_details else metrics


class Detects(Predicts):
    """PaddleX's methods of a detector. An image is a path, encoded bytes or a BGR array."""

    def predict(
        self, img_file: ImageSource, transforms: Chain | None = None
    ) -> list[dict[str, Any]]:
        """Objects, best first, as {category_id, bbox, score, category}; bbox is [x, y, w, h]."""
        return self.batch_predict([img_file], transforms)[0]

    def batch_predict(
        self, img_file_list: Sequence[ImageSource], transforms: Chain | None = None
    ) -> list[list[dict[str, Any]]]:
        """What `predict` gives, for each image."""
        return self.pipeline().predict(img_file_list, transforms)

    def overlap_tile_predict(
        self,
        img_file: ImageSource,
        tile_size: int | Sequence[int] = [512, 512],
        pad_size: int | Sequence[int] = [64, 64],
        batch_size: int = 8,
        transforms: Chain | None = None,
    ) -> list[dict[str, Any]]:
        """As `predict`, from each tile with its margin, and from the whole image."""
        return predict_tiled(self.pipeline(), img_file, tile_size, pad_size, batch_size, transforms)

    def evaluate(
        self,
        eval_dataset: Dataset,
        batch_size: int = 1,
        epoch_id: int | None = None,
        metric: str | None = None,
        return_details: bool = False,
        *,
        devices: Devices | None = None,
    ) -> Any:
        """`bbox_map` (0 to 100) for metric 'VOC', or `bbox_mmap` (0 to 1) for 'COCO'.

        By default the metric is that of training, or else of the dataset's format. With
        `return_details`, gives a pair of that and the details.
        """
        metric = metric and checks.one_of("metric", metric, METRIC_KEYS)
        metrics, details = self._evaluate(
            eval_dataset, batch_size, epoch_id, devices, metric=metric
        )
        return (metrics, details) if return_details else metrics


class Segments(Predicts):
    """PaddleX's methods of a segmenter. An image is a path, encoded bytes or a BGR array."""

    def predict(self, img_file: ImageSource, transforms: Chain | None = None) -> dict[str, Any]:
        """`label_map`, uint8 (H, W), and `score_map`, float32 (H, W, classes), at source size."""
        return self.batch_predict([img_file], transforms)[0]

    def batch_predict(
        self, img_file_list: Sequence[ImageSource], transforms: Chain | None = None
    ) -> list[dict[str, Any]]:
        """What `predict` gives, for each image."""
        return self.pipeline().predict(img_file_list, transforms)

    def overlap_tile_predict(
        self,
        img_file: ImageSource,
        tile_size: int | Sequence[int] = [512, 512],
        pad_size: int | Sequence[int] = [64, 64],
        batch_size: int = 32,
        transforms: Chain | None = None,
        *,
        score_map: bool = True,
    ) -> dict[str, Any]:
        """As `predict`, tile by tile. Without `score_map`, it holds only image and labels."""
        tiling = tile_size, pad_size, batch_size, transforms
        return predict_tiled(self.pipeline(), img_file, *tiling, compact=not score_map)

    def evaluate(
        self,
        eval_dataset: Dataset,
        batch_size: int = 1,
        epoch_id: int | None = None,
        return_details: bool = False,
        *,
        devices: Devices | None = None,
    ) -> Any:
        """miou, category_iou, oacc, category_acc, kappa and category_F1-score, at source size.

        With `return_details`, gives a pair of those and the details.
        """
        metrics, details = self._evaluate(eval_dataset, batch_size, epoch_id, devices)
        return (metrics, details) if return_details else metrics
