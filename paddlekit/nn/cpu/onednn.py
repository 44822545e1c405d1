"""A binding to the oneDNN library that Paddle's wheel ships."""

import ctypes
import functools
import itertools
import math
import weakref
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
import paddle
from paddle import Tensor

from paddlekit.runtime import cpu
from paddlekit.runtime.threads import ForkSafeLock

_PLANS_KEPT = 512  # one for each layer shape; multi-scale training meets a few hundred
_LIBRARY_NAMES = ("libdnnl.so.3", "libdnnl.3.dylib", "mkldnn.dll", "dnnl.dll")
_Handle = ctypes.c_void_p
_CPU = paddle.CPUPlace()

# Enumerators of oneDNN 3's C interface.
SRC, SRC_1, DST, WEIGHTS, BIAS = 1, 2, 17, 33, 41
MEAN, VARIANCE, SCALE, SHIFT, WORKSPACE = 49, 50, 51, 52, 64
DIFF_SRC, DIFF_DST, DIFF_WEIGHTS, DIFF_BIAS, DIFF_SCALE, DIFF_SHIFT = 129, 145, 161, 169, 255, 256
TRAINING, BACKWARD = 64, 128
SCALED_AND_SHIFTED = 2 | 4
ADD, MULTIPLY, LINEAR = 0x1FFF0, 0x1FFF1, 0x26
_CPU_ENGINE = _IN_ORDER = _ANY_LAYOUT = _OWN_SCRATCHPAD = 1
_SCRATCHPAD, _QUERY_ARGUMENT_LAYOUT, _POST_OP = 80, 255, 32768
_QUERY_IMPLEMENTATION = 8
_DATA_TYPES = {paddle.bfloat16: 2, paddle.float32: 3}

# Primitives, the stream and the staging buffers are shared, so one call runs at a time.
_lock = ForkSafeLock()

Shape = tuple[int, ...]
Gradients = tuple[list[Tensor | None]]
Plan = TypeVar("Plan")


# These are oneDNN's masks for instruction sets. Each includes the sets that came before it.
AVX512, AVX512_WITH_BFLOAT16 = 0x27, 0xE7


class KernelError(RuntimeError):
    """oneDNN is absent, or refused a call."""


def has_failed_in(error: Exception) -> bool:
    """Whether this is a KernelError. A backward pass raises an OSError that only quotes one."""
    return isinstance(error, KernelError) or f"{KernelError.__name__}: " in str(error)


class Layout(NamedTuple):
    """How a tensor's values lie in memory. Without `strides`, a primitive may choose them."""

    shape: Shape
    strides: Shape | None = None
    dtype: paddle.dtype = paddle.float32

    @classmethod
    def plain(cls, shape: Sequence[int], dtype: paddle.dtype = paddle.float32) -> "Layout":
        strides = tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
        return cls(tuple(shape), strides, dtype)

    @classmethod
    def of_nhwc(cls, shape: Sequence[int], dtype: paddle.dtype = paddle.float32) -> "Layout":
        """oneDNN names the axes in the order NCHW, however they lie."""
        count, rows, columns, channels = shape
        strides = rows * columns * channels, 1, columns * channels, channels
        return cls((count, channels, rows, columns), strides, dtype)

    @property
    def transposed(self) -> "Layout":
        """The same memory, seen with its last two axes swapped."""
        shape, strides = ((*v[:-2], v[-1], v[-2]) for v in (self.shape, self.strides or ()))
        if 1 in shape[-2:] and self == Layout.plain(self.shape, self.dtype):
            # Both orders are the same memory, but oneDNN's product misreads a transposed vector.
            return Layout.plain(shape, self.dtype)
        return Layout(shape, strides, self.dtype)

    def free(self, dtype: paddle.dtype = paddle.float32) -> "Layout":
        """The same shape, in whichever order suits the primitive."""
        return Layout(self.shape, None, dtype)


class Elementwise(NamedTuple):
    algorithm: int
    alpha: float = 0.0
    beta: float = 0.0


class Binary(NamedTuple):
    algorithm: int
    operand: Layout


PostOp = Elementwise | Binary


class Slice(NamedTuple):
    """A dense tensor from its value number `start` on. Primitives take it as a tensor."""

    tensor: Tensor
    start: int

    def data_ptr(self) -> int:
        return self.tensor.data_ptr() + self.tensor.element_size() * self.start


class _Argument(ctypes.Structure):
    _fields_ = (("role", ctypes.c_int), ("memory", _Handle))


