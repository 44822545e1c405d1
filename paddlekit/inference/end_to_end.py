"""Runs an end-to-end export, whose graph does what the transforms and a decoder do."""

from typing import ClassVar, Literal

import cv2
import numpy as np

from paddlekit.errors import UsageError
from paddlekit.inference.decoder import Decoder, Outputs, Runner
from paddlekit.preprocessing.base import Chain, Transform
from paddlekit.stored.card import ModelCard
from paddlekit.structures.sample import Sample

THRESHOLDS = "thresholds"
"""The graph's constant with each class's least score. We open it with zeros, and choose later."""
TILING = "tiling"
"""The graph's constant that is 1 while it cuts large photos into windows itself.

We open it with 0 and cut the same windows, so that a caller's own tiles, rasters that don't fit in
memory and crowds work as they do with any other model.
"""
TILES = "tiles"
"""A key of the card's `export`, which says when the graph cuts a photo into windows."""
Tiling = Literal["always", "when_large", "never"]
UNLIMITED = "unlimited"
"""A key of the card's `export`. A graph without it has `topk` and `keep_topk` inside."""
PAIR_SWAPPED = [2, 1, 0, 5, 4, 3]
"""The order of channels that turns two stacked photos from RGB to BGR, and back."""


def input_type(card: ModelCard) -> np.dtype:
    """The graph takes the training images' pixel type, or float32 if that is not 8 or 16 bits."""
    name = card.pixel_type or "uint8"
    return np.dtype(name if name in ("uint8", "uint16") else "float32")


def is_colour_pair(card: ModelCard) -> bool:
    """The graph of such a model takes each of the two photos in RGB, as others take their one."""
    return bool(card.pair) and card.input_channel == 6


class _AsItIs(Transform):
    def __init__(self, white_level: float | None) -> None:
        self.white_level = white_level

    def apply(self, sample: Sample, rng: np.random.Generator) -> Sample:
        return sample


class EndToEnd(Decoder):
    """A task's decoder for an end-to-end export inherits this first, and then its usual one.

    Its `output_names` are the keys of the graph's `results`.
    """

    takes_one_image: ClassVar[bool] = True

    def own_transforms(self, given: Chain | None) -> Chain:
        if given is not None:
            raise UsageError("An end-to-end export has its transforms inside. Leave them out.")
        white_level = 255 if input_type(self.card) == np.uint8 else None
        chain = self.transforms.compose([_AsItIs(white_level)])
        chain.to_rgb, chain.upright = True, self.card.upright
        return chain

    def run(self, runner: Runner, samples: list[Sample]) -> Outputs:
        (sample,), dtype = samples, input_type(self.card)
        image = sample.image[..., PAIR_SWAPPED] if is_colour_pair(self.card) else sample.image
        if image.dtype != dtype and dtype.kind == "u":
            image = np.rint(image).clip(0, np.iinfo(dtype).max)
        elif image.shape[2] == 3 and image.strides[2] < 0:  # NumPy copies it ten times as slowly
            image = cv2.cvtColor(image[..., ::-1], cv2.COLOR_BGR2RGB)
        return [output[None] for output in runner(np.ascontiguousarray(image, dtype))]
