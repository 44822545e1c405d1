"""PaddleX 2's transforms. Each holds its arguments, and names the steps of ours that do its work.

Pairs of sizes are [height, width] here.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from paddlekit.errors import UsageError
from paddlekit.io.imaging.images import read_image
from paddlekit.paddlex.v2.samples import Record, as_record, checked_record, sample_of
from paddlekit.preprocessing import base, choices, geometry, shared
from paddlekit.preprocessing.foreign import ExactCrop, ExactPad, ExactResize
from paddlekit.runtime import checks, logging
from paddlekit.tasks.det.transforms import mixing
from paddlekit.tasks.det.transforms import steps as for_boxes
from paddlekit.tasks.seg.transforms import steps as for_maps

Size = int | Sequence[int]
Steps = list[base.Transform]

_GREY = (127.5, 127.5, 127.5)
_NO_LIMIT = 2**31 - 1
_USUAL_ASPECTS = [0.5, 2.0]
_PLACES = {0: "start", 1: "centre", 2: "end"}


class Use(NamedTuple):
    """What an operator needs to know of the task that it serves."""

    normalize: type[shared.Normalize]
    has_boxes: bool


class Transform:
    """The base for a step of your own, which takes and returns a sample's dictionary.

    Override `apply`, or those of `apply_im`, `apply_mask` and `apply_bbox` that change something.
    """

    def apply_im(self, image: np.ndarray) -> np.ndarray:
        return image

    def apply_mask(self, mask: np.ndarray) -> np.ndarray:
        return mask

    def apply_bbox(self, bbox: np.ndarray) -> np.ndarray:
        return bbox

    def apply_segm(self, segms: list[object]) -> list[object]:
        return segms

    def apply(self, sample: Record) -> Any:
        sample["image"] = self.apply_im(sample["image"])
        others = {"mask": self.apply_mask, "gt_bbox": self.apply_bbox, "gt_poly": self.apply_segm}
        for key in others.keys() & sample.keys():
            sample[key] = others[key](sample[key])  # type: ignore[operator]
        return sample

    def __call__(self, sample: Record | Sequence[Record]) -> Any:
        if isinstance(sample, list | tuple):
            return [self.apply(checked_record(one)) for one in sample]
        return self.apply(checked_record(sample))


class Operator(Transform):
    """A built-in transform. Called on a dictionary, it runs its steps there and then."""

    def steps(self, use: Use) -> Steps:
        raise NotImplementedError

    def _check(self) -> None:
        """Refuse wrong arguments where they are given, and not only when a dataset is made."""
        self.steps(Use(shared.Normalize, has_boxes=True))

    def apply(self, sample: Record) -> Any:
        made, rng = sample_of(sample), base.global_rng()
        for step in self.steps(Use(shared.Normalize, "gt_bbox" in sample)):
            made = step.apply(made, rng)
        return as_record(made, sample)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{k}={v!r}' for k, v in vars(self).items())})"


def _width_first(name: str, size: Size) -> list[int]:
    if isinstance(size, list | tuple) and len(size) != 2:
        raise UsageError(f"{name} must be a number or [height, width], not {size!r}.")
    return checks.size_pair(name, size)[::-1]


def _listed(name: str, sizes: Sequence[Any]) -> Sequence[Any]:
    if not isinstance(sizes, list | tuple | range) or not sizes:
        raise UsageError(f"{name} must be a list of sizes, not {sizes!r}.")
    return sizes


def _resizes(rule: str, sizes: Sequence[Sequence[int]], interp: str) -> Steps:
    """A resize for each size and each interpolation that may be drawn, the largest last."""
    names = geometry.INTERPOLATION_NAMES
    methods = names[:-1] if checks.one_of("interp", interp, names) == "RANDOM" else [interp]
    return [ExactResize(rule, size, own) for size in sorted(sizes, key=np.prod) for own in methods]


def _stretches(sizes: Sequence[Size], interp: str) -> Steps:
    pairs = [_width_first("A size", size) for size in _listed("target_sizes", sizes)]
    return _resizes("stretch", pairs, interp)


def _by_short(sides: Sequence[int], max_size: int, interp: str) -> Steps:
    limit = checks.whole_number("max_size", max_size, -1)
    shorts = [checks.whole_number("A short side", side) for side in _listed("short_sizes", sides)]
    return _resizes("short", [[side, limit if limit > 0 else _NO_LIMIT] for side in shorts], interp)


def _one_of(steps: Steps) -> Steps:
    return steps if len(steps) == 1 else [choices.RandomChoice(steps)]


class Decode(Operator):
    """Read a dictionary's `image` and `mask`. A `Compose` does that itself, by this `to_rgb`."""

    def __init__(self, to_rgb: bool = True) -> None:
        self.to_rgb = to_rgb

    def steps(self, use: Use) -> Steps:
        return []

    def apply(self, sample: Record) -> Any:
        image = read_image(sample["image"], 3)
        return super().apply({**sample, "image": image[..., ::-1] if self.to_rgb else image})