_Step = tuple[_Handle, ctypes.Array[_Argument]]


def _thread_counter(path: Path) -> Callable[[], int]:
    """From the OpenMP that the library calls: Paddle's, which is loaded first, or its own."""
    if openmp := cpu.microsoft_openmp():
        return openmp.omp_get_max_threads
    for scope in (paddle.base.libpaddle.__file__, str(path)):
        if counter := getattr(ctypes.PyDLL(scope), "omp_get_max_threads", None):
            return counter
    return lambda: 0


class _Library:
    def __init__(self, path: Path) -> None:
        self.c = ctypes.CDLL(str(path))
        self.c.dnnl_version.restype = ctypes.POINTER(ctypes.c_int)
        if self.c.dnnl_version()[0] != 3:
            raise KernelError(f"{path} is not oneDNN 3")
        self.c.dnnl_primitive_desc_query_md.restype = _Handle
        self.c.dnnl_memory_desc_get_size.restype = ctypes.c_size_t
        # Through PyDLL the call keeps the GIL, which a loader's thread would be slow to return.
        self.point = ctypes.PyDLL(str(path)).dnnl_memory_set_data_handle
        self.point.argtypes = _Handle, _Handle
        matrix, size = (_Handle, ctypes.c_int64), ctypes.c_int64
        factor, form = ctypes.c_float, ctypes.c_char
        self.c.dnnl_sgemm.argtypes = form, form, *[size] * 3, factor, *matrix * 2, factor, *matrix
        self.thread_count = _thread_counter(path)
        self.engine = self.create("engine_create", _CPU_ENGINE, ctypes.c_size_t(0))
        self.stream = self.create("stream_create", self.engine, _IN_ORDER)
        self._staging: dict[int, tuple[np.ndarray, int]] = {}

    def call(self, function: str, *arguments: object) -> None:
        if status := getattr(self.c, f"dnnl_{function}")(*arguments):
            raise KernelError(f"dnnl_{function} returned status {status}")

    def create(self, function: str, *arguments: object) -> _Handle:
        handle = _Handle()
        self.call(function, ctypes.byref(handle), *arguments)
        return handle

    def destroy(self, handles: list[tuple[str, _Handle]]) -> None:
        for kind, handle in reversed(handles):
            self.call(f"{kind}_destroy", handle)

    def staging_address(self, slot: int, size: int) -> int:
        """Cache-line aligned room that lasts for one call."""
        if slot not in self._staging or self._staging[slot][0].size < size + 64:
            room = np.zeros(size + 64, np.uint8)
            self._staging[slot] = room, room.ctypes.data + -room.ctypes.data % 64
        return self._staging[slot][1]


def library_path() -> Path | None:
    package = Path(paddle.__file__).parent
    paths = [package / folder / name for folder in ("libs", "base") for name in _LIBRARY_NAMES]
    return next((path for path in paths if path.exists()), None)


@functools.cache
def _library() -> _Library:
    if (path := library_path()) is None:
        raise KernelError("this Paddle build has no oneDNN library")
    return _Library(path)


def has(instructions: int) -> bool:
    """Whether oneDNN is there and uses this instruction set, within any ONEDNN_MAX_CPU_ISA."""
    try:
        return _library().c.dnnl_get_effective_cpu_isa() & instructions == instructions
    except (OSError, KernelError):
        return False


def kept(make: Callable[..., Plan]) -> Callable[..., Plan]:
    """Caches plans. A primitive is made for the number of threads that there are then."""
    cached = functools.lru_cache(_PLANS_KEPT)(lambda threads, *arguments: make(*arguments))
    return lambda *arguments: cached(_library().thread_count(), *arguments)


def empty(shape: Sequence[int], dtype: paddle.dtype = paddle.float32) -> Tensor:
    return paddle._C_ops.empty(shape, dtype, _CPU)


def empty_like(tensor: Tensor) -> Tensor:
    return empty(tensor.shape, tensor.dtype)


def dense(tensor: Tensor) -> Tensor:
    # `contiguous` works in place, which would detach the caller's view from its base.
    return tensor if tensor.is_contiguous() else tensor.clone().contiguous()


@kept
def reorder(source: Layout, target: Layout) -> "Primitive":
    return Primitive("reorder", [source, target], {SRC: None}, {DST: None})


def converted(tensor: Tensor, dtype: paddle.dtype) -> Tensor:
    """A dense tensor in another number type, outside the graph of gradients."""
    if tensor.dtype == dtype:
        return tensor
    size, copy = (math.prod(tensor.shape),), empty(tensor.shape, dtype)
    reorder(Layout(size, (1,), tensor.dtype), Layout(size, (1,), dtype))(tensor, copy)
    return copy


