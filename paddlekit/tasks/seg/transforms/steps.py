"""Transforms for semantic segmentation, with PaddleX's names and defaults."""

import functools
import math
from collections.abc import Sequence

import cv2
import numpy as np

from paddlekit.errors import UsageError
from paddlekit.paddlex.transforms.seg import ArrangeSegmenter, Compose, SegTransform
from paddlekit.preprocessing import geometry, shared
from paddlekit.preprocessing.base import MODES, Step, Transform
from paddlekit.preprocessing.graph_picture import GraphPicture
from paddlekit.preprocessing.shared import HALF
from paddlekit.preprocessing.transform_set import TransformSet, letterboxed
from paddlekit.runtime import checks
from paddlekit.structures.sample import IGNORE_LABEL, Sample

GREY = [127.5, 127.5, 127.5]
_BLUR_KERNELS = (3, 5, 7, 9)
_CROP_ATTEMPTS = 10


class Normalize(shared.Normalize, SegTransform):
    pass


class Clip(SegTransform):
    """Limit each channel's values."""

    def __init__(
        self, min_val: Sequence[float] = [0, 0, 0], max_val: Sequence[float] = [255.0, 255.0, 255.0]
    ) -> None:
        self.min_val = shared.per_channel("min_val", min_val)
        self.max_val = shared.per_channel("max_val", max_val)
        if any(high < low for low, high in zip(min_val, max_val, strict=False)):
            raise UsageError("Clip needs each max_val to be at least its min_val.")
        self.white_level = max(self.max_val) if max(self.max_val) > 255 else None

    def apply(self, sample: Sample, rng: np.random.Generator) -> Sample:
        low, high = (
            shared.for_channels(self, name, sample.image.shape[2]).astype(np.float32)
            for name in ("min_val", "max_val")
        )
        return sample.with_image(np.clip(sample.image, low, high))

    def into_graph(self, picture: GraphPicture) -> GraphPicture:
        low, high = (
            shared.for_channels(self, name, picture.channels)[:, None, None]
            for name in ("min_val", "max_val")
        )
        return picture.with_planes(picture.planes().maximum(low).minimum(high))


class RandomHorizontalFlip(shared.RandomFlip, SegTransform):
    horizontal = True


class RandomVerticalFlip(shared.RandomFlip, SegTransform):
    horizontal = False

    def __init__(self, prob: float = 0.1) -> None:
        super().__init__(prob)


class RandomQuarterTurn(shared.RandomQuarterTurn, SegTransform):
    pass


class RandomDistort(shared.RandomDistort, SegTransform):
    takes_bgr = True


class ResizeByLong(shared.ResizeByLong, SegTransform):
    pass


class ResizeByShort(shared.ResizeByShort, SegTransform):
    """Resize by the short side with nearest pixels, as the models that PaddleX trained expect."""

    method = cv2.INTER_NEAREST


class Resize(shared.Resize, SegTransform):
    pass


class ResizeRangeScaling(SegTransform):
    """Scale the long side to a length drawn from `min_value` to `max_value`."""

    def __init__(self, min_value: int = 400, max_value: int = 600) -> None:
        self.min_value = checks.whole_number("min_value", min_value)
        self.max_value = checks.whole_number("max_value", max_value, min_value)

    def apply(self, sample: Sample, rng: np.random.Generator) -> Sample:
        side = int(rng.uniform(self.min_value, self.max_value) + 0.5)
        return geometry.scale(sample, side / max(sample.size))


class ResizeStepScaling(SegTransform):
    """Scale by a factor drawn from a grid that includes both ends; with a step of 0, by any."""

    def __init__(
        self,
        min_scale_factor: float = 0.75,
        max_scale_factor: float = 1.25,
        scale_step_size: float = 0.25,
    ) -> None:
        self.min_scale_factor = checks.number("min_scale_factor", min_scale_factor, 1e-3)
        self.max_scale_factor = checks.number(
            "max_scale_factor", max_scale_factor, min_scale_factor
        )
        self.scale_step_size = checks.number("scale_step_size", scale_step_size)

    def apply(self, sample: Sample, rng: np.random.Generator) -> Sample:
        low, high, step = self.min_scale_factor, self.max_scale_factor, self.scale_step_size
        if not step:
            return geometry.scale(sample, rng.uniform(low, high))
        steps = int((high - low) / step + 1e-6)
        return geometry.scale(sample, low + (high - low) * rng.integers(steps + 1) / max(steps, 1))


class _Filling(SegTransform):
    def __init__(self, im_padding_value: Sequence[float], label_padding_value: int) -> None:
        values = np.atleast_1d(im_padding_value).tolist()
        self.im_padding_value = shared.per_channel("im_padding_value", values)
        self.label_padding_value = min(
            checks.whole_number("label_padding_value", label_padding_value, 0), IGNORE_LABEL
        )

    def _padded(self, sample: Sample, least: Sequence[int]) -> Sample:
        size = max(least[0], sample.size[0]), max(least[1], sample.size[1])
        if size == sample.size:
            return sample
        return geometry.place(sample, 0, 0, size, self.im_padding_value, self.label_padding_value)


