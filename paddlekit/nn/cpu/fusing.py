"""Runs eager layers on a CPU with their channels last, where oneDNN is fastest.

A layer joins in with a method `fused`, which does to Maps what its `forward` does to tensors.
`run` calls any other layer as usual, so parameters, results and exports are the same either way.
"""

import contextlib
import contextvars
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, cast

import numpy as np
import paddle
from paddle import Tensor, nn

from paddlekit.nn.cpu import convolution, kernels, onednn, precision, products, winograd
from paddlekit.nn.cpu.convolution import Geometry
from paddlekit.nn.cpu.onednn import Elementwise, KernelError
from paddlekit.runtime import cpu, logging


class Map:
    """A feature map, which is transposed only when a layer needs the other layout.

    Paddle's layers take `nchw`, which is always float32. The kernels take `nhwc`, which is
    bfloat16 under mixed precision.
    """

    __slots__ = ("_nchw", "_nhwc")

    def __init__(self, nchw: Tensor | None = None, nhwc: Tensor | None = None) -> None:
        self._nchw, self._nhwc = nchw, nhwc

    @property
    def nchw(self) -> Tensor:
        if self._nchw is None:
            self._nchw = kernels.transpose(self._nhwc, (0, 3, 1, 2), paddle.float32)
        return self._nchw

    @property
    def nhwc(self) -> Tensor:
        if self._nhwc is None:
            if self.nchw.ndim != 4 or not _is_float(self.nchw):
                raise KernelError("only a float32 NCHW tensor on the CPU can be transposed")
            self._nhwc = kernels.transpose(self._nchw, (0, 2, 3, 1), precision.activations())
        return self._nhwc

    @property
    def is_nhwc(self) -> bool:
        return self._nhwc is not None

    def through(self, elementwise: Callable[[Tensor], Tensor]) -> "Map":
        """Applies a function of each value, in whichever layout the map has."""
        if not self.is_nhwc:
            return Map(elementwise(self.nchw))
        if kernel := kernels.ACTIVATIONS.get(elementwise):
            return Map(nhwc=kernels.activate(self.nhwc, kernel))
        exact = elementwise(kernels.cast(self.nhwc, paddle.float32))
        return Map(nhwc=kernels.cast(exact, self.nhwc.dtype))

    def forked(self) -> tuple["Map", "Map"]:
        """The map for each of two branches. Paddle sums bfloat16 gradients one value at a time."""
        if self._nhwc is None or self._nhwc.stop_gradient or self._nhwc.dtype == paddle.float32:
            return self, self
        first, second = kernels.fork(self._nhwc)
        return Map(self._nchw, first), Map(self._nchw, second)

    def __add__(self, other: "Map") -> "Map":
        if self.is_nhwc and self.nhwc.shape == other.nhwc.shape:
            return Map(nhwc=kernels.add(self.nhwc, other.nhwc))
        return Map(self.nchw + other.nchw)


def joined(maps: list[Map]) -> Map:
    """Concatenates the maps' channels."""
    return Map(nhwc=kernels.concatenate([part.nhwc for part in maps]))


def scaled(x: Map, scale: Tensor, shift: Tensor) -> Map:
    """`x * scale + shift` for two learned numbers, as a depthwise convolution with one tap."""
    shape = tuple(x.nhwc.shape)
    filters, geometry = (shape[3], 1, 1, 1), Geometry((1, 1), (0, 0), (1, 1), shape[3])
    plan = convolution.plan_for(shape, filters, geometry, True, x.nhwc.dtype)
    factors = scale.expand(filters), shift.expand(filters[:1])
    return Map(nhwc=convolution.convolve(plan, x.nhwc, *factors))


def _is_float(x: Tensor) -> bool:
    return x.dtype == paddle.float32 and 0 not in x.shape and x.place.is_cpu_place()


def applies(x: Tensor, axes: int = 4) -> bool:
    """Whether the kernels can take this tensor."""
    return (
        paddle.in_dynamic_mode()
        and x.ndim == axes
        and _is_float(x)
        and cpu.tuning_enabled()
        and _is_sound()
    )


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
    found = None
    if is_plain(layer):
        found = _on_maps(layer, x)
    elif hooks_join_in(layer):
        found = _on_maps(layer, _through_hooks(layer._forward_pre_hooks, layer, x))
        found = after_hooks(layer, found) if isinstance(found, Map) else found
    return paddle.utils.map_structure(Map, layer(tensors_of(x))) if found is None else found


