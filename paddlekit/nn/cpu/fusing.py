"""Runs eager layers on a CPU with their channels last, where oneDNN is fastest.

A layer joins in with a method `fused`, which does to Maps what its `forward` does to tensors.
`run` calls any other layer as usual, so parameters, results and exports are the same either way.
"""

import contextlib
import contextvars
import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
import paddle
from paddle import nn

from paddlekit.nn.cpu import convolution, kernels, onednn, winograd
from paddlekit.nn.cpu.convolution import Geometry
from paddlekit.nn.cpu.onednn import Elementwise, KernelError
from paddlekit.runtime import cpu, logging


class Map:
    """A feature map, which is transposed only when a layer needs the other layout."""

    __slots__ = ("_nchw", "_nhwc")

    def __init__(self, nchw: Any = None, nhwc: Any = None) -> None:
        self._nchw, self._nhwc = nchw, nhwc

    @property
    def nchw(self) -> Any:
        """As NCHW."""
        if self._nchw is None:
            self._nchw = kernels.Transposition.apply(self._nhwc, False)
        return self._nchw

    @property
    def nhwc(self) -> Any:
        """As NHWC."""
        if self._nhwc is None:
            if not _is_float_map(self._nchw):
                raise KernelError("only a float32 NCHW tensor on the CPU can be transposed")
            self._nhwc = kernels.Transposition.apply(self._nchw, True)
        return self._nhwc

    @property
    def is_nhwc(self) -> bool:
        return self._nhwc is not None

    def through(self, elementwise: Any) -> "Map":
        return Map(nhwc=elementwise(self._nhwc)) if self.is_nhwc else Map(elementwise(self._nchw))

    def __add__(self, other: "Map") -> "Map":
        return Map(nhwc=self.nhwc + other.nhwc) if self.is_nhwc else Map(self.nchw + other.nchw)


def joined(maps: list[Map]) -> Map:
    """One with the channels of all."""
    return Map(nhwc=paddle.concat([part.nhwc for part in maps], axis=3))


def _is_float_map(x: Any) -> bool:
    return x.ndim == 4 and x.dtype == paddle.float32 and 0 not in x.shape and x.place.is_cpu_place()


def applies(x: Any) -> bool:
    """Whether `fused` methods can take this tensor."""
    return paddle.in_dynamic_mode() and _is_float_map(x) and cpu.tuning_enabled() and _is_sound()


def is_plain(layer: nn.Layer) -> bool:
    """Whether calling it would run nothing but its class's `forward`."""
    return not ("forward" in vars(layer) or layer._forward_pre_hooks or layer._forward_post_hooks)


@functools.cache
def _fuses(kind: type) -> bool:
    """Not if a subclass has changed `forward`, but left `fused`."""
    nearest = next(base for base in kind.__mro__ if {"forward", "fused"} & vars(base).keys())
    return "fused" in vars(nearest)


def run(layer: nn.Layer, x: Any) -> Any:
    """`layer(x)`, for a Map or a list of them."""
    kind: Any = type(layer)
    if is_plain(layer):
        if _fuses(kind):
            return layer.fused(x)
        if kind is nn.Sequential or kind is nn.Identity:
            for child in layer._sub_layers.values():
                x = run(child, x)
            return x
        if kind is nn.MaxPool2D and x.is_nhwc and (window := _window_of(layer)):
            return Map(nhwc=kernels.max_pool(x.nhwc, *window))
    return paddle.utils.map_structure(Map, layer(tensors_of(x)))


def tensors_of(maps: Any) -> Any:
    return maps.nchw if isinstance(maps, Map) else [part.nchw for part in maps]


def _window_of(pool: nn.MaxPool2D) -> list[tuple[int, int]] | None:
    numbers = pool.ksize, pool.stride or pool.ksize, pool.padding
    is_usual = all(isinstance(number, int) for number in numbers) and not pool.ceil_mode
    return [(number, number) for number in numbers] if is_usual else None


PackedWeights = dict[nn.Layer, Any]
_prepared: contextvars.ContextVar[PackedWeights | None] = contextvars.ContextVar(
    "store", default=None
)


@contextlib.contextmanager
def constant_weights(store: PackedWeights | None) -> Iterator[None]:
    """Keep weights in `store` as the kernels take them. None may change while it is in use."""
    token = _prepared.set(store)
    try:
        yield
    finally:
        _prepared.reset(token)