class Padding(_Filling):
    """Fill right and bottom up to `target_size`. A larger image passes."""

    def __init__(
        self,
        target_size: int | Sequence[int],
        im_padding_value: Sequence[float] = GREY,
        label_padding_value: int = 255,
    ) -> None:
        super().__init__(im_padding_value, label_padding_value)
        self.target_size = checks.size_pair("target_size", target_size)

    def apply(self, sample: Sample, rng: np.random.Generator) -> Sample:
        return self._padded(sample, self.target_size)

    def into_graph(self, picture: GraphPicture) -> GraphPicture:
        fill = geometry.fill_colour(self.im_padding_value, picture.channels)
        return picture.padded(self.target_size, fill)


class RandomPaddingCrop(_Filling):
    """Crop a random part of `crop_size`. A smaller image is first filled right and bottom."""

    def __init__(
        self,
        crop_size: int | Sequence[int] = 512,
        im_padding_value: Sequence[float] = GREY,
        label_padding_value: int = 255,
    ) -> None:
        super().__init__(im_padding_value, label_padding_value)
        self.crop_size = checks.size_pair("crop_size", crop_size)

    def apply(self, sample: Sample, rng: np.random.Generator) -> Sample:
        sample, (width, height) = self._padded(sample, self.crop_size), self.crop_size
        left, top = rng.integers(np.subtract(sample.size, self.crop_size) + 1).tolist()
        return geometry.crop(sample, left, top, (width, height))


class RandomRotate(_Filling):
    """Turn by up to `rotate_range` degrees either way, on a canvas that grows."""

    def __init__(
        self,
        rotate_range: float = 15,
        im_padding_value: Sequence[float] = GREY,
        label_padding_value: int = 255,
    ) -> None:
        super().__init__(im_padding_value, label_padding_value)
        self.rotate_range = checks.number("rotate_range", rotate_range)

    def apply(self, sample: Sample, rng: np.random.Generator) -> Sample:
        angle = rng.uniform(-self.rotate_range, self.rotate_range)
        return geometry.rotate_whole(sample, angle, self.im_padding_value, self.label_padding_value)


class RandomBlur(SegTransform):
    """With probability `prob`, apply a Gaussian blur of 3 to 9 pixels."""

    def __init__(self, prob: float = 0.1) -> None:
        self.prob = checks.number("prob", prob, 0, 1)

    def apply(self, sample: Sample, rng: np.random.Generator) -> Sample:
        if rng.random() >= self.prob:
            return sample
        kernel = (int(rng.choice(_BLUR_KERNELS)),) * 2
        blurred = geometry.by_bands(sample.image, lambda part: cv2.GaussianBlur(part, kernel, 0))
        return sample.with_image(blurred.reshape(sample.image.shape))


class RandomScaleAspect(SegTransform):
    """Crop at least `min_scale` of the area, and resize back. An argument of 0 turns it off."""

    def __init__(self, min_scale: float = 0.5, aspect_ratio: float = 0.33) -> None:
        self.min_scale = checks.number("min_scale", min_scale, 0, 1)
        self.aspect_ratio = checks.number("aspect_ratio", aspect_ratio)

    def apply(self, sample: Sample, rng: np.random.Generator) -> Sample:
        width, height = sample.size
        for _ in range(_CROP_ATTEMPTS if self.min_scale and self.aspect_ratio else 0):
            area = width * height * rng.uniform(self.min_scale, 1)
            aspect = self.aspect_ratio + rng.random() * (1 / self.aspect_ratio - self.aspect_ratio)
            part = rng.permutation([int(math.sqrt(area * aspect**n)) for n in (1, -1)])
            if (part > 0).all() and (part < sample.size).all():
                left, top = rng.integers(sample.size - part + 1).tolist()
                cropped = geometry.crop(sample, left, top, (int(part[0]), int(part[1])))
                return geometry.resize(cropped, (width, height))
        return sample


class ComposedSegTransforms(Compose):
    """PaddleX's preset: flips, scales and crops for mode 'train', and the middle scale else."""

    def __init__(
        self,
        mode: str,
        min_max_size: Sequence[int] | None = [400, 600],
        train_crop_size: int | Sequence[int] = [512, 512],
        mean: Sequence[float] = HALF,
        std: Sequence[float] = HALF,
        random_horizontal_flip: bool = True,
    ) -> None:
        sizes = (
            [] if min_max_size is None else sorted(checks.size_pair("min_max_size", min_max_size))
        )
        steps: list[Step] = [ResizeByLong(sum(sizes) // 2)] if sizes else []
        if checks.one_of("mode", mode, MODES) == "train":
            steps = [RandomHorizontalFlip()] if random_horizontal_flip else []
            steps += [ResizeRangeScaling(*sizes)] if sizes else []
            steps.append(RandomPaddingCrop(train_crop_size))
        super().__init__([*steps, Normalize(mean, std)])


STEPS: tuple[type[Transform], ...] = (
    ArrangeSegmenter,
    Clip,
    Normalize,
    Padding,
    RandomBlur,
    RandomDistort,
    RandomHorizontalFlip,
    RandomPaddingCrop,
    RandomQuarterTurn,
    RandomRotate,
    RandomScaleAspect,
    RandomVerticalFlip,
    Resize,
    ResizeByLong,
    ResizeByShort,
    ResizeRangeScaling,
    ResizeStepScaling,
)


TRANSFORMS = TransformSet(
    Compose,
    lambda class_name, mode: ArrangeSegmenter(mode),
    STEPS,
    "paddlekit.seg.transforms",
    Normalize,
    functools.partial(letterboxed, im_padding_value=[0.0]),
)
