"""The layers of D-FINE. In here, a box is its centre and size, as shares of the image."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import paddle
from paddle import nn
from paddle.nn import functional

from paddlekit.models.backbones.cspresnet import swish_conv
from paddlekit.nn import attention, detection
from paddlekit.nn.branches import BranchedConv
from paddlekit.nn.cpu.fusing import Map, joined, run
from paddlekit.nn.layers import ConvNorm, Series
from paddlekit.nn.regions import constant

_STEPS = 3 ** (np.arange(16) / 15) - 1
OFFSETS = np.concatenate([[-4], -_STEPS[:0:-1], _STEPS, [4]]) / 4
"""How far each bin moves a side outwards, as a share of the box. They lie densest around 0."""
BINS = len(OFFSETS)

_FIRST_ANCHOR, _EDGE, _FAR = 0.05, 0.01, 1e3
_PEAKS, _QUALITY_WIDTH = 4, 64


class Form(NamedTuple):
    backbone: str
    width: int
    hidden: int  # of the neck's inner layers
    blocks: int
    layers: int
    points: tuple[int, ...]  # that each head samples, on each level


class Stage(NamedTuple):
    """One decoder layer's prediction for each query. `bins` move the sides of the box `start`."""

    boxes: paddle.Tensor
    logits: paddle.Tensor
    bins: paddle.Tensor | None = None
    start: paddle.Tensor | None = None


class DenoisingQueries(NamedTuple):
    """Noisy copies of the truth, put before the other queries, and their attention bias."""

    classes: paddle.Tensor
    boxes: paddle.Tensor
    bias: paddle.Tensor


class _Branch(nn.Layer):
    def __init__(self, in_channels: int, width: int, blocks: int) -> None:
        super().__init__()
        self.entry, self.bypass = (swish_conv(in_channels, width, 1) for _ in range(2))
        self.blocks = nn.Sequential(*(BranchedConv(width) for _ in range(blocks)))
        self.exit = swish_conv(width, width, 3)

    def forward(self, x: paddle.Tensor) -> paddle.Tensor:
        return self.exit(self.blocks(self.entry(x)) + self.bypass(x))

    def fused(self, x: Map) -> Map:
        return run(self.exit, run(self.blocks, run(self.entry, x)) + run(self.bypass, x))


class _Merger(nn.Layer):
    """Fuses two levels that have been concatenated into one."""

    def __init__(self, form: Form) -> None:
        super().__init__()
        self.entry, self.width = swish_conv(2 * form.width, 2 * form.width, 1), form.width
        self.first = _Branch(form.width, form.hidden, form.blocks)
        self.second = _Branch(form.hidden, form.hidden, form.blocks)
        self.merge = swish_conv(2 * (form.width + form.hidden), form.width, 1)

    def forward(self, x: paddle.Tensor) -> paddle.Tensor:
        x = self.entry(x)
        first = self.first(paddle.split(x, 2, axis=1)[1])
        return self.merge(paddle.concat([x, first, self.second(first)], axis=1))

    def fused(self, x: Map) -> Map:
        x = run(self.entry, x)
        first = run(self.first, Map(nhwc=paddle.split(x.nhwc, 2, axis=3)[1]))
        return run(self.merge, joined([x, first, run(self.second, first)]))


