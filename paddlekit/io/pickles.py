"""Reads Paddle's pickled state dicts without running anything from them.

Not even NumPy's constructors are exposed: arrays are unpickled as inert records and then built
from their bytes.
"""

import codecs
import collections
import io
import pickle
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

import numpy as np

from paddlekit.errors import ModelError

MAX_NESTING = 32


class _DType:
    def __init__(self, code: str, *flags: object) -> None:
        self.code, self.byte_order = code, "="

    def __setstate__(self, state: tuple[str, ...]) -> None:
        self.byte_order = state[1]

    def to_numpy(self) -> np.dtype:
        dtype = np.dtype(str(self.code))
        if dtype.kind not in "biuf":
            raise pickle.UnpicklingError(f"it holds an array of {dtype}, not of numbers")
        return dtype.newbyteorder(">" if self.byte_order == ">" else "<")


_ArrayState = tuple[tuple[int, ...], _DType, bool, bytes | str]  # shape, type, is Fortran, data


class _Array:
    def __init__(self, *ignored: object) -> None:
        self.state: _ArrayState | None = None

    def __setstate__(self, state: _ArrayState) -> None:
        self.state = state[-4:]  # NumPy may put a version first

    def to_numpy(self) -> np.ndarray:
        if self.state is None:
            raise pickle.UnpicklingError("it holds an array without data")
        shape, dtype, fortran, data = self.state
        data = data.encode("latin1") if isinstance(data, str) else data
        return np.frombuffer(data, dtype.to_numpy()).reshape(shape, order="F" if fortran else "C")


def _array_from_buffer(
    data: bytes, dtype: _DType, shape: tuple[int, ...], order: str = "C"
) -> _Array:
    array = _Array()
    array.state = (shape, dtype, order == "F", data)
    return array


def _latin1_bytes(text: str, encoding: str) -> bytes:
    return codecs.latin_1_encode(text)[0]  # how protocol 2 spells bytes


_ALLOWED: dict[tuple[str, str], Callable[..., object]] = {
    ("collections", "OrderedDict"): collections.OrderedDict,
    ("builtins", "tuple"): tuple,
    ("__builtin__", "tuple"): tuple,
    ("_codecs", "encode"): _latin1_bytes,
    ("numpy", "dtype"): _DType,
    ("numpy", "ndarray"): _Array,
}
for _core in ("numpy.core", "numpy._core"):
    _ALLOWED[f"{_core}.multiarray", "_reconstruct"] = _Array
    _ALLOWED[f"{_core}.numeric", "_frombuffer"] = _array_from_buffer


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Callable[..., object]:
        if (module, name) not in _ALLOWED:
            raise pickle.UnpicklingError(f"it asks to run {module}.{name}, which is not allowed")
        allowed = _ALLOWED[module, name]
        # A fresh function each time, because a pickle can set attributes on what it is given.
        return lambda *arguments: allowed(*arguments)


def _with_arrays(value: object, depth: int, done: dict[int, object]) -> object:
    if depth > MAX_NESTING:
        raise pickle.UnpicklingError(f"it nests over {MAX_NESTING} deep")
    if not isinstance(value, _Array | dict | list | tuple):
        return value
    if id(value) not in done:
        if isinstance(value, _Array):
            done[id(value)] = value.to_numpy()
        elif isinstance(value, dict):
            done[id(value)] = {
                key: _with_arrays(item, depth + 1, done) for key, item in value.items()
            }
        else:
            done[id(value)] = type(value)(_with_arrays(item, depth + 1, done) for item in value)
    return done[id(value)]


def _load(stream: IO[bytes]) -> object:
    return _with_arrays(_Unpickler(stream, encoding="latin1").load(), 0, {})


def loads(data: bytes) -> Any:
    """Unpickle plain data and numeric arrays, which come back read-only."""
    return _load(io.BytesIO(data))


def read(path: Path) -> Any:
    try:
        with path.open("rb") as stream:
            return _load(stream)
    except OSError as error:
        raise ModelError(f"Can't read {path}: {error.strerror}. Check the path.") from error
    except MemoryError as error:
        raise ModelError(
            f"Reading {path} ({path.stat().st_size / 1e6:.0f} MB) takes more memory than is free. "
            "Close other programs. If far more than that is free, copy or save it again."
        ) from error
    except Exception as error:  # a damaged pickle can raise nearly anything
        raise ModelError(
            f"{path} is damaged or is not a Paddle state dict: {error or type(error).__name__}. "
            "Copy or save it again."
        ) from error


def write(path: Path, value: object) -> None:
    with path.open("wb") as stream:
        pickle.dump(value, stream, protocol=4)
