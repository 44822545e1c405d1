"""The steps that several tasks have. Each task's module gives them its own defaults."""

import math
from collections.abc import Sequence

import cv2
import numpy as np

from paddlekit.errors import UsageError
from paddlekit.preprocessing import geometry
from paddlekit.preprocessing.base import Transform
from paddlekit.preprocessing.graph_picture import GraphPicture, rounded
from paddlekit.runtime import checks
from paddlekit.structures.sample import Sample

HALF = [0.5, 0.5, 0.5]
IMAGENET_MEAN, IMAGENET_STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
_RGB_TO_YIQ = np.array([[0.299, 0.587, 0.114], [0.596, -0.274, -0.322], [0.211, -0.523, 0.312]])


def per_channel(name: str, values: Sequence[float]) -> list[float]:
    if not isinstance(values, list | tuple | np.ndarray) or len(values) == 0:
        raise UsageError(f"{name} must be a list with a number for each channel, not {values!r}.")
    return [checks.number(name, value, -math.inf) for value in values]


def for_channels(step: Transform, name: str, channels: int) -> np.ndarray:
    """Return a step's value of `name` for each channel. Equal values suit any channel count."""
    values = getattr(step, name)
    if len(values) == channels:
        return np.array(values)
    if len(set(values)) == 1:
        return np.full(channels, values[0])
    raise UsageError(
        f"{type(step).__name__} has {len(values)} values of {name} for {channels} channels. "
        "Give one for each."
    )


class Normalize(Transform):
    """Scale min_val..max_val to 0..1, subtract the mean, divide by the standard deviation."""

    def __init__(
        self,
        mean: Sequence[float] = HALF,
        std: Sequence[float] = HALF,
        min_val: Sequence[float] = [0, 0, 0],
        max_val: Sequence[float] = [255.0, 255.0, 255.0],
    ) -> None:
        self.mean, self.std = per_channel("mean", mean), per_channel("std", std)
        self.min_val = per_channel("min_val", min_val)
        self.max_val = per_channel("max_val", max_val)
        if 0 in self.std or any(hi <= lo for lo, hi in zip(min_val, max_val, strict=False)):
            raise UsageError("Normalize needs a std other than 0, and max_val above min_val.")
        self.white_level = max(self.max_val)

    def _scale_and_shift(self, channels: int) -> tuple[np.ndarray, np.ndarray]:
        mean, std, low, high = (
            for_channels(self, name, channels) for name in ("mean", "std", "min_val", "max_val")
        )
        scale = 1 / ((high - low) * std)
        return scale, -low * scale - mean / std

    def apply(self, sample: Sample, rng: np.random.Generator) -> Sample:
        height, width, channels = sample.image.shape
        scale, shift = self._scale_and_shift(channels)
        # Whole rows at once: NumPy is slow when it broadcasts over a last axis of 3.
        rows = geometry.as_float(sample.image).reshape(height, -1)
        rows = rows * np.tile(scale.astype(np.float32), width)
        rows += np.tile(shift.astype(np.float32), width)
        return sample.with_image(rows.reshape(height, width, channels))

    def into_graph(self, picture: GraphPicture) -> GraphPicture:
        scale, shift = (part[:, None, None] for part in self._scale_and_shift(picture.channels))
        return picture.with_planes(picture.planes() * scale + shift)


class ImageNetNormalize(Normalize):
    """Scale min_val..max_val to 0..1, then standardise, by default with ImageNet's statistics."""

    def __init__(
        self,
        mean: Sequence[float] = IMAGENET_MEAN,
        std: Sequence[float] = IMAGENET_STD,
        min_val: Sequence[float] = [0, 0, 0],
        max_val: Sequence[float] = [255.0, 255.0, 255.0],
    ) -> None:
        super().__init__(mean, std, min_val, max_val)


