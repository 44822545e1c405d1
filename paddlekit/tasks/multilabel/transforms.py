"""Classification's transforms, and one that keeps all of an image."""

from dataclasses import replace

import numpy as np

from paddlekit.core.sample import Sample
from paddlekit.preprocessing import geometry
from paddlekit.tasks.cls import transforms as classification
from paddlekit.tasks.cls.transforms import ClsTransform
from paddlekit.utils import checks


class Resize(ClsTransform):
    """Stretch to a square. A crop could cut away the only evidence for a class."""

    def __init__(self, target_size: int = 224) -> None:
        self.target_size = checks.whole_number("target_size", target_size)

    def apply(self, sample: Sample, rng: np.random.Generator) -> Sample:
        return geometry.resize(sample, (self.target_size,) * 2)


TRANSFORMS = replace(classification.TRANSFORMS, steps=(*classification.STEPS, Resize))
