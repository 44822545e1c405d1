"""Decides whether a run keeps the features of its frozen layers, and keeps them current."""

import contextlib
import hashlib
import zlib
from collections.abc import Iterator

from paddle import nn

from paddlekit.data.loader import TrainLoader
from paddlekit.nn import feature_cache
from paddlekit.nn.programs import device_of
from paddlekit.utils import logging

_DRAWS, _MOST_VIEWS = 16, 8


def has_few_views(loader: TrainLoader) -> bool:
    """Whether images come back as the same pixels, as after flips and unlike after random crops."""
    views = {hashlib.sha256(loader.first_image(draw).data).digest() for draw in range(_DRAWS)}
    return len(views) <= _MOST_VIEWS


class FrozenFeatures:
    """A GPU keeps none, since it computes them about as fast as they could be sent to it."""

    def __init__(self, network: nn.Layer, loader: TrainLoader) -> None:
        layers = network.sublayers(include_self=True) if device_of(network) == "cpu" else []
        parts = [part for x in layers if hasattr(x, "frozen_parts") for part in x.frozen_parts()]
        self._weights = [parameter for part in parts for parameter in part.parameters()]
        self._cache = feature_cache.FeatureCache()
        self._views_repeat = bool(parts) and has_few_views(loader)
        if self._views_repeat:
            logging.info("The frozen layers see each view once, so later epochs are much quicker.")
        elif parts:
            logging.info(
                "Each epoch sees new views of the images, so the frozen layers run in each. With "
                "flips as the only random transforms, they would run once."
            )

    @contextlib.contextmanager
    def kept(self, training: bool) -> Iterator[None]:
        """For an epoch or an evaluation. Between those, a hook may have changed the weights."""
        is_used = self._views_repeat if training else bool(self._weights)
        if is_used:
            self._cache.hold_for([zlib.crc32(weight.numpy().data) for weight in self._weights])
        with feature_cache.using(self._cache if is_used else None):
            yield

    def close(self) -> None:
        self._cache.clear()
