"""An anomaly detector's transforms: a classifier's, and one that keeps the images' scale."""

from dataclasses import replace

import numpy as np

from paddlekit.paddlex.transforms.cls import ClsTransform
from paddlekit.preprocessing import geometry
from paddlekit.preprocessing.graph_picture import GraphPicture
from paddlekit.runtime import checks
from paddlekit.structures.sample import Sample
from paddlekit.tasks.cls import transforms as cls

CELL, LEAST_CELLS = 16, 2
"""The side of a patch in the network's input, and the fewest patches along an image's side."""


class Rescale(ClsTransform):
    """Resize by `factor`, or by less if that gives over `max_pixels`, and round to whole patches.

    Stretching images of many shapes to one would give a texture another look in each of them.
    """

    def __init__(self, factor: float, max_pixels: int) -> None:
        self.factor = checks.number("factor", factor, 1e-6)
        self.max_pixels = checks.whole_number("max_pixels", max_pixels)

    def apply(self, sample: Sample, rng: np.random.Generator) -> Sample:
        sides = np.array(sample.size, np.float32)  # as in the graph, so that both round alike
        factor = min(np.sqrt(np.float32(self.max_pixels) / sides.prod()), np.float32(self.factor))
        width, height = np.rint(sides * factor / CELL).clip(LEAST_CELLS).astype(int).tolist()
        return geometry.resize_smoothly(sample, (width * CELL, height * CELL), "LINEAR")

    def into_graph(self, picture: GraphPicture) -> GraphPicture:
        width, height = (side.cast(np.float32) for side in picture.size)
        factor = (self.max_pixels / (width * height)).op("Sqrt").minimum(self.factor)
        cells = ((side * factor / CELL).op("Round").cast(np.int64) for side in (width, height))
        return picture.resized([own.maximum(LEAST_CELLS) * CELL for own in cells], "LINEAR")


TRANSFORMS = replace(cls.TRANSFORMS, steps=(*cls.STEPS, Rescale))
