"""SAM 2's prompt encoder and mask decoder (Ravi et al., 2024).

A prompt has about nine tokens, and an image 4,096 cells. Where one attends to the other, the
cells' projections are therefore folded into the tokens, which gives the same sums for less work.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import paddle
from paddle import Tensor, nn

from paddlekit.nn import predicting as ops
from paddlekit.nn.attention import HEADS, Attention, Dense, FeedForward
from paddlekit.outlining.hiera import STRIDE, Config, Features

OUTSIDE, INSIDE, TOP_LEFT, BOTTOM_RIGHT, NO_POINT = range(5)
"""The roles of a prompt's points."""
MASK_STRIDE = 4

_MASKS, _LAYERS = 4, 2
_IOU_TOKEN, _FIRST_MASK_TOKEN = 1, 2
# Cells are enlarged in blocks of a few sizes, since each size needs kernels of its own.
_CELL_STEP, _MOST_CELLS = 64, 512


class _Cells(NamedTuple):
    """The image as one prompt has changed it."""

    plain: Tensor
    placed: Tensor
    """With their positions added."""


class _CrossAttention(nn.Layer):
    """Attention between tokens and cells, at half their width."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.query, self.key, self.value = (nn.Linear(width, width // 2) for _ in range(3))
        self.mix, self.norm = nn.Linear(width // 2, width), nn.LayerNorm(width)
        self._scale = (width // 2 // HEADS) ** -0.5

    @staticmethod
    def _folded(tokens: Tensor, weight: Tensor) -> Tensor:
        """Multiplies each head of the tokens by its rows, for [prompts, heads * tokens, width]."""
        prompts, count, _ = tokens.shape
        heads = tokens.reshape([prompts, count, HEADS, -1]).transpose([0, 2, 1, 3])
        return (heads @ weight.reshape([HEADS, -1, weight.shape[1]])).flatten(1, 2)

    def read(self, tokens: Tensor, prompts: Tensor, images: Sequence[_Cells]) -> Tensor:
        """The tokens after they have attended to the cells."""
        # The keys' bias adds the same to all of a query's scores, so it has no effect.
        queries = self._folded(self.query(tokens + prompts) * self._scale, self.key.weight.t())
        blends = []
        for query, cells in zip(queries.unbind(), images, strict=True):
            scores = ops.product(query, cells.placed, (False, True), is_exact=True)
            blends.append(ops.product(ops.softmax(scores, 1), cells.plain, is_exact=True))
        count, width = tokens.shape[1:]
        weight = self.value.weight.reshape([width, HEADS, -1]).transpose([1, 0, 2])
        values = paddle.stack(blends).reshape([-1, HEADS, count, width]) @ weight
        values = values.transpose([0, 2, 1, 3]).flatten(2) + self.value.bias
        return self.norm(tokens + self.mix(values))

    def write(
        self, tokens: Tensor, prompts: Tensor, images: Sequence[_Cells], positions: Tensor
    ) -> list[_Cells]:
        """The cells after they have attended to the tokens."""
        keys = self.key(tokens + prompts) * self._scale
        parts = (
            self._folded(keys, self.query.weight.t()),
            self._folded(keys, self.query.bias.unsqueeze(1)),
            # Each head's shares sum to 1, so each can carry its part of the bias.
            self._folded(self.value(tokens), self.mix.weight) + self.mix.bias / HEADS,
        )
        changed, by_head = [], [HEADS, tokens.shape[1], -1]
        for key, bias, value, cells in zip(*(p.unbind() for p in parts), images, strict=True):
            scores = ops.product(key, cells.placed, (False, True), is_exact=True)
            shares = ops.softmax(scores.reshape(by_head), 1, bias.reshape(by_head)).flatten(0, 1)
            plain = ops.normed(self.norm, ops.product(shares, value, (True, False), cells.plain))
            changed.append(_Cells(plain, ops.add(plain, positions)))
        return changed


class _Layer(nn.Layer):
    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.among_tokens, self.feed_forward = Attention(width), FeedForward(width, hidden)
        self.to_image, self.to_tokens = _CrossAttention(width), _CrossAttention(width)


class MaskDecoder(nn.Layer):
    def __init__(self, config: Config) -> None:
        super().__init__()
        width, unit = config.decoder_width, nn.initializer.Normal()
        self.side = config.side
        self.frequencies = self.create_parameter([2, width // 2], unit)
        self.roles = self.create_parameter([NO_POINT + 1, width], unit)
        self.output_tokens = self.create_parameter([_FIRST_MASK_TOKEN + _MASKS, width], unit)
        self.layers = nn.LayerList(_Layer(width, config.decoder_hidden) for _ in range(_LAYERS))
        self.last_look = _CrossAttention(width)
        # These are transposed convolutions that turn each cell into four. The encoder's features,
        # to which their results are added, hold their biases.
        small = nn.initializer.Normal(std=width**-0.5)
        self.to_halves = self.create_parameter([width, width], small)
        self.to_quarters = self.create_parameter([width // 4, width // 2], small)
        self.halves_norm = nn.LayerNorm(width // 4, 1e-6)
        self.mask_heads = nn.LayerList(
            Dense(width, width, width, width // 8) for _ in range(_MASKS)
        )
        self.iou_head = Dense(width, width, width, _MASKS)

    def _waves(self, pixels: np.ndarray) -> np.ndarray:
        angles = 2 * np.pi * (2 * pixels / self.side - 1) @ self.frequencies.numpy()
        return np.concatenate([np.sin(angles), np.cos(angles)], axis=-1).astype(np.float32)

    @functools.cached_property
    def _positions(self) -> Tensor:
        """They are made on first use, when the weights have been loaded."""
        centres = np.arange(STRIDE / 2, self.side, STRIDE)
        grid = np.stack(np.meshgrid(centres, centres), axis=-1).reshape(-1, 2)
        return ops.rounded(paddle.to_tensor(self._waves(grid)))

    def forward(
        self, features: Features, points: np.ndarray, roles: np.ndarray, regions: np.ndarray
    ) -> tuple[list[np.ndarray], np.ndarray]:
        """Gives each prompt's four masks, as logits at stride 4, and the IoU expected of each.

        `points` are [prompts, points, 2], in the input's pixels, and each has one of the `roles`.
        A prompt's masks are drawn only in its region, which is x1, y1, x2, y2 in cells.
        """
        waves = self._waves(points + 0.5) * (roles != NO_POINT)[..., None]
        given = paddle.to_tensor(waves + self.roles.numpy()[roles])
        prompts = paddle.concat([self.output_tokens.expand([len(points), -1, -1]), given], axis=1)
        images = [_Cells(features.cells, ops.add(features.cells, self._positions))] * len(points)
        tokens = prompts
        for number, layer in enumerate(self.layers):
            # The first layer replaces the tokens, which are then the prompts themselves.
            kept = tokens if number else paddle.zeros_like(tokens)
            tokens = layer.among_tokens(kept, kept + prompts, kept + prompts, tokens)
            tokens = layer.feed_forward(layer.to_image.read(tokens, prompts, images))
            images = layer.to_tokens.write(tokens, prompts, images, self._positions)
        outputs = self.last_look.read(tokens, prompts, images).unbind(1)
        heads = enumerate(self.mask_heads, _FIRST_MASK_TOKEN)
        filters = paddle.stack([head(outputs[number]) for number, head in heads], axis=2)
        enlargers = ops.rounded(self.to_halves), ops.rounded(self.to_quarters)
        masks = [
            self._masks(features._replace(cells=cells.plain), enlargers, own, region)
            for cells, own, region in zip(images, filters.unbind(), regions.tolist(), strict=True)
        ]
        return masks, paddle.nn.functional.sigmoid(self.iou_head(outputs[_IOU_TOKEN])).numpy()

    def _masks(
        self, features: Features, enlargers: Sequence[Tensor], filters: Tensor, region: list[int]
    ) -> np.ndarray:
        x1, y1, x2, y2 = region
        numbers = (np.arange(y1, y2)[:, None] * (self.side // STRIDE) + np.arange(x1, x2)).ravel()
        filled, logits = np.resize(numbers, len(numbers) + -len(numbers) % _CELL_STEP), []
        for start in range(0, len(filled), _MOST_CELLS):
            block = filled[start : start + _MOST_CELLS]
            cells, halves, quarters = (ops.rows_of(level, block) for level in features)
            x = ops.product(cells, enlargers[0], added=halves).reshape([4 * len(block), -1])
            x = ops.gelu(ops.normed(self.halves_norm, x))
            x = ops.product(x, enlargers[1], added=quarters.reshape([len(x), -1]), gelu=True)
            x = ops.product(x.reshape([-1, len(filters)]), filters, is_exact=True)
            logits.append(x.numpy().reshape(len(block), -1))
        nested = np.concatenate(logits)[: len(numbers)].reshape(y2 - y1, x2 - x1, 2, 2, 2, 2, -1)
        return nested.transpose(6, 0, 2, 4, 1, 3, 5).reshape(_MASKS, 4 * (y2 - y1), -1)
