"""The block of a Vision Transformer."""

import paddle
from paddle import nn
from paddle.nn import functional

from paddlekit.nn.cpu import attention, fusing, kernels, precision
from paddlekit.nn.cpu.onednn import Elementwise
from paddlekit.nn.layers import Linear

_QUICK_SLOPE = 1.702
_QUICK_GELU = Elementwise(kernels.SWISH[0], _QUICK_SLOPE)


def linear(inputs: int, outputs: int) -> nn.Linear:
    return Linear(inputs, outputs, nn.initializer.Normal(std=0.02))


def attend(
    query: paddle.Tensor,
    key: paddle.Tensor,
    value: paddle.Tensor,
    heads: int,
    head_width: int,
    bias: paddle.Tensor | None = None,
) -> paddle.Tensor:
    """Scaled dot-product attention on [N, tokens, width], with the heads side by side."""
    if paddle.in_dynamic_mode() and fusing.applies(query, axes=3):
        query, key, value = [kernels.cast(x, precision.activations()) for x in (query, key, value)]
        return kernels.cast(attention.attend(query, key, value, heads, bias), paddle.float32)
    query, key, value = [
        tokens.reshape([0, 0, heads, head_width]).transpose([0, 2, 1, 3])
        for tokens in (query, key, value)
    ]
    scores = paddle.matmul(query * head_width**-0.5, key, transpose_y=True)
    shares = functional.softmax(scores if bias is None else scores + bias)
    return paddle.matmul(shares, value).transpose([0, 2, 1, 3]).flatten(2)


class TransformerBlock(nn.Layer):
    """Attention and then two dense layers, on [N, tokens, width], each after a LayerNorm.

    With `layer_scale`, each adds its result times a learned factor for every channel.
    `quick_gelu` is CLIP's activation, a sigmoid that comes near to GELU.
    """

    def __init__(
        self,
        width: int,
        heads: int,
        epsilon: float,
        layer_scale: bool = False,
        quick_gelu: bool = False,
    ) -> None:
        super().__init__()
        self.heads, self.head_width, self.quick_gelu = heads, width // heads, quick_gelu
        self.norm_before, self.norm_after = (nn.LayerNorm(width, epsilon) for _ in range(2))
        self.query, self.key, self.value, self.mix = (linear(width, width) for _ in range(4))
        self.widen, self.narrow = linear(width, 4 * width), linear(4 * width, width)
        one = nn.initializer.Constant(1.0)
        self.attention_scale = self.create_parameter([width], one) if layer_scale else None
        self.dense_scale = self.create_parameter([width], one) if layer_scale else None

    def forward(self, x: paddle.Tensor, bias: paddle.Tensor | None = None) -> paddle.Tensor:
        """`bias` is added to the attention's scores, [queries, keys]."""
        if paddle.in_dynamic_mode() and self._can_fuse(x):
            return self._fused(x, bias)
        normed = self.norm_before(x)
        query, key, value = self.query(normed), self.key(normed), self.value(normed)
        change = self.mix(attend(query, key, value, self.heads, self.head_width, bias))
        x = x + (change if self.attention_scale is None else change * self.attention_scale)
        wide = self.widen(self.norm_after(x))
        # Paddle Inference computes `x * sigmoid(slope * x)` wrongly after a dense layer.
        change = self.narrow(
            functional.silu(wide * _QUICK_SLOPE) / _QUICK_SLOPE
            if self.quick_gelu
            else functional.gelu(wide)
        )
        return x + (change if self.dense_scale is None else change * self.dense_scale)

    def _can_fuse(self, x: paddle.Tensor) -> bool:
        dense_layers = self.query, self.key, self.value, self.mix, self.widen, self.narrow
        is_usual = all(type(layer) is Linear and fusing.is_plain(layer) for layer in dense_layers)
        return is_usual and fusing.applies(x, axes=3)

    def _fused(self, x: paddle.Tensor, bias: paddle.Tensor | None) -> paddle.Tensor:
        """The sum that runs through the blocks stays float32, since it has some huge values."""
        normed = kernels.cast(self.norm_before(x), precision.activations())
        query, key, value = (
            fusing.linear(layer, normed) for layer in (self.query, self.key, self.value)
        )
        blend = attention.attend(query, key, value, self.heads, bias)
        x = fusing.linear(self.mix, blend, scale=self.attention_scale, residual=x)
        activation = _QUICK_GELU if self.quick_gelu else kernels.GELU
        wide = fusing.linear(self.widen, self.norm_after(x), activation)
        return fusing.linear(self.narrow, wide, scale=self.dense_scale, residual=x)