def view(tensor: Tensor) -> np.ndarray:
    """A dense tensor's own memory, flat. It is valid only while the tensor is.

    NumPy has no bfloat16, so such values appear as uint16, which is good for copying only.
    """
    memory = ctypes.c_char * (math.prod(tensor.shape) * tensor.element_size())
    kind = np.float32 if tensor.dtype == paddle.float32 else np.uint16
    return np.frombuffer(memoryview(memory.from_address(tensor.data_ptr())), kind)


def multiply(
    left: np.ndarray, right: Slice, step: int, product: Slice, product_step: int, width: int
) -> None:
    """The rows of `right` and `product` have `width` values, and start their steps apart."""
    rows, depth = left.shape
    factors = left.ctypes.data, depth, right.data_ptr(), step
    result = product.data_ptr(), product_step
    _library().call("sgemm", b"N", b"N", rows, width, depth, 1.0, *factors, 0.0, *result)


class Operands:
    """The tensors of a PyLayer, which is called as `apply(operands, operands.trained)`.

    Paddle refuses a gradient for an argument that `paddle.grad` has no use for, but of a list it
    asks that only of the first member.
    """

    def __init__(self, *tensors: Tensor | None) -> None:
        self.tensors = [tensor for tensor in tensors if tensor is not None]
        self.wanted = [not tensor.stop_gradient for tensor in self.tensors]
        self.trained = list(itertools.compress(self.tensors, self.wanted)) or self.tensors[:1]


def only_wanted(gradients: Sequence[Tensor | None], wanted: Sequence[bool]) -> Gradients:
    return (list(itertools.compress(gradients, wanted)),)


def _dims(values: Sequence[int]) -> ctypes.Array[ctypes.c_int64]:
    return (ctypes.c_int64 * 12)(*values)


