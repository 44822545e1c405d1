"""DINOv2's description of whole images, which tells classes apart with no training."""

import functools
from collections.abc import Callable, Sequence

import numpy as np

from paddlekit.engine.frozen_features import digest_of
from paddlekit.errors import DataError
from paddlekit.io.imaging.images import ImageSource
from paddlekit.models.base import BaseAPI
from paddlekit.nn.cpu import precision
from paddlekit.nn.cpu.fusing import PackedWeights, constant_weights, has_bfloat16
from paddlekit.nn.feature_cache import FeatureCache, using
from paddlekit.nn.programs import Decoded, Program
from paddlekit.preprocessing.base import Chain
from paddlekit.runtime import logging
from paddlekit.runtime.stack import import_paddle
from paddlekit.runtime.threads import on_steady_thread, prefetch
from paddlekit.structures.sample import Sample, stack_images
from paddlekit.tasks.cls.families.dinov2 import DINOv2_small
from paddlekit.tasks.cls.transforms import Compose, Normalize, Resize
from paddlekit.viz.predictions import displayable

_IMAGES_AHEAD = 4


class Embedder:
    """With a `cache`, a run that then trains `model` need not describe the same images again."""

    def __init__(
        self, model: BaseAPI | None = None, cache: FeatureCache | None = None, amp: bool = False
    ) -> None:
        """`model` is a new DINOv2 classifier, whose head says how wide a description is."""
        self.model = model = model or DINOv2_small(num_classes=2)
        with logging.at_most(logging.WARNING):
            model.net_initialize("IMAGENET", seed=0)
        self._net, self.cache = model.net, cache
        self._amp = amp and has_bfloat16(or_emulated=True)  # A GPU describes images in float32.
        self._width = model.net.head.weight.shape[0]
        self._program = Program(Decoded(model.net), training=False)
        self._prepared: PackedWeights = {}
        if cache:
            cache.hold_for(digest_of([model.net.backbone]))

    def _embed(self, sample: Sample) -> np.ndarray:
        with self._program.active(), using(self.cache), constant_weights(self._prepared):
            images = import_paddle().to_tensor(stack_images([sample]))
            with precision.mixed(self._amp):
                return self._net.kept_embedding(images)[0].numpy()[0]

    def describe(self, images: Sequence[ImageSource], side: int) -> np.ndarray:
        """Embed images of any bands as they would be shown. All of them must be readable."""
        transforms = Compose([Resize(side, "AREA"), Normalize()])
        return self(images, transforms, displayable)

    def __call__(
        self,
        images: Sequence[ImageSource],
        transforms: Chain,
        view: Callable[[ImageSource], ImageSource] = lambda image: image,
    ) -> np.ndarray:
        """Return a row of features for each image, or a warning and NaN if it can't be read."""
        chain = self.model.arrange_transforms(transforms, "test")

        def load(image: ImageSource) -> Sample | DataError:
            try:
                return chain.load(view(image), np.random.default_rng(0))
            except DataError as error:
                return error

        rows = np.full((len(images), self._width), np.nan, np.float32)
        with logging.progress_bar(len(images), "Describing images") as bar:
            for row, sample in zip(rows, prefetch(load, images, 1, _IMAGES_AHEAD), strict=True):
                if isinstance(sample, DataError):
                    logging.warning(f"Skipped: {sample}")
                else:
                    row[:] = on_steady_thread(functools.partial(self._embed, sample))
                bar.update()
        return rows
