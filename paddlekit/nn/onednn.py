"""Convolution, forward and backward, through the oneDNN library that Paddle's wheel ships.

Paddle's eager CPU operator is many times slower for depthwise filters, and about twice as slow
for dense ones where AVX-512 is present. `conv2d` returns None wherever this kernel does not
apply, and the caller then uses Paddle's operator.
"""

import ctypes
import functools
import math
import threading
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import paddle

from paddlekit.utils import cpu, logging

PLANS_KEPT = 512  # one per layer shape; multi-scale training meets a few hundred

_LIBRARY_NAMES = ("libdnnl.so.3", "libdnnl.3.dylib", "mkldnn.dll", "dnnl.dll")
_Handle = ctypes.c_void_p

# Enumerators of oneDNN 3's C interface.
_CPU_ENGINE = _IN_ORDER = _ANY_LAYOUT = _DIRECT = 1
_FLOAT32, _FORWARD_TRAINING, _QUERY_ARGUMENT_LAYOUT = 3, 64, 255
_SRC, _DST, _WEIGHTS, _DIFF_SRC, _DIFF_DST, _DIFF_WEIGHTS = 1, 17, 33, 129, 145, 161

# Plans, the stream and the staging buffers are shared, so one call runs at a time.
_lock = threading.RLock()


class Geometry(NamedTuple):
    stride: tuple[int, int]
    padding: tuple[int, int]
    dilation: tuple[int, int]
    groups: int


class KernelError(RuntimeError):
    """oneDNN refused a call."""


class _Argument(ctypes.Structure):
    _fields_ = (("role", ctypes.c_int), ("memory", _Handle))


class _Library:
    def __init__(self, path: Path) -> None:
        self.c = ctypes.CDLL(str(path))
        self.c.dnnl_version.restype = ctypes.POINTER(ctypes.c_int)
        if self.c.dnnl_version()[0] != 3:
            raise KernelError(f"{path} is not oneDNN 3")
        self.c.dnnl_primitive_desc_query_md.restype = _Handle
        self.c.dnnl_memory_desc_get_size.restype = ctypes.c_size_t
        self.engine = self.create("engine_create", _CPU_ENGINE, ctypes.c_size_t(0))
        self.stream = self.create("stream_create", self.engine, _IN_ORDER)
        self._staging: dict[int, np.ndarray] = {}

    def call(self, function: str, *arguments: Any) -> None:
        if status := getattr(self.c, f"dnnl_{function}")(*arguments):
            raise KernelError(f"dnnl_{function} returned status {status}")

    def create(self, function: str, *arguments: Any) -> _Handle:
        handle = _Handle()
        self.call(function, ctypes.byref(handle), *arguments)
        return handle

    def destroy(self, handles: list[tuple[str, _Handle]]) -> None:
        for kind, handle in reversed(handles):
            self.call(f"{kind}_destroy", handle)

    def staging_address(self, slot: int, size: int) -> _Handle:
        """Cache-line aligned room for one tensor in oneDNN's own layout."""
        if slot not in self._staging or self._staging[slot].size < size + 64:
            self._staging[slot] = np.zeros(size + 64, np.uint8)
        address = self._staging[slot].ctypes.data
        return _Handle(address + -address % 64)


class _Pass(NamedTuple):
    """One primitive, between the reorders from and to Paddle's layout."""

    steps: list[tuple[_Handle, Any]]
    tensors: list[_Handle]
    staged: list[tuple[int, _Handle, int]]  # slot, memory, bytes


def _dims(values: Sequence[int]) -> Any:
    return (ctypes.c_int64 * 12)(*values)


