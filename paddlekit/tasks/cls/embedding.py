"""DINOv2's description of whole images, which tells classes apart with no training."""

from collections.abc import Callable, Sequence

import numpy as np

from paddlekit.errors import DataError
from paddlekit.io.imaging.images import ImageSource
from paddlekit.nn.cpu.fusing import PackedWeights
from paddlekit.nn.programs import Decoded, Program
from paddlekit.preprocessing.base import Chain
from paddlekit.runtime import logging
from paddlekit.runtime.stack import import_paddle
from paddlekit.runtime.threads import prefetch
from paddlekit.structures.sample import Sample, stack_images
from paddlekit.tasks.cls.families.dinov2 import DINOv2_small
from paddlekit.tasks.cls.transforms import Compose, Normalize, Resize
from paddlekit.viz.predictions import displayable

_IMAGES_AHEAD = 4


class Embedder:
    def __init__(self) -> None:
        self._model = model = DINOv2_small(num_classes=2)
        with logging.at_most(logging.WARNING):
            model.net_initialize("IMAGENET", seed=0)
        self._width = model.net.head.weight.shape[0]
        model.net.head = import_paddle().nn.Identity()
        self._program = Program(Decoded(model.net, lambda features: [features]), training=False)
        self._prepared: PackedWeights = {}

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
        chain = self._model.arrange_transforms(transforms, "test")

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
                    row[:] = self._program.run(stack_images([sample]), self._prepared)[0][0]
                bar.update()
        return rows
