"""A small U-Net on the pixels, with DINOv2's patches as its deepest level.

The patches know what things are, and the pixels where they end. A training crop takes its patches
from those that were kept for its whole image, so no step but the first runs DINOv2 again.
"""

from collections.abc import Callable
from typing import TypeVar

from paddlekit import models  # noqa: F401 - it imports Paddle with our settings, so it comes first

# isort: split
import paddle
from paddle import nn
from paddle.nn import functional

from paddlekit.models.backbones import dinov2
from paddlekit.nn import feature_cache
from paddlekit.nn.cpu import fusing, kernels, precision, resizing
from paddlekit.nn.cpu.fusing import Map, run
from paddlekit.nn.layers import ConvNorm, Series, resized_to
from paddlekit.tasks.seg.model import class_layer

_DOWN_WIDTHS, _UP_WIDTHS, _PATCH_WIDTH = (16, 32, 64), (64, 48, 16), 128
_DROPPED_SHARE = 0.2  # of the patches' channels, or the decoder learns a few images by heart

_Value = TypeVar("_Value", paddle.Tensor, Map)


def _conv(inputs: int, outputs: int, kernel_size: int = 3, stride: int = 1) -> ConvNorm:
    return ConvNorm(inputs, outputs, kernel_size, stride, activation=functional.relu)


