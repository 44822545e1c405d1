"""What a task must say about its networks' outputs, to predict, score and export with them."""

import copy
import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np
from typing_extensions import Self

from paddlekit.data.loading.dataset import Dataset
from paddlekit.errors import ModelError, UsageError
from paddlekit.inference.result import Result
from paddlekit.io.maps.geo import Coverage
from paddlekit.onnx_builder import Value
from paddlekit.preprocessing.base import Chain
from paddlekit.preprocessing.graph_picture import GraphPicture
from paddlekit.preprocessing.transform_set import TransformSet
from paddlekit.stored.card import ModelCard
from paddlekit.structures.sample import Sample, stack_images

Outputs = list[np.ndarray]  # the network's outputs, for a batch or for one image
Runner = Callable[..., Outputs]  # takes NCHW images; one of PaddleX's detectors also their sizes
Scored = tuple[int, Any]  # a sample's index, and what `to_score` gave for it
Scores = tuple[dict[str, Any], dict[str, Any]]  # PaddleX's metrics, and the details
Threshold = float | Literal["model"] | None

_USUAL_THRESHOLD = 0.5  # for a model that was never evaluated
_SCORE_FLOOR = 1e-3  # runtimes approximate the sigmoid, so lower scores can't be compared by ratio


class Metric(NamedTuple):
    """A score that rises with a model's quality, up to `best`."""

    name: str
    best: float = 1.0


class Tiles(NamedTuple):
    """How to cut an image. `tile` and `margin` are (width, height)."""

    tile: np.ndarray
    margin: np.ndarray
    batch_size: int
    run: Callable[[list[np.ndarray]], list[tuple[Outputs, Sample]]]

    @property
    def window(self) -> np.ndarray:
        """The size of a tile with its margins."""
        return self.tile + 2 * self.margin


class LargeImage(NamedTuple):
    """An image that is far larger than the training images, and the tiles that might suit it."""

    size: tuple[int, int]
    pixels: Callable[[], np.ndarray]
    """Decodes it, on the first call."""
    tilings: list[Tiles]
    """The largest tiles first."""


