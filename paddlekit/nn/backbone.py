"""The shape that every backbone has, so that any of them serves any head."""

import collections
import itertools
import math
from collections.abc import Sequence

import paddle
from paddle import nn

from paddlekit.nn import feature_cache
from paddlekit.nn.cpu import fusing, kernels
from paddlekit.nn.cpu.fusing import Map, run
from paddlekit.nn.layers import Conv2D, global_average
from paddlekit.runtime import cpu

_LEAST_KEPT_STRIDE = 16  # finer maps are large, and quick to compute


class Backbone(nn.Layer):
    """A stem and a chain of blocks, giving the last feature map at each stride.

    Each block states its `stride` and `out_channels`. The backbone's `channels` and `strides`
    describe the maps that `forward` returns, finest first.
    """

    fresh_parts: Sequence[str] = (".offsets.",)
    """Tensors with one of these in their names are in no classifier, and start fresh."""
    dropped_parts: tuple[str, ...] = ()
    """A classifier's tensors whose names start with one of these have no place in it."""

    def __init__(
        self,
        stem: nn.Layer,
        stem_stride: int,
        blocks: Sequence[nn.Layer],
        stage_lengths: Sequence[int] | None = None,
    ) -> None:
        """`stage_lengths` makes the maps come from other blocks than each stride's last."""
        super().__init__()
        self.stem = stem
        strides = [
            stem_stride * math.prod(b.stride for b in blocks[: n + 1]) for n in range(len(blocks))
        ]
        ends = list(itertools.accumulate(stage_lengths or collections.Counter(strides).values()))
        stages = [blocks[start:end] for start, end in itertools.pairwise([0, *ends])]
        self.strides: list[int] = [strides[end - 1] for end in ends]
        self.stages = nn.LayerList([nn.Sequential(*stage) for stage in stages])
        self.channels: list[int] = [stage[-1].out_channels for stage in stages]

    def end_at(self, stride: int) -> None:
        """Drop the stages whose maps are coarser than that."""
        count = sum(own <= stride for own in self.strides)
        self.dropped_parts = tuple(f"stages.{n}." for n in range(count, len(self.stages)))
        self.stages = nn.LayerList(list(self.stages)[:count])
        self.strides, self.channels = self.strides[:count], self.channels[:count]

    def forward(self, image: paddle.Tensor) -> list[paddle.Tensor]:
        if paddle.in_dynamic_mode() and fusing.applies(image):
            return fusing.tensors_of(self.fused(Map(image)))
        x = self.stem(image)
        features = []
        for stage in self.stages:
            x = stage(x)
            features.append(x)
        return features

    def fused(self, image: Map) -> list[Map]:
        parts = [self.stem, *self.stages]
        frozen = self.frozen_parts() if feature_cache.is_on() else []
        if not frozen:
            return _through(parts, image)[1:]

        def compute(one: paddle.Tensor) -> list[paddle.Tensor]:
            return [found.nhwc for found in _through(frozen, Map(one))[1:]]

        kept = [Map(nhwc=found) for found in feature_cache.cached(self, compute, image.nchw)]
        return [*kept, *_through(parts[len(frozen) :], kept[-1])]

    def frozen_parts(self) -> list[nn.Layer]:
        """All that is frozen below the first layer that learns, if that is worth keeping."""
        parts = list(itertools.takewhile(feature_cache.is_frozen, [self.stem, *self.stages]))
        is_deep = len(parts) > 1 and self.strides[len(parts) - 2] >= _LEAST_KEPT_STRIDE
        return parts if is_deep and cpu.tuning_enabled() else []


def _through(layers: Sequence[nn.Layer], x: Map) -> list[Map]:
    """The output of each."""
    return list(itertools.accumulate(layers, lambda y, layer: run(layer, y), initial=x))[1:]


def wide_embedding(in_channels: int, width: int) -> nn.Layer:
    """The layer after pooling in MobileNetV3 and PP-LCNet."""
    dropout = nn.Dropout(0.2, mode="downscale_in_infer")
    return nn.Sequential(Conv2D(in_channels, width, 1, bias_attr=False), nn.Hardswish(), dropout)


def as_block(layer: nn.Layer, stride: int, out_channels: int) -> nn.Layer:
    layer.stride, layer.out_channels = stride, out_channels
    return layer


class Downsampling(nn.Layer):
    """A pooling layer as a block."""

    stride = 2

    def __init__(self, pool: nn.Layer, channels: int) -> None:
        super().__init__()
        self.pool, self.out_channels = pool, channels

    def forward(self, x: paddle.Tensor) -> paddle.Tensor:
        return self.pool(x)


class ClassifierNetwork(nn.Layer):
    """Logits from a backbone's last map: `neck`, average, `embedding`, then the `head`."""

    def __init__(
        self,
        backbone: Backbone,
        width: int,
        num_classes: int,
        neck: nn.Layer | None = None,
        embedding: nn.Layer | None = None,
    ) -> None:
        super().__init__()
        self.backbone = backbone
        self.neck = nn.Identity() if neck is None else neck
        self.embedding = nn.Identity() if embedding is None else embedding
        small = nn.initializer.Uniform(-(width**-0.5), width**-0.5)
        self.head = nn.Linear(width, num_classes, weight_attr=small)

    def forward(self, image: paddle.Tensor) -> paddle.Tensor:
        if paddle.in_dynamic_mode() and fusing.applies(image):
            features = run(self.neck, run(self.backbone, Map(image))[-1])
            embedded = run(self.embedding, Map(nhwc=kernels.average(features.nhwc)))
            return self.head(embedded.nchw.flatten(1))
        pooled = global_average(self.neck(self.backbone(image)[-1]))
        return self.head(self.embedding(pooled).flatten(1))
