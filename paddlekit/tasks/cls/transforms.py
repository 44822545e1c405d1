"""Transforms for classification, with PaddleX's names and defaults."""

import math
from collections.abc import Sequence

import numpy as np

from paddlekit.errors import DataError, UsageError
from paddlekit.paddlex.transforms.cls import ArrangeClassifier, ClsTransform, Compose
from paddlekit.preprocessing import geometry, shared
from paddlekit.preprocessing.base import (
    MODES,
    Step,
    Transform,
)
from paddlekit.preprocessing.graph_picture import GraphPicture
from paddlekit.preprocessing.transform_set import TransformSet
from paddlekit.runtime import checks
from paddlekit.structures.sample import Sample


class Normalize(shared.ImageNetNormalize, ClsTransform):
    pass


class ResizeByShort(shared.ResizeByShort, ClsTransform):
    def __init__(self, short_size: int = 256, max_size: int = -1) -> None:
        super().__init__(short_size, max_size)


class SmoothResize(shared.SmoothResize, ClsTransform):
    pass


class Resize(shared.Resize, ClsTransform):
    """Stretch to a square. Unlike a crop, that can't cut away the only evidence for a class."""

    def __init__(self, target_size: int = 224, interp: str = "LINEAR") -> None:
        super().__init__(checks.whole_number("target_size", target_size), interp)


class RandomHorizontalFlip(shared.RandomFlip, ClsTransform):
    horizontal = True


class RandomVerticalFlip(shared.RandomFlip, ClsTransform):
    horizontal = False


class RandomDistort(shared.RandomDistort, ClsTransform):
    def __init__(
        self,
        brightness_range: float = 0.9,
        brightness_prob: float = 0.5,
        contrast_range: float = 0.9,
        contrast_prob: float = 0.5,
        saturation_range: float = 0.9,
        saturation_prob: float = 0.5,
        hue_range: float = 18,
        hue_prob: float = 0.5,
    ) -> None:
        super().__init__(
            brightness_range,
            brightness_prob,
            contrast_range,
            contrast_prob,
            saturation_range,
            saturation_prob,
            hue_range,
            hue_prob,
        )


class CenterCrop(ClsTransform):
    """Crop the central square of side `crop_size`."""

    def __init__(self, crop_size: int = 224) -> None:
        self.crop_size = checks.whole_number("crop_size", crop_size)

    def apply(self, sample: Sample, rng: np.random.Generator) -> Sample:
        side, (width, height) = self.crop_size, sample.size
        if side > min(width, height):
            raise DataError(
                f"A {width}x{height} image is too small for a crop of {side}. "
                f"Put ResizeByShort({side}) first."
            )
        return geometry.crop(sample, (width - side) // 2, (height - side) // 2, (side, side))

    def into_graph(self, picture: GraphPicture) -> GraphPicture:
        return picture.centre(self.crop_size)


class RandomCrop(ClsTransform):
    """Crop a random part, of at least `lower_scale` of the area, and resize it to a square."""

    def __init__(
        self,
        crop_size: int = 224,
        lower_scale: float = 0.08,
        lower_ratio: float = 3.0 / 4,
        upper_ratio: float = 4.0 / 3,
    ) -> None:
        self.crop_size = checks.whole_number("crop_size", crop_size)
        self.lower_scale = checks.number("lower_scale", lower_scale, 0, 1)
        self.lower_ratio = checks.number("lower_ratio", lower_ratio, 1e-3)
        self.upper_ratio = checks.number("upper_ratio", upper_ratio, lower_ratio)

    def apply(self, sample: Sample, rng: np.random.Generator) -> Sample:
        width, height = sample.size
        aspect = rng.uniform(self.lower_ratio, self.upper_ratio)
        largest = min(width / height / aspect, height / width * aspect)
        area = width * height * rng.uniform(min(self.lower_scale, largest), largest)
        part = (
            min(width, max(1, int(math.sqrt(area * aspect)))),
            min(height, max(1, int(math.sqrt(area / aspect)))),
        )
        left, top = (int(rng.integers(room + 1)) for room in (width - part[0], height - part[1]))
        return geometry.resize(geometry.crop(sample, left, top, part), (self.crop_size,) * 2)


class RandomRotate(ClsTransform):
    """With probability `prob`, turn by up to `rotate_range` whole degrees either way."""

    def __init__(self, rotate_range: float = 30, prob: float = 0.5) -> None:
        self.rotate_range = checks.number("rotate_range", rotate_range)
        self.prob = checks.number("prob", prob, 0, 1)

    def apply(self, sample: Sample, rng: np.random.Generator) -> Sample:
        if rng.random() >= self.prob:
            return sample
        return geometry.rotate(sample, int(rng.uniform(-self.rotate_range, self.rotate_range)))


class ComposedClsTransforms(Compose):
    """PaddleX's preset: random crops for mode 'train', and a central crop for the others."""

    def __init__(
        self,
        mode: str,
        crop_size: int | Sequence[int] = [224, 224],
        mean: Sequence[float] = shared.IMAGENET_MEAN,
        std: Sequence[float] = shared.IMAGENET_STD,
        random_horizontal_flip: bool = True,
    ) -> None:
        side, other_side = checks.size_pair("crop_size", crop_size)
        if side != other_side:
            raise UsageError(f"crop_size must be square, such as [224, 224], not {crop_size!r}.")
        steps: list[Step]
        if checks.one_of("mode", mode, MODES) == "train":
            steps = [RandomHorizontalFlip()] if random_horizontal_flip else []
            steps.append(RandomCrop(side))
        else:
            steps = [ResizeByShort(int(side * 1.14)), CenterCrop(side)]
        super().__init__([*steps, Normalize(mean, std)])


STEPS: tuple[type[Transform], ...] = (
    ArrangeClassifier,
    CenterCrop,
    Normalize,
    RandomCrop,
    RandomDistort,
    RandomHorizontalFlip,
    RandomRotate,
    RandomVerticalFlip,
    Resize,
    ResizeByShort,
    SmoothResize,
)


TRANSFORMS = TransformSet(
    Compose,
    lambda class_name, mode: ArrangeClassifier(mode),
    STEPS,
    "paddlekit.cls.transforms",
    Normalize,
)