class _Plan:
    """The three passes of a convolution of one shape. Frees its handles when it is dropped."""

    def __init__(
        self, library: _Library, image: Sequence[int], weight: Sequence[int], geometry: Geometry
    ) -> None:
        self._library = library
        self._handles: list[tuple[str, _Handle]] = []
        weakref.finalize(self, library.destroy, self._handles).atexit = False

        stride, padding, dilation, groups = geometry
        sides = [
            (image[2 + i] + 2 * padding[i] - dilation[i] * (weight[2 + i] - 1) - 1) // stride[i] + 1
            for i in (0, 1)
        ]
        if min(sides) < 1:
            raise KernelError("the image is smaller than the filter")
        self.output_shape = [image[0], weight[0], *sides]
        if groups > 1:
            weight = [groups, weight[0] // groups, *weight[1:]]
        self._shapes = {
            **dict.fromkeys((_SRC, _DIFF_SRC), image),
            **dict.fromkeys((_WEIGHTS, _DIFF_WEIGHTS), weight),
            **dict.fromkeys((_DST, _DIFF_DST), self.output_shape),
        }
        self._x, self._w, self._y = (
            self._own("memory_desc", "create_with_tag", len(s), _dims(s), _FLOAT32, _ANY_LAYOUT)
            for s in (image, weight, self.output_shape)
        )
        gaps = [step - 1 for step in dilation]
        self._window = [_dims(values) for values in (stride, gaps, padding, padding)]
        self._hint = self._describe(
            "forward", _FORWARD_TRAINING, _DIRECT, self._x, self._w, None, self._y, *self._window
        )
        self.forward = self._build_pass(self._hint, _SRC, _WEIGHTS, _DST)

    @functools.cached_property
    def image_gradient(self) -> _Pass:
        description = self._describe(
            "backward_data", _DIRECT, self._x, self._w, self._y, *self._window, self._hint
        )
        return self._build_pass(description, _DIFF_DST, _WEIGHTS, _DIFF_SRC)

    @functools.cached_property
    def weight_gradient(self) -> _Pass:
        description = self._describe(
            "backward_weights", _DIRECT, self._x, self._w, None, self._y, *self._window, self._hint
        )
        return self._build_pass(description, _SRC, _DIFF_DST, _DIFF_WEIGHTS)

    def _own(self, kind: str, verb: str, *arguments: Any, family: str = "") -> _Handle:
        handle = self._library.create(f"{family}{kind}_{verb}", *arguments)
        self._handles.append((kind, handle))
        return handle

    def _describe(self, direction: str, *arguments: Any) -> _Handle:
        engine, family = self._library.engine, f"convolution_{direction}_"
        return self._own("primitive_desc", "create", engine, *arguments, None, family=family)

    def _step(self, description: _Handle, memories: dict[int, _Handle]) -> tuple[_Handle, Any]:
        arguments = (_Argument * len(memories))(*(_Argument(*pair) for pair in memories.items()))
        return self._own("primitive", "create", description), arguments

    def _build_pass(self, description: _Handle, *roles: int) -> _Pass:
        """The last of `roles` is the output."""
        c, engine = self._library.c, self._library.engine
        before, after, tensors, staged, memories = [], [], [], [], {}
        for slot, role in enumerate(roles):
            shape = self._shapes[role]
            strides = _dims([math.prod(shape[axis + 1 :]) for axis in range(len(shape))])
            plain = self._own(
                "memory_desc", "create_with_strides", len(shape), _dims(shape), _FLOAT32, strides
            )
            tensor = memories[role] = self._own("memory", "create", plain, engine, None)
            tensors.append(tensor)
            wanted = _Handle(
                c.dnnl_primitive_desc_query_md(description, _QUERY_ARGUMENT_LAYOUT, role)
            )
            if c.dnnl_memory_desc_equal(plain, wanted):
                continue
            memories[role] = self._own("memory", "create", wanted, engine, None)
            staged.append((slot, memories[role], c.dnnl_memory_desc_get_size(wanted)))
            if role == roles[-1]:
                after.append(self._reorder(wanted, memories[role], plain, tensor))
            else:
                before.append(self._reorder(plain, tensor, wanted, memories[role]))
        return _Pass([*before, self._step(description, memories), *after], tensors, staged)

    def _reorder(
        self, layout: _Handle, source: _Handle, new_layout: _Handle, target: _Handle
    ) -> tuple[_Handle, Any]:
        engine = self._library.engine
        description = self._own(
            "primitive_desc", "create", layout, engine, new_layout, engine, None, family="reorder_"
        )
        return self._step(description, {_SRC: source, _DST: target})

    def run(self, work: _Pass, first: Any, second: Any, output_shape: Sequence[int]) -> Any:
        library = self._library
        output = paddle.empty(output_shape, "float32")
        for memory, tensor in zip(work.tensors, (first, second, output), strict=True):
            library.call("memory_set_data_handle", memory, _Handle(tensor.data_ptr()))
        for slot, memory, size in work.staged:
            library.call("memory_set_data_handle", memory, library.staging_address(slot, size))
        for primitive, arguments in work.steps:
            library.call("primitive_execute", primitive, library.stream, len(arguments), arguments)
        library.call("stream_wait", library.stream)
        return output


_plan_for = functools.lru_cache(PLANS_KEPT)(_Plan)


def _dense(tensor: Any) -> Any:
    # `contiguous` works in place, which would detach the caller's view from its base.
    return tensor if tensor.is_contiguous() else tensor.clone().contiguous()


class _Convolution(paddle.autograd.PyLayer):
    @staticmethod
    def forward(ctx: Any, image: Any, weight: Any, plan: _Plan) -> Any:
        ctx.plan, ctx.wanted = plan, (not image.stop_gradient, not weight.stop_gradient)
        image, weight = _dense(image), _dense(weight)
        ctx.save_for_backward(image, weight)
        with _lock:
            return plan.run(plan.forward, image, weight, plan.output_shape)

    @staticmethod
    def backward(ctx: Any, gradient: Any) -> tuple[Any, Any]:
        (image, weight), plan, gradient = ctx.saved_tensor(), ctx.plan, _dense(gradient)
        for_image = for_weight = None
        with _lock:
            if ctx.wanted[0]:
                for_image = plan.run(plan.image_gradient, gradient, weight, image.shape)
            if ctx.wanted[1]:
                for_weight = plan.run(plan.weight_gradient, image, gradient, weight.shape)
        return for_image, for_weight


def _convolve(library: _Library, image: Any, weight: Any, geometry: Geometry) -> Any:
    with _lock:
        plan = _plan_for(library, tuple(image.shape), tuple(weight.shape), geometry)
    return _Convolution.apply(image, weight, plan)


def _check_against_paddle(library: _Library) -> None:
    rng = np.random.default_rng(0)
    for groups, stride in ((1, 1), (12, 2)):
        geometry = Geometry((stride, stride), (1, 1), (1, 1), groups)
        inputs = [
            paddle.to_tensor(rng.standard_normal(shape), "float32", "cpu", stop_gradient=False)
            for shape in ((2, 12, 9, 7), (12, 12 // groups, 3, 3))
        ]
        with paddle.enable_grad():
            native = paddle.nn.functional.conv2d(*inputs, None, *geometry)
            ours = _convolve(library, inputs[0], inputs[1], geometry)
            expected, actual = (
                [output, *paddle.grad(output, inputs, native.detach())] for output in (native, ours)
            )
        for wanted, got in zip(expected, actual, strict=True):
            if not np.allclose(got.numpy(), wanted.numpy(), rtol=1e-3, atol=1e-3):
                raise KernelError("its results differ from Paddle's")


@functools.cache
def _load() -> _Library | None:
    package = Path(paddle.__file__).parent
    paths = [package / folder / name for folder in ("libs", "base") for name in _LIBRARY_NAMES]
    path = next((path for path in paths if path.exists()), None)
    if path is None:
        logging.debug("This Paddle build has no oneDNN library; using Paddle's convolution.")
        return None
    try:
        library = _Library(path)
        _check_against_paddle(library)
    except (OSError, AttributeError, KernelError) as error:
        logging.warning(
            f"The fast CPU convolution is off ({error}); using Paddle's, which is slower."
        )
        return None
    return library


def _is_faster(weight: Any, geometry: Geometry) -> bool:
    # A rule, not a timing: a resumed run must choose as the first one did.
    if geometry.groups > 1:
        return True
    return weight.shape[2:] != [1, 1] and "avx512f" in cpu.features()


def conv2d(image: Any, weight: Any, geometry: Geometry) -> Any | None:
    """The convolution without bias, or None if Paddle's own operator should do it."""
    applies = (
        cpu.tuning_enabled()
        and paddle.get_device() == "cpu"
        and image.place.is_cpu_place()
        and image.dtype == weight.dtype == paddle.float32
        and image.ndim == 4
        and image.shape[0] > 0
        and image.shape[1] == weight.shape[1] * geometry.groups
        and _is_faster(weight, geometry)
    )
    if not applies:
        return None
    with _lock:
        library = _load()
    try:
        return None if library is None else _convolve(library, image, weight, geometry)
    except KernelError:
        return None  # Paddle's operator takes the shape, or explains why it can't
