"""SOLOv2 (Wang et al., 2020): each cell of a grid predicts a class, and a kernel for its mask."""

from collections.abc import Sequence
from typing import ClassVar, NamedTuple

import numpy as np
import paddle
from paddle import nn
from paddle.nn import functional

from paddlekit.errors import UsageError
from paddlekit.models.backbones import IMAGENET_WEIGHTS, build_backbone
from paddlekit.models.fitting import Fitting
from paddlekit.nn import detection, losses, unannotated
from paddlekit.nn.layers import GroupNormConv, resized_to
from paddlekit.nn.pyramids import FIVE_STRIDES, FivePyramid
from paddlekit.options.settings import TrainSettings
from paddlekit.runtime import checks
from paddlekit.structures.sample import Batch, Sample, stack_images
from paddlekit.tasks.det.anchors import five_sizes, most_results, object_shapes
from paddlekit.tasks.det.ignored import ignored_points
from paddlekit.tasks.det.model import BaseDetector
from paddlekit.tasks.det.nms import Suppression
from paddlekit.tasks.ins.dynamic_masks import DynamicMasks
from paddlekit.tasks.ins.grid_targets import MASK_STRIDE, cell_centres, grid_targets
from paddlekit.weights.paddledet import coco_weights

Maps = list[paddle.Tensor]
_MASK_WEIGHT, _DICE_FLOOR = 3.0, 2e-3
_MOST_CELLS = 400  # of an image, whose masks are learned in one step; bounds the memory
_LEAST_AREAS = (8, 8, 16, 32, 32)  # of a mask, in cells, at the standard scale ranges
_STANDARD_FINEST_RANGE = 96
_STEEPEST = 8.0  # the most that a logit falls at one object's size from its cell


class _Widths(NamedTuple):
    pyramid: int
    tower: int
    tower_convs: int
    branch: int
    kernel: int
    is_local: bool


_LEAST_GRID, _MOST_GRID = 4, 80
_PRESETS = {
    "standard": _Widths(256, 512, 4, 128, 256, False),
    "light": _Widths(64, 64, 2, 32, 32, True),
}


def _conv(in_channels: int, out_channels: int, kernel_size: int = 3) -> nn.Layer:
    return GroupNormConv(in_channels, out_channels, kernel_size, bias=False, least_group=4)


def _places(level: paddle.Tensor) -> paddle.Tensor:
    """Return CoordConv's channels as [N, 2, rows, columns]: x and y from -1 to 1."""
    blank = paddle.zeros_like(level[:, :1])
    spans = [n * 2 / n.max().clip(min=1.0) - 1 for n in detection.cell_numbers(level)]
    return paddle.concat([blank + span.astype(level.dtype) for span in spans], axis=1)


def _on_grid(x: paddle.Tensor, side: int) -> paddle.Tensor:
    return functional.interpolate(x, size=[side, side], mode="bilinear")


def _centres(level: paddle.Tensor) -> Maps:
    x, y = detection.cell_numbers(level)
    return [x.astype("float32") + 0.5, y.astype("float32") + 0.5]


def _with_distance(
    kernels: Maps, features: paddle.Tensor, reaches: Sequence[float]
) -> tuple[Maps, paddle.Tensor]:
    """Adds channels whose product is minus the squared distance from a kernel's cell.

    Each kernel's last channel says how steeply. Without this, telling small neighbours apart takes
    tens of thousands of steps to learn. `reaches` are the levels' object sizes in feature cells.
    """
    features = features.astype("float32")
    x, y = _centres(features)
    blank, extent = paddle.zeros_like(features[:, :1]), (x.max() + 0.5, y.max() + 0.5)
    x, y = blank + x - extent[0] / 2, blank + y - extent[1] / 2
    widened = []
    for number, level in enumerate(kernels):
        own, last = paddle.split(level.astype("float32"), [level.shape[1] - 1, 1], axis=1)
        steep = functional.sigmoid(last) * (_STEEPEST / reaches[number] ** 2)
        column, row = _centres(level)
        u = (column / (column.max() + 0.5) - 0.5) * extent[0]
        v = (row / (row.max() + 0.5) - 0.5) * extent[1]
        terms = [steep * u * 2, steep * v * 2, -steep, -steep * (u * u + v * v)]
        widened.append(paddle.concat([own, *terms], axis=1))
    return widened, paddle.concat([features, x, y, x * x + y * y, blank + 1], axis=1)