class Resize(Operator):
    """Resize to `target_size`, or with `keep_ratio` to the most that fits in it."""

    def __init__(self, target_size: Size, interp: str = "LINEAR", keep_ratio: bool = False) -> None:
        self.target_size, self.interp, self.keep_ratio = target_size, interp, keep_ratio
        self._check()

    def steps(self, use: Use) -> Steps:
        size = _width_first("target_size", self.target_size)
        return _one_of(_resizes("fit" if self.keep_ratio else "stretch", [size], self.interp))


class RandomResize(Operator):
    """Resize each image to one of `target_sizes`."""

    def __init__(self, target_sizes: Sequence[Size], interp: str = "LINEAR") -> None:
        self.target_sizes, self.interp = target_sizes, interp
        self._check()

    def steps(self, use: Use) -> Steps:
        return _one_of(_stretches(self.target_sizes, self.interp))


class ResizeByShort(Operator):
    """Scale the short side to `short_size`, or the long one to a positive `max_size` if less."""

    def __init__(self, short_size: int = 256, max_size: int = -1, interp: str = "LINEAR") -> None:
        self.short_size, self.max_size, self.interp = short_size, max_size, interp
        self._check()

    def steps(self, use: Use) -> Steps:
        return _one_of(_by_short([self.short_size], self.max_size, self.interp))


class RandomResizeByShort(Operator):
    """Resize each image as `ResizeByShort` does, to one of `short_sizes`."""

    def __init__(
        self, short_sizes: Sequence[int], max_size: int = -1, interp: str = "LINEAR"
    ) -> None:
        self.short_sizes, self.max_size, self.interp = short_sizes, max_size, interp
        self._check()

    def steps(self, use: Use) -> Steps:
        return _one_of(_by_short(self.short_sizes, self.max_size, self.interp))


class ResizeByLong(Operator):
    """Scale the long side to `long_size`."""

    def __init__(self, long_size: int = 256, interp: str = "LINEAR") -> None:
        self.long_size, self.interp = long_size, interp
        self._check()

    def steps(self, use: Use) -> Steps:
        side = checks.whole_number("long_size", self.long_size)
        return _one_of(_resizes("long", [[side, side]], self.interp))


class _BatchOperator(Operator):
    def __call__(self, samples: Sequence[Record]) -> Any:  # type: ignore[override]
        (step,) = self.steps(Use(shared.Normalize, has_boxes=True))
        assert isinstance(step, base.BatchStep)
        made = step.apply_to_batch([sample_of(one) for one in samples], base.global_rng())
        return list(map(as_record, made, samples))


class BatchRandomResize(_BatchOperator):
    """Resize each training batch to one of `target_sizes`, after all other steps."""

    def __init__(self, target_sizes: Sequence[Size], interp: str = "NEAREST") -> None:
        self.target_sizes, self.interp = target_sizes, interp
        self._check()

    def steps(self, use: Use) -> Steps:
        return [choices.RandomBatchChoice(_stretches(self.target_sizes, self.interp))]


class BatchRandomResizeByShort(_BatchOperator):
    """Scale the short sides of each training batch to one of `short_sizes`."""

    def __init__(
        self, short_sizes: Sequence[int], max_size: int = -1, interp: str = "NEAREST"
    ) -> None:
        self.short_sizes, self.max_size, self.interp = short_sizes, max_size, interp
        self._check()

    def steps(self, use: Use) -> Steps:
        return [choices.RandomBatchChoice(_by_short(self.short_sizes, self.max_size, self.interp))]


class RandomHorizontalFlip(Operator):
    """Mirror left and right, with probability `prob`."""

    def __init__(self, prob: float = 0.5) -> None:
        self.prob = prob
        self._check()

    def steps(self, use: Use) -> Steps:
        return [for_boxes.RandomHorizontalFlip(self.prob)]


class RandomVerticalFlip(Operator):
    """Mirror top and bottom, with probability `prob`."""

    def __init__(self, prob: float = 0.5) -> None:
        self.prob = prob
        self._check()

    def steps(self, use: Use) -> Steps:
        return [for_boxes.RandomVerticalFlip(self.prob)]