def _on_maps(layer: nn.Layer, x: Any) -> Any:
    """What `forward` gives, or None if the layer takes only tensors."""
    kind: Any = type(layer)
    if _fuses(kind):
        return layer.fused(x)
    if kind is nn.Sequential or kind is nn.Identity:
        for child in layer._sub_layers.values():
            x = run(child, x)
        return x
    if kind is nn.ReLU:
        return x.through(nn.functional.relu)
    if kind is nn.MaxPool2D and x.is_nhwc and (window := _window_of(layer)):
        return Map(nhwc=kernels.max_pool(x.nhwc, *window))
    return None


def hooks_join_in(layer: nn.Layer) -> bool:
    """Whether each of its hooks has a method `fused`, which takes the layer and a Map."""
    hooks = *layer._forward_pre_hooks.values(), *layer._forward_post_hooks.values()
    return "forward" not in vars(layer) and all(hasattr(hook, "fused") for hook in hooks)


def _through_hooks(hooks: Mapping[int, Any], layer: nn.Layer, x: Map) -> Map:
    for hook in hooks.values():
        x = hook.fused(layer, x)
    return x


def after_hooks(layer: nn.Layer, output: Map) -> Map:
    return _through_hooks(layer._forward_post_hooks, layer, output)


def tensors_of(maps: Any) -> Any:
    return maps.nchw if isinstance(maps, Map) else [part.nchw for part in maps]


def _window_of(pool: nn.MaxPool2D) -> list[tuple[int, int]] | None:
    numbers = pool.ksize, pool.stride or pool.ksize, pool.padding
    is_usual = all(isinstance(number, int) for number in numbers) and not pool.ceil_mode
    return [(number, number) for number in numbers] if is_usual else None


PackedWeights = dict[nn.Layer, tuple[object, list[Tensor]]]
"""Each layer's weights in the order that a kernel takes them, with that kernel."""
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


def _present(*tensors: Tensor | None) -> list[Tensor]:
    return [tensor for tensor in tensors if tensor is not None]


def _needs_gradient(*tensors: Tensor | None) -> bool:
    return paddle.is_grad_enabled() and not all(t.stop_gradient for t in _present(*tensors))


def _can_share_weights(kernel: object, other: object) -> bool:
    """Another size of image takes another kernel, but mostly the same layout of weights.

    Packing them anew for each size would fragment the heap, until it took gigabytes.
    """
    if isinstance(kernel, onednn.Primitive) and isinstance(other, onednn.Primitive):
        return kernel is other or kernel.packs_like(other, onednn.WEIGHTS)
    return kernel is other


def _packed_once(layer: nn.Layer, kernel: object, pack: Callable[[], list[Tensor]]) -> list[Tensor]:
    if (store := _prepared.get()) is None:
        return pack()
    if layer not in store or not _can_share_weights(store[layer][0], kernel):
        store[layer] = kernel, pack()
    return store[layer][1]


def made_once(layer: nn.Layer, make: Callable[[], nn.Layer]) -> nn.Layer:
    """A layer that is made from `layer`'s weights, and is kept for as long as they are constant."""
    if (store := _prepared.get()) is None:
        return make()
    if layer not in store:
        store[layer] = make(), []
    return cast(nn.Layer, store[layer][0])


def linear(
    layer: nn.Linear,
    x: Tensor,
    activation: Elementwise | None = None,
    scale: Tensor | None = None,
    residual: Tensor | None = None,
) -> Tensor:
    """Gives `residual + scale * activation(layer(x))`, without the parts that are not given.

    The result has the type of the activations, unless there is a residual, which is float32.
    A `scale` needs a residual.
    """
    x, weight, bias = kernels.cast(x, precision.activations()), layer.weight, layer.bias
    shapes = tuple(x.shape), tuple(weight.shape)
    if bias is None or _needs_gradient(x, weight, bias, scale, residual):
        plan = products.for_dense(*shapes, bias is not None, x.dtype)
        y = convolution.convolve(plan, x, weight, bias)
        y = kernels.activate(y, activation) if activation else y
        if residual is None:
            return y
        y = kernels.cast(y, paddle.float32)
        return residual + (y if scale is None else y * scale)
    ending = activation, scale is not None, residual is not None
    primitive = products.for_prediction(*shapes, x.dtype, *ending)

    def pack() -> list[Tensor]:
        packer = primitive.packer(onednn.WEIGHTS, onednn.Layout.plain(weight.shape))
        packer(onednn.dense(weight), packed := primitive.room_for(onednn.WEIGHTS))
        return _present(packed, bias, scale)

    dtype = x.dtype if residual is None else paddle.float32
    output = onednn.empty([*x.shape[:-1], weight.shape[1]], dtype)
    primitive(
        *map(onednn.dense, _present(x, *_packed_once(layer, primitive, pack), residual)), output
    )
    return output