def convolve(
    conv: nn.Conv2D,
    x: Map,
    norm: nn.BatchNorm2D | None = None,
    residual: Map | None = None,
    activation: Elementwise | None = None,
) -> Map | None:
    """All of them in that order, or None if Paddle must do it, or explain why it can't.

    The last two need a `norm`.
    """
    padding, weight, bias = conv._updated_padding, conv.weight, conv.bias
    form = conv._padding_mode, conv._padding_algorithm, conv._data_format, len(padding)
    if form != ("zeros", "EXPLICIT", "NCHW", 2):
        return None
    geometry = Geometry(tuple(conv._stride), tuple(padding), tuple(conv._dilation), conv._groups)
    try:
        image, added = x.nhwc, None if residual is None else residual.nhwc
        weight, geometry = convolution.without_idle_taps(image.shape, weight, geometry)
        plan = winograd.fastest_plan(
            tuple(image.shape), tuple(weight.shape), geometry, bias is not None
        )
    except KernelError:
        return None
    shape = plan.output_shape
    given = [image, weight, bias, added, *((norm.weight, norm.bias) if norm is not None else ())]
    parts = [part for part in given if part is not None]
    is_stored = norm is None or kernels.uses_stored_statistics(norm)
    if (
        any(part.dtype != paddle.float32 or not part.place.is_cpu_place() for part in parts)
        or (added is not None and tuple(added.shape) != shape)
        or (norm is not None and norm.weight.shape[0] != shape[3])
        or not (is_stored or shape[:3] != (1, 1, 1))  # Paddle leaves a lone value as it is
    ):
        return None
    if is_stored and not (paddle.is_grad_enabled() and any(not p.stop_gradient for p in parts)):
        primitive = plan.fused(norm is not None, added is not None, activation)
        store, output = _prepared.get(), onednn.empty(shape)
        known, constants = (store or {}).get(conv, (None, ()))
        if known is not primitive:
            constants = [plan.packed(weight, primitive), *([] if bias is None else [bias])]
            constants += [] if norm is None else _scale_and_shift(norm)
            if store is not None:
                store[conv] = primitive, constants
        primitive(image, *constants, *([] if added is None else [added]), output)
        return Map(nhwc=output)
    output = convolution.convolve(plan, image, weight, bias)
    return Map(nhwc=output if norm is None else kernels.normalise(output, norm, added, activation))


def _scale_and_shift(norm: nn.BatchNorm2D) -> list[Any]:
    tensors = [onednn.empty(norm.weight.shape) for _ in range(2)]
    scale, shift = map(onednn.view, tensors)
    scale[:] = norm.weight.numpy() / np.sqrt(norm._variance.numpy() + norm._epsilon)
    shift[:] = norm.bias.numpy() - norm._mean.numpy() * scale
    return tensors


def _check_against_paddle() -> None:
    rng = np.random.default_rng(0)
    direct = convolution.Plan
    for kind, groups, stride in ((direct, 1, 1), (direct, 12, 2), (winograd.MixedRows, 1, 1)):
        geometry = Geometry((stride, stride), (1, 1), (1, 1), groups)
        inputs = [
            paddle.to_tensor(rng.standard_normal(shape), "float32", "cpu", stop_gradient=False)
            for shape in ((2, 12, 9, 7), (12, 12 // groups, 3, 3))
        ]
        with paddle.enable_grad():
            native = nn.functional.conv2d(*inputs, None, *geometry)
            plan: Any = kind((2, 9, 7, 12), tuple(inputs[1].shape), geometry, False)
            ours = Map(nhwc=convolution.convolve(plan, Map(inputs[0]).nhwc, inputs[1], None)).nchw
            expected, actual = (
                [output, *paddle.grad(output, inputs, native.detach())] for output in (native, ours)
            )
        for wanted, got in zip(expected, actual, strict=True):
            if not np.allclose(got.numpy(), wanted.numpy(), rtol=1e-3, atol=1e-3):
                raise KernelError("its results differ from Paddle's")


@functools.cache
def _is_sound() -> bool:
    if onednn.library_path() is None:
        logging.debug("This Paddle build has no oneDNN library; using Paddle's convolution.")
        return False
    try:
        _check_against_paddle()
    except (OSError, AttributeError, KernelError) as error:
        logging.warning(
            f"The fast CPU convolution is off ({error}); using Paddle's, which is slower."
        )
        return False
    return True