def _padded(image: paddle.Tensor, stride: int) -> paddle.Tensor:
    """Fills an image up to whole patches, and to at least two of them each way.

    Each level is then exactly twice the next, where resizing would shift thin things by a pixel.
    """
    sides = [image.shape[2], image.shape[3]]
    at_least = [max(s, 2 * stride) if isinstance(s, int) else s.clip(2 * stride) for s in sides]
    rows, columns = [(side + stride - 1) // stride * stride for side in at_least]
    if paddle.in_dynamic_mode() and [rows, columns] == sides:
        return image
    # Exports take a slice of a size that varies more readily than such a padding.
    return functional.pad(image, [0, 2 * stride, 0, 2 * stride])[:, :, :rows, :columns]


def _shrunk(image: paddle.Tensor, stride: int) -> paddle.Tensor:
    factor = stride // dinov2.STRIDE
    return image if factor == 1 else functional.avg_pool2d(image, factor)


def patches_under(backbone: dinov2.PatchMaps, crops: paddle.Tensor, stride: int) -> paddle.Tensor:
    """The NHWC map of a batch of crops, cut from the kept maps of the scenes that they show."""

    def compute(scene: paddle.Tensor) -> list[paddle.Tensor]:
        scene = _padded(scene, stride)
        cells = [side // stride for side in scene.shape[2:]]
        tokens = paddle.concat(dinov2.Encoder.forward(backbone, _shrunk(scene, stride)), axis=2)
        return [kernels.cast(tokens[:, 1:].reshape([1, *cells, -1]), precision.activations())]

    size = [-(-side // stride) for side in crops.shape[2:]]
    return feature_cache.under_crops(backbone, compute, stride, size)


class _Patches(dinov2.PatchMaps):
    """DINOv2's map at `stride`, for an image whose sides are multiples of that."""

    def __init__(self, name: str, input_channel: int, stride: int) -> None:
        super().__init__(name, input_channel)
        self.strides = [stride]

    def forward(self, image: paddle.Tensor) -> list[paddle.Tensor]:
        if not (paddle.in_dynamic_mode() and feature_cache.has_scenes()):
            return [self.patch_map(_shrunk(image, self.strides[0]))]
        if self.keeps_results():
            return [patches_under(self, image, self.strides[0]).transpose([0, 3, 1, 2])]
        with feature_cache.using(None):  # No crop comes twice, so none is worth keeping.
            return [self.patch_map(_shrunk(image, self.strides[0]))]

    def as_kept(self, image: paddle.Tensor) -> Map:
        """The same map for the CPU's kernels, which take it as the cache holds it."""
        if not self.keeps_results():
            return Map(self(image)[0])
        if feature_cache.has_scenes():
            return Map(nhwc=patches_under(self, image, self.strides[0]))
        return self.kept_map(_shrunk(image, self.strides[0]))


class _Phase(nn.Layer):
    """Scores one pixel of each square of four."""

    def __init__(self, width: int, num_classes: int) -> None:
        super().__init__()
        self.classes = class_layer(width, num_classes)


def _interleaved(phases: list[paddle.Tensor], num_classes: int) -> paddle.Tensor:
    rows, columns = phases[0].shape[2], phases[0].shape[3]
    upper, lower = paddle.stack(phases[:2], axis=4), paddle.stack(phases[2:], axis=4)
    return paddle.stack([upper, lower], axis=3).reshape([-1, num_classes, 2 * rows, 2 * columns])


class PatchUNet(nn.Layer):
    """At an `output_stride` of 1 the last level has stride 2, and scores four pixels at a time."""

    def __init__(
        self, name: str, input_channel: int, num_classes: int, output_stride: int, patch_stride: int
    ) -> None:
        super().__init__()
        self.backbone, self._num_classes = _Patches(name, input_channel, patch_stride), num_classes
        self.patches = _conv(self.backbone.channels[0], _PATCH_WIDTH, 1)
        self.down = nn.LayerList(
            Series(_conv(inputs, width, 3, 2), _conv(width, width))
            for inputs, width in zip([input_channel, *_DOWN_WIDTHS], _DOWN_WIDTHS, strict=False)
        )
        self.down[0][0].conv.reads_image = True
        widths = _UP_WIDTHS if output_stride == 1 else _UP_WIDTHS[:-1]
        joined = zip([_PATCH_WIDTH, *widths], _DOWN_WIDTHS[::-1], widths, strict=False)
        self.up = nn.LayerList(_conv(coarse + fine, width) for coarse, fine, width in joined)
        count = 4 if output_stride == 1 else 1
        self.phases = nn.LayerList(_Phase(widths[-1], num_classes) for _ in range(count))

    def forward(self, image: paddle.Tensor) -> paddle.Tensor:
        padded = _padded(image, self.backbone.strides[0])
        is_fused = paddle.in_dynamic_mode() and fusing.applies(padded)
        phases = self._fused_phases(padded) if is_fused else self._phases(padded)
        if len(phases) == 1:
            logits = resized_to(phases[0], padded)
        else:
            logits = _interleaved(phases, self._num_classes)
        return logits if padded is image else logits[:, :, : image.shape[2], : image.shape[3]]

    def _phases(self, image: paddle.Tensor) -> list[paddle.Tensor]:
        def join(coarse: paddle.Tensor, fine: paddle.Tensor) -> paddle.Tensor:
            return paddle.concat([resized_to(coarse, fine), fine], axis=1)

        patches = self.backbone(image)[0]
        if self.training:
            patches = functional.dropout2d(patches, _DROPPED_SHARE)
        return self._through(image, patches, lambda layer, x: layer(x), join, lambda x: (x, x))

    def _fused_phases(self, image: paddle.Tensor) -> list[paddle.Tensor]:
        def join(coarse: Map, fine: Map) -> Map:
            return fusing.joined([resizing.resized(coarse, fine.nhwc.shape[1:3]), fine])

        patches = self.backbone.as_kept(image)
        if self.training:
            count, _, _, channels = patches.nhwc.shape
            gate = functional.dropout(paddle.ones([count, 1, 1, channels]), _DROPPED_SHARE)
            patches = Map(nhwc=kernels.gated(patches.nhwc, kernels.cast(gate, patches.nhwc.dtype)))
        return fusing.tensors_of(self._through(Map(image), patches, run, join, Map.forked))

    def _through(
        self,
        x: _Value,
        patches: _Value,
        call: Callable[[nn.Layer, _Value], _Value],
        join: Callable[[_Value, _Value], _Value],
        fork: Callable[[_Value], tuple[_Value, _Value]],
    ) -> list[_Value]:
        """The network's wiring, which is the same for tensors and for the CPU's maps."""
        skips = []
        for down in self.down:
            x, skip = fork(call(down, x))
            skips.append(skip)
        x = call(self.patches, patches)
        for number, up in enumerate(self.up):
            x = call(up, join(x, skips[-1 - number]))
        scores = []
        for phase in self.phases:
            x, own = fork(x)
            scores.append(call(phase.classes, own))
        return scores