def product(x: Tensor, weight: Tensor) -> Tensor:
    """`x @ weight` in float32, for any NHWC tensor. Paddle's own leaves AVX-512 unused on AMD."""
    if not (paddle.in_dynamic_mode() and applies(x)):
        return paddle.matmul(x, weight)
    plan = products.for_dense(tuple(x.shape), tuple(weight.shape), False, x.dtype)
    return convolution.convolve(plan, x, weight, None)


def convolve(
    conv: nn.Conv2D,
    x: Map,
    norm: nn.BatchNorm2D | None = None,
    residual: Map | None = None,
    activation: Elementwise | None = None,
) -> Map | None:
    """Runs the convolution and the BatchNorm, adds the residual and applies the activation.

    The last two need a `norm`. The result is None where Paddle's own layers must do the work, or
    explain why they can't.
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
            tuple(image.shape), tuple(weight.shape), geometry, bias is not None, image.dtype
        )
    except KernelError:
        return None
    shape = plan.output_shape
    given = [image, weight, bias, added, *((norm.weight, norm.bias) if norm is not None else ())]
    is_stored = norm is None or kernels.uses_stored_statistics(norm)
    if (
        not all(_is_float(part) for part in _present(weight, bias, *given[4:]))
        or (added is not None and tuple(added.shape) != shape)
        or (norm is not None and norm.weight.shape[0] != shape[3])
        or not (is_stored or shape[:3] != (1, 1, 1))  # Paddle leaves a lone value as it is
    ):
        return None
    if is_stored and not _needs_gradient(*given):
        primitive = plan.fused(norm is not None, added is not None, activation)

        def pack() -> list[Tensor]:
            statistics = [] if norm is None else _scale_and_shift(norm)
            return _present(plan.packed(weight, primitive), bias, *statistics)

        output = onednn.empty(shape, image.dtype)
        constants = _packed_once(conv, primitive, pack)
        primitive(*map(onednn.dense, _present(image, *constants, added)), output)
        return Map(nhwc=output)
    output = convolution.convolve(plan, image, weight, bias)
    return Map(nhwc=output if norm is None else kernels.normalise(output, norm, added, activation))


def _scale_and_shift(norm: nn.BatchNorm2D) -> list[Tensor]:
    tensors = [onednn.empty(norm.weight.shape) for _ in range(2)]
    scale, shift = map(onednn.view, tensors)
    scale[:] = norm.weight.numpy() / np.sqrt(norm._variance.numpy() + norm._epsilon)
    shift[:] = norm.bias.numpy() - norm._mean.numpy() * scale
    return tensors


def _check_against_paddle(mixed: bool) -> None:
    rng, dtype = np.random.default_rng(0), paddle.bfloat16 if mixed else paddle.float32
    direct = convolution.Plan
    dense = direct if mixed else winograd.MixedRows
    for kind, groups, stride in ((direct, 1, 1), (direct, 12, 2), (dense, 1, 1)):
        geometry = Geometry((stride, stride), (1, 1), (1, 1), groups)
        inputs = [
            paddle.to_tensor(rng.standard_normal(shape), "float32", "cpu", stop_gradient=False)
            for shape in ((2, 12, 9, 7), (12, 12 // groups, 3, 3))
        ]
        with paddle.enable_grad(), precision.mixed(mixed):
            native = nn.functional.conv2d(*inputs, None, *geometry)
            plan: Any = kind((2, 9, 7, 12), tuple(inputs[1].shape), geometry, False, dtype)
            ours = Map(nhwc=convolution.convolve(plan, Map(inputs[0]).nhwc, inputs[1], None)).nchw
            expected, actual = (
                [output, *paddle.grad(output, inputs, native.detach())] for output in (native, ours)
            )
        for wanted, got in zip(expected, actual, strict=True):
            error = np.linalg.norm((got - wanted).numpy()) / np.linalg.norm(wanted.numpy())
            if not error < (0.03 if mixed else 1e-3):
                raise KernelError("its results differ from Paddle's")


@functools.cache
def _is_sound(mixed: bool = False) -> bool:
    if onednn.library_path() is None:
        logging.debug("This Paddle build has no oneDNN library; using Paddle's convolution.")
        return False
    try:
        _check_against_paddle(mixed)
    except (OSError, AttributeError, KernelError) as error:
        lost, used = ("bfloat16", "float32") if mixed else ("fast", "Paddle's")
        logging.warning(
            f"The {lost} CPU convolution is off ({error}); using {used}, which is slower."
        )
        return False
    return True


def has_bfloat16(or_emulated: bool = False) -> bool:
    """Whether this CPU can train in mixed precision, and gets the right results in it."""
    is_there = precision.is_possible() if or_emulated else precision.is_native()
    return is_there and _is_sound() and _is_sound(True)
