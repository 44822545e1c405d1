"""The exports as users call them, for live and exported models alike."""

import copy
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from paddlekit.data.loading.dataset import Dataset
from paddlekit.errors import UsageError
from paddlekit.export.exporter import Exporter, onnx_file_name
from paddlekit.export.shipping import Shipping, checked_recall
from paddlekit.export.tiles import with_tile
from paddlekit.inference.methods import GivesResults
from paddlekit.inference.operating_point import under, with_score_threshold
from paddlekit.inference.pipeline import Pipeline, Tile
from paddlekit.io import native_paths
from paddlekit.io.atomic import PathLike
from paddlekit.onnx_builder import OPSET
from paddlekit.parallel.devices import is_writer
from paddlekit.runtime import checks, logging, stack
from paddlekit.stored.card import ModelCard
from paddlekit.stored.folder import replaceable_files

if TYPE_CHECKING:
    from paddlekit.export.int8 import Retrain


class Exports(GivesResults):
    """Every export is run against the model, and nothing is written if they differ."""

    def exporter(self) -> Exporter:
        raise NotImplementedError

    def export_inference_model(
        self,
        save_dir: PathLike,
        *,
        tile: Tile = "model",
        score_threshold: float | None = None,
        min_recall: float | None = None,
        data: Dataset | None = None,
    ) -> None:
        """Write a folder for Paddle Inference.

        Args:
            save_dir: The folder to write.
            tile: Take every photo in overlapping tiles of this side, or with None always whole.
                By default the export sees a photo as the model does.
            score_threshold: One threshold for every class, in place of the model's own.
            min_recall: Set each class's threshold for this recall, on `data`.
            data: Labelled images that did not train the model, from `datasets.load`.

        Example:
            >>> pdx.load_model("output/best_model").export_inference_model("inference_model")
        """
        if is_writer():
            model = self._with_tile(tile)
            shipping = Shipping.asked(model.pipeline().decoder, score_threshold, min_recall, data)
            model._exporter_for(shipping, Path(save_dir), "paddle").to_paddle(save_dir)

    def _with_tile(self, tile: Tile) -> "Exports":
        decoder = self.pipeline().decoder
        card = with_tile(decoder, tile)
        return self if card is decoder.card else _InOtherTiles(self, card)

    def _exporter_for(self, shipping: Shipping, target: Path, kind: str) -> Exporter:
        exporter = self.exporter()
        if shipping.goal:
            replaceable_files(target, kind)  # now, not after the work
        return _with_card(exporter, shipping.settled_on(exporter.reference))

    def export_onnx_model(
        self,
        save_dir: PathLike,
        onnx_name: str | None = None,
        *,
        opset_version: int = 17,
        end_to_end: bool = False,
        half: bool = False,
        tile: Tile = "model",
        score_threshold: float | None = None,
        min_recall: float | None = None,
        data: Dataset | None = None,
    ) -> None:
        """Write a folder with model.yml and an ONNX file, which needs no Paddle.

        Args:
            save_dir: The folder to write.
            onnx_name: The file's name. By default model.onnx.
            opset_version: The ONNX opset. It is raised, with a warning, if the network needs a
                later one.
            end_to_end: Make one file that takes a photo of any size and gives final results.
            half: Store most weights as float16.
            tile: Take every photo in overlapping tiles of this side, or with None always whole.
                By default the export sees a photo as the model does.
            score_threshold: One threshold for every class, in place of the model's own.
            min_recall: Set each class's threshold for this recall, on `data`.
            data: Labelled images that did not train the model, from `datasets.load`.

        Example:
            >>> model = pdx.load_model("output/best_model")
            >>> model.export_onnx_model("one_file", end_to_end=True)
        """
        if not is_writer():
            return
        model = self._with_tile(tile)
        shipping = Shipping.asked(model.pipeline().decoder, score_threshold, min_recall, data)
        # An ONNX export is its own network, so it needs no converting for new thresholds or tiles.
        is_changed = shipping.goal or score_threshold is not None or tile != "model"
        is_rewritten = model.card.kind == "onnx" and is_changed
        if not (end_to_end or half or is_rewritten):
            exporter = model._exporter_for(shipping, Path(save_dir), "onnx")
            exporter.to_onnx(save_dir, onnx_name, opset_version)
            return
        stack.require("onnx")
        from paddlekit.export import finishing  # it needs onnx, which deployment lacks

        name, plain = onnx_file_name(onnx_name), model.pipeline()
        if opset_version != OPSET:
            raise UsageError(f"end_to_end and half use opset {OPSET}. Leave the opset out.")
        finishing.check_wanted(plain.decoder, end_to_end, half)
        replaceable_files(Path(save_dir), "onnx")
        with native_paths.scratch_folder() as scratch:
            card = model.write_float_onnx(scratch / "float").with_thresholds_of(shipping.card)
            source, card.export["file"] = scratch / "float" / card.export["file"], name
            finishing.write_finished(
                source, plain, card, Path(save_dir), end_to_end, half, shipping.goal
            )
        shipping.say_if_unmeasured()
        logging.info(f"Exported and checked {save_dir}.")

    def write_float_onnx(self, folder: Path) -> ModelCard:
        """An ONNX export for another tool to start from."""
        with logging.at_most(logging.WARNING):
            return copy.deepcopy(self.exporter().write_onnx_folder(folder, None, 17))

    def export_quant_model(
        self,
        dataset: Dataset | None,
        save_dir: PathLike,
        batch_size: int = 1,
        batch_num: int = 10,
        cache_dir: PathLike = "./temp",
        *,
        eval_dataset: Dataset | None = None,
        max_drop: float = 1.0,
        end_to_end: bool = False,
        tile: Tile = "model",
        score_threshold: float | None = None,
        min_recall: float | None = None,
    ) -> dict[str, Any]:
        """Write an int8 ONNX folder, and return its metric, size and latency before and after.

        Args:
            dataset: The images that calibrate. A model that was trained with `quant_aware=True` has
                its own ranges, so it may have None, and then no loss is measured.
            save_dir: The folder to write.
            batch_size: With `batch_num`, how many images, or tiles of them, calibrate: their
                product.
            batch_num: See `batch_size`.
            cache_dir: Not used. PaddleX had it.
            eval_dataset: What the loss is measured on. By default the images that did not
                calibrate.
            max_drop: The points that int8 may cost. If it can't stay within them, nothing is
                written.
            end_to_end: Make one file that takes a photo of any size and gives final results.
            tile: Take every photo in overlapping tiles of this side, or with None always whole.
                By default the export sees a photo as the model does.
            score_threshold: One threshold for every class, in place of the model's own.
            min_recall: Set each class's threshold for this recall, on the int8 file and the images
                that measure its loss. By default it is the recall that the model was given, if any.

        Example:
            >>> model = pdx.load_model("output/best_model")
            >>> val = pdx.datasets.load("my_photos", "val")
            >>> figures = model.export_quant_model(val, "int8", batch_num=8, max_drop=20)
        """
        count = checks.whole_number("batch_size", batch_size)
        count *= checks.whole_number("batch_num", batch_num)
        data, point = (dataset, eval_dataset, count), (tile, score_threshold, min_recall)
        return write_int8(self, Path(save_dir), *data, max_drop, end_to_end, *point)


