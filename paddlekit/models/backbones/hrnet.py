"""HRNet (Wang et al., 2019): branches at strides 4 to 32 run side by side and exchange maps."""

from collections.abc import Callable, Sequence

import paddle
from paddle import nn
from paddle.nn.functional import relu

from paddlekit.models.backbones.resnet import ResidualBlock
from paddlekit.nn.detection import upsample_to
from paddlekit.nn.layers import ConvNorm
from paddlekit.weights.paddleclas import imagenet_weights

Maps = list[paddle.Tensor]
Enlarge = Callable[[paddle.Tensor, paddle.Tensor], paddle.Tensor]
SMALL = "18_small_v1"
_STEM_WIDTH = 64


def _descent(in_channels: int, out_channels: int, steps: int) -> nn.Layer:
    same = [ConvNorm(in_channels, in_channels, 3, 2, activation=relu) for _ in range(steps - 1)]
    return nn.Sequential(*same, ConvNorm(in_channels, out_channels, 3, 2))


class _Exchange(nn.Layer):
    """Runs residual blocks on each branch, and then adds all the other branches to each."""

    def __init__(self, widths: Sequence[int], depth: int, enlarge: Enlarge) -> None:
        super().__init__()
        self.enlarge = enlarge
        self.branches = nn.LayerList(
            nn.Sequential(*(ResidualBlock(w, w, 1, False, False) for _ in range(depth)))
            for w in widths
        )
        self.links = nn.LayerDict(
            {
                f"{i}_from_{j}": ConvNorm(other, own, 1) if j > i else _descent(other, own, i - j)
                for i, own in enumerate(widths)
                for j, other in enumerate(widths)
                if i != j
            }
        )

    def forward(self, maps: Maps) -> Maps:
        maps, merged = [branch(maps[i]) for i, branch in enumerate(self.branches)], []
        for i, total in enumerate(maps):
            for j, other in enumerate(maps):
                if i != j:
                    linked = self.links[f"{i}_from_{j}"](other)
                    total = total + (self.enlarge(linked, total) if j > i else linked)
            merged.append(relu(total))
        return merged


class _Stage(nn.Layer):
    """Adds a coarser branch to those before it, and then runs `count` exchanges."""

    def __init__(
        self, before: Sequence[int], widths: Sequence[int], count: int, depth: int, enlarge: Enlarge
    ) -> None:
        super().__init__()
        kept = [
            nn.Identity() if old == new else ConvNorm(old, new, 3, activation=relu)
            for old, new in zip(before, widths, strict=False)
        ]
        self.entries = nn.LayerList(
            [*kept, ConvNorm(before[-1], widths[-1], 3, 2, activation=relu)]
        )
        self.exchanges = nn.Sequential(*(_Exchange(widths, depth, enlarge) for _ in range(count)))

    def forward(self, maps: Maps) -> Maps:
        inputs = [*maps, maps[-1]]
        return self.exchanges([entry(inputs[i]) for i, entry in enumerate(self.entries)])


class HRNetBackbone(nn.Layer):
    """HRNet, with a Backbone's attributes. PaddleSeg's weights need a bilinear `enlarge`."""

    def __init__(
        self, width: int | str, input_channel: int = 3, enlarge: Enlarge = upsample_to
    ) -> None:
        super().__init__()
        finest, entry, entry_depth, depth, counts = (
            (16, 32, 1, 2, (1, 1, 1)) if width == SMALL else (int(width), 64, 4, 4, (1, 4, 3))
        )
        self.strides, self.channels = [4, 8, 16, 32], [finest << n for n in range(4)]
        self.stem = nn.Sequential(
            ConvNorm(input_channel, _STEM_WIDTH, 3, 2, activation=relu),
            ConvNorm(_STEM_WIDTH, _STEM_WIDTH, 3, 2, activation=relu),
        )
        inputs = [_STEM_WIDTH] + [4 * entry] * (entry_depth - 1)
        blocks = [ResidualBlock(channels, entry, 1, True, False) for channels in inputs]
        blocks[0].shortcut = ConvNorm(_STEM_WIDTH, 4 * entry, 1)
        self.stages, before = nn.LayerList([nn.Sequential(*blocks)]), [4 * entry]
        for branches, count in enumerate(counts, 2):
            self.stages.append(_Stage(before, self.channels[:branches], count, depth, enlarge))
            before = self.channels[:branches]

    def forward(self, image: paddle.Tensor) -> Maps:
        maps = [self.stages[0](self.stem(image))]
        for number in range(1, len(self.stages)):
            maps = self.stages[number](maps)
        return maps


WEIGHTS = {
    "HRNet_W18": imagenet_weights("HRNet_W18_C", 76.92),
    "HRNet_W30": imagenet_weights("HRNet_W30_C", 78.04),
    "HRNet_W32": imagenet_weights("HRNet_W32_C", 78.28),
    "HRNet_W40": imagenet_weights("HRNet_W40_C", 78.77),
    "HRNet_W44": imagenet_weights("HRNet_W44_C", 79.0),
    "HRNet_W48": imagenet_weights("HRNet_W48_C", 78.95),
    "HRNet_W64": imagenet_weights("HRNet_W64_C", 79.3),
}
