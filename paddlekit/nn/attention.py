"""The layers of transformer detectors, on [N, tokens, width]."""

import itertools
import math
from collections.abc import Sequence

import numpy as np
import paddle
from paddle import nn
from paddle.nn import functional

from paddlekit.nn import losses
from paddlekit.nn.cpu import fusing, kernels
from paddlekit.nn.layers import Activation
from paddlekit.nn.regions import constant
from paddlekit.nn.transformer import attend

HEADS = 8
UNSEEN = -1e4
"""The bias of a key that gets no attention. It fits in float16."""


class Dense(nn.Layer):
    """Linear layers of these `widths`, with an activation between them."""

    def __init__(
        self, *widths: int, activation: Activation = functional.relu, starts_silent: bool = False
    ) -> None:
        super().__init__()
        *early, last = itertools.pairwise(widths)
        start = nn.initializer.Constant() if starts_silent else None
        self.layers = nn.LayerList([*(nn.Linear(*pair) for pair in early), nn.Linear(*last, start)])
        self.activation = activation

    def forward(self, x: paddle.Tensor) -> paddle.Tensor:
        for number, layer in enumerate(self.layers):
            x = layer(self.activation(x) if number else x)
        return x


class Attention(nn.Layer):
    """Adds what it finds to `x`, and normalises. `bias` broadcasts to [N, heads, queries, keys]."""

    def __init__(self, width: int, dropout: float = 0.0) -> None:
        super().__init__()
        self.query, self.key, self.value, self.mix = (nn.Linear(width, width) for _ in range(4))
        self.dropout, self.norm = nn.Dropout(dropout), nn.LayerNorm(width)
        self.head_width = width // HEADS

    def forward(
        self,
        x: paddle.Tensor,
        queries: paddle.Tensor,
        keys: paddle.Tensor,
        values: paddle.Tensor,
        bias: paddle.Tensor | None = None,
    ) -> paddle.Tensor:
        query, key, value = self.query(queries), self.key(keys), self.value(values)
        blend = attend(query, key, value, HEADS, self.head_width, bias)
        return self.norm(x + self.dropout(self.mix(blend)))


class FeedForward(nn.Layer):
    """Adds its result to `x`, and normalises."""

    def __init__(
        self, width: int, hidden: int, activation: Activation = functional.relu, dropout: float = 0
    ) -> None:
        super().__init__()
        self.dense = Dense(width, hidden, width, activation=activation)
        self.dropout, self.norm = nn.Dropout(dropout), nn.LayerNorm(width)

    def forward(self, x: paddle.Tensor) -> paddle.Tensor:
        return self.norm(x + self.dropout(self.dense(x)))


class EncoderLayer(nn.Layer):
    def __init__(
        self, width: int, hidden: int, activation: Activation = functional.relu, dropout: float = 0
    ) -> None:
        super().__init__()
        self.attention = Attention(width, dropout)
        self.feed_forward = FeedForward(width, hidden, activation, dropout)

    def forward(
        self, x: paddle.Tensor, positions: paddle.Tensor, bias: paddle.Tensor | None = None
    ) -> paddle.Tensor:
        placed = x + positions
        return self.feed_forward(self.attention(x, placed, placed, x, bias))


def tokens_of(level: paddle.Tensor) -> paddle.Tensor:
    """A map as [N, cells, channels], row by row."""
    return level.flatten(2).transpose([0, 2, 1])


