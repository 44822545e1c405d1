"""The step from a network's outputs to a Result, which each task defines."""

import copy
import functools
import importlib.util
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Generic, Literal, NamedTuple, TypeVar

import numpy as np
from typing_extensions import Self

from paddlekit.data.loading.dataset import Dataset
from paddlekit.errors import ModelError
from paddlekit.inference.logits import log_of
from paddlekit.inference.result import Result, paddlex_entries
from paddlekit.io.maps.geo import Coverage
from paddlekit.preprocessing.base import Chain
from paddlekit.preprocessing.transform_set import TransformSet
from paddlekit.stored.card import ModelCard
from paddlekit.stored.windows import Windows
from paddlekit.structures.fields import Field
from paddlekit.structures.sample import Instances, Sample, stack_images

Outputs = list[np.ndarray]  # the network's outputs, for a batch or for one image
Runner = Callable[..., Outputs]  # takes NCHW images; another tool's detector also their sizes
Threshold = float | Literal["model"] | None

USUAL_THRESHOLD = 0.5  # for a model that was never evaluated


class Tiles(NamedTuple):
    """How to cut an image. `tile` and `margin` are (width, height)."""

    tile: np.ndarray
    margin: np.ndarray
    batch_size: int
    run: Callable[[list[np.ndarray]], list[tuple[Outputs, Sample]]]
    windows: Windows | None = None
    """The model's own windows, if the image is cut into those."""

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


def doubt_about(scores: np.ndarray, thresholds: np.ndarray) -> float:
    """About how many of the scores lie near their thresholds."""
    least = thresholds.clip(0.01, 0.99)
    return float(np.square(np.minimum(scores / least, (1 - scores) / (1 - least))).sum())


class Decoder:
    """Turns one kind of network output into a Result, for the model whose card it holds.

    A task has a subclass for each kind of output that its networks or its exports give.
    """

    model_type: ClassVar[str]
    task_name: ClassVar[str]
    decoding: ClassVar[str | None] = None
    """model.yml's name for outputs that are not the usual ones of that `model_type`."""
    transforms: ClassVar[TransformSet]
    output_names: ClassVar[Sequence[str]]
    first_class: ClassVar[int] = 0
    """The id of a dataset's first class. It is 1 where the model counts the background."""
    takes_one_image: ClassVar[bool] = False
    chooses_candidates: ClassVar[bool] = False
    """Whether the network selects rows, so that their number varies with rounding."""
    gives_maps: ClassVar[bool] = False
    """Whether the outputs are as large as the image."""
    labels_whole_images: ClassVar[bool] = False
    """Whether a label holds for the image however that is scaled or flipped."""

    def __init__(self, card: ModelCard) -> None:
        self.card = card
        self._wanted: Threshold = None
        self._run: Callable[[list[Sample]], list[Outputs]] | None = None

    @classmethod
    def reads(cls, card: ModelCard) -> bool:
        return (card.model_type, card.decoding) == (cls.model_type, cls.decoding)

    @classmethod
    def complete_paddlex_card(cls, card: ModelCard) -> None:
        """Add what PaddleX 1.3 knew from the model's class, and so did not store."""

    @property
    def fields(self) -> Sequence[Field]:
        """The fields that the rows of its results have, besides a class, a score and a box."""
        return ()

    @functools.cached_property
    def names(self) -> np.ndarray:
        return np.array(self.card.class_names, dtype=object)

    @property
    def dataset_labels(self) -> list[str] | None:
        """The labels as a dataset has them, without a background."""
        return None if self.card.labels is None else self.card.labels[self.first_class :]

    def learn_labels(self, labels: Sequence[str]) -> None:
        self.card.labels = ["background"] * self.first_class + list(labels)

    def learn_data(self, dataset: Dataset) -> None:
        """Record in the card what prediction needs to know of the training set."""

    def own_transforms(self, given: Chain | None) -> Chain | None:
        """The transforms to use in place of the card's, if any. `given` are the caller's."""
        return given

    def asked(
        self, score_threshold: Threshold, run: Callable[[list[Sample]], list[Outputs]]
    ) -> Self:
        """A copy for one request, which will `select` by this threshold.

        The copy may call `run` to put further samples through the network, such as parts of a
        crowd.
        """
        own = copy.copy(self)
        own._wanted, own._run = score_threshold, run
        return own

    def run(self, runner: Runner, samples: list[Sample]) -> Outputs:
        return runner(stack_images(samples))

    def logits(self, outputs: Outputs) -> np.ndarray:
        """What a batch's outputs were before their last activation, for a student to learn."""
        return log_of(outputs[-1])

    def result(self, outputs: Outputs, sample: Sample, score_map: bool = False) -> Result:
        """One image's result with all its rows. A segmenter adds its `score_map` if asked."""
        raise NotImplementedError

    def within_data(self, result: Result, coverage: Coverage) -> Result:
        """Removes what lies where a raster has no data. A raster with none at all has no rows."""
        return result[:0] if coverage.is_empty() else result

    def own_thresholds(self) -> np.ndarray:
        """The least score at which the model reports a class, for each class id."""
        card, count = self.card, self.card.num_classes - self.first_class
        common = USUAL_THRESHOLD if card.score_threshold is None else card.score_threshold
        own = card.class_thresholds or [common] * count
        if len(own) != count:
            raise ModelError(f"model.yml has {len(own)} class_thresholds for {count} classes.")
        return np.array([common] * self.first_class + own)

    @property
    def least_score(self) -> float:
        """Rows under this score are never given, whatever the threshold."""
        return 0.0

    def select(self, result: Result, topk: int, score_threshold: Threshold) -> Result:
        """The rows that were asked for. `topk` is for classifiers."""
        if score_threshold is None or result.scores is None:
            return result
        if score_threshold == "model":
            return result[result.scores >= self.own_thresholds()[result.class_ids]]
        return result[result.scores >= np.float64(score_threshold)]

    def doubt(self, result: Result) -> float:
        """How unsure an unselected result is: about how many rows lie near their threshold."""
        assert result.scores is not None
        return doubt_about(result.scores, self.own_thresholds()[result.class_ids])

    def to_paddlex(self, result: Result) -> Any:
        """What PaddleX's `predict` gives."""
        return paddlex_entries(result)

    def prepared(self, dataset: Dataset) -> Dataset:
        """Gives `dataset`, or a copy of it that yields the targets which this task needs."""
        return dataset

    @classmethod
    def lacking_in(cls, other: type["Decoder"]) -> str | None:
        """Names anything that this kind of model can't learn from the `other` kind of teacher."""
        return None

    def with_card(self, card: ModelCard) -> Self:
        return type(self)(card)