class Resize(Transform):
    """Resize to a square or to [width, height]. With `keep_ratio`, to the most that fits in it."""

    _interpolations: Sequence[str] = geometry.INTERPOLATION_NAMES[:-1]

    def __init__(
        self, target_size: int | Sequence[int], interp: str = "LINEAR", *, keep_ratio: bool = False
    ) -> None:
        self._size = checks.size_pair("target_size", target_size)
        self.target_size, self.keep_ratio = target_size, bool(keep_ratio)
        self.interp = checks.one_of("interp", interp, self._interpolations)

    def _method(self, rng: np.random.Generator) -> int:
        return getattr(cv2, f"INTER_{self.interp}")

    def apply(self, sample: Sample, rng: np.random.Generator) -> Sample:
        (width, height), method = self._size, self._method(rng)
        if self.keep_ratio:
            factor = min(width / sample.size[0], height / sample.size[1])
            return geometry.scale(sample, factor, method)
        return geometry.resize(sample, (width, height), method)

    def into_graph(self, picture: GraphPicture) -> GraphPicture:
        if self.interp == "RANDOM":
            return super().into_graph(picture)
        method = self._method(np.random.default_rng(0))
        return (picture.fitted if self.keep_ratio else picture.resized)(self._size, method)


class ResizeByShort(Transform):
    """Scale the short side to `short_size`, or the long one to a positive `max_size` if less.

    If `short_size` is a list, each image draws one size from it.
    """

    method = cv2.INTER_LINEAR

    def __init__(self, short_size: int | Sequence[int] = 800, max_size: int = 1333) -> None:
        self.short_size = (
            [checks.whole_number("short_size", size) for size in short_size]
            if isinstance(short_size, list | tuple) and short_size
            else checks.whole_number("short_size", short_size)
        )
        self.max_size = checks.whole_number("max_size", max_size, -1)

    def apply(self, sample: Sample, rng: np.random.Generator) -> Sample:
        short = self.short_size
        factor = (rng.choice(short) if isinstance(short, list) else short) / min(sample.size)
        if 0 < self.max_size < round(factor * max(sample.size)):
            factor = self.max_size / max(sample.size)
        return geometry.scale(sample, factor, self.method)

    def into_graph(self, picture: GraphPicture) -> GraphPicture:
        if isinstance(self.short_size, list):  # which is random
            return super().into_graph(picture)
        new, old = picture.whole(self.short_size), picture.short
        if self.max_size > 0:
            limit = min(self.max_size, 2**31)
            is_long = rounded(picture.long * new, old) > limit
            new, old = is_long.where(picture.whole(limit), new), is_long.where(picture.long, old)
        return picture.scaled(new, old, self.method)


class SmoothResize(Transform):
    """Resize as Pillow, torchvision and transformers do: averaging where it shrinks.

    `size` is [width, height], or the short side. The long one is then rounded down, and limited
    by a positive `max_size`.
    """

    def __init__(
        self, size: int | Sequence[int], max_size: int = -1, interp: str = "LINEAR"
    ) -> None:
        is_pair = isinstance(size, list | tuple)
        self.size = checks.size_pair("size", size) if is_pair else checks.whole_number("size", size)
        self.max_size = checks.whole_number("max_size", max_size, -1)
        self.interp = checks.one_of("interp", interp, geometry.PILLOW_FILTERS)

    def _target(self, size: tuple[int, int]) -> tuple[int, int]:
        if isinstance(self.size, list):
            return self.size[0], self.size[1]
        short, long = self.size, self.size * max(size) // min(size)
        if 0 < self.max_size < long:
            short, long = max(1, round(self.max_size * min(size) / max(size))), self.max_size
        return (short, long) if size[0] <= size[1] else (long, short)

    def apply(self, sample: Sample, rng: np.random.Generator) -> Sample:
        return geometry.resize_smoothly(sample, self._target(sample.size), self.interp)

    def into_graph(self, picture: GraphPicture) -> GraphPicture:
        if isinstance(self.size, list):
            return picture.resized(self.size, self.interp)
        short, long = picture.whole(self.size), picture.long * self.size / picture.short
        if self.max_size > 0:
            limit = min(self.max_size, 2**31)
            short = (long > limit).where(rounded(picture.short * limit, picture.long), short)
            long = long.minimum(limit)
        is_tall = picture.size[0] <= picture.size[1]
        size = is_tall.where(short, long), is_tall.where(long, short)
        return picture.resized(size, self.interp)


