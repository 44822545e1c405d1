"""A transformer's products through oneDNN, for tokens that need no gradient.

Paddle's own take twice as long. Tokens are [count, width] float32 tensors of one image.
"""

from typing import Any

from paddle import nn

from paddlekit.nn.cpu import onednn
from paddlekit.nn.cpu.onednn import (
    BIAS,
    DST,
    SRC,
    WEIGHTS,
    Binary,
    Elementwise,
    Layout,
    Primitive,
    dense,
    empty,
)

_GELU, _SCALING = Elementwise(0x31), 0x26
_INFERENCE, _SOFTMAX = 96, 0x30000


@onednn.kept
def _product(
    count: int, inputs: int, outputs: int, has_gelu: bool, is_scaled: bool, has_residual: bool
) -> Primitive:
    row, result = Layout.plain((1, outputs)), Layout.plain((count, outputs))
    then: list[Elementwise | Binary] = [_GELU] if has_gelu else []
    then += [Binary(onednn.MULTIPLY, row)] if is_scaled else []
    then += [Binary(onednn.ADD, result)] if has_residual else []
    layouts = [Layout.plain((count, inputs)), Layout.plain((inputs, outputs)), row, result]
    return Primitive("matmul", layouts, {SRC: None, WEIGHTS: None, BIAS: None}, {DST: None}, then)


def linear(
    layer: nn.Linear, tokens: Any, gelu: bool = False, scale: Any = None, residual: Any = None
) -> Any:
    """`residual + scale * gelu(layer(tokens))`, without the parts that are not given."""
    count, (inputs, outputs) = tokens.shape[0], layer.weight.shape
    primitive = _product(count, inputs, outputs, gelu, scale is not None, residual is not None)
    operands = (tokens, layer.weight, layer.bias, scale, residual)
    result = empty([count, outputs])
    primitive(*(dense(operand) for operand in operands if operand is not None), result)
    return result


@onednn.kept
def _attention(count: int, width: int, heads: int) -> tuple[Primitive, ...]:
    each, factors = width // heads, {SRC: None, WEIGHTS: None}
    by_head = Layout((heads, count, each), (each, width, 1))
    transposed = Layout((heads, each, count), (each, 1, width))
    pairs, scaling = Layout.plain((heads, count, count)), [Elementwise(_SCALING, each**-0.5)]
    softmax = [_INFERENCE, _SOFTMAX, pairs, pairs, 2]
    return (
        Primitive("matmul", [by_head, transposed, None, pairs], factors, {DST: None}, scaling),
        Primitive("softmax_forward", softmax, {SRC: None}, {DST: None}),
        Primitive("matmul", [pairs, by_head, None, by_head], factors, {DST: None}),
    )


def attend(query: Any, key: Any, value: Any, heads: int) -> Any:
    """Scaled dot-product attention. The heads lie side by side in a token."""
    count, width = query.shape
    compare, softmax, blend = _attention(count, width, heads)
    weights, result = empty([heads, count, count]), empty([count, width])
    compare(query, key, weights)
    softmax(weights, weights)
    blend(weights, value, result)
    return result