class Normalize(Operator):
    """Subtract the mean and divide by `std`. With `is_scale`, min_val..max_val is first 0..1."""

    def __init__(
        self,
        mean: Sequence[float] = shared.IMAGENET_MEAN,
        std: Sequence[float] = shared.IMAGENET_STD,
        min_val: Sequence[float] = [0, 0, 0],
        max_val: Sequence[float] = [255.0, 255.0, 255.0],
        is_scale: bool = True,
    ) -> None:
        self.mean, self.std, self.min_val, self.max_val = mean, std, min_val, max_val
        self.is_scale = is_scale
        self._check()

    def steps(self, use: Use) -> Steps:
        if self.is_scale:
            return [use.normalize(self.mean, self.std, self.min_val, self.max_val)]
        # The same sum in the usual range, by which published weights are fitted to it.
        mean, std = (
            np.divide(shared.per_channel("A value", v), 255) for v in (self.mean, self.std)
        )
        return [use.normalize(mean.tolist(), std.tolist())]


class CenterCrop(Operator):
    """Crop the central square of side `crop_size`."""

    def __init__(self, crop_size: int = 224) -> None:
        self.crop_size = crop_size
        self._check()

    def steps(self, use: Use) -> Steps:
        return [ExactCrop(_width_first("crop_size", self.crop_size))]


class RandomCrop(Operator):
    """SSD's crop, in every task, and then a resize to any `crop_size`.

    `scaling` bounds the share of each side. The other arguments are those of
    `paddlekit.det.transforms.RandomCrop`, and an image of another task is always cropped.
    """

    def __init__(
        self,
        crop_size: Size | None = None,
        aspect_ratio: Sequence[float] | None = _USUAL_ASPECTS,
        thresholds: Sequence[float] = [0.0, 0.1, 0.3, 0.5, 0.7, 0.9],
        scaling: Sequence[float] = [0.3, 1.0],
        num_attempts: int = 50,
        allow_no_crop: bool = True,
        cover_all_box: bool = False,
    ) -> None:
        self.crop_size, self.aspect_ratio, self.thresholds = crop_size, aspect_ratio, thresholds
        self.scaling, self.num_attempts = scaling, num_attempts
        self.allow_no_crop, self.cover_all_box = allow_no_crop, cover_all_box
        self._check()

    def steps(self, use: Use) -> Steps:
        crop = for_boxes.RandomCrop(
            self.aspect_ratio or _USUAL_ASPECTS,
            self.thresholds if use.has_boxes else [0],
            self.scaling,
            self.num_attempts if use.has_boxes else 1,
            self.allow_no_crop and use.has_boxes,
            self.cover_all_box,
        )
        return [crop] if self.crop_size is None else [crop, *Resize(self.crop_size).steps(use)]


class RandomScaleAspect(Operator):
    """Crop at least `min_scale` of each side, and resize back. An argument of 0 turns it off."""

    def __init__(self, min_scale: float = 0.5, aspect_ratio: float = 0.33) -> None:
        self.min_scale, self.aspect_ratio = min_scale, aspect_ratio
        self._check()

    def steps(self, use: Use) -> Steps:
        scale = checks.number("min_scale", self.min_scale, 0, 1)
        if not scale or not (aspect := checks.number("aspect_ratio", self.aspect_ratio)):
            return []
        crop = RandomCrop(
            None, [aspect, 1 / aspect], scaling=[scale, 1], num_attempts=10, allow_no_crop=False
        )
        return [choices.RandomZoom(*crop.steps(use))]


class RandomExpand(Operator):
    """With probability `prob`, put the image on a canvas up to `upper_ratio` times as wide."""

    def __init__(
        self,
        upper_ratio: float = 4.0,
        prob: float = 0.5,
        im_padding_value: float | Sequence[float] = _GREY,
        label_padding_value: int = 255,
    ) -> None:
        self.upper_ratio, self.prob = checks.number("upper_ratio", upper_ratio, 1), prob
        self.im_padding_value, self.label_padding_value = im_padding_value, label_padding_value
        self._check()

    def steps(self, use: Use) -> Steps:
        step = for_boxes.RandomExpand(self.upper_ratio, self.prob, self.im_padding_value)
        step.label_fill = int(
            checks.number("label_padding_value", self.label_padding_value, 0, 255)
        )
        return [step]