class _Neck(nn.Layer):
    """The hybrid encoder: attention on the coarsest level, then a top-down and a bottom-up path."""

    def __init__(self, in_channels: Sequence[int], form: Form) -> None:
        super().__init__()
        self.width, width, steps = form.width, form.width, range(len(in_channels) - 1)
        self.entries = nn.LayerList([ConvNorm(count, width, 1) for count in in_channels])
        self.encoder = attention.EncoderLayer(width, 4 * width, functional.gelu)
        self.laterals = nn.LayerList([ConvNorm(width, width, 1) for _ in steps])
        self.top_down = nn.LayerList([Series(_Merger(form)) for _ in steps])
        self.downsamples = nn.LayerList(
            Series(ConvNorm(width, width, 1), ConvNorm(width, width, 3, 2, groups=width))
            for _ in steps
        )
        self.bottom_up = nn.LayerList([Series(_Merger(form)) for _ in steps])

    def _attended(self, level: paddle.Tensor) -> paddle.Tensor:
        rates = 1e4 ** -np.linspace(0, 1, self.width // 4, endpoint=False)
        angles = paddle.flip(detection.cell_places(level), 1).unsqueeze(2) * constant(rates)
        positions = paddle.concat([paddle.sin(angles), paddle.cos(angles)], axis=2).flatten(1)
        tokens = self.encoder(attention.tokens_of(level), positions)
        return tokens.transpose([0, 2, 1]).reshape([0, self.width, level.shape[2], level.shape[3]])

    def forward(self, features: list[paddle.Tensor]) -> list[paddle.Tensor]:
        count = len(self.entries)
        inner = [entry(features[number - count]) for number, entry in enumerate(self.entries)]
        inner[-1] = self._attended(inner[-1])
        for step in range(count - 1):
            inner[-1 - step] = self.laterals[step](inner[-1 - step])
            coarser = detection.upsample_to(inner[-1 - step], inner[-2 - step])
            inner[-2 - step] = self.top_down[step](paddle.concat([coarser, inner[-2 - step]], 1))
        levels = [inner[0]]
        for step in range(count - 1):
            finer = self.downsamples[step](levels[-1])
            levels.append(self.bottom_up[step](paddle.concat([finer, inner[step + 1]], axis=1)))
        return levels


class _DecoderLayer(nn.Layer):
    def __init__(self, form: Form, num_classes: int) -> None:
        super().__init__()
        width = form.width
        self.attention = attention.Attention(width)
        self.looking = attention.DeformableAttention(width, form.points)
        self.gate = nn.Linear(2 * width, 2 * width, nn.initializer.Constant())
        self.norm, self.feed_forward = nn.LayerNorm(width), attention.FeedForward(width, 4 * width)
        self.classes = nn.Linear(width, num_classes, None, nn.initializer.Constant(detection.RARE))
        self.sides = attention.Dense(width, width, width, 4 * BINS, starts_silent=True)
        self.quality = attention.Dense(4 * (_PEAKS + 1), _QUALITY_WIDTH, 1, starts_silent=True)

    def forward(
        self,
        x: paddle.Tensor,
        positions: paddle.Tensor,
        boxes: paddle.Tensor,
        sample: attention.Sampler,
        bias: paddle.Tensor | None,
    ) -> paddle.Tensor:
        placed = x + positions
        x = self.attention(x, placed, placed, x, bias)
        seen = self.looking(x + positions, boxes, sample).astype(x.dtype)
        gates = functional.sigmoid(self.gate(paddle.concat([x, seen], axis=2)))
        kept, taken = paddle.split(gates, 2, axis=2)
        return self.feed_forward(self.norm(kept * x + taken * seen))

    def logits(self, x: paddle.Tensor, shares: paddle.Tensor) -> paddle.Tensor:
        """Return the class logits, raised where the sides' distributions are sharp."""
        peaks = paddle.topk(shares, _PEAKS)[0]
        sharpness = paddle.concat([peaks, peaks.mean(axis=3, keepdim=True)], axis=3).flatten(2)
        return (self.classes(x) + self.quality(sharpness)).astype("float32")


def _logit(shares: paddle.Tensor) -> paddle.Tensor:
    return paddle.log(shares.clip(1e-5, 1.0) / (1 - shares).clip(1e-5, 1.0))


def _anchors(levels: Sequence[paddle.Tensor]) -> paddle.Tensor:
    parts = []
    for number, level in enumerate(levels):
        centres = (detection.cell_places(level) + 0.5) / detection.size_of(level)
        parts.append(paddle.concat([centres, centres * 0 + _FIRST_ANCHOR * 2**number], axis=1))
    return paddle.concat(parts)


def _moved(start: paddle.Tensor, shares: paddle.Tensor) -> paddle.Tensor:
    centre, size = paddle.split(start, 2, axis=2)
    back, forth = paddle.split((shares * constant(OFFSETS)).sum(axis=3), 2, axis=2)
    return paddle.concat([centre + (forth - back) * size * 0.5, (back + forth + 1) * size], axis=2)


class Network(nn.Layer):
    def __init__(self, backbone: nn.Layer, form: Form, queries: int, num_classes: int) -> None:
        super().__init__()
        width, self.queries, self.points = form.width, queries, form.points
        self.backbone, self.neck = backbone, _Neck(backbone.channels[-len(form.points) :], form)
        self.proposer = nn.Sequential(nn.Linear(width, width), nn.LayerNorm(width))
        self.classes = nn.Linear(width, num_classes, None, nn.initializer.Constant(detection.RARE))
        self.boxes, self.first_boxes = (
            attention.Dense(width, width, width, 4, starts_silent=True) for _ in range(2)
        )
        self.positions = attention.Dense(4, 2 * width, width)
        self.decoder = nn.LayerList([_DecoderLayer(form, num_classes) for _ in range(form.layers)])
        self.hints = nn.Embedding(num_classes + 1, width, weight_attr=nn.initializer.Normal())

    def forward(self, image: paddle.Tensor) -> list[paddle.Tensor]:
        return [detection.size_of(image), *self.neck(self.backbone(image))]

    def proposals(self, levels: Sequence[paddle.Tensor]) -> tuple[paddle.Tensor, Stage]:
        """Select the best-scoring cells as queries. Cells at the very edge are blanked first."""
        anchors = _anchors(levels)
        margins = paddle.minimum(anchors, 1 - anchors).min(axis=1, keepdim=True)
        is_inner = (margins > _EDGE).astype("float32")
        cells = self.proposer(detection.by_cell(levels) * is_inner)
        logits = self.classes(cells).astype("float32")
        best = paddle.argsort(logits.detach().max(axis=2), axis=1, descending=True)
        best = best[:, : self.queries]
        states = detection.rows_of_each(cells, best)
        starts = _logit(anchors) + (1 - is_inner) * _FAR
        starts = paddle.gather(starts, best.flatten()).reshape([-1, best.shape[1], 4])
        boxes = functional.sigmoid(self.boxes(states).astype("float32") + starts)
        return states, Stage(boxes, detection.rows_of_each(logits, best))

    def stages(
        self, levels: Sequence[paddle.Tensor], denoising: DenoisingQueries | None = None
    ) -> list[Stage]:
        """Return the proposals, the first layer's rough boxes, and each layer's refined ones."""
        x, proposed = self.proposals(levels)
        x, boxes, bias = x.detach(), proposed.boxes.detach(), None
        if denoising is not None:
            x = paddle.concat([self.hints(denoising.classes).astype(x.dtype), x], axis=1)
            boxes, bias = paddle.concat([denoising.boxes, boxes], axis=1), denoising.bias
        sample = attention.Sampler([level.astype("float32") for level in levels], self.points)
        stages = [proposed]
        for number, layer in enumerate(self.decoder):
            earlier = x.detach()
            x = layer(x, self.positions(boxes).clip(-10.0, 10.0), boxes, sample, bias)
            change = layer.sides(x + earlier if number else x).astype("float32")
            bins = change.reshape([0, 0, 4, BINS])
            if number:
                bins = bins + stages[-1].bins
            else:
                rough = functional.sigmoid(self.first_boxes(x).astype("float32") + _logit(boxes))
                stages.append(Stage(rough, layer.classes(x).astype("float32")))
            start, shares = stages[1].boxes.detach(), functional.softmax(bins)
            stages.append(Stage(_moved(start, shares), layer.logits(x, shares), bins, start))
            boxes = stages[-1].boxes.detach()
        return stages
