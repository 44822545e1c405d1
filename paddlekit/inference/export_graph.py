"""How a task's exports are checked, and how its decoder's work is written as ONNX operators."""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar

import numpy as np

from paddlekit.errors import UsageError
from paddlekit.inference.decoder import Companion, Decoder, Outputs, SomeDecoder
from paddlekit.inference.end_to_end import Tiling
from paddlekit.inference.graph_windows import Look
from paddlekit.inference.result import Result
from paddlekit.inference.scales import usual_images
from paddlekit.onnx_builder import Value
from paddlekit.preprocessing.graph_picture import GraphPicture
from paddlekit.stored.card import ModelCard

_SCORE_FLOOR = 1e-3  # runtimes approximate the sigmoid, so lower scores can't be compared by ratio


class ExportGraph(Companion[SomeDecoder]):
    """Every task defines `output_mismatch`. An end-to-end export also needs `results`."""

    _module = "graph"
    needs_exact_last_layer: ClassVar[bool] = False
    """Whether int8 leaves the network's last layer in float, however large that is."""
    paddlex_export_converts: ClassVar[bool] = False
    """Whether paddle2onnx can translate what PaddleX 1.3 exported for this task."""
    has_thresholds: ClassVar[bool] = False
    """Whether the model's thresholds choose its results, so that an ONNX file must state them."""
    finds_scale: ClassVar[bool] = False
    """Whether `photo_results` can use tiles that the model was not trained on, and choose them."""
    end_to_end_class: ClassVar[type[Decoder] | None] = None
    """The decoder that reads what `results` gives."""

    def output_mismatch(self, expected: Outputs, actual: Outputs) -> str | None:
        """Says how two runners' outputs for a batch differ, if by more than rounding."""
        raise NotImplementedError

    def comparable(self, expected: Outputs, actual: Outputs) -> tuple[Outputs, Outputs]:
        """The parts of two networks' outputs that can be subtracted from each other."""
        return expected, actual

    def metadata(self) -> dict[str, str]:
        """What an ONNX file tells other programs, besides its task, model and labels."""
        facts = {"tile": str(side)} if (side := self.card.recipe.get("tile")) else {}
        if self.has_thresholds:
            facts["thresholds"] = json.dumps(self.decoder.own_thresholds().tolist())
        return facts

    def results(self, outputs: list[Value], picture: GraphPicture) -> dict[str, Value]:
        """The decoder's `result` and `select` as operators, from one image's outputs.

        The keys are the `output_names` of the `end_to_end_class`, in their order.
        """
        raise NotImplementedError

    @property
    def tiling(self) -> Tiling:
        """When an end-to-end export cuts a photo into windows."""
        if self.card.recipe.get("tile"):
            return "always"
        return "when_large" if self.finds_scale and usual_images(self.card) else "never"

    def photo_results(self, photo: Value, look: Look) -> dict[str, Value]:
        """The `results` for a whole photo. A task that has a `tiling` overrides this.

        Unless `is_tiling_on`, it must give what `results` gives.
        """
        return self.results(*look(photo))

    def end_to_end_names(self) -> Sequence[str]:
        """The keys of `photo_results`."""
        return self.end_to_end_decoder().output_names

    def end_to_end_decoder(self) -> Decoder:
        if self.end_to_end_class is None:
            raise UsageError(f"This {self.card.model} has no end-to-end form. Export it without.")
        return self.end_to_end_class(self.card)

    def output_shapes(self) -> dict[str, tuple[int | str, ...]]:
        """The shape of each of the `results` that is not a plain vector."""
        return {field.name: ("count", *field.shape) for field in self.decoder.fields}

    def export_notes(self) -> dict[str, bool]:
        """What an end-to-end export adds to `export` in its model.yml."""
        return {}

    def without_thresholds(self) -> ModelCard:
        """A card with which any image gives some rows, so that there is something to compare."""
        return replace(self.card, score_threshold=0.0, class_thresholds=None)

    def with_one_look(self) -> ModelCard:
        """The card of an end-to-end export, changed so that no window is looked at again."""
        return self.card

    def result_mismatch(self, expected: Result, actual: Result) -> str | None:
        """Says how two results from the same raw outputs differ, if by more than rounding."""
        assert expected.scores is not None and actual.scores is not None
        is_alike = np.array_equal(expected.class_ids, actual.class_ids)
        return None if is_alike and np.allclose(expected.scores, actual.scores) else "other scores"


def graph_for(decoder: Decoder) -> ExportGraph[Decoder]:
    return ExportGraph[Decoder].class_for(type(decoder))(decoder)


def score_mismatch(expected: np.ndarray, actual: np.ndarray) -> str | None:
    # Every score is compared, so an image without objects still proves the whole network.
    wanted, got = (np.log(out.astype(np.float64) + _SCORE_FLOOR) for out in (expected, actual))
    if (error := np.abs(wanted - got).max()) <= 1e-3 * np.ptp(wanted) + 5e-4:
        return None
    return f"log-scores that are off by {error:.2g}"