class TiledDecoding:
    """A Decoder that inherits this can also predict a large image tile by tile."""

    @property
    def takes_tiles(self) -> bool:
        """Whether this very model can, which may depend on how it was trained."""
        return True

    def result_of_tiles(self, image: np.ndarray, tiles: Tiles, score_map: bool) -> Result:
        raise NotImplementedError

    def result_at_own_scale(
        self, outputs: Outputs, sample: Sample, scene: LargeImage, score_map: bool
    ) -> tuple[Result, Tiles | None]:
        """Chooses between the whole image's `outputs` and tiles, and gives any tiles it used."""
        raise NotImplementedError


class ObjectDecoding(TiledDecoding):
    """A Decoder that inherits this finds objects, which can be tracked and taught to a student."""

    def as_labels(self, outputs: Outputs, sample: Sample) -> Instances:
        """The objects that pass the model's thresholds, in the form of a dataset's labels."""
        raise NotImplementedError


@functools.cache
def _import_sibling(module: str, name: str) -> None:
    package = module.rpartition(".")[0]
    if package and importlib.util.find_spec(f"{package}.{name}"):
        importlib.import_module(f"{package}.{name}")


SomeDecoder = TypeVar("SomeDecoder", bound=Decoder)


class Companion(Generic[SomeDecoder]):
    """The base of evaluators and graphs, which work with a decoder and are found from its class.

    `class BoxEvaluator(Evaluator[Detection, ...], of=Detection)` serves `Detection` and its
    subclasses. It lies beside that decoder, in a module that is imported when first needed.
    """

    _module: ClassVar[str]
    _declared: ClassVar[dict[tuple[str, type], type]] = {}

    def __init_subclass__(cls, of: type[Decoder] | None = None) -> None:
        super().__init_subclass__()
        if of is not None:
            cls._declared[cls._module, of] = cls

    def __init__(self, decoder: SomeDecoder) -> None:
        self.decoder, self.card = decoder, decoder.card

    @classmethod
    def class_for(cls, decoder_class: type[Decoder]) -> type[Self]:
        for base in decoder_class.__mro__:
            _import_sibling(base.__module__, cls._module)
            if (cls._module, base) in cls._declared:
                return cls._declared[cls._module, base]
        raise TypeError(
            f"{decoder_class.__name__} has no {cls.__name__}. Declare one with "
            f"of={decoder_class.__name__}, in a {cls._module}.py beside it."
        )
