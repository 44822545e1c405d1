"""What `load_model` gives for an export."""

import copy
from dataclasses import replace
from pathlib import Path
from typing import NoReturn

from paddlekit.errors import UsageError
from paddlekit.export.exporter import Exporter, copying, copying_paddlex
from paddlekit.export.methods import Exports
from paddlekit.inference.decoder import Decoder
from paddlekit.inference.export_graph import graph_for
from paddlekit.inference.pipeline import Pipeline
from paddlekit.inference.runners import RunnerOptions, open_runner
from paddlekit.paddlex.attributes import Attributes
from paddlekit.stored import checksums
from paddlekit.stored.card import ModelCard


class ExportedModel(Exports, Attributes):
    """An export that predicts and evaluates as the trained model does."""

    def __init__(self, folder: Path, decoder: Decoder) -> None:
        self.card, self._folder = decoder.card, folder.absolute()
        self.model_type, self._decoder = self.card.model_type, decoder
        self._pipelines: dict[str, Pipeline] = {}

    def __reduce__(self) -> tuple[object, ...]:
        state = {"_test_transforms": self._test_transforms}
        return type(self), (self._folder, self._decoder), state

    def pipeline(self, device: str | None = None) -> Pipeline:
        device = device or "auto"
        if device not in self._pipelines:
            options = RunnerOptions.on(device)
            self._pipelines[device] = Pipeline(
                self._decoder, open_runner(self._folder, self.card, options)
            )
        return replace(self._pipelines[device], default_transforms=self._test_transforms)

    def train(self, *arguments: object, **keywords: object) -> NoReturn:
        raise UsageError(
            f"{self._folder} is an export. To train, load a checkpoint like best_model."
        )

    def write_float_onnx(self, folder: Path) -> ModelCard:
        if self.card.kind != "onnx":
            return super().write_float_onnx(folder)
        folder.mkdir()
        name = self.card.export["file"]
        checksums.copy_verified(self._folder / name, folder / name)
        return copy.deepcopy(self.card)

    def exporter(self) -> Exporter:
        if self.card.kind == "onnx":
            raise UsageError(
                f"{self._folder} is an ONNX export. Export from its checkpoint instead."
            )
        if self.card.kind == "paddlex":
            converts = graph_for(self._decoder).paddlex_export_converts
            return Exporter(self.pipeline("cpu"), copying_paddlex(self._folder, converts))
        return Exporter(self.pipeline("cpu"), copying(self._folder, self.card.export["file"]))
