"""The shape that every backbone has, so that any of them serves any head."""

import collections
import itertools
import math
from collections.abc import Sequence

import paddle
from paddle import nn

from paddlekit.nn.layers import global_average


class Backbone(nn.Layer):
    """A stem and a chain of blocks, giving the last feature map at each stride.

    Each block states its `stride` and `out_channels`. The backbone's `channels` and `strides`
    describe the maps that `forward` returns, finest first.
    """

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

    def forward(self, image: paddle.Tensor) -> list[paddle.Tensor]:
        x = self.stem(image)
        features = []
        for stage in self.stages:
            x = stage(x)
            features.append(x)
        return features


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
        pooled = global_average(self.neck(self.backbone(image)[-1]))
        return self.head(self.embedding(pooled).flatten(1))