class Sampler:
    """Reads maps between their cells, with zeros beyond their edges. Each head has its channels."""

    def __init__(self, levels: Sequence[paddle.Tensor], points: Sequence[int]) -> None:
        self._points, self._head_width = list(points), levels[0].shape[1] // HEADS
        # On a CPU, gathering rows is twice as fast as `grid_sample`, forwards and backwards.
        self._gathers = paddle.in_dynamic_mode() and losses.is_on_host(levels[0])
        if not self._gathers:
            self._levels = levels
            return
        cells = paddle.concat([level.flatten(2) for level in levels], axis=2)
        by_head = cells.reshape([-1, self._head_width, cells.shape[2]])
        if fusing.applies(by_head, axes=3):
            by_cell = kernels.transpose(by_head, (0, 2, 1), by_head.dtype)
        else:
            by_cell = by_head.transpose([0, 2, 1])
        self._rows, self._cells = by_cell.reshape([-1, self._head_width]), cells.shape[2]
        sizes = np.array([level.shape[:1:-1] for level in levels])
        counts = sizes.prod(axis=1)
        self._sizes = np.repeat(sizes, points, axis=0)
        self._starts = np.repeat(np.cumsum(counts) - counts, points)

    def sums(self, x: paddle.Tensor, y: paddle.Tensor, shares: paddle.Tensor) -> paddle.Tensor:
        """The weighted sums. All are [N * heads, queries, points]; x and y run from 0 to 1."""
        if self._gathers:
            return self._by_gathering(x, y, shares)
        grids = paddle.split(paddle.stack([x, y], axis=3) * 2 - 1, self._points, axis=2)
        by_head = [
            level.reshape([-1, self._head_width, level.shape[2], level.shape[3]])
            for level in self._levels
        ]
        sampled = [
            functional.grid_sample(level, grids[number], align_corners=False)
            for number, level in enumerate(by_head)
        ]
        blend = (paddle.concat(sampled, axis=3) * shares.unsqueeze(1)).sum(axis=3)
        return blend.transpose([0, 2, 1])

    def _by_gathering(
        self, x: paddle.Tensor, y: paddle.Tensor, shares: paddle.Tensor
    ) -> paddle.Tensor:
        neighbours, are_inside, parts = [], [], []
        for place, sides in zip((x, y), self._sizes.T, strict=True):
            place = place * losses.tensor(sides) - 0.5
            before = np.floor(np.nan_to_num(place.numpy()))
            parts.append(place - losses.tensor(before))
            both = before, before + 1
            neighbours.append([own.clip(0, sides - 1).astype(np.int64) for own in both])
            are_inside.append([(own >= 0) & (own < sides) for own in both])
        (right, down), maps, width = parts, len(x), self._head_width
        first, pitch = (
            np.arange(maps)[:, None, None] * self._cells + self._starts,
            self._sizes[:, 0],
        )
        rows = np.concatenate(
            [first + row * pitch + column for row in neighbours[1] for column in neighbours[0]], 2
        )
        is_inside = np.concatenate([a & b for a in are_inside[1] for b in are_inside[0]], 2)
        lower = shares * down
        upper = shares - lower
        upper_right, lower_right = upper * right, lower * right
        weights = paddle.concat(
            [upper - upper_right, upper_right, lower - lower_right, lower_right], 2
        ) * losses.tensor(is_inside)
        found = functional.embedding(paddle.to_tensor(rows), self._rows)
        return paddle.bmm(weights.flatten(0, 1).unsqueeze(1), found.flatten(0, 1)).reshape(
            [maps, -1, width]
        )


class DeformableAttention(nn.Layer):
    """Each head looks at a few `points` on each level, around a query's box (Zhu et al., 2021)."""

    def __init__(self, width: int, points: Sequence[int]) -> None:
        super().__init__()
        self.width, self.count = width, sum(points)
        self._reach = np.repeat([0.5 / count for count in points], points)
        angles = np.arange(HEADS) * (2 * math.pi / HEADS)
        ways = np.column_stack([np.cos(angles), np.sin(angles)])
        steps = np.concatenate([np.arange(count) + 1 for count in points])
        rays = (ways / np.abs(ways).max(axis=1, keepdims=True))[:, None] * steps[:, None]
        zero, outwards = nn.initializer.Constant(), nn.initializer.Assign(rays.ravel().tolist())
        self.shifts = nn.Linear(width, HEADS * self.count * 2, zero, outwards)
        self.shares = nn.Linear(width, HEADS * self.count, zero)

    def forward(
        self, queries: paddle.Tensor, boxes: paddle.Tensor, sample: Sampler
    ) -> paddle.Tensor:
        """`boxes` are centres and sizes, as shares of the image."""
        shifts = self.shifts(queries).reshape([0, 0, HEADS, self.count, 2]).astype("float32")
        right, down = paddle.unbind(shifts.transpose([4, 0, 2, 1, 3]) * constant(self._reach))
        x, y, width, height = paddle.split(boxes.unsqueeze(1), 4, axis=3)
        shares = functional.softmax(self.shares(queries).reshape([0, 0, HEADS, self.count]))
        parts = x + right * width, y + down * height, shares.transpose([0, 2, 1, 3])
        found = sample.sums(*[part.flatten(0, 1) for part in parts])
        by_head = found.reshape([-1, HEADS, queries.shape[1], self.width // HEADS])
        return by_head.transpose([0, 2, 1, 3]).flatten(2)
