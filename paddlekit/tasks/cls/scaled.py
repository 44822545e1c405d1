"""Classifiers that come in several widths."""

from collections.abc import Mapping

from paddlekit.models.backbones.widths import scale_of
from paddlekit.runtime import checks
from paddlekit.tasks.cls.model import ZooClassifier
from paddlekit.weights.pretrained import Weights


class ScaledClassifier(ZooClassifier):
    """`scale` multiplies the width of each layer. `paddlekit models` lists the scales."""

    def __init_subclass__(cls, weights: Mapping[str, Weights] = {}) -> None:
        """Also take the entries of `weights` that have the subclass's name and a scale."""
        super().__init_subclass__(weights)
        if weights:
            others = [n for n in weights if n.startswith(f"{cls.backbone}_x") and scale_of(n) != 1]
            cls.weights = {**cls.weights, **{f"IMAGENET for {n}": weights[n] for n in others}}

    def __init__(
        self, num_classes: int = 1000, input_channel: int = 3, *, scale: float = 1.0
    ) -> None:
        super().__init__(num_classes, input_channel)
        if checks.number("scale", scale) != 1:
            forms = [key.partition(" for ")[2] or self.backbone for key in self.weights]
            self.backbone = checks.one_of("The form", f"{self.backbone}_x{float(scale)}", forms)

    @classmethod
    def published_arguments(cls, form: str) -> dict[str, object]:
        return {"scale": scale_of(form)}
