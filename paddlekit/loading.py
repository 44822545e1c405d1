"""`load_model`, for checkpoints and exports alike."""

import copy
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from paddlekit.core.card import ModelCard
from paddlekit.core.folder import open_model_folder
from paddlekit.deploy.runners import RunnerOptions, open_runner
from paddlekit.errors import UsageError
from paddlekit.inference.methods import Classifies, Detects, Exports, Predicts, Segments
from paddlekit.inference.pipeline import Pipeline
from paddlekit.inference.tasks import task_for
from paddlekit.transforms.registry import with_fixed_shape
from paddlekit.utils import checks
from paddlekit.utils.atomic import PathLike

if TYPE_CHECKING:
    from paddlekit.export.exporter import Exporter


class ExportedModel(Predicts, Exports):
    """An export that predicts and evaluates as the trained model does."""

    def __init__(self, folder: Path, card: ModelCard) -> None:
        self.card, self._folder = card, folder.absolute()
        self.model_type = card.model_type
        self._pipelines: dict[str, Pipeline] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._folder, self.card)

    def pipeline(self, device: str | None = None) -> Pipeline:
        device = device or "auto"
        if device not in self._pipelines:
            options = RunnerOptions.on(device)
            self._pipelines[device] = Pipeline(
                self.card, open_runner(self._folder, self.card, options)
            )
        return self._pipelines[device]

    def train(self, *arguments: Any, **keywords: Any) -> NoReturn:
        raise UsageError(
            f"{self._folder} is an export. To train, load a checkpoint like best_model."
        )

    def write_float_onnx(self, folder: Path) -> ModelCard:
        if self.card.kind != "onnx":
            return super().write_float_onnx(folder)
        folder.mkdir()
        shutil.copyfile(self._folder / self.card.export["file"], folder / self.card.export["file"])
        return copy.deepcopy(self.card)

    def exporter(self) -> "Exporter":
        if self.card.kind == "onnx":
            raise UsageError(
                f"{self._folder} is an ONNX export. Export from its checkpoint instead."
            )
        from paddlekit.export.exporter import Exporter, copying, copying_paddlex

        if self.card.kind == "paddlex":
            return Exporter(self.pipeline("cpu"), copying_paddlex(self._folder))
        return Exporter(self.pipeline("cpu"), copying(self._folder, self.card.export["file"]))


class ExportedClassifier(ExportedModel, Classifies):
    pass


class ExportedDetector(ExportedModel, Detects):
    pass


class ExportedSegmenter(ExportedModel, Segments):
    pass


_EXPORTED = {
    "classifier": ExportedClassifier,
    "detector": ExportedDetector,
    "segmenter": ExportedSegmenter,
}


def load_model(model_dir: PathLike, fixed_input_shape: Sequence[int] | None = None) -> Any:
    """Open any model folder. A checkpoint gives a model that can be trained further.

    `fixed_input_shape`, as [width, height], is the only size that its exports will then take.
    A detector's or segmenter's transforms are changed to give that size.
    """
    folder, card = open_model_folder(model_dir)
    task_for(card)
    if fixed_input_shape is not None:
        if not isinstance(fixed_input_shape, list | tuple) or len(fixed_input_shape) != 2:
            raise UsageError(
                f"fixed_input_shape must be [width, height], not {fixed_input_shape!r}."
            )
        if card.kind == "paddlex" and card.fixed_input_shape not in (None, list(fixed_input_shape)):
            raise UsageError(
                f"{folder} was exported for {card.fixed_input_shape}, and takes no other."
            )
        card.fixed_input_shape = [checks.whole_number("A side", side) for side in fixed_input_shape]
        if card.model_type != "classifier" and card.transforms:
            card.transforms = with_fixed_shape(
                card.model_type, card.transforms, card.fixed_input_shape
            )
    if card.kind == "checkpoint":
        from paddlekit.models.zoo import load_checkpoint

        return load_checkpoint(folder, card)
    model = _EXPORTED[card.model_type](folder, card)
    model.pipeline()  # a damaged file fails here, not at the first prediction
    return model
