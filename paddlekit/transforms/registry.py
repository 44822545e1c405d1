"""Transforms to and from their entries in model.yml, for each type of model."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from paddlekit.core.card import ModelCard
from paddlekit.errors import ModelError, UsageError
from paddlekit.transforms import classification, detection, detection_calls, segmentation
from paddlekit.transforms.base import Arrange, Chain, Transform, step_name
from paddlekit.utils import checks

USERS_STEP = "Custom"  # stands in model.yml for code, which is never stored


class _Family(NamedTuple):
    compose: type[Chain]
    arrange: Callable[[str, str], Arrange]  # from the name of the model's class, and the mode
    steps: Sequence[type[Transform]]
    module: str


_FAMILIES = {
    "classifier": _Family(
        classification.Compose,
        lambda class_name, mode: classification.ArrangeClassifier(mode),
        classification.STEPS,
        "paddlekit.cls.transforms",
    ),
    "detector": _Family(
        detection_calls.Compose,
        detection_calls.arrange_step,
        detection.STEPS,
        "paddlekit.det.transforms",
    ),
    "segmenter": _Family(
        segmentation.Compose,
        lambda class_name, mode: segmentation.ArrangeSegmenter(mode),
        segmentation.STEPS,
        "paddlekit.seg.transforms",
    ),
}


def _family(model_type: str) -> _Family:
    return _FAMILIES[checks.one_of("model_type", model_type, _FAMILIES)]


def describe_transforms(model_type: str, transforms: Chain) -> list[dict[str, Any]]:
    """The entries for model.yml. A user's own step is recorded by name only."""
    known = _family(model_type).steps
    return [
        {step_name(step): step.arguments()}
        if isinstance(step, Transform) and type(step) in known
        else {USERS_STEP: {"name": step_name(step)}}
        for step in transforms.transforms
        if not isinstance(step, Arrange)
    ]


def build_transforms(
    model_type: str, transforms_info: Sequence[dict[str, Any]], to_rgb: bool = True
) -> Chain:
    """A `Compose` from the `Transforms` entries of a model.yml."""
    family = _family(model_type)
    known = {step.__name__: step for step in family.steps}
    steps = []
    for entry in transforms_info:
        if not isinstance(entry, dict) or len(entry) != 1:
            raise ModelError(f"A transform's entry must be {{name: arguments}}, not {entry!r}.")
        ((name, arguments),) = entry.items()
        if name == USERS_STEP:
            raise ModelError(
                f"This model was evaluated with a step of your own ({arguments}), and model.yml "
                "stores no code. Pass the same transforms with transforms=."
            )
        try:
            steps.append(known[checks.one_of("A transform", name, known)](**(arguments or {})))
        except (TypeError, UsageError) as error:
            raise ModelError(f"The transform entry {entry!r} is wrong: {error}") from error
    chain = family.compose(steps)
    chain.to_rgb = to_rgb
    return chain


def arrange_transforms(
    model_type: str, class_name: str, transforms: Chain, mode: str = "train", input_channel: int = 3
) -> None:
    """End `transforms`, in place, with the Arrange step for this type of model and mode."""
    family = _checked_family(model_type, transforms, class_name)
    steps = [step for step in transforms.transforms if not isinstance(step, Arrange)]
    transforms.transforms = [*steps, family.arrange(class_name, mode)]
    transforms.input_channel, transforms.has_model = input_channel, True


def arranged_copy(card: ModelCard, transforms: Chain, mode: str) -> Chain:
    """As `arrange_transforms`, leaving the caller's object as it is."""
    _checked_family(card.model_type, transforms, card.model)
    duplicate = transforms.copy()
    arrange_transforms(card.model_type, card.model, duplicate, mode, card.input_channel)
    duplicate.band_order = card.band_order
    duplicate.pixels = None if mode == "train" else card.pixels
    return duplicate


def with_fixed_shape(model_type: str, entries: list[dict], shape: list[int]) -> list[dict]:
    """A detector's or segmenter's transforms, changed so that every image comes out as `shape`."""
    sizing = {"Resize", "ResizeByShort", "ResizeByLong", "Padding"}
    old = next(
        (entry["Resize"] or {} for entry in entries if "Resize" in entry), {"keep_ratio": True}
    )
    others = [entry for entry in entries if not sizing & set(entry)]
    zeros = {"im_padding_value": [0.0]} if model_type == "segmenter" else {}
    resize = {"Resize": {**old, "target_size": list(shape)}}
    return [resize, *others, {"Padding": {"target_size": list(shape), **zeros}}]


def _checked_family(model_type: str, transforms: Any, class_name: str) -> _Family:
    family = _family(model_type)
    if not isinstance(transforms, family.compose):
        raise UsageError(
            f"{class_name} needs transforms made with {family.module}.Compose([...]), "
            f"not a {type(transforms).__name__}."
        )
    return family