class Padding(Operator):
    """Pad to `target_size`, or else to multiples of `size_divisor`. A larger image is an error.

    `pad_mode` puts the image at the top left (0), in the centre (1), at the bottom right (2), or
    at the `offsets` [x, y] (-1).
    """

    def __init__(
        self,
        target_size: Size | None = None,
        pad_mode: int = 0,
        offsets: Sequence[int] | None = None,
        im_padding_value: float | Sequence[float] = _GREY,
        label_padding_value: int = 255,
        size_divisor: int = 32,
    ) -> None:
        self.target_size, self.pad_mode, self.offsets = target_size, pad_mode, offsets
        self.im_padding_value, self.label_padding_value = im_padding_value, label_padding_value
        self.size_divisor = size_divisor
        self._check()

    def steps(self, use: Use) -> Steps:
        place = self.offsets if self.pad_mode == -1 else _PLACES.get(self.pad_mode)
        if place is None:
            raise UsageError(
                f"pad_mode must be 0, 1, 2, or -1 with offsets, not {self.pad_mode!r}."
            )
        size = _width_first("target_size", self.target_size) if self.target_size else None
        fill = np.atleast_1d(self.im_padding_value).tolist()
        return [ExactPad(size, self.size_divisor, fill, place, self.label_padding_value)]


class MixupImage(Operator):
    """Blend a detector's image with another before all steps, for `mixup_epoch` epochs.

    With -1 it always does.
    """

    def __init__(self, alpha: float = 1.5, beta: float = 1.5, mixup_epoch: int = -1) -> None:
        self.alpha, self.beta, self.mixup_epoch = alpha, beta, mixup_epoch
        self._check()

    def _step(self) -> mixing.MixupImage:
        step = mixing.MixupImage(self.alpha, self.beta, self.mixup_epoch)
        step.last_epoch = None if self.mixup_epoch == -1 else step.last_epoch
        return step

    def steps(self, use: Use) -> Steps:
        if not use.has_boxes:
            logging.info_once("MixupImage acts only on images with boxes, as in PaddleX 2.")
        return [self._step()] if use.has_boxes else []

    def __call__(self, sample: Record | Sequence[Record]) -> Any:
        if not isinstance(sample, list | tuple):
            return sample
        first, second = map(sample_of, sample)
        return as_record(self._step().mix(first, lambda: second, base.global_rng()), sample[0])


class RandomDistort(Operator):
    """Change brightness, contrast, saturation and hue (in degrees), each with its probability.

    With `random_apply`, only `count` of the four get their chance. `shuffle_channel` also
    shuffles the channels of half the images.
    """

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
        random_apply: bool = True,
        count: int = 4,
        shuffle_channel: bool = False,
    ) -> None:
        self.brightness_range, self.brightness_prob = brightness_range, brightness_prob
        self.contrast_range, self.contrast_prob = contrast_range, contrast_prob
        self.saturation_range, self.saturation_prob = saturation_range, saturation_prob
        self.hue_range, self.hue_prob = hue_range, hue_prob
        self.random_apply, self.count, self.shuffle_channel = random_apply, count, shuffle_channel
        self._check()

    def steps(self, use: Use) -> Steps:
        step = shared.RandomDistort(
            **{name: v for name, v in vars(self).items() if name.endswith(("_range", "_prob"))}
        )
        if self.random_apply:
            step.most_changes = checks.whole_number("count", self.count, 0)
        return [step, choices.RandomChannelOrder()] if self.shuffle_channel else [step]


class RandomBlur(Operator):
    """With probability `prob`, apply a Gaussian blur of 3 to 9 pixels."""

    def __init__(self, prob: float = 0.1) -> None:
        self.prob = prob
        self._check()

    def steps(self, use: Use) -> Steps:
        return [for_maps.RandomBlur(self.prob)]


class Arrange(Operator):
    """Lays out what a direct call returns. A model lays out its own batches."""

    def __init__(self, mode: str) -> None:
        self.mode = checks.one_of("mode", mode, base.MODES)

    def steps(self, use: Use) -> Steps:
        return []


class ArrangeClassifier(Arrange):
    """Returns the CHW image, with its label for 'train' and 'eval'."""

    def apply(self, sample: Record) -> Any:
        image = sample["image"].transpose(2, 0, 1)
        return (image, sample["label"]) if self.mode in ("train", "eval") else image


class ArrangeSegmenter(Arrange):
    """Returns a tuple of the CHW image and, for 'train' and 'eval', its mask."""

    def apply(self, sample: Record) -> Any:
        image = sample["image"].transpose(2, 0, 1)
        if self.mode not in ("train", "eval"):
            return (image,)
        mask = np.asarray(sample["mask"], np.int64)
        return image, mask if self.mode == "train" else mask[None]


class ArrangeDetector(Arrange):
    """Returns the dictionary as it is."""

    def apply(self, sample: Record) -> Any:
        return sample
