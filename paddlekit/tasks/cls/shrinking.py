"""Varies the size and place of things in a classifier's images, without cutting any away."""

import numpy as np

from paddlekit.preprocessing import geometry
from paddlekit.structures.sample import Sample
from paddlekit.tasks.cls.transforms import ClsTransform

_LEAST_SHARE = 0.7  # of a side
_SHRUNK_SHARE = 0.75  # of the draws; the others show the image as a prediction will see it


class RandomShrink(ClsTransform):
    """Shrinks each side by its own factor, and puts the result anywhere on the old canvas.

    The rest of the canvas gets the mean colour of the image's border. A reflection would add
    mirrored things to the image, which may be of another class.
    """

    def apply(self, sample: Sample, rng: np.random.Generator) -> Sample:
        if rng.random() >= _SHRUNK_SHARE:
            return sample
        size = np.rint(rng.uniform(_LEAST_SHARE, 1, 2) * sample.size).clip(1).astype(int)
        left, top = rng.integers(sample.size - size + 1).tolist()
        image = sample.image
        border = np.concatenate([image[0], image[-1], image[:, 0], image[:, -1]])
        shrunk = geometry.resize(sample, (int(size[0]), int(size[1])))
        return geometry.place(shrunk, left, top, sample.size, border.mean(axis=0).tolist())
