"""PP-HGNetV2, PaddleClas's network for accuracy at a GPU's speed."""

from collections.abc import Callable
from typing import NamedTuple

import paddle
from paddle import nn
from paddle.nn import functional

from paddlekit.nn.backbone import Backbone
from paddlekit.nn.cpu.fusing import Map, joined, run, scaled
from paddlekit.nn.layers import ConvNorm
from paddlekit.weights.paddleclas import imagenet_weights


class _Form(NamedTuple):
    stem: tuple[int, int]
    hidden: tuple[int, ...]  # for each stage
    widths: tuple[int, ...]
    third_stage_blocks: int
    layers: int
    learns_activation: bool


FORMS = {
    "B0": _Form((16, 16), (16, 32, 64, 128), (64, 256, 512, 1024), 2, 3, True),
    "B2": _Form((24, 32), (32, 64, 128, 256), (96, 384, 768, 1536), 3, 4, True),
    "B4": _Form((32, 48), (48, 96, 192, 384), (128, 512, 1024, 2048), 3, 6, False),
}


class _ScaledReLU(nn.Layer):
    def __init__(self) -> None:
        super().__init__()
        self.scale = self.create_parameter([1], default_initializer=nn.initializer.Constant(1))
        self.bias = self.create_parameter([1], is_bias=True)

    def forward(self, x: paddle.Tensor) -> paddle.Tensor:
        return functional.relu(x) * self.scale + self.bias

    def fused(self, x: Map) -> Map:
        return scaled(x.through(functional.relu), self.scale, self.bias)


def _padded(x: paddle.Tensor) -> paddle.Tensor:
    """Pad by one row and one column, so that a window of 2 keeps the size."""
    return functional.pad(x, [0, 1, 0, 1])


class _Stem(nn.Layer):
    edge = "replicate"  # as zeros could beat a learned activation's negative values in the maximum

    def __init__(
        self, input_channel: int, width: int, out: int, new: Callable[[], nn.Layer]
    ) -> None:
        super().__init__()
        self.part1 = ConvNorm(input_channel, width, 3, 2, activation=new())
        self.part2a = ConvNorm(width, width // 2, 2, activation=new())
        self.part2b = ConvNorm(width // 2, width, 2, activation=new())
        self.part3 = ConvNorm(2 * width, width, 3, 2, activation=new())
        self.part4 = ConvNorm(width, out, 1, activation=new())

    def forward(self, image: paddle.Tensor) -> paddle.Tensor:
        x = self.part1(image)
        pooled = functional.max_pool2d(functional.pad(x, [0, 1, 0, 1], self.edge), 2, 1)
        filtered = self.part2b(_padded(self.part2a(_padded(x))))
        return self.part4(self.part3(paddle.concat([pooled, filtered], axis=1)))


class _Block(nn.Layer):
    """A chain of layers, all of whose outputs are merged."""

    stride = 1

    def __init__(self, channels: int, form: _Form, stage: int, new: Callable[[], nn.Layer]) -> None:
        super().__init__()
        hidden, self.out_channels = form.hidden[stage], form.widths[stage]
        self.residual = channels == self.out_channels
        self.layers = nn.LayerList(
            ConvNorm(n, hidden, 3, activation=new())
            if stage < 2
            else nn.Sequential(
                ConvNorm(n, hidden, 1), ConvNorm(hidden, hidden, 5, groups=hidden, activation=new())
            )
            for n in [channels] + [hidden] * (form.layers - 1)
        )
        half = self.out_channels // 2
        self.merge = nn.Sequential(
            ConvNorm(channels + form.layers * hidden, half, 1, activation=new()),
            ConvNorm(half, self.out_channels, 1, activation=new()),
        )

    def forward(self, x: paddle.Tensor) -> paddle.Tensor:
        maps = [x]
        for layer in self.layers:
            maps.append(layer(maps[-1]))
        merged = self.merge(paddle.concat(maps, axis=1))
        return merged + x if self.residual else merged

    def fused(self, x: Map) -> Map:
        last, skipped = x.forked() if self.residual else (x, x)
        maps = []
        for layer in self.layers:
            last, kept = last.forked()
            maps.append(kept)
            last = run(layer, last)
        merged = run(self.merge, joined([*maps, last]))
        return merged + skipped if self.residual else merged


def activation_for(size: str) -> Callable[[], nn.Layer]:
    return _ScaledReLU if FORMS[size].learns_activation else nn.ReLU


def hgnet_backbone(name: str, input_channel: int) -> Backbone:
    form, new = FORMS[name[-2:]], activation_for(name[-2:])
    stem, blocks, channels = _Stem(input_channel, *form.stem, new), [], form.stem[1]
    for stage, width in enumerate(form.widths):
        if stage:
            blocks.append(ConvNorm(channels, channels, 3, 2, groups=channels))
        for _ in range(form.third_stage_blocks if stage == 2 else 1):
            blocks.append(_Block(channels, form, stage, new))
            channels = width
    return Backbone(stem, 4, blocks)


WEIGHTS = {
    "PPHGNetV2_B0": imagenet_weights("PPHGNetV2_B0_ssld", 77.77),
    "PPHGNetV2_B2": imagenet_weights("PPHGNetV2_B2_ssld", 81.74),
    "PPHGNetV2_B4": imagenet_weights("PPHGNetV2_B4_ssld", 83.57),
}