def _with_card(exporter: Exporter, card: ModelCard) -> Exporter:
    """Only the exporter knows the ranges of a quantization-aware model, so it keeps those."""
    card = replace(card, quantization=exporter.reference.card.quantization)
    return replace(exporter, reference=under(exporter.reference, card))


def write_int8(
    model: Exports,
    target: Path,
    dataset: Dataset | None,
    eval_dataset: Dataset | None,
    count: int,
    max_drop: float,
    end_to_end: bool,
    tile: Tile,
    score_threshold: float | None,
    min_recall: float | None,
    retrain: "Retrain | None" = None,
) -> dict[str, Any]:
    """`export_quant_model`, which turns to `retrain` if calibration loses too much."""
    from paddlekit.export import int8  # it needs onnx, which deployment lacks

    if not is_writer():
        return {}
    model = model._with_tile(tile)
    reference, write = model.pipeline(), model.write_float_onnx
    recall = checked_recall(reference.decoder, score_threshold, min_recall)
    if score_threshold is not None:
        reference = under(reference, with_score_threshold(reference.decoder, score_threshold))
    if dataset is not None:
        data = dataset, eval_dataset, count
        return int8.export_int8(
            reference, write, *data, max_drop, target, end_to_end, recall, retrain
        )
    if eval_dataset is not None or min_recall is not None:
        raise UsageError("eval_dataset and min_recall need a dataset too.")
    return int8.export_unmeasured(reference, write, target, end_to_end)


class _InOtherTiles(Exports):
    """A model as it is to be exported, with the tiles of `card`. The model itself keeps its own."""

    def __init__(self, model: Exports, card: ModelCard) -> None:
        self._model, self.card = model, card

    def pipeline(self, device: str | None = None) -> Pipeline:
        return under(self._model.pipeline(device), self.card)

    def exporter(self) -> Exporter:
        return _with_card(self._model.exporter(), self.card)

    def write_float_onnx(self, folder: Path) -> ModelCard:
        return replace(self._model.write_float_onnx(folder), recipe=self.card.recipe)
