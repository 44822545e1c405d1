"""The neck and head of PP-YOLOE."""

from collections.abc import Mapping, Sequence

import paddle
from paddle import nn
from paddle.nn import functional

from paddlekit.models.backbones.cspresnet import CrossStage, RepBlock, swish_conv
from paddlekit.nn import detection
from paddlekit.nn.layers import Conv2D, global_average


class _Pooling(nn.Layer):
    """Spatial pyramid pooling: joins each cell with its maxima over 5, 9 and 13 cells."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.merge = swish_conv(4 * channels, channels, 1)

    def forward(self, x: paddle.Tensor) -> paddle.Tensor:
        maps = [x]
        for _ in range(3):
            maps.append(functional.max_pool2d(maps[-1], 5, 1, 2))
        return self.merge(paddle.concat(maps, axis=1))


class CrossStageNeck(nn.Layer):
    """Top-down and bottom-up paths over three levels. `channels` lists the finest first."""

    def __init__(self, in_channels: Sequence[int], width: int, depth: int, has_gain: bool) -> None:
        super().__init__()
        self.channels = fine, middle, coarse = width, 2 * width, 4 * width

        def stage(before: int, after: int, pools: bool = False) -> nn.Layer:
            blocks = [RepBlock(after // 2, False, has_gain) for _ in range(depth)]
            if pools:
                blocks.insert((depth + 1) // 2, _Pooling(after // 2))
            return CrossStage(before, after // 2, after, blocks)

        self.top_down = nn.LayerList(
            [
                stage(in_channels[2], coarse, pools=True),
                stage(in_channels[1] + middle, middle),
                stage(in_channels[0] + fine, fine),
            ]
        )
        self.narrowings = nn.LayerList([swish_conv(c, c // 2, 1) for c in (coarse, middle)])
        self.downsamples = nn.LayerList([swish_conv(c, c, 3, 2) for c in (fine, middle)])
        self.bottom_up = nn.LayerList(
            [stage(fine + middle, middle), stage(middle + coarse, coarse)]
        )

    def forward(self, features: list[paddle.Tensor]) -> list[paddle.Tensor]:
        inner = [self.top_down[0](features[-1])]
        for step in range(2):
            finer = features[-2 - step]
            coarser = detection.upsample_to(self.narrowings[step](inner[-1]), finer)
            inner.append(self.top_down[step + 1](paddle.concat([coarser, finer], axis=1)))
        levels = [inner[-1]]
        for step in range(2):
            finer = self.downsamples[step](levels[-1])
            levels.append(self.bottom_up[step](paddle.concat([finer, inner[1 - step]], axis=1)))
        return levels


class _GatedStem(nn.Layer):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.gate = Conv2D(channels, channels, 1, weight_attr=nn.initializer.Normal(std=0.001))
        self.gated = swish_conv(channels, channels, 1)

    def forward(self, x: paddle.Tensor, average: paddle.Tensor) -> paddle.Tensor:
        return self.gated(x * functional.sigmoid(self.gate(average)))


class GatedHead(nn.Layer):
    """One level's head. It gives each of the `outputs` in turn, starting from those values."""

    def __init__(self, channels: int, outputs: Mapping[str, list[float]]) -> None:
        super().__init__()
        self._names = list(outputs)
        for name, biases in outputs.items():
            self.add_sublayer(f"{name}_stem", _GatedStem(channels))
            self.add_sublayer(name, detection.output_conv(channels, len(biases), 3, biases))

    def forward(self, x: paddle.Tensor) -> paddle.Tensor:
        average, parts = global_average(x), []
        for name in self._names:
            hidden = getattr(self, f"{name}_stem")(x, average)
            parts.append(getattr(self, name)(hidden + x if name == "classes" else hidden))
        return paddle.concat(parts, axis=1)
