"""OWL-ViT's two towers: one gives an embedding for each box, and the other for each phrase."""

from typing import NamedTuple

import numpy as np
import paddle
from paddle import nn
from paddle.nn import functional

from paddlekit.nn import attention
from paddlekit.nn.cpu import fusing, kernels, precision
from paddlekit.nn.regions import constant
from paddlekit.nn.transformer import TransformerBlock, linear
from paddlekit.tasks.det.families.queries import corners_of

_EPSILON, _LEAST_NORM, _LEAST_SHARE = 1e-5, 1e-6, 1e-4


class Shape(NamedTuple):
    """The image tower's sizes. The defaults are those of the published base model."""

    image_size: int = 768
    patch_size: int = 32
    hidden_size: int = 768
    layers: int = 12
    heads: int = 12
    query_size: int = 512


def _blocks(count: int, width: int, heads: int) -> nn.LayerList:
    return nn.LayerList(
        TransformerBlock(width, heads, _EPSILON, quick_gelu=True) for _ in range(count)
    )


def _box_priors(cells: int) -> np.ndarray:
    """The logits of a box of one patch's size, around each patch's lower right corner."""
    rows, columns = np.indices((cells, cells)).reshape(2, -1) + 1
    shares = np.column_stack([columns, rows, *np.ones((2, cells**2))]) / cells
    return np.log((shares + _LEAST_SHARE) / (1 - shares + _LEAST_SHARE))


class ImageTower(nn.Layer):
    """Gives each patch's box in pixels, its unit embedding, and the shift and scale of its logits.

    `queries` holds a vector for each class, so an export needs neither words nor the other tower.
    """

    def __init__(self, shape: Shape, num_classes: int) -> None:
        super().__init__()
        width, small = shape.hidden_size, nn.initializer.Normal(std=0.02)
        self.side, self.patch = shape.image_size, shape.patch_size
        self.cells = self.side // self.patch
        self.patches = linear(3 * self.patch**2, width)
        self.token = self.create_parameter([1, 1, width], small)
        self.positions = self.create_parameter([self.cells**2 + 1, width], small)
        self.first_norm, self.last_norm, self.merged_norm = (
            nn.LayerNorm(width, _EPSILON) for _ in range(3)
        )
        self.blocks = _blocks(shape.layers, width, shape.heads)
        self.boxes = attention.Dense(width, width, width, 4, activation=functional.gelu)
        self.embed = linear(width, shape.query_size)
        self.shift, self.scale = linear(width, 1), linear(width, 1)
        self.queries = self.create_parameter([num_classes, shape.query_size], small)
        self._priors = _box_priors(self.cells)

    def forward(self, image: paddle.Tensor) -> list[paddle.Tensor]:
        return self.heads(self.tokens(image))

    def tokens(self, image: paddle.Tensor) -> paddle.Tensor:
        cells = self._embedded_patches(image)
        x = paddle.concat([paddle.zeros_like(cells[:, :1]) + self.token, cells], axis=1)
        x = self.first_norm(x + self.positions)
        for block in self.blocks:
            x = block(x)
        return self.last_norm(x)

    def _embedded_patches(self, image: paddle.Tensor) -> paddle.Tensor:
        """Patches don't overlap, so a product does the work of a far slower convolution."""
        parts = image.reshape([0, 3, self.cells, self.patch, self.cells, self.patch])
        order, rows = (0, 2, 4, 1, 3, 5), [0, self.cells**2, 3 * self.patch**2]
        if paddle.in_dynamic_mode() and fusing.applies(image):
            patches = kernels.transpose(parts, order, precision.activations()).reshape(rows)
            return kernels.cast(fusing.linear(self.patches, patches), paddle.float32)
        return self.patches(parts.transpose(list(order)).reshape(rows))

    def heads(self, tokens: paddle.Tensor) -> list[paddle.Tensor]:
        x = self.merged_norm(tokens[:, 1:] * tokens[:, :1])
        boxes = corners_of(functional.sigmoid(self.boxes(x) + constant(self._priors)))
        # Paddle Inference gets this wrong if it is written out as a division.
        embeddings = functional.normalize(self.embed(x), axis=2, epsilon=_LEAST_NORM)
        shift, scale = self.shift(x), functional.elu(self.scale(x)) + 1
        return [boxes * self.side, embeddings, shift, scale]


class TextTower(nn.Layer):
    """Takes phrases of one length, as their tokens' embeddings with the positions added."""

    def __init__(self, width: int, layers: int, heads: int) -> None:
        super().__init__()
        self.blocks = _blocks(layers, width, heads)
        self.last_norm, self.embed = nn.LayerNorm(width, _EPSILON), linear(width, width)

    def forward(self, x: paddle.Tensor) -> paddle.Tensor:
        """Each token sees only those before it, so the last one stands for the phrase."""
        later = constant(np.triu(np.full([x.shape[1]] * 2, attention.UNSEEN), 1))
        for block in self.blocks:
            x = block(x, later)
        return functional.normalize(self.embed(self.last_norm(x[:, -1])))
