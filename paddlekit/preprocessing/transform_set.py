"""A task's transforms, and their entries in model.yml."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from paddlekit.errors import ModelError, UsageError
from paddlekit.preprocessing import foreign
from paddlekit.preprocessing.base import Arrange, Chain, Transform, step_name
from paddlekit.runtime import checks
from paddlekit.stored.card import ModelCard
from paddlekit.stored.pixels import EIGHT_BITS

USERS_STEP = "Custom"  # stands in model.yml for code, which is never stored

Entries = list[dict[str, Any]]


@dataclass(frozen=True)
class TransformSet:
    compose: type[Chain]
    arrange_step: Callable[[str, str], Arrange]  # from the model's class name, and the mode
    steps: Sequence[type[Transform]]
    module: str  # where users find them
    normalize: Callable[[], Transform]
    resizing_to: Callable[[Entries, list[int]], Entries] | None = None
    """Changes entries so that every image comes out as [width, height]."""

    def plain(self) -> Chain:
        """Return transforms that only normalise."""
        return self.compose([self.normalize()])

    def describe(self, transforms: Chain) -> Entries:
        """Return the entries for model.yml. A user's own step is recorded by name only."""
        return [
            {step_name(step): step.arguments()}
            if isinstance(step, Transform) and type(step) in (*self.steps, *foreign.STEPS)
            else {USERS_STEP: {"name": step_name(step)}}
            for step in transforms.transforms
            if not isinstance(step, Arrange)
        ]

    def build(self, entries: Entries, to_rgb: bool) -> Chain:
        known, steps = {step.__name__: step for step in (*self.steps, *foreign.STEPS)}, []
        for entry in entries:
            if not isinstance(entry, dict) or len(entry) != 1:
                raise ModelError(f"A transform's entry must be {{name: arguments}}, not {entry!r}.")
            ((name, arguments),) = entry.items()
            if name == USERS_STEP:
                raise ModelError(
                    f"This model was evaluated with a step of your own ({arguments}), and "
                    "model.yml stores no code. Pass the same transforms with transforms=."
                )
            try:
                steps.append(known[checks.one_of("A transform", name, known)](**(arguments or {})))
            except (TypeError, UsageError) as error:
                raise ModelError(f"The transform entry {entry!r} is wrong: {error}") from error
        chain = self.compose(steps)
        chain.to_rgb = to_rgb
        return chain

    def arrange(self, class_name: str, transforms: Chain, mode: str, input_channel: int) -> None:
        """End `transforms`, in place, with the Arrange step for this model and mode."""
        self._check(transforms, class_name)
        steps = [step for step in transforms.transforms if not isinstance(step, Arrange)]
        transforms.transforms = [*steps, self.arrange_step(class_name, mode)]
        transforms.input_channel, transforms.has_model = input_channel, True

    def arranged_copy(self, card: ModelCard, transforms: Chain, mode: str) -> Chain:
        """Return an arranged copy of `transforms` that reads images as the card's model does."""
        self._check(transforms, card.model)
        duplicate = transforms.copy()
        self.arrange(card.model, duplicate, mode, card.input_channel)
        duplicate.band_order, duplicate.pair = card.band_order, tuple(card.pair or ())
        duplicate.pixels, duplicate.is_for_training = card.pixels, mode == "train"
        # Published models and PaddleX's don't record their pixels. Those of photos are 8-bit.
        takes_photos = card.transforms and card.input_channel == 3 and duplicate.expects_8_bits()
        if card.pixels is None and takes_photos and mode != "train":
            duplicate.pixels = EIGHT_BITS
        return duplicate

    def _check(self, transforms: object, class_name: str) -> None:
        if not isinstance(transforms, self.compose):
            raise UsageError(
                f"{class_name} needs transforms made with {self.module}.Compose([...]), "
                f"not a {type(transforms).__name__}."
            )


def letterboxed(entries: Entries, shape: list[int], **padding: object) -> Entries:
    """Replace the steps in `entries` that set the size with a resize and a padding to `shape`."""
    sizing = {"Resize", "ResizeByShort", "CubicResizeByShort", "ResizeByLong", "Padding"}
    sizing |= {step.__name__ for step in foreign.STEPS}
    smooth = next((entry["SmoothResize"] for entry in entries if "SmoothResize" in entry), None)
    if smooth:  # whose models never saw padding
        resize = {"SmoothResize": {**smooth, "size": list(shape)}}
        return [resize if "SmoothResize" in entry else entry for entry in entries]
    old = next((e["Resize"] or {} for e in entries if "Resize" in e), {"keep_ratio": True})
    others = [entry for entry in entries if not sizing & set(entry)]
    resize = {"Resize": {**old, "target_size": list(shape)}}
    if exact := next((entry["ExactResize"] for entry in entries if "ExactResize" in entry), None):
        rule = "stretch" if exact["rule"] == "stretch" else "fit"
        resize = {"ExactResize": {**exact, "rule": rule, "sides": list(shape), "multiple": 1}}
    return [resize, *others, {"Padding": {"target_size": list(shape), **padding}}]
