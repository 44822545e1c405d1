"""What detectors and segmenters share: a backbone by name, which a classifier's weights fill."""

from collections.abc import Mapping
from typing import ClassVar

from paddlekit.models.backbones import (
    BACKBONES,
    IMAGENET_WEIGHTS,
    build_backbone,
    dinov2,
    resnet,
    timm_mobilenet,
)
from paddlekit.models.base import BaseAPI
from paddlekit.runtime import checks, logging
from paddlekit.weights import paddleclas, paddleseg, ppyoloe
from paddlekit.weights.first_layer import with_channels
from paddlekit.weights.pretrained import Weights
from paddlekit.weights.state import State, load_state, state_of


def backbone_part(state: State) -> State:
    """The backbone's tensors, if `state` is a classifier's or a backbone's. Else nothing."""
    inner = {n.removeprefix("backbone."): a for n, a in state.items() if n.startswith("backbone.")}
    return inner if len(inner) == len(state) or "head.weight" in state else {}


class OnBackbone(BaseAPI):
    weights: ClassVar[Mapping[str, Weights]] = IMAGENET_WEIGHTS

    def choose_backbone(self, name: str) -> None:
        self.backbone = checks.one_of("backbone", name, BACKBONES)
        if self.backbone in ("ResNet18", "ResNet34"):
            self.card.variant = dict(resnet.PADDLES_VARIANT)

    def convert_state(self, state: State) -> State:
        if ppyoloe.is_official(state):
            return ppyoloe.from_official(state)
        if timm_mobilenet.is_timms(state):
            return timm_mobilenet.from_timm(state)
        if resnet.is_torch(state):
            return resnet.from_torch(state)
        if dinov2.is_from_transformers(state):
            return dinov2.from_transformers(state)
        if self.backbone and paddleclas.is_official(state):
            is_cut = getattr(self.net.backbone, "dropped_parts", ())
            whole = build_backbone(self.backbone, 3) if is_cut else self.net.backbone
            return paddleclas.from_official(state, self.backbone, whole)
        if self.backbone and paddleseg.is_stdc(state):
            return paddleseg.from_stdc(state, self.net.backbone)
        return state

    def head_names(self) -> list[str]:
        """A network that calls its last layers `classes` need not override this."""
        own = [name for name in self.net.state_dict() if "classes" in name.split(".")]
        return own or super().head_names()

    def load_pretrained(self, state: State, source: str) -> None:
        """A classifier's weights, or a backbone's, go into the backbone alone."""
        inner = backbone_part(state)
        if not inner or not hasattr(self.net, "backbone"):
            super().load_pretrained(state, source)
            return
        backbone = self.net.backbone
        parts = getattr(backbone, "fresh_parts", ())
        fresh = {n: a for n, a in state_of(backbone).items() if any(part in n for part in parts)}
        dropped = getattr(backbone, "dropped_parts", ())
        inner = {name: array for name, array in inner.items() if not name.startswith(dropped)}
        inner = with_channels(inner, backbone, source, bool(self.card.pair))
        load_state(backbone, {**fresh, **inner}, source)
        logging.info(f"{source} gives the backbone. The layers after it are not pretrained.")