class Decoder:
    """One kind of network output, with one model's card. A task has at least one subclass."""

    model_type: ClassVar[str]
    task_name: ClassVar[str]
    decoding: ClassVar[str | None] = None
    """model.yml's name for outputs that are not the usual ones of that `model_type`."""
    transforms: ClassVar[TransformSet]
    metrics: ClassVar[Sequence[Metric]]
    """Of those that an evaluation gives, the first picks the best model, and int8 guards all."""
    output_names: ClassVar[Sequence[str]]
    first_class: ClassVar[int] = 0
    """The id of a dataset's first class. It is 1 where the model counts the background."""
    takes_one_image: ClassVar[bool] = False
    chooses_candidates: ClassVar[bool] = False
    """Whether the graph selects rows, so that their number varies with rounding."""
    gives_maps: ClassVar[bool] = False
    """Whether the outputs are as large as the image."""
    can_tile: ClassVar[bool] = False
    finds_objects: ClassVar[bool] = False
    """Whether each row is one thing with a box, which can be tracked."""
    has_thresholds: ClassVar[bool] = False
    """Whether a row counts only from its class's least score."""
    outputs_differ_by_family: ClassVar[bool] = False
    """Whether raw outputs compare only between models that were built alike."""
    labels_whole_images: ClassVar[bool] = False
    """Whether a label holds for the image however that is scaled or flipped."""
    needs_exact_last_layer: ClassVar[bool] = False
    """Whether int8 leaves it in float, however large it is."""
    paddlex_export_converts: ClassVar[bool] = False
    """Whether paddle2onnx can translate what PaddleX 1.3 exported for this task."""

    def __init__(self, card: ModelCard) -> None:
        self.card = card
        self._wanted: Threshold = None
        self._run: Callable[[list[Sample]], list[Outputs]] | None = None

    # Cards.

    @classmethod
    def reads(cls, card: ModelCard) -> bool:
        return (card.model_type, card.decoding) == (cls.model_type, cls.decoding)

    @classmethod
    def complete_paddlex_card(cls, card: ModelCard) -> None:
        """Add what PaddleX 1.3 knew from the model's class, and so did not store."""

    @functools.cached_property
    def names(self) -> np.ndarray:
        return np.array(self.card.class_names, dtype=object)

    @property
    def dataset_labels(self) -> list[str] | None:
        """The labels as a dataset has them, without a background."""
        return None if self.card.labels is None else self.card.labels[self.first_class :]

    def learn_labels(self, labels: Sequence[str]) -> None:
        self.card.labels = ["background"] * self.first_class + list(labels)

    def learn_data(self, dataset: Any) -> None:
        """Record in the card what prediction needs to know of the training set."""

    # Prediction.

    @property
    def capacity(self) -> int | None:
        """About how many objects one run of the graph can give, if there is a limit."""
        return None

    def own_transforms(self, given: Chain | None) -> Chain | None:
        """Those that hold in place of the card's. `given` are the caller's."""
        return given

    def asked(
        self, score_threshold: Threshold, run: Callable[[list[Sample]], list[Outputs]]
    ) -> Self:
        """One for a caller who will `select` by that threshold, and who can `run` more samples."""
        own = copy.copy(self)
        own._wanted, own._run = score_threshold, run
        return own

    def run(self, runner: Runner, samples: list[Sample]) -> Outputs:
        return runner(stack_images(samples))

    def result(self, outputs: Outputs, sample: Sample, score_map: bool = False) -> Result:
        """All that the outputs say of one image. `score_map` is for tasks that have one."""
        raise NotImplementedError

    def result_of_tiles(self, image: np.ndarray, tiles: Tiles, score_map: bool) -> Result:
        """For a task that `can_tile`."""
        raise NotImplementedError

    def result_at_own_scale(
        self, outputs: Outputs, sample: Sample, scene: LargeImage, score_map: bool
    ) -> tuple[Result, Tiles | None]:
        """For a task that `can_tile`: from the whole image's `outputs`, or else from tiles."""
        raise NotImplementedError

    def within_data(self, result: Result, coverage: Coverage) -> Result:
        """Without what lies where the image has no data. An image with none at all has no rows."""
        return result[:0] if coverage.is_empty() else result

    def own_thresholds(self) -> np.ndarray:
        """For each class id, the score from which the model means it."""
        card, count = self.card, self.card.num_classes - self.first_class
        common = _USUAL_THRESHOLD if card.score_threshold is None else card.score_threshold
        own = card.class_thresholds or [common] * count
        if len(own) != count:
            raise ModelError(f"model.yml has {len(own)} class_thresholds for {count} classes.")
        return np.array([common] * self.first_class + own)

    def select(self, result: Result, topk: int, score_threshold: Threshold) -> Result:
        """The rows that were asked for. `topk` is for classifiers."""
        if score_threshold is None or result.scores is None:
            return result
        if score_threshold == "model":
            return result[result.scores >= self.own_thresholds()[result.class_ids]]
        return result[result.scores >= np.float64(score_threshold)]

    def doubt(self, result: Result) -> float:
        """How unsure an unselected result is: about how many rows lie near their threshold."""
        scores, least = result.scores, self.own_thresholds()[result.class_ids].clip(0.01, 0.99)
        return float(np.square(np.minimum(scores / least, (1 - scores) / (1 - least))).sum())

    def to_paddlex(self, result: Result) -> Any:
        """What PaddleX's `predict` gives."""
        return result.to_json()

    # Evaluation.

    def prepared(self, dataset: Any) -> Dataset:
        """`dataset`, or a copy that gives the targets which this task needs."""
        return dataset

    def to_score(self, outputs: Outputs, sample: Sample) -> Any:
        """What `summarise` needs of one image. Small, and made of plain data and arrays."""
        raise NotImplementedError

    def result_to_score(self, result: Result, sample: Sample) -> Any:
        """Unless the task `labels_whole_images`: the same, from an unselected result."""
        raise NotImplementedError

    def summarise(self, dataset: Any, scored: list[Scored], metric: str | None = None) -> Scores:
        """The details may suggest a `score_threshold` and `class_thresholds` for the card."""
        raise NotImplementedError

    @classmethod
    def metrics_in(cls, scores: Mapping[str, object]) -> list[Metric]:
        return [metric for metric in cls.metrics if metric.name in scores]

    @classmethod
    def main_score(cls, scores: Mapping[str, float]) -> tuple[str, float]:
        name = cls.metrics_in(scores)[0].name
        return name, scores[name]

    # Teaching.

    def as_targets(self, outputs: Outputs, sample: Sample) -> dict[str, Any]:
        """Where `outputs_differ_by_family`: what it found, as the fields of a labelled Sample."""
        raise NotImplementedError

    @classmethod
    def lacking_in(cls, other: type["Decoder"]) -> str | None:
        """What a model of this kind can't learn from one of the `other`, of the same model_type."""
        return None

    # Export.

    def mismatch(self, expected: Outputs, actual: Outputs) -> str | None:
        """How two runners' outputs of equal shapes differ, if by more than rounding."""
        raise NotImplementedError

    def comparable(self, expected: Outputs, actual: Outputs) -> tuple[Outputs, Outputs]:
        """The parts of two networks' outputs that can be subtracted."""
        return expected, actual

    def drift(self, before: Mapping[str, Any], after: Mapping[str, Any]) -> float:
        """The points of harm that two evaluations' details show, and their metrics may not."""
        return 0.0

    def finish(self, outputs: list[Value], picture: GraphPicture) -> dict[str, Value]:
        """`result` and `select` as a graph's operators, from one image's outputs."""
        raise NotImplementedError

    def finished(self) -> "Decoder":
        """The one that reads what `finish` gives."""
        raise UsageError(f"This {self.card.model} has no end-to-end form. Export it without.")

    def without_thresholds(self) -> ModelCard:
        """A card with which any image gives some rows."""
        return replace(self.card, score_threshold=0.0, class_thresholds=None)

    def differs_from(self, expected: Result, actual: Result) -> str | None:
        """How two results from the same raw outputs differ, if by more than rounding."""
        is_alike = len(expected) == len(actual) and np.allclose(expected.scores, actual.scores)
        return (
            None if is_alike and (expected.class_ids == actual.class_ids).all() else "other scores"
        )

    def with_card(self, card: ModelCard) -> Self:
        return type(self)(card)


def score_mismatch(expected: np.ndarray, actual: np.ndarray) -> str | None:
    # Every score is compared, so an image without objects still proves the whole network.
    wanted, got = (np.log(out.astype(np.float64) + _SCORE_FLOOR) for out in (expected, actual))
    if (error := np.abs(wanted - got).max()) <= 1e-3 * np.ptp(wanted) + 5e-4:
        return None
    return f"log-scores that are off by {error:.2g}"