class ResizeByLong(Transform):
    """Scale the long side to `long_size`."""

    def __init__(self, long_size: int) -> None:
        self.long_size = checks.whole_number("long_size", long_size)

    def apply(self, sample: Sample, rng: np.random.Generator) -> Sample:
        return geometry.scale(sample, self.long_size / max(sample.size))

    def into_graph(self, picture: GraphPicture) -> GraphPicture:
        return picture.scaled(self.long_size, picture.long)


class RandomFlip(Transform):
    """Mirror the image with probability `prob`."""

    horizontal: bool

    def __init__(self, prob: float = 0.5) -> None:
        self.prob = checks.number("prob", prob, 0, 1)

    def apply(self, sample: Sample, rng: np.random.Generator) -> Sample:
        return geometry.flip(sample, self.horizontal) if rng.random() < self.prob else sample


class RandomQuarterTurn(Transform):
    """Turn by none to three right angles, for images that have no up."""

    def __init__(self) -> None:
        pass

    def apply(self, sample: Sample, rng: np.random.Generator) -> Sample:
        for _ in range(rng.integers(4)):
            sample = geometry.flip(geometry.transpose(sample), horizontal=True)
        return sample


class RandomDistort(Transform):
    """Change brightness, contrast, saturation and hue (in degrees), in a random order.

    Values are not clipped. Saturation and hue apply only to images of three channels.
    """

    takes_bgr = False
    most_changes = 4
    """How many of the four changes get their chance in one image."""

    def __init__(
        self,
        brightness_range: float = 0.5,
        brightness_prob: float = 0.5,
        contrast_range: float = 0.5,
        contrast_prob: float = 0.5,
        saturation_range: float = 0.5,
        saturation_prob: float = 0.5,
        hue_range: float = 18,
        hue_prob: float = 0.5,
    ) -> None:
        self.brightness_range = checks.number("brightness_range", brightness_range)
        self.brightness_prob = checks.number("brightness_prob", brightness_prob, 0, 1)
        self.contrast_range = checks.number("contrast_range", contrast_range)
        self.contrast_prob = checks.number("contrast_prob", contrast_prob, 0, 1)
        self.saturation_range = checks.number("saturation_range", saturation_range)
        self.saturation_prob = checks.number("saturation_prob", saturation_prob, 0, 1)
        self.hue_range = checks.number("hue_range", hue_range)
        self.hue_prob = checks.number("hue_prob", hue_prob, 0, 1)

    def apply(self, sample: Sample, rng: np.random.Generator) -> Sample:
        changes = [
            (_brighten, self.brightness_range, self.brightness_prob),
            (_add_contrast, self.contrast_range, self.contrast_prob),
            (_saturate, self.saturation_range, self.saturation_prob),
            (_turn_hue, self.hue_range, self.hue_prob),
        ][: 4 if sample.image.shape[2] == 3 else 2]
        order = -1 if self.takes_bgr else 1
        image = geometry.as_float(sample.image[..., ::order])
        for index in rng.permutation(len(changes))[: self.most_changes]:
            change, reach, prob = changes[index]
            if rng.random() < prob:
                image = change(image, rng.uniform(-reach, reach))
        return sample.with_image(image[..., ::order])


def _brighten(image: np.ndarray, amount: float) -> np.ndarray:
    return image * (1 + amount)


def _add_contrast(image: np.ndarray, amount: float) -> np.ndarray:
    return image * (1 + amount) - amount * float(image.mean())


def _mix_chroma(image: np.ndarray, chroma: Sequence[Sequence[float]]) -> np.ndarray:
    """Apply a 2x2 matrix to I and Q, leaving the BT.601 grey level as it is."""
    in_yiq = np.eye(3)
    in_yiq[1:, 1:] = chroma
    matrix = np.linalg.inv(_RGB_TO_YIQ) @ in_yiq @ _RGB_TO_YIQ
    return cv2.transform(image, matrix)


def _saturate(image: np.ndarray, amount: float) -> np.ndarray:
    return _mix_chroma(image, [[1 + amount, 0], [0, 1 + amount]])


def _turn_hue(image: np.ndarray, degrees: float) -> np.ndarray:
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    return _mix_chroma(image, [[cos, -sin], [sin, cos]])
