"""PaddleX 2's `Compose`, which serves every task, and its translation to each task's own."""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from paddlekit.data.loading.dataset import Dataset
from paddlekit.errors import UsageError
from paddlekit.inference.decoder import Decoder
from paddlekit.paddlex.v2 import operators, samples
from paddlekit.paddlex.v2.operators import Arrange, Operator, Transform, Use
from paddlekit.paddlex.v2.samples import Record
from paddlekit.preprocessing import base, shared
from paddlekit.preprocessing.base import Chain, Step
from paddlekit.preprocessing.choices import RandomBatchChoice, RandomChoice
from paddlekit.preprocessing.foreign import ExactPad
from paddlekit.runtime import checks
from paddlekit.stored.card import ModelCard
from paddlekit.tasks.cls.decoder import Classification
from paddlekit.tasks.det.decoder import Detection
from paddlekit.tasks.seg.decoder import Segmentation

_PADDED_MODELS, _STRIDE = ("FasterRCNN", "MaskRCNN", "PicoDet", "PicoDetV1"), 32
_PARTS = ("apply_im", "apply_mask", "apply_bbox", "apply_segm")


class Compose(Transform):
    """Decode an image to RGB, and run `transforms` on it and its labels in order.

    A step of your own takes and returns a dictionary with the `image`, and its `label`, `mask`,
    or `gt_bbox` and `gt_class`. A direct call takes such a dictionary too.
    """

    def __init__(self, transforms: Sequence[Callable[..., Any]]) -> None:
        self.transforms = Chain(transforms).transforms
        self.arrange_outputs: Arrange | None = None

    def apply(self, sample: Record) -> Any:
        task = BOXES if "gt_bbox" in sample else LABEL_MAPS if "mask" in sample else CLASSES
        chain: Any = task.chain(self)
        last = self.arrange_outputs or self.transforms[-1]
        return last.apply(chain(sample)) if isinstance(last, Arrange) else chain(sample)

    def __repr__(self) -> str:
        return f"Compose({self.transforms!r})"


Transforms = Compose | Chain


def _is_built_in(step: object) -> bool:
    """Whether its `steps` do all that it does, which a subclass's own methods would not."""
    if not isinstance(step, Operator):
        return False
    kind = type(step)
    if own := [name for name in _PARTS if getattr(kind, name) is not getattr(Transform, name)]:
        raise UsageError(
            f"{kind.__name__} overrides {own[0]}, which the built-in transforms don't call here. "
            "Override apply(sample), or subclass Transform."
        )
    return {kind.apply.__module__, kind.__call__.__module__} == {operators.__name__}


@dataclass(frozen=True)
class Task:
    """One of PaddleX 2's three kinds of model, as far as its transforms go."""

    decoder: type[Decoder]
    chain_class: type[Chain]
    arrange: type[Arrange]
    has_boxes: bool = False

    @property
    def model_type(self) -> str:
        return self.decoder.model_type

    def chain(self, transforms: Transforms | None) -> Chain:
        """The task's own `Compose` for those transforms. With None, it only normalises."""
        if isinstance(transforms, Chain):
            return transforms
        transforms = Compose([operators.Normalize()]) if transforms is None else transforms
        if not isinstance(transforms, Compose):
            raise UsageError(f"transforms must be a Compose([...]), not {transforms!r}.")
        normalize = type(self.decoder.transforms.normalize())
        assert issubclass(normalize, shared.Normalize)
        steps: list[Step] = []
        for given in transforms.transforms:
            is_ours = isinstance(given, Operator) and _is_built_in(given)
            steps += given.steps(Use(normalize, self.has_boxes)) if is_ours else [given]  # type: ignore[union-attr]
        steps.sort(key=lambda step: not isinstance(step, base.Mixing))  # PaddleX 2 mixes first.
        chain = self.chain_class(steps or [base.Arrange("test")])
        chain.to_rgb = all(
            s.to_rgb for s in transforms.transforms if isinstance(s, operators.Decode)
        )
        return chain

    def taking_records(self, stored: Chain) -> Chain:
        """A copy of a model's stored transforms that is called in PaddleX 2's way."""
        chain = self.chain_class(stored.transforms, upright=stored.upright)
        chain.to_rgb = stored.to_rgb
        return chain

    def for_prediction(self, transforms: Transforms, card: ModelCard) -> Chain:
        chain = self.chain(transforms)
        if any(isinstance(step, RandomChoice | RandomBatchChoice) for step in chain.transforms):
            raise UsageError(
                "Transforms for evaluation or prediction can't draw a size or an interpolation at "
                "random. Use Resize or ResizeByShort, with an interp such as 'CUBIC'."
            )
        return self._padded(chain, card, ExactPad(multiple=_STRIDE))

    def for_scoring(self, dataset: Dataset, card: ModelCard) -> Dataset:
        return self._changed(dataset, lambda chain: self.for_prediction(chain, card))

    def for_training(self, dataset: Dataset, card: ModelCard) -> Dataset:
        last = RandomBatchChoice([ExactPad(multiple=_STRIDE)])
        return self._changed(dataset, lambda chain: self._padded(chain, card, last))

    def _changed(self, dataset: Dataset, change: Callable[[Chain], Chain]) -> Dataset:
        """Anything but a dataset with PaddleX 2's transforms is left for the engine to judge."""
        transforms = getattr(dataset, "transforms", None)
        if not isinstance(transforms, Compose | self.chain_class):
            return dataset
        changed = copy.copy(dataset)
        changed.transforms = change(self.chain(transforms))
        return changed

    def _padded(self, chain: Chain, card: ModelCard, padding: base.Transform) -> Chain:
        """PaddleX 2 pads the batches of some detectors itself, outside their transforms."""
        is_padded = card.model in _PADDED_MODELS and card.init_params.get("with_fpn", True)
        if not is_padded or repr(padding) in map(repr, chain.transforms[-2:]):
            return chain
        padded = chain.copy()
        padded.transforms.append(padding)
        return padded


CLASSES = Task(Classification, samples.ClassifierChain, operators.ArrangeClassifier)
BOXES = Task(Detection, samples.DetectorChain, operators.ArrangeDetector, has_boxes=True)
LABEL_MAPS = Task(Segmentation, samples.SegmenterChain, operators.ArrangeSegmenter)
_BY_MODEL_TYPE = {task.model_type: task for task in (CLASSES, BOXES, LABEL_MAPS)}


def arrange_transforms(model_type: str, transforms: Compose, mode: str = "train") -> None:
    """Make a direct call of `transforms` return what that type of model takes in that mode."""
    task = _BY_MODEL_TYPE[checks.one_of("model_type", model_type, _BY_MODEL_TYPE)]
    transforms.arrange_outputs = task.arrange(mode)


def build_transforms(transforms_info: Sequence[Mapping[str, Mapping[str, Any]]]) -> Compose:
    """Build a `Compose` from a list of {name: arguments}, as PaddleX 2's model.yml has it."""
    known = {
        name: kind
        for name, kind in vars(operators).items()
        if isinstance(kind, type) and issubclass(kind, Operator)
    }
    entries = (pair for entry in transforms_info for pair in entry.items())
    return Compose([known[checks.one_of("A transform", n, known)](**own) for n, own in entries])
