"""Operations for networks that only predict: the tuned kernels on a CPU, and Paddle's elsewhere.

Under `precision.mixed()` a result may be bfloat16, and is then fit only for these functions and for
reshaping. `exact` makes it float32.
"""

import numpy as np
import paddle
from paddle import Tensor, nn
from paddle.nn import functional

from paddlekit.nn import transformer
from paddlekit.nn.cpu import forward_only, fusing, kernels, precision


def _is_tuned(x: Tensor) -> bool:
    return x.dtype == paddle.bfloat16 or fusing.applies(x, x.ndim)


def _type(is_exact: bool) -> paddle.dtype:
    return paddle.float32 if is_exact else precision.activations()


def exact(x: Tensor) -> Tensor:
    return kernels.cast(x, paddle.float32)


def rounded(x: Tensor) -> Tensor:
    """`x` in the type in which products take it."""
    return kernels.cast(x, precision.activations()) if _is_tuned(x) else x


def dense(layer: nn.Linear, x: Tensor, gelu: bool = False, added: Tensor | None = None) -> Tensor:
    """The layer, then any GELU, then any float32 `added`, with which the result is float32."""
    if _is_tuned(x):
        return fusing.linear(layer, x, kernels.GELU if gelu else None, residual=added)
    y = functional.gelu(layer(x)) if gelu else layer(x)
    return y if added is None else y + added


def normed(norm: nn.LayerNorm, x: Tensor) -> Tensor:
    if not _is_tuned(x):
        return norm(x)
    return forward_only.normalise(x, norm.weight, norm.bias, float(norm._epsilon), _type(False))


def add(x: Tensor, y: Tensor, is_exact: bool = False) -> Tensor:
    """Sums two tensors of one shape."""
    return forward_only.add(x, y, _type(is_exact)) if _is_tuned(x) else x + y


def gelu(x: Tensor) -> Tensor:
    return kernels.activate(x, kernels.GELU) if _is_tuned(x) else functional.gelu(x)


def softmax(scores: Tensor, axis: int, bias: Tensor | None = None) -> Tensor:
    """Takes float32, since it would magnify the rounding of large scores, and uses them up."""
    if _is_tuned(scores):
        return forward_only.softmax(scores, axis, bias, _type(False))
    return functional.softmax(scores if bias is None else scores + bias, axis)


def product(
    left: Tensor,
    right: Tensor,
    transposed: tuple[bool, bool] = (False, False),
    added: Tensor | None = None,
    gelu: bool = False,
    is_exact: bool = False,
) -> Tensor:
    """The product of two matrices, then any `added`, and then any GELU."""
    if _is_tuned(left):
        ending = added, kernels.GELU if gelu else None, _type(is_exact)
        return forward_only.product(rounded(left), rounded(right), transposed, *ending)
    y = paddle.matmul(left, right, *transposed)
    y = y if added is None else y + added
    return functional.gelu(y) if gelu else y


def attend(query: Tensor, key: Tensor, value: Tensor, heads: int) -> Tensor:
    if _is_tuned(query):
        return forward_only.attend(query, key, value, heads)
    return transformer.attend(query, key, value, heads, query.shape[2] // heads)


def halved(x: Tensor) -> Tensor:
    """The maximum of each 2x2 block of an NHWC map."""
    if _is_tuned(x):
        return kernels.max_pool(x, (2, 2), (2, 2), (0, 0))
    return functional.max_pool2d(x, 2, data_format="NHWC")


def rows_of(x: Tensor, numbers: np.ndarray) -> Tensor:
    """Picks rows of a matrix, which is also the quickest way to reorder a map's cells."""
    return paddle.gather(x, paddle.to_tensor(numbers.ravel(), place=x.place))
