"""Transforms for detection, with PaddleX's names and defaults."""

from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np

from paddlekit.errors import DataError, UsageError
from paddlekit.paddlex.transforms.det import (
    ArrangeFasterRCNN,
    ArrangeMaskRCNN,
    ArrangeYOLOv3,
    Compose,
    DetTransform,
    arrange_step,
)
from paddlekit.preprocessing import geometry, shared
from paddlekit.preprocessing.base import MODES, Step, Transform
from paddlekit.preprocessing.graph_picture import GraphPicture
from paddlekit.preprocessing.shared import IMAGENET_MEAN, IMAGENET_STD
from paddlekit.preprocessing.transform_set import TransformSet, letterboxed
from paddlekit.runtime import checks
from paddlekit.structures import boxes as box_ops
from paddlekit.structures.sample import IGNORE_LABEL, Sample
from paddlekit.tasks.det.transforms.batches import BatchRandomShape, GenerateYoloTarget
from paddlekit.tasks.det.transforms.mixing import Cutmix, MixupImage, Mosaic


def _span(name: str, values: Sequence[float], high: float = np.inf) -> list[float]:
    if not isinstance(values, list | tuple) or len(values) != 2:
        raise UsageError(f"{name} must be [least, most], not {values!r}.")
    return sorted(checks.number(name, value, 1e-3, high) for value in values)


class Normalize(shared.ImageNetNormalize, DetTransform):
    pass


class ResizeByShort(shared.ResizeByShort, DetTransform):
    pass


class CubicResizeByShort(ResizeByShort):
    """Resize by the short side with a cubic filter, as PaddleDetection does for its R-CNNs."""

    method = cv2.INTER_CUBIC


class SmoothResize(shared.SmoothResize, DetTransform):
    pass


class ResizeByLong(shared.ResizeByLong, DetTransform):
    pass


class RandomHorizontalFlip(shared.RandomFlip, DetTransform):
    horizontal = True


class RandomVerticalFlip(shared.RandomFlip, DetTransform):
    horizontal = False


class RandomDistort(shared.RandomDistort, DetTransform):
    pass


class Resize(shared.Resize, DetTransform):
    _interpolations = geometry.INTERPOLATION_NAMES

    def __init__(
        self,
        target_size: int | Sequence[int] = 608,
        interp: str = "LINEAR",
        *,
        keep_ratio: bool = False,
    ) -> None:
        super().__init__(target_size, interp, keep_ratio=keep_ratio)

    def _method(self, rng: np.random.Generator) -> int:
        return geometry.interpolation(self.interp, rng)


class Padding(DetTransform):
    """Add zeros right and bottom, up to `target_size` or else a multiple of `coarsest_stride`."""

    def __init__(
        self, coarsest_stride: int = 1, target_size: int | Sequence[int] | None = None
    ) -> None:
        self.coarsest_stride = checks.whole_number("coarsest_stride", coarsest_stride)
        self.target_size = (
            None if target_size is None else checks.size_pair("target_size", target_size)
        )

    def apply(self, sample: Sample, rng: np.random.Generator) -> Sample:
        width, height = self.target_size or (s + -s % self.coarsest_stride for s in sample.size)
        if width < sample.size[0] or height < sample.size[1]:
            raise DataError(
                f"An image of {list(sample.size)} can't be padded to {[width, height]}. "
                "Resize it first."
            )
        if (width, height) == sample.size:
            return sample
        return geometry.place(sample, 0, 0, (width, height))

    def into_graph(self, picture: GraphPicture) -> GraphPicture:
        if self.target_size:
            return picture.padded(self.target_size).exactly(self.target_size)
        stride = self.coarsest_stride
        return picture.padded([(side + (stride - 1)) / stride * stride for side in picture.size])


class RandomExpand(DetTransform):
    """With probability `prob`, put the image somewhere on a canvas up to `ratio` times as wide."""

    label_fill = IGNORE_LABEL

    def __init__(
        self,
        ratio: float = 4.0,
        prob: float = 0.5,
        fill_value: float | Sequence[float] = [123.675, 116.28, 103.53],
    ) -> None:
        self.ratio = checks.number("ratio", ratio, 1)
        self.prob = checks.number("prob", prob, 0, 1)
        self.fill_value = shared.per_channel("fill_value", np.atleast_1d(fill_value).tolist())

    def apply(self, sample: Sample, rng: np.random.Generator) -> Sample:
        if rng.random() >= self.prob:
            return sample
        size = (np.array(sample.size) * rng.uniform(1, self.ratio)).astype(int)
        left, top = rng.integers(size - sample.size + 1).tolist()
        fills = self.fill_value, self.label_fill
        return geometry.place(sample, left, top, tuple(size.tolist()), *fills)


