"""The block of a Vision Transformer."""

import paddle
from paddle import nn
from paddle.nn import functional

from paddlekit.nn.cpu import attention, fusing


def linear(inputs: int, outputs: int) -> nn.Linear:
    return nn.Linear(inputs, outputs, nn.initializer.Normal(std=0.02))


class TransformerBlock(nn.Layer):
    """Attention and then two dense layers, on [N, tokens, width], each after a LayerNorm.

    With `layer_scale`, each adds its result times a learned factor for every channel.
    """

    def __init__(self, width: int, heads: int, epsilon: float, layer_scale: bool = False) -> None:
        super().__init__()
        self.heads, self.head_width = heads, width // heads
        self.norm_before, self.norm_after = (nn.LayerNorm(width, epsilon) for _ in range(2))
        self.query, self.key, self.value, self.mix = (linear(width, width) for _ in range(4))
        self.widen, self.narrow = linear(width, 4 * width), linear(4 * width, width)
        one = nn.initializer.Constant(1.0)
        self.attention_scale = self.create_parameter([width], one) if layer_scale else None
        self.dense_scale = self.create_parameter([width], one) if layer_scale else None

    def forward(self, x: paddle.Tensor) -> paddle.Tensor:
        if paddle.in_dynamic_mode() and self._can_fuse(x):
            return paddle.stack([self._fused(tokens) for tokens in x.unbind()])
        normed = self.norm_before(x)
        query, key, value = [
            layer(normed).reshape([0, 0, self.heads, self.head_width]).transpose([0, 2, 1, 3])
            for layer in (self.query, self.key, self.value)
        ]
        scores = paddle.matmul(query * self.head_width**-0.5, key, transpose_y=True)
        blend = paddle.matmul(functional.softmax(scores), value)
        change = self.mix(blend.transpose([0, 2, 1, 3]).flatten(2))
        x = x + (change if self.attention_scale is None else change * self.attention_scale)
        change = self.narrow(functional.gelu(self.widen(self.norm_after(x))))
        return x + (change if self.dense_scale is None else change * self.dense_scale)

    def _can_fuse(self, x: paddle.Tensor) -> bool:
        tensors = [x, *self.parameters()]
        if paddle.is_grad_enabled() and not all(tensor.stop_gradient for tensor in tensors):
            return False
        dense_layers = self.query, self.key, self.value, self.mix, self.widen, self.narrow
        is_usual = all(
            type(layer) is nn.Linear and fusing.is_plain(layer) for layer in dense_layers
        )
        return is_usual and fusing.applies(x.unsqueeze(0))

    def _fused(self, x: paddle.Tensor) -> paddle.Tensor:
        normed = self.norm_before(x)
        query, key, value = (
            attention.linear(layer, normed) for layer in (self.query, self.key, self.value)
        )
        blend = attention.attend(query, key, value, self.heads)
        x = attention.linear(self.mix, blend, scale=self.attention_scale, residual=x)
        wide = attention.linear(self.widen, self.norm_after(x), gelu=True)
        return attention.linear(self.narrow, wide, scale=self.dense_scale, residual=x)
