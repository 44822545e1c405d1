"""The exports as users call them, for live and exported models alike."""

from pathlib import Path
from typing import Any

from paddlekit.core.card import ModelCard
from paddlekit.data.dataset import Dataset
from paddlekit.export.exporter import Exporter
from paddlekit.inference.methods import Predicts
from paddlekit.parallel.devices import is_writer
from paddlekit.utils import checks, logging
from paddlekit.utils.atomic import PathLike


class Exports(Predicts):
    """Every export is run against the model, and nothing is written if they differ."""

    def exporter(self) -> Exporter:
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
        from paddlekit.export.int8 import export_int8  # it needs onnx, which deployment lacks

        count = checks.whole_number("batch_size", batch_size)
        count *= checks.whole_number("batch_num", batch_num)
        if not is_writer():
            return {}
        data = dataset, eval_dataset, count
        return export_int8(self.pipeline(), self.write_float_onnx, *data, max_drop, Path(save_dir))
