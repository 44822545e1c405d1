"""A segmenter's losses, and the targets that they take."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import paddle
from paddle.nn import functional

from paddlekit.errors import UsageError
from paddlekit.nn.cpu import softmax
from paddlekit.nn.losses import cross_entropy, tensor
from paddlekit.runtime import checks
from paddlekit.structures.sample import IGNORE_LABEL

DYNAMIC = "dynamic"
_MIXABLE = ("cross_entropy", "dice", "lovasz")
_LEAST_CHANCE = 1e-30  # keeps the logarithm finite


class PixelTargets(NamedTuple):
    """Each has one number for each pixel of the batch."""

    label: paddle.Tensor
    valid: paddle.Tensor
    weight: paddle.Tensor  # in the mean


def checked_mix(weights: Mapping[str, float]) -> dict[str, float]:
    mix = {
        checks.one_of("A loss", name, _MIXABLE): checks.number("A loss's weight", weight)
        for name, weight in weights.items()
    }
    if mix and not any(mix.values()):
        raise UsageError("Every loss has a weight of 0, so nothing would be learned.")
    return mix


def _lovasz_weights(errors: paddle.Tensor, truth: paddle.Tensor) -> paddle.Tensor:
    """How much the IoU falls as each pixel, in the order of their errors, is counted as wrong."""
    order = paddle.argsort(errors, descending=True)
    ranked, total = paddle.gather(truth, order), truth.sum()
    misfit = 1 - (total - ranked.cumsum()) / (total + (1 - ranked).cumsum())
    falls = paddle.diff(misfit, prepend=paddle.zeros([1]))
    return paddle.scatter(paddle.zeros_like(falls), order, falls)


def lovasz(logits: paddle.Tensor, targets: PixelTargets) -> paddle.Tensor:
    """The Lovasz-Softmax loss (Berman et al., 2018), over the classes that the batch shows."""
    with paddle.amp.auto_cast(enable=False):
        chances = paddle.unbind(softmax.over_channels(logits), axis=1)
        parts = []
        for number, chance in enumerate(chances):
            truth = (targets.label == number).astype("float32") * targets.valid
            if float(truth.sum()):
                # An ignored pixel has no error, so it is ranked last and adds nothing.
                errors = (truth - chance.flatten()).abs() * targets.valid
                parts.append((errors * _lovasz_weights(errors.detach(), truth)).sum())
    return paddle.add_n(parts) / len(parts) if parts else logits.sum() * 0


@dataclass(frozen=True)
class PixelLoss:
    """Cross-entropy. For two classes it may be the binary one, Dice, or their sum.

    For more, Dice is added to it.
    """

    num_classes: int
    use_bce: bool
    use_dice: bool
    class_weight: Sequence[float] | str | None
    ignore_index: int
    factors: Mapping[int, float] = field(default_factory=dict)
    """By which some classes' weights are multiplied for a while."""
    mix: Mapping[str, float] = field(default_factory=dict)
    """The weight of each loss in a sum that takes the place of the others."""

    @classmethod
    def checked(
        cls, num_classes: int, use_bce: bool, use_dice: bool, class_weight: Any, ignore_index: int
    ) -> "PixelLoss":
        if use_bce and num_classes > 2:
            raise UsageError(f"BCE is for two classes, and num_classes is {num_classes}.")
        if isinstance(class_weight, str):
            class_weight = checks.one_of("class_weight", class_weight, [DYNAMIC])
        elif class_weight is not None:
            if np.shape(class_weight) != (num_classes,) or not any(class_weight):
                raise UsageError(
                    f"class_weight must be {DYNAMIC!r} or {num_classes} numbers, not "
                    f"{class_weight!r}."
                )
            class_weight = [checks.number("class_weight", weight) for weight in class_weight]
        ignore_index = checks.whole_number("ignore_index", ignore_index, -(2**31))
        return cls(num_classes, bool(use_bce), bool(use_dice), class_weight, ignore_index)

    def targets(self, labels: np.ndarray) -> dict[str, np.ndarray]:
        """For [N, H, W] ids: `label`, which are `valid`, and a pixel's weight `by_class`."""
        valid = (labels != IGNORE_LABEL) & (labels.astype(np.int64) != self.ignore_index)
        counts, weights = np.bincount(labels[valid], minlength=self.num_classes), self.class_weight
        if weights == DYNAMIC:  # each class that is present then weighs the same in all
            by_class = 1 / (counts.clip(1) * max(1, np.count_nonzero(counts)))
        else:
            by_class = np.array(weights or [1.0] * self.num_classes) / max(1, counts.sum())
        by_class = by_class * [self.factors.get(n, 1) for n in range(self.num_classes)]
        label = np.where(valid, labels, 0).astype(np.uint8)
        return {"label": label, "valid": valid, "by_class": by_class.astype(np.float32)}

    def on_device(self, targets: dict[str, np.ndarray]) -> PixelTargets:
        """Two bytes for each pixel travel, however many heads learn from them."""
        label = paddle.to_tensor(targets["label"].ravel()).astype("int64")
        valid, by_class = tensor(targets["valid"].ravel()), targets["by_class"]
        if (by_class == by_class[0]).all():
            return PixelTargets(label, valid, valid * float(by_class[0]))
        return PixelTargets(label, valid, valid * paddle.gather(tensor(by_class), label))

    def _with_mean_dice(self, logits: paddle.Tensor, targets: PixelTargets) -> list[paddle.Tensor]:
        """Dice counts each class in the batch the same, however few its pixels.

        It shares its softmax with the cross-entropy, since that is most of the work of each.
        """
        count, classes = logits.shape[:2]
        label = (targets.label.astype("float32") + targets.valid - 1).reshape([count, -1])
        truth = paddle.stack([(label == own).astype("float32") for own in range(classes)], axis=1)
        valid = targets.valid.reshape([count, 1, -1])
        with paddle.amp.auto_cast(enable=False):  # a sum of so many pixels overflows float16
            found = softmax.over_channels(logits).flatten(2)
            # On a CPU, Paddle sums far faster by a matrix product, and so too in the backward pass.
            right = paddle.matmul(paddle.ones([count, 1, classes]), hits := found * truth).flatten()
            surprise = -(paddle.log(right + _LEAST_CHANCE) * targets.weight).sum()
            shared, wanted, own = (
                paddle.matmul(valid, part, transpose_y=True).sum(axis=0)
                for part in (hits, truth, found)
            )
        is_present = wanted.clip(max=1)
        misfit = 1 - (2 * shared + 1) / (own + wanted + 1)
        return [surprise, (misfit * is_present).sum() / is_present.sum().clip(min=1)]

    def _mixed(self, logits: paddle.Tensor, targets: PixelTargets) -> paddle.Tensor:
        surprise, dice = self._with_mean_dice(logits, targets)
        total = surprise * self.mix.get("cross_entropy", 0) + dice * self.mix.get("dice", 0)
        weight = self.mix.get("lovasz")
        return total + lovasz(logits, targets) * weight if weight else total

    def __call__(self, logits: paddle.Tensor, targets: PixelTargets) -> paddle.Tensor:
        logits = logits.astype("float32")
        if self.mix:
            return self._mixed(logits, targets)
        if self.num_classes > 2 or not (self.use_bce or self.use_dice):
            if self.use_dice:
                return paddle.add_n(self._with_mean_dice(logits, targets))
            by_pixel = logits.transpose([0, 2, 3, 1]).reshape([-1, self.num_classes])
            surprise = functional.cross_entropy(by_pixel, targets.label, reduction="none")
            return (surprise.flatten() * targets.weight).sum()
        # The softmax of two logits is the sigmoid of their difference.
        background, foreground = paddle.unbind(logits, axis=1)
        odds, truth = (foreground - background).flatten(), targets.label.astype("float32")
        parts = []
        if self.use_bce:
            parts.append((cross_entropy(odds, truth) * targets.weight).sum())
        if self.use_dice:
            found = functional.sigmoid(odds) * targets.valid
            # The 1 gives a batch without foreground a gradient too.
            parts.append(1 - (2 * (found * truth).sum() + 1) / (found.sum() + truth.sum() + 1))
        return paddle.add_n(parts)