class Primitive:
    """One operation on tensors of fixed shapes. Frees its handles when it is dropped.

    `name` and `arguments` are those of dnnl_<name>_primitive_desc_create. `inputs` and `outputs`
    give, by role, the layouts of the tensors that a call passes in that order. Those are copied
    where the primitive wants others. With None, a tensor has whatever layout it wants.
    """

    def __init__(
        self,
        name: str,
        arguments: Sequence[object],
        inputs: Mapping[int, Layout | None],
        outputs: Mapping[int, Layout | None],
        then: Sequence[PostOp] = (),
        preferred: str = "",
    ) -> None:
        """`then` is done to the result before it is stored. Its operands follow the inputs.

        If oneDNN has an implementation whose name starts with `preferred`, that one is taken.
        """
        with _lock:
            self._library = _library()
            self._handles: list[tuple[str, _Handle]] = []
            weakref.finalize(self, self._library.destroy, self._handles).atexit = False
            self._tensors: list[_Handle] = []
            self._staged: list[tuple[_Handle, int]] = []
            self._packers: dict[object, Primitive] = {}
            self._description = self._describe(name, arguments, then)
            if not self._advance_to(preferred):
                self._description = self._describe(name, arguments, then)
            operands = {
                _POST_OP * (number + 1) | SRC_1: None
                for number, step in enumerate(then)
                if isinstance(step, Binary)
            }
            self._steps = self._plan({**inputs, **operands}, outputs)

    def room_for(self, role: int) -> Tensor:
        return empty([self.floats_in(role)])

    def floats_in(self, role: int) -> int:
        return -(-self._size_of(role) // 4)

    def packs_like(self, other: "Primitive", role: int) -> bool:
        """Whether both want that argument in one layout."""
        return bool(self._library.c.dnnl_memory_desc_equal(self._wanted(role), other._wanted(role)))

    def packer(self, role: int, layout: Layout, backwards: bool = False) -> "Primitive":
        """Copies from `layout` to the one that this primitive wants."""
        if (key := (role, layout, backwards)) not in self._packers:
            layouts = [layout, self._wanted(role)][:: -1 if backwards else 1]
            self._packers[key] = Primitive("reorder", layouts, {SRC: None}, {DST: None})
        return self._packers[key]

    def __call__(self, *tensors: Tensor | Slice) -> None:
        library = self._library
        with _lock:
            for memory, tensor in zip(self._tensors, tensors, strict=True):
                library.point(memory, tensor.data_ptr())
            for slot, (memory, size) in enumerate(self._staged):
                library.point(memory, library.staging_address(slot, size))
            # On a CPU, each call returns when its work is done.
            for primitive, arguments in self._steps:
                library.call(
                    "primitive_execute", primitive, library.stream, len(arguments), arguments
                )

    def _own(self, kind: str, verb: str, *arguments: object, family: str = "") -> _Handle:
        handle = self._library.create(f"{family}{kind}_{verb}", *arguments)
        self._handles.append((kind, handle))
        return handle

    def _descriptor(self, layout: Layout) -> _Handle:
        start = len(layout.shape), _dims(layout.shape), _DATA_TYPES[layout.dtype]
        if layout.strides is None:
            return self._own("memory_desc", "create_with_tag", *start, _ANY_LAYOUT)
        return self._own("memory_desc", "create_with_strides", *start, _dims(layout.strides))

    def _as_c(self, value: object) -> object:
        if isinstance(value, Layout):
            return self._descriptor(value)
        if isinstance(value, Primitive):
            return value._description
        if isinstance(value, tuple):
            return _dims(value)
        return ctypes.c_float(value) if isinstance(value, float) else value

    def _describe(self, name: str, arguments: Sequence[object], then: Sequence[PostOp]) -> _Handle:
        library, engine = self._library, self._library.engine
        attributes, fused = self._own("primitive_attr", "create"), self._own("post_ops", "create")
        for step in then:
            kind = "binary" if isinstance(step, Binary) else "eltwise"
            library.call(f"post_ops_append_{kind}", fused, *map(self._as_c, step))
        library.call("primitive_attr_set_post_ops", attributes, fused)
        # The library's own scratchpad belongs to the thread that made the primitive.
        library.call("primitive_attr_set_scratchpad_mode", attributes, _OWN_SCRATCHPAD)
        values = list(map(self._as_c, arguments))
        values = [values[0], engine, values[1], engine] if name == "reorder" else [engine, *values]
        return self._own("primitive_desc", "create", *values, attributes, family=f"{name}_")

    @property
    def implementation(self) -> str:
        name = ctypes.c_char_p()
        query = self._description, _QUERY_IMPLEMENTATION, 0, ctypes.byref(name)
        self._library.call("primitive_desc_query", *query)
        return (name.value or b"").decode()

    def _advance_to(self, preferred: str) -> bool:
        while not self.implementation.startswith(preferred):
            if self._library.c.dnnl_primitive_desc_next_impl(self._description):
                return False
        return True

    def _wanted(self, role: int) -> _Handle:
        query = self._library.c.dnnl_primitive_desc_query_md
        return _Handle(query(self._description, _QUERY_ARGUMENT_LAYOUT, role))

    def _size_of(self, role: int) -> int:
        return self._library.c.dnnl_memory_desc_get_size(self._wanted(role))

    def _memory(self, layout: _Handle) -> _Handle:
        return self._own("memory", "create", layout, self._library.engine, None)

    def _stage(self, role: int) -> _Handle:
        self._staged.append((self._memory(self._wanted(role)), self._size_of(role)))
        return self._staged[-1][0]

    def _plan(
        self, inputs: Mapping[int, Layout | None], outputs: Mapping[int, Layout | None]
    ) -> list[_Step]:
        before, after, memories = [], [], {}
        for role, layout in {**inputs, **outputs}.items():
            wanted = self._wanted(role)
            held = wanted if layout is None else self._descriptor(layout)
            tensor = memories[role] = self._memory(held)
            self._tensors.append(tensor)
            if self._library.c.dnnl_memory_desc_equal(held, wanted):
                continue
            memories[role] = self._stage(role)
            if role in outputs:
                after.append(self._reorder(wanted, memories[role], held, tensor))
            else:
                before.append(self._reorder(held, tensor, wanted, memories[role]))
        if self._size_of(_SCRATCHPAD):
            memories[_SCRATCHPAD] = self._stage(_SCRATCHPAD)
        return [*before, self._step(self._description, memories), *after]

    def _step(self, description: _Handle, memories: dict[int, _Handle]) -> _Step:
        arguments = (_Argument * len(memories))(*(_Argument(*pair) for pair in memories.items()))
        return self._own("primitive", "create", description), arguments

    def _reorder(
        self, layout: _Handle, source: _Handle, new_layout: _Handle, target: _Handle
    ) -> _Step:
        engine = self._library.engine
        description = self._own(
            "primitive_desc", "create", layout, engine, new_layout, engine, None, family="reorder_"
        )
        return self._step(description, {SRC: source, DST: target})