class RandomCrop(DetTransform):
    """SSD's crop. Keeps the boxes whose centres are inside, and never loses them all.

    `thresholds` are tried in a random order. A crop must have that IoU with some box, or with
    `cover_all_box` with every one. An image without boxes takes any crop.
    """

    def __init__(
        self,
        aspect_ratio: Sequence[float] = [0.5, 2.0],
        thresholds: Sequence[float] = [0.0, 0.1, 0.3, 0.5, 0.7, 0.9],
        scaling: Sequence[float] = [0.3, 1.0],
        num_attempts: int = 50,
        allow_no_crop: bool = True,
        cover_all_box: bool = False,
    ) -> None:
        self.aspect_ratio = _span("aspect_ratio", aspect_ratio)
        self.scaling = _span("scaling", scaling, 1)
        self.thresholds = [checks.number("thresholds", value, 0, 1) for value in thresholds]
        self.num_attempts = checks.whole_number("num_attempts", num_attempts)
        self.allow_no_crop, self.cover_all_box = bool(allow_no_crop), bool(cover_all_box)

    def _windows(self, size: geometry.Size, rng: np.random.Generator) -> np.ndarray:
        scale = rng.uniform(self.scaling[0], self.scaling[1], self.num_attempts)
        low = np.maximum(self.aspect_ratio[0], scale**2)
        high = np.minimum(self.aspect_ratio[1], scale**-2)
        stretch = np.sqrt(low + (high - low) * rng.random(len(scale)))
        sides = np.column_stack([scale * stretch, scale / stretch]) * size
        sides = sides.astype(int).clip(1, size)
        corner = rng.integers(size - sides + 1)
        return np.hstack([corner, corner + sides])

    def apply(self, sample: Sample, rng: np.random.Generator) -> Sample:
        boxes, centres = sample.objects.boxes, box_ops.centres(sample.objects.boxes)
        for choice in rng.permutation(len(self.thresholds) + self.allow_no_crop):
            if choice == len(self.thresholds):
                break
            windows = self._windows(sample.size, rng)[:, None]
            inside = np.asarray(
                ((centres >= windows[..., :2]) & (centres < windows[..., 2:])).all(axis=2)
            )
            reached = box_ops.iou(windows, boxes) >= self.thresholds[choice]
            enough = reached.all(axis=1) if self.cover_all_box else reached.any(axis=1)
            for index in np.flatnonzero((enough & inside.any(axis=1)) | (len(boxes) == 0)):
                x1, y1, x2, y2 = windows[index, 0].tolist()
                if sample.instances is not None:
                    sample = replace(sample, instances=sample.instances[inside[index]])
                return geometry.crop(sample, x1, y1, (x2 - x1, y2 - y1))
        return sample


class CLAHE(DetTransform):
    """Equalise the contrast of a one-channel image, tile by tile."""

    def __init__(self, clip_limit: float = 2.0, tile_grid_size: Sequence[int] = (8, 8)) -> None:
        self.clip_limit = checks.number("clip_limit", clip_limit)
        self.tile_grid_size = checks.size_pair("tile_grid_size", tile_grid_size)

    def apply(self, sample: Sample, rng: np.random.Generator) -> Sample:
        image = sample.image
        if image.shape[2] != 1 or image.min() < 0:
            raise UsageError("CLAHE needs input_channel=1, and must come before Normalize.")
        is_deep = image.dtype == np.uint16 or image.max() > 255.5
        levels = (
            np.rint(geometry.as_float(image))
            .clip(0, 65535)
            .astype(np.uint16 if is_deep else np.uint8)
        )
        equalised = cv2.createCLAHE(self.clip_limit, tuple(self.tile_grid_size)).apply(levels)
        return sample.with_image(equalised.reshape(image.shape))


class ComposedYOLOv3Transforms(Compose):
    """PaddleX's preset for YOLO: it augments in the mode 'train', and else only resizes."""

    def __init__(
        self,
        mode: str,
        shape: int | Sequence[int] = [608, 608],
        mixup_epoch: int = 250,
        mean: Sequence[float] = IMAGENET_MEAN,
        std: Sequence[float] = IMAGENET_STD,
        random_distort: bool = True,
        random_expand: bool = True,
        random_crop: bool = True,
        random_horizontal_flip: bool = True,
    ) -> None:
        side, other_side = checks.size_pair("shape", shape)
        if side != other_side or side % 32:
            raise UsageError(f"shape must be a square whose side is a multiple of 32, not {shape}.")
        steps: list[Step] = [Resize(side, "CUBIC")]
        if checks.one_of("mode", mode, MODES) == "train":
            optional = (
                (random_distort, RandomDistort()),
                (random_expand, RandomExpand()),
                (random_crop, RandomCrop()),
                (random_horizontal_flip, RandomHorizontalFlip()),
            )
            chosen = [step for is_wanted, step in optional if is_wanted]
            steps = [MixupImage(mixup_epoch=mixup_epoch), *chosen, Resize(side, "RANDOM")]
        super().__init__([*steps, Normalize(mean, std)])


class ComposedRCNNTransforms(Compose):
    """PaddleX's preset that keeps the aspect ratio. It suits FCOS too."""

    def __init__(
        self,
        mode: str,
        min_max_size: Sequence[int] = [800, 1333],
        mean: Sequence[float] = IMAGENET_MEAN,
        std: Sequence[float] = IMAGENET_STD,
        random_horizontal_flip: bool = True,
    ) -> None:
        flips = checks.one_of("mode", mode, MODES) == "train" and random_horizontal_flip
        resize = ResizeByShort(*checks.size_pair("min_max_size", min_max_size))
        steps: list[Step] = [RandomHorizontalFlip()] if flips else []
        super().__init__([*steps, Normalize(mean, std), resize, Padding(32)])


STEPS: tuple[type[Transform], ...] = (
    ArrangeFasterRCNN,
    ArrangeMaskRCNN,
    ArrangeYOLOv3,
    BatchRandomShape,
    CLAHE,
    CubicResizeByShort,
    Cutmix,
    GenerateYoloTarget,
    MixupImage,
    Mosaic,
    Normalize,
    Padding,
    RandomCrop,
    RandomDistort,
    RandomExpand,
    RandomHorizontalFlip,
    RandomVerticalFlip,
    Resize,
    ResizeByLong,
    ResizeByShort,
    SmoothResize,
)


TRANSFORMS = TransformSet(
    Compose, arrange_step, STEPS, "paddlekit.det.transforms", Normalize, letterboxed
)
