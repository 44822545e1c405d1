"""The attributes that PaddleX's scripts read and set on a model, live or exported."""

import copy
from collections.abc import Sequence
from typing import Any, Generic, TypeVar

from paddlekit.errors import UsageError
from paddlekit.inference.methods import GivesResults
from paddlekit.preprocessing.base import Arrange, Chain
from paddlekit.preprocessing.transform_set import Entries, TransformSet
from paddlekit.runtime import checks

T = TypeVar("T")


class _OnCard(Generic[T]):
    """Reads a field of the card. Unlike a property, it lets a subclass assign to the same name."""

    def __init__(self, field: str) -> None:
        self._field = field

    def __set_name__(self, kind: type, name: str) -> None:
        self._name = name

    def __get__(self, model: GivesResults | None, kind: type | None = None) -> T:
        if model is None:
            return self  # type: ignore[return-value]
        own = vars(model)
        return own[self._name] if self._name in own else getattr(model.card, self._field)

    def __set__(self, model: GivesResults, value: T) -> None:
        # Without this method, `inspect` and `help` would take the attribute for a method.
        vars(model)[self._name] = value


class Attributes(GivesResults):
    model_name = _OnCard[str]("model")
    input_channel = _OnCard[int]("input_channel")
    eval_metrics = _OnCard[dict[str, Any]]("eval_metrics")

    _test_transforms: Chain | None = None
    _eval_transforms: tuple[Entries | None, Chain | None] = None, None  # with the source entries

    def _transform_set(self) -> TransformSet:
        return self.pipeline().decoder.transforms

    @property
    def labels(self) -> list[str] | None:
        return self.card.labels

    @property
    def num_classes(self) -> int:
        return self.card.num_classes

    @property
    def status(self) -> str:
        return self.card.status

    @property
    def completed_epochs(self) -> int:
        return self.card.completed_epochs

    @property
    def test_transforms(self) -> Chain | None:
        """What `predict` uses by default. Training sets it to the evaluation set's."""
        if self._test_transforms is None and self.card.transforms:
            return self.pipeline().arranged(None, "test")
        return self._test_transforms

    @test_transforms.setter
    def test_transforms(self, transforms: Chain) -> None:
        known = self._transform_set()
        self._test_transforms = known.arranged_copy(self.card, transforms, "test")
        self.card.transforms = known.describe(transforms)
        self.card.to_rgb, self.card.upright = transforms.to_rgb, transforms.upright

    @property
    def eval_transforms(self) -> Chain | None:
        """A copy of `test_transforms`, for a dataset. It is made again when those are replaced."""
        entries, chain = self._eval_transforms
        if entries is not self.card.transforms:
            if (chain := copy.deepcopy(self.test_transforms)) is not None:
                chain.transforms = [s for s in chain.transforms if not isinstance(s, Arrange)]
            self.eval_transforms = chain
        return chain

    @eval_transforms.setter
    def eval_transforms(self, transforms: Chain | None) -> None:
        self._eval_transforms = self.card.transforms, transforms

    @property
    def fixed_input_shape(self) -> list[int] | None:
        """The only [width, height] that the model takes. Setting it changes no transform."""
        return self.card.fixed_input_shape

    @fixed_input_shape.setter
    def fixed_input_shape(self, shape: Sequence[int] | None) -> None:
        self._fix_shape(None if shape is None else checks.size_pair("fixed_input_shape", shape))

    def _fix_shape(self, shape: list[int] | None) -> None:
        if self.card.kind != "checkpoint" and self.fixed_input_shape not in (None, shape):
            raise UsageError(
                f"This export takes only {self.fixed_input_shape}. For another shape, export its "
                "checkpoint again."
            )
        self.card.fixed_input_shape = shape

    def _replace_argument(self, name: str, value: object) -> None:
        """Change a stored argument of the constructor, from which `load_model` builds the model."""
        if name in self.card.init_params:  # a subclass's constructor may lack it
            self.card.init_params[name] = value

    def get_model_info(self) -> dict[str, Any]:
        """What model.yml would hold."""
        return self.card.to_dict()