class _MaskFeatures(nn.Layer):
    """Merges four levels at stride 4."""

    def __init__(self, widths: _Widths) -> None:
        super().__init__()
        self.levels = nn.LayerList()
        for number in range(4):
            inputs = [widths.pyramid + (2 if number == 3 else 0)] + [widths.branch] * (number - 1)
            self.levels.append(nn.LayerList([_conv(n, widths.branch) for n in inputs]))
        self.output = _conv(widths.branch, widths.kernel, 1)

    def forward(self, levels: Maps) -> paddle.Tensor:
        halfway = []
        for number in range(1, 4):
            x = levels[number]
            if number == 3:
                x = paddle.concat([x, _places(x)], axis=1)
            for step, conv in enumerate(self.levels[number]):
                x = conv(resized_to(x, levels[number - step]) if step else x)
            halfway.append(x)
        finest = self.levels[0][0](levels[0])
        return self.output(finest + resized_to(halfway[0] + halfway[1] + halfway[2], finest))


class _SOLOHead(nn.Layer):
    """Gives [N, cells, classes] logits, [N, cells, width] kernels, and the mask features."""

    def __init__(
        self, widths: _Widths, grids: Sequence[int], largest: Sequence[float], num_classes: int
    ) -> None:
        super().__init__()
        self.grids = list(grids)
        self.reaches = [size / MASK_STRIDE for size in largest] if widths.is_local else None

        def tower(in_channels: int) -> nn.Layer:
            inputs = [in_channels] + [widths.tower] * (widths.tower_convs - 1)
            return nn.Sequential(*(_conv(n, widths.tower) for n in inputs))

        self.class_tower, self.kernel_tower = tower(widths.pyramid), tower(widths.pyramid + 2)
        self.classes = detection.output_conv(widths.tower, num_classes, 3, detection.RARE)
        self.kernels = detection.output_conv(widths.tower, widths.kernel + widths.is_local, 3)
        self.features = _MaskFeatures(widths)

    def forward(self, levels: Maps) -> Maps:
        sources = [resized_to(levels[0], levels[1]), *levels[1:4], resized_to(levels[4], levels[3])]
        logits, kernels = [], []
        for number, source in enumerate(sources):
            cells, places = (_on_grid(x, self.grids[number]) for x in (source, _places(source)))
            logits.append(self.classes(self.class_tower(cells)))
            kernels.append(self.kernels(self.kernel_tower(paddle.concat([cells, places], axis=1))))
        features = self.features(levels)
        if self.reaches is not None:
            kernels, features = _with_distance(kernels, features, self.reaches)
        return [detection.by_cell(logits), detection.by_cell(kernels), features]


