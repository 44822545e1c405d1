"""SAM 2's image encoder: Hiera (Ryali et al., 2023), a transformer of four stages in windows.

Maps are square, and are held as [cells, channels], row by row.
"""

import functools
from typing import NamedTuple

import numpy as np
import paddle
from paddle import Tensor, nn
from paddle.nn import functional

from paddlekit.nn import predicting as ops
from paddlekit.nn.cpu import fusing
from paddlekit.nn.layers import Conv2D
from paddlekit.nn.transformer import TransformerBlock, linear

STRIDE = 16
"""The pixels for each cell of the map that the decoder attends to."""

_EPSILON, _STEM_STRIDE = 1e-6, 4
_CELLS_IN_CACHE = 2048


class Config(NamedTuple):
    """The shape of a SAM 2. Each stage has twice the width and heads of the one before it."""

    width: int
    heads: int
    depths: tuple[int, int, int, int]
    global_blocks: tuple[int, ...]
    windows: tuple[int, int, int, int] = (8, 4, 14, 7)
    position_side: int = 7
    side: int = 1024
    decoder_width: int = 256
    decoder_hidden: int = 2048


class Features(NamedTuple):
    """What the decoder needs of an image. Each has a row for each cell at stride 16."""

    cells: Tensor
    halves: Tensor
    """The four cells at stride 8 within it."""
    quarters: Tensor
    """The four cells at stride 4 within each of those."""


@functools.lru_cache(64)
def _window_order(rows: int, columns: int, window: int) -> np.ndarray:
    """The cells' numbers as [windows, cells]. Padding has the number after the last cell's."""
    padding = (0, -rows % window), (0, -columns % window)
    count = rows * columns
    numbers = np.pad(np.arange(count).reshape(rows, columns), padding, constant_values=count)
    blocks = numbers.reshape(-1, window, numbers.shape[1] // window, window)
    return blocks.swapaxes(1, 2).reshape(-1, window * window)


@functools.lru_cache(64)
def _row_order(rows: int, columns: int, window: int) -> np.ndarray:
    """Undoes `_window_order`, and drops the padding."""
    return np.argsort(_window_order(rows, columns, window).ravel())[: rows * columns]


class _Block(TransformerBlock):
    """Attends within windows. The first block of a stage halves the map and doubles its width."""

    def __init__(self, inputs: int, width: int, heads: int, window: int | None) -> None:
        super().__init__(width, heads, _EPSILON)
        self.window, self.shortcut = window, None
        if inputs != width:
            self.norm_before = nn.LayerNorm(inputs, _EPSILON)
            self.query, self.key, self.value = (linear(inputs, width) for _ in range(3))
            self.shortcut = linear(inputs, width)

    def forward(self, x: Tensor) -> Tensor:  # type: ignore[override]
        side = round(len(x) ** 0.5)
        window = self.window or side
        # Windows don't see each other, so a CPU takes strips of them that fit in its cache.
        rows = window * max(1, _CELLS_IN_CACHE // (window * side))
        if rows >= side or side % window or not x.place.is_cpu_place():
            return self._strip(x, side, window)
        starts = range(0, len(x), rows * side)
        return paddle.concat([self._strip(x[n : n + rows * side], side, window) for n in starts])

    def _strip(self, x: Tensor, columns: int, window: int) -> Tensor:
        normed, rows = ops.normed(self.norm_before, x), len(x) // columns
        if self.shortcut is not None:
            wide = ops.dense(self.shortcut, normed).reshape([1, rows, columns, -1])
            x = ops.exact(ops.halved(wide)).flatten(0, 2)
        order = _window_order(rows, columns, window)
        if order.size > len(normed):
            normed = paddle.concat([normed, paddle.zeros([1, normed.shape[1]], normed.dtype)])
        tokens = ops.rows_of(normed, order).reshape([*order.shape, -1])
        query, key, value = (ops.dense(own, tokens) for own in (self.query, self.key, self.value))
        if self.shortcut is not None:
            query = ops.halved(query.reshape([len(order), window, window, -1])).flatten(1, 2)
            rows, columns, window = rows // 2, columns // 2, window // 2
        blend = ops.attend(query, key, value, self.heads).flatten(0, 1)
        x = ops.dense(self.mix, ops.rows_of(blend, _row_order(rows, columns, window)), added=x)
        wide = ops.dense(self.widen, ops.normed(self.norm_after, x), gelu=True)
        return ops.dense(self.narrow, wide, added=x)


class ImageEncoder(nn.Layer):
    def __init__(self, config: Config) -> None:
        super().__init__()
        width, small = config.width, nn.initializer.Normal(std=0.02)
        self.side = config.side
        self.stem = Conv2D(3, width, 7, _STEM_STRIDE, 3)
        self.positions = self.create_parameter([1, width, *[config.position_side] * 2], small)
        self.window_positions = self.create_parameter([1, width, *[config.windows[0]] * 2], small)
        self.blocks, self._stage_ends = nn.LayerList(), np.cumsum(config.depths).tolist()
        for stage, depth in enumerate(config.depths):
            for number in range(depth):
                before = stage - 1 if stage and not number else stage
                is_global = len(self.blocks) in config.global_blocks
                window = None if is_global else config.windows[before]
                widths = width << before, width << stage
                self.blocks.append(_Block(*widths, config.heads << stage, window))
        outputs = [config.decoder_width // share for share in (8, 4, 1, 1)]
        self.laterals = nn.LayerList(linear(width << n, own) for n, own in enumerate(outputs))

    @functools.cached_property
    def _position_table(self) -> Tensor:
        """It is made on first use, when the weights have been loaded."""
        cells, coarse = self.side // _STEM_STRIDE, self.positions.shape[2]
        # Bicubic resizing is a matrix for each axis, which is much quicker to apply.
        identity = paddle.eye(coarse)[None, None]
        spread = functional.interpolate(identity, size=[cells, coarse], mode="bicubic")[0, 0]
        across = spread.numpy() @ self.positions.numpy()[0].transpose(1, 2, 0)
        table = (spread.numpy() @ across.reshape(coarse, -1)).reshape(cells, cells, -1)
        tile = self.window_positions.numpy()[0].transpose(1, 2, 0)
        table += np.tile(tile, (cells // len(tile), cells // len(tile), 1))
        return paddle.to_tensor(table.reshape(cells * cells, -1))

    def forward(self, image: Tensor) -> Features:
        """Takes one normalised RGB image, as [1, side, side, 3]."""
        if fusing.applies(image):
            patches = self.stem.fused(fusing.Map(nhwc=ops.rounded(image))).nhwc
        else:
            patches = self.stem(image.transpose([0, 3, 1, 2])).transpose([0, 2, 3, 1])
        x = ops.add(self._position_table, patches.flatten(0, 2), is_exact=True)
        levels: list[Tensor] = []
        for count, block in enumerate(self.blocks, 1):
            x = block(x)
            if count in self._stage_ends:
                levels.append(ops.dense(self.laterals[len(levels)], x))
        quarters, halves, cells, coarse = levels
        side = self.side // STRIDE
        parents = np.arange(side * side // 4).reshape(side // 2, -1).repeat(2, 0).repeat(2, 1)
        in_halves = _window_order(4, 4, 2).ravel()
        return Features(
            ops.add(cells, ops.rows_of(coarse, parents)),
            ops.rows_of(halves, _window_order(2 * side, 2 * side, 2)).reshape([side * side, -1]),
            ops.rows_of(quarters, _window_order(4 * side, 4 * side, 4)[:, in_halves]).reshape(
                [side * side, -1]
            ),
        )
