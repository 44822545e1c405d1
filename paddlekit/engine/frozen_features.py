"""Decides whether a run keeps the features of its frozen layers, and keeps them current."""

import contextlib
import hashlib
from collections.abc import Iterable, Iterator

import numpy as np
from paddle import nn

from paddlekit.data.loading.loader import TrainLoader
from paddlekit.nn import feature_cache
from paddlekit.nn.programs import device_of
from paddlekit.runtime import logging
from paddlekit.weights.state import digest

_DRAWS, _MOST_VIEWS = 16, 8


def count_views(loader: TrainLoader) -> int:
    """Count the forms that augmentation gives an image: few for flips, many for random crops."""
    return len({hashlib.sha256(loader.first_image(draw).data).digest() for draw in range(_DRAWS)})


def _frozen_parts(network: nn.Layer) -> list[nn.Layer]:
    layers = network.sublayers(include_self=True)
    return [part for x in layers if hasattr(x, "frozen_parts") for part in x.frozen_parts()]


def _repeated_views(loader: TrainLoader) -> int:
    """How many different images the frozen layers meet in a run, or 0 if they seldom repeat."""
    sampler = loader.dataset.sampler
    if sampler and sampler.sampling.fixed_views:
        return sampler.sampling.fixed_views
    views = count_views(loader)
    return views * len(loader.dataset) if views <= _MOST_VIEWS else 0


def digest_of(parts: Iterable[nn.Layer]) -> bytes:
    """Stands for those layers' weights in `FeatureCache.hold_for`. They must be on the CPU."""
    # Unlike `numpy()`, DLPack does not copy them.
    tensors = (tensor for part in parts for tensor in (*part.parameters(), *part.buffers()))
    return digest(np.from_dlpack(tensor.detach()) for tensor in tensors)


class FrozenFeatures:
    """Caches frozen layers' outputs on a CPU. A GPU computes them as fast as it gets them."""

    def __init__(
        self, network: nn.Layer, loader: TrainLoader, cache: feature_cache.FeatureCache | None
    ) -> None:
        """`cache` may hold features that this network has given before the run."""
        parts = _frozen_parts(network) if device_of(network) == "cpu" else []
        self._parts, self._cache = parts, cache or feature_cache.FeatureCache()
        self.kept_views = _repeated_views(loader) if parts else 0
        self._views_repeat = self.kept_views > 0
        self._computed_for_scoring = 0
        if self._views_repeat:
            logging.info("The frozen layers see each view once, so later epochs are much quicker.")
        elif parts and _frozen_parts(getattr(network, "backbone", network)):
            # Other frozen layers, such as a blended probe's, do not run in training.
            logging.info(
                "Each epoch sees new views of the images, so the frozen layers run in each. With "
                "flips as the only random transforms, they would run once."
            )

    @contextlib.contextmanager
    def kept(self, training: bool) -> Iterator[None]:
        """Use the cache for an epoch or evaluation. A hook may change the weights between those."""
        is_used = self._views_repeat if training else bool(self._parts)
        if is_used:
            self._cache.hold_for(digest_of(self._parts))
        before = self._cache.computed
        with feature_cache.using(self._cache if is_used else None):
            yield
        self._computed_for_scoring += 0 if training else self._cache.computed - before

    @property
    def seconds_spent_once(self) -> float:
        return self._cache.seconds_for_kept

    @property
    def seconds_for_an_image(self) -> float:
        return self._cache.seconds / max(1, self._cache.computed)

    @property
    def seconds_to_come(self) -> float:
        """The time that the frozen layers will need for the training views not yet cached."""
        met = self._cache.computed - self._computed_for_scoring
        return max(0, self.kept_views - met) * self.seconds_for_an_image

    def close(self) -> None:
        self._cache.clear()