class SOLOv2(BaseDetector):
    """Instance segmentation without boxes; a result's box is its mask's extent.

    The 'standard' `preset` is that of PaddleDetection's checkpoint, and 'light' suits a CPU.
    Each of five levels has a grid of `num_grids` cells a side, for objects whose size (the root of
    the box's area, in input pixels) is in its one of `scale_ranges`.
    """

    weights: ClassVar = {
        **IMAGENET_WEIGHTS,
        "COCO for ResNet50": coco_weights("solov2_r50_fpn_3x_coco", 38.0),
    }
    strides, has_masks = FIVE_STRIDES, True
    decoder_class = DynamicMasks

    def __init__(
        self,
        num_classes: int = 80,
        backbone: str = "ResNet50",
        *,
        preset: str = "standard",
        num_grids: Sequence[int] = [40, 36, 24, 16, 12],
        scale_ranges: Sequence[Sequence[float]] = [
            [1, 96],
            [48, 192],
            [96, 384],
            [192, 768],
            [384, 2048],
        ],
        nms_score_threshold: float = 0.1,
        nms_topk: int = 500,
        nms_keep_topk: int = 100,
        nms_sigma: float = 0.5,
        input_channel: int = 3,
    ) -> None:
        sigma = checks.number("nms_sigma", nms_sigma, 1e-6)
        nms = Suppression.checked(
            "matrix", nms_score_threshold, nms_topk, nms_keep_topk, 0.5, sigma
        )
        super().__init__(num_classes, backbone, nms, input_channel)
        self._widths = _PRESETS[checks.one_of("preset", preset, _PRESETS)]
        try:
            self._grids = [checks.whole_number("num_grids", side) for side in num_grids]
            ranges = np.array(scale_ranges, float).reshape(len(self.strides), 2)
            is_valid = len(self._grids) == len(ranges) and (ranges[1:, 0] <= ranges[:-1, 1]).all()
        except (TypeError, ValueError):
            is_valid = False
        if not is_valid or not (ranges[:, 0] < ranges[:, 1]).all():
            raise UsageError(
                "SOLOv2 takes five whole num_grids, and five scale_ranges as [least, most] with no "
                "gap between them."
            )
        self._ranges = ranges.tolist()
        share = min(1.0, self._ranges[0][1] / _STANDARD_FINEST_RANGE) ** 2
        self.card.postprocess.update(
            grids=self._grids, least_areas=[int(a * share) for a in _LEAST_AREAS]
        )

    @classmethod
    def fitted_arguments(cls, fitting: Fitting) -> dict[str, object]:
        if not fitting.is_shape_free:
            return {}
        side, most = fitting.image_size, most_results(fitting.dataset)
        sizes = five_sizes(object_shapes(fitting.dataset, side), 48)
        # Two objects of a level's size that touch must not share a cell.
        grids = np.rint(side / np.minimum(sizes, sizes[0] * 1.4 ** np.arange(5)) * 2)
        step = sizes[1] / sizes[0]
        return {
            "backbone": fitting.usual_backbone,
            "preset": "light" if fitting.is_light else "standard",
            "num_grids": grids.clip(_LEAST_GRID, _MOST_GRID).astype(int).tolist(),
            "scale_ranges": np.rint(sizes[:, None] * [1 / step, step]).astype(int).tolist(),
            "nms_keep_topk": most,
            "nms_topk": 5 * most,
        }

    def build_net(self) -> nn.Layer:
        backbone = build_backbone(self.backbone, self.card.input_channel)
        neck = FivePyramid(backbone.channels, self._widths.pyramid)
        head = _SOLOHead(
            self._widths, self._grids, [most for _, most in self._ranges], self.num_classes
        )
        return detection.DetectorNetwork(backbone, neck, head)

    def collate(
        self, samples: list[Sample], rng: np.random.Generator, settings: TrainSettings | None
    ) -> Batch:
        self.check_samples(samples)
        images, targets = stack_images(samples), {}
        each, places, weights = sum(side * side for side in self._grids), [], []
        for number, sample in enumerate(samples):
            objects, size = sample.objects, self.grid_of(images).size
            cells, owners, masks = grid_targets(objects, size, self._grids, self._ranges)
            places.append((number * each + cells) * self.num_classes + objects.classes[owners])
            weights.append(objects.shares[owners])
            learned = rng.permutation(len(cells))[:_MOST_CELLS]
            targets[f"cells_{number}"] = cells[learned]
            targets[f"owners_{number}"] = owners[learned]
            targets[f"masks_{number}"] = masks
        targets.update(places=np.concatenate(places), weights=np.concatenate(weights))
        size, matched = self.grid_of(images).size, targets["places"] // self.num_classes
        points, spacing = cell_centres(size, self._grids), max(size) / max(self._grids)
        targets["ignored"] = ignored_points(samples, points, spacing, matched)
        return Batch(images, samples, targets)

    def loss(self, outputs: Maps, batch: Batch) -> dict[str, paddle.Tensor]:
        logits, kernels, features = (output.astype("float32") for output in outputs)
        misses, total = [kernels[0, 0, 0] * features[0, 0, 0, 0] * 0], 0.0
        for number, (own, shared) in enumerate(
            zip(kernels.unbind(), features.unbind(), strict=True)
        ):
            cells, owners, masks = (
                batch.targets[f"{k}_{number}"] for k in ("cells", "owners", "masks")
            )
            if not len(cells):
                continue
            with paddle.amp.auto_cast(enable=False):  # sums over a whole map overflow float16
                found = functional.sigmoid(
                    paddle.gather(own, paddle.to_tensor(cells)) @ shared.flatten(1)
                )
            # Many cells learn one mask, which travels once.
            learned, rows = np.unique(owners, return_inverse=True)
            planes = losses.tensor(masks[learned].reshape(len(learned), -1)) / 255
            index = paddle.to_tensor(rows.astype(np.int64))
            true_sizes = paddle.gather((planes * planes).sum(axis=1) + _DICE_FLOOR, index)
            shared_sizes = (found * paddle.gather(planes, index)).sum(axis=1)
            dice = 2 * shared_sizes / ((found * found).sum(axis=1) + true_sizes)
            weights = batch.samples[number].objects.shares[owners]
            misses.append(((1 - dice) * losses.tensor(weights)).sum())
            total += float(weights.sum())
        places, shares = batch.targets["places"], batch.targets["weights"]
        logits = losses.silenced(logits, batch.targets["ignored"])
        logits = unannotated.silenced(logits, batch.samples, places // self.num_classes)
        return losses.with_total(
            loss_cls=losses.focal_loss(logits, places, shares) / (float(shares.sum()) + 1),
            loss_mask=paddle.add_n(misses) * (_MASK_WEIGHT / max(total, 1.0)),
        )

    def decode(self, outputs: Maps) -> list[paddle.Tensor]:
        return [functional.sigmoid(outputs[0]), outputs[1], outputs[2]]
