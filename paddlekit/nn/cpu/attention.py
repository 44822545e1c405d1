"""Scaled dot-product attention and its gradient, through oneDNN.

Tokens are [images, count, width], with the heads side by side in each. One image is done at a
time, so that its scores stay in the cache and its result does not depend on the batch.
"""

import functools
import itertools

import paddle
from paddle import Tensor
from paddle.autograd import PyLayerContext

from paddlekit.nn.cpu import onednn
from paddlekit.nn.cpu.onednn import (
    DIFF_DST,
    DIFF_SRC,
    DST,
    SRC,
    Binary,
    Elementwise,
    Gradients,
    Layout,
    Operands,
    PostOp,
    Primitive,
    Shape,
    Slice,
    empty,
    empty_like,
)
from paddlekit.nn.cpu.products import matmul

_SOFTMAX, _KEYS_AXIS = 0x30000, 3
_MOST_SCORES = 2**19


class _Plan:
    def __init__(
        self, queries: int, keys: int, width: int, heads: int, dtype: paddle.dtype, bias: Shape
    ) -> None:
        each = width // heads
        # Many tokens' scores would not stay in the cache, so those go one head at a time.
        self.heads = heads = heads if heads * queries * keys <= _MOST_SCORES else 1
        self._query, self._key = (
            Layout((1, heads, count, each), (count * width, each, width, 1), dtype)
            for count in (queries, keys)
        )
        # Scores can be large, and the softmax would magnify their rounding, so they are float32.
        self.scores = Layout.plain((1, heads, queries, keys))
        self._shares = self.scores._replace(dtype=dtype)
        self._scaling = [Elementwise(onednn.LINEAR, each**-0.5)]
        biasing = [Binary(onednn.ADD, Layout.plain((1, 1, *bias)))] if bias else []
        then: list[PostOp] = [*self._scaling, *biasing]
        self.compare = matmul(self._query, self._key.transposed, self.scores, then=then)
        softmax = [onednn.TRAINING, _SOFTMAX, self.scores, self._shares, _KEYS_AXIS]
        self.softmax = Primitive("softmax_forward", softmax, {SRC: None}, {DST: None})
        self.blend = matmul(self._shares, self._key, self._query)

    @functools.cached_property
    def backward(self) -> tuple[Primitive, ...]:
        query, key, shares = self._query, self._key, self._shares
        softmax = [_SOFTMAX, shares, shares, shares, _KEYS_AXIS, self.softmax]
        return (
            matmul(query, key.transposed, shares, then=self._scaling),
            Primitive("softmax_backward", softmax, {DST: None, DIFF_DST: None}, {DIFF_SRC: None}),
            matmul(shares.transposed, query, key),
        )


_plan_for = onednn.kept(_Plan)


def _part(tensor: Tensor, image: int, head: int, heads: int) -> Slice:
    """Points at one head of one image, in tokens or in [images, heads, queries, keys].

    An axis of length 1 serves every image or head.
    """
    shape = tensor.shape
    if len(shape) == 3:
        return Slice(tensor, image * shape[1] * shape[2] + head * shape[2] // heads)
    return Slice(tensor, (image % shape[0] * shape[1] + head % shape[1]) * shape[2] * shape[3])


class _Attention(paddle.autograd.PyLayer):
    @staticmethod
    def forward(
        ctx: PyLayerContext, heads: int, bias: Operands, operands: Operands, _: list[Tensor]
    ) -> Tensor:
        query, key, value = map(onednn.dense, operands.tensors)
        (images, queries, width), keys = query.shape, key.shape[1]
        biases = list(map(onednn.dense, bias.tensors))
        bias_shape = tuple(biases[0].shape[2:]) if biases else ()
        ctx.plan = plan = _plan_for(queries, keys, width, heads, query.dtype, bias_shape)
        ctx.wanted, scores, result = operands.wanted, empty(plan.scores.shape), empty_like(query)
        is_kept = any(ctx.wanted)
        shares = empty([images, heads, queries, keys] if is_kept else scores.shape, query.dtype)
        ctx.parts = [
            (*at, heads) for at in itertools.product(range(images), range(0, heads, plan.heads))
        ]
        for at in ctx.parts:
            q, k, v, own, output, *added = (
                _part(tensor, *at) for tensor in (query, key, value, shares, result, *biases)
            )
            plan.compare(q, k, *added, scores)
            plan.softmax(scores, own)
            plan.blend(own, v, output)
        ctx.save_for_backward(query, key, value, shares)
        return result

    @staticmethod
    def backward(ctx: PyLayerContext, gradient: Tensor) -> Gradients:
        saved, (compare, softmax_gradient, collect) = ctx.saved_tensor(), ctx.plan.backward
        tensors = *saved, onednn.dense(gradient), *(found := list(map(empty_like, saved[:3])))
        for_scores = empty(ctx.plan.scores.shape, gradient.dtype)
        for at in ctx.parts:
            q, k, v, shares, outer, for_q, for_k, for_v = (_part(t, *at) for t in tensors)
            collect(shares, outer, for_v)
            compare(outer, v, for_scores)
            softmax_gradient(shares, for_scores, for_scores)
            ctx.plan.blend(for_scores, k, for_q)
            collect(for_scores, q, for_k)
        return onednn.only_wanted(found, ctx.wanted)


def attend(
    query: Tensor, key: Tensor, value: Tensor, heads: int, bias: Tensor | None = None
) -> Tensor:
    """A float32 `bias` is broadcast to [images, 1, queries, keys], and gets no gradient."""
    if bias is not None:
        bias = bias.reshape([1] * (4 - bias.ndim) + bias.shape)
    operands = Operands(query, key, value)
    return _Attention.apply(heads, Operands(bias), operands, operands.trained)
