"""Kernels for transformers that only predict, and so need neither gradients nor saved values.

Each takes float32 or bfloat16, and is told the type of its result, so that no pass over a tensor
is spent on converting it.
"""

import math

import paddle
from paddle import Tensor

from paddlekit.nn.cpu import onednn
from paddlekit.nn.cpu.onednn import (
    DST,
    SCALE,
    SHIFT,
    SRC,
    SRC_1,
    WEIGHTS,
    Binary,
    Elementwise,
    Layout,
    PostOp,
    Primitive,
    Shape,
    Slice,
    dense,
    empty,
)
from paddlekit.nn.cpu.products import matmul
from paddlekit.runtime import cpu

_INFERENCE, _SOFTMAX = 96, 0x30000
_MOST_SCORES = 2**18  # for each thread, so that they stay in its cache


def _rows(x: Tensor) -> Layout:
    return Layout.plain((math.prod(x.shape[:-1]), x.shape[-1]), x.dtype)


@onednn.kept
def _normalisation(x: Layout, dtype: paddle.dtype, epsilon: float) -> Primitive:
    options = Layout.plain(x.shape[:1]), epsilon, onednn.SCALED_AND_SHIFTED
    arguments = [_INFERENCE, x, x._replace(dtype=dtype), *options]
    inputs = dict.fromkeys([SRC, SCALE, SHIFT])
    return Primitive("layer_normalization_forward", arguments, inputs, {DST: None})


def normalise(
    x: Tensor, scale: Tensor, shift: Tensor, epsilon: float, dtype: paddle.dtype
) -> Tensor:
    _normalisation(_rows(x), dtype, epsilon)(dense(x), scale, shift, y := empty(x.shape, dtype))
    return y


@onednn.kept
def _addition(x: Layout, y: Layout, dtype: paddle.dtype) -> Primitive:
    arguments = [onednn.ADD, x, y, x._replace(dtype=dtype)]
    return Primitive("binary", arguments, {SRC: None, SRC_1: None}, {DST: None})


def add(x: Tensor, y: Tensor, dtype: paddle.dtype) -> Tensor:
    _addition(_rows(x), _rows(y), dtype)(dense(x), dense(y), total := empty(x.shape, dtype))
    return total


@onednn.kept
def _softmax(scores: Layout, axis: int, dtype: paddle.dtype) -> Primitive:
    arguments = [_INFERENCE, _SOFTMAX, scores, scores._replace(dtype=dtype), axis]
    return Primitive("softmax_forward", arguments, {SRC: None}, {DST: None})


def softmax(scores: Tensor, axis: int, bias: Tensor | None, dtype: paddle.dtype) -> Tensor:
    """A `bias` is added to the scores in place. oneDNN's product is very slow to add a column."""
    scores, shares = dense(scores), empty(scores.shape, dtype)
    if bias is not None:
        onednn.view(scores).reshape(scores.shape)[:] += bias.numpy()
    _softmax(Layout.plain(scores.shape), axis, dtype)(scores, shares)
    return shares


@onednn.kept
def _product(left: Layout, right: Layout, dtype: paddle.dtype, *then: PostOp) -> Primitive:
    return matmul(left, right, Layout.plain((left.shape[0], right.shape[1]), dtype), then=then)


def product(
    left: Tensor,
    right: Tensor,
    transposed: tuple[bool, bool],
    added: Tensor | None,
    activation: Elementwise | None,
    dtype: paddle.dtype,
) -> Tensor:
    """Gives `activation(left @ right + added)` for matrices."""
    first, second = (
        _rows(x).transposed if turn else _rows(x)
        for x, turn in zip((left, right), transposed, strict=True)
    )
    operands = [] if added is None else [dense(added)]
    then: list[PostOp] = [Binary(onednn.ADD, _rows(x)) for x in operands]
    then += [activation] if activation else []
    result = empty([first.shape[0], second.shape[1]], dtype)
    _product(first, second, dtype, *then)(dense(left), dense(right), *operands, result)
    return result


class _Attention:
    """Takes as many whole windows at a time as the cache holds, or else some queries of a head."""

    def __init__(self, query: Shape, keys: int, heads: int, dtype: paddle.dtype) -> None:
        (windows, queries, width), each = query, query[2] // heads
        room = _MOST_SCORES * max(1, cpu.usable_cores())
        some_queries = _largest_divisor(queries, room // keys)
        some_windows = _largest_divisor(windows, room // (queries * keys))
        rows, columns = (
            Layout((some_windows, taken, each), (count * width, width, 1), dtype)
            for taken, count in ((some_queries, queries), (keys, keys))
        )
        self._scores = scores = Layout.plain((some_windows, some_queries, keys))
        shares, scaling = scores._replace(dtype=dtype), [Elementwise(onednn.LINEAR, each**-0.5)]
        # Keys and values that serve several products are packed only once.
        self._is_packed = some_queries < queries
        key, value = columns.transposed, columns
        taken = [own.free(dtype) if self._is_packed else own for own in (key, value)]
        self._compare = matmul(rows, taken[0], scores, then=scaling)
        self._softmax, self._blend = _softmax(scores, 2, dtype), matmul(shares, taken[1], rows)
        self._packing = (self._compare, key), (self._blend, value)
        self._starts = [
            (
                window * keys * width + head * each,
                [
                    (window * queries + n) * width + head * each
                    for n in range(0, queries, some_queries)
                ],
            )
            for window in range(0, windows, some_windows)
            for head in range(heads)
        ]

    def __call__(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        result = onednn.empty_like(query)
        scores, shares = empty(self._scores.shape), empty(self._scores.shape, query.dtype)
        rooms = [own.room_for(WEIGHTS) for own, _ in self._packing if self._is_packed]
        for start, query_starts in self._starts:
            parts = Slice(key, start), Slice(value, start)
            for (primitive, layout), part, room in zip(self._packing, parts, rooms, strict=False):
                primitive.packer(WEIGHTS, layout)(part, room)
            keys, values = rooms or parts
            for at in query_starts:
                self._compare(Slice(query, at), keys, scores)
                self._softmax(scores, shares)
                self._blend(shares, values, Slice(result, at))
        return result


def _largest_divisor(number: int, limit: int) -> int:
    return next(n for n in range(max(1, min(number, limit)), 0, -1) if number % n == 0)


_attention_for = onednn.kept(_Attention)


def attend(query: Tensor, key: Tensor, value: Tensor, heads: int) -> Tensor:
    """Attention on [windows, tokens, width], for thousands of windows or thousands of tokens."""
    plan = _attention_for(tuple(query.shape), key.shape[1], heads, query.dtype)
    return plan(dense(query), dense(key), dense(value))
