"""State dicts as NumPy arrays: reading them, and putting them into a network strictly."""

import zlib
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import paddle
import xxhash

from paddlekit.errors import ModelError
from paddlekit.io import pickles
from paddlekit.runtime import checks, logging
from paddlekit.stored import checksums
from paddlekit.stored.folder import FROZEN_WEIGHTS, WEIGHTS
from paddlekit.weights import split_tensors, surplus

State = dict[str, np.ndarray]

_NAME_TABLE = "StructuredToParameterName@@"


def read_state(path: Path) -> State:
    """Read a .safetensors file, or what `paddle.save(layer.state_dict(), path)` wrote.

    A checkpoint's weights include those in the file of frozen weights beside them, if it has one.
    """
    frozen = path.with_name(FROZEN_WEIGHTS) if path.name == WEIGHTS else None
    return {**(_read_file(frozen) if frozen and frozen.is_file() else {}), **_read_file(path)}


def _read_file(path: Path) -> State:
    checksums.verify(path)
    if path.suffix == ".safetensors":
        from safetensors import SafetensorError, numpy

        try:
            return numpy.load_file(path)
        except (SafetensorError, OSError, TypeError) as error:
            raise ModelError(
                f"{path} can't be read: {error}. Download or save it again."
            ) from error
    content = pickles.read(path)
    if isinstance(content, dict):
        state = {
            str(name): value[1] if isinstance(value, tuple) and len(value) == 2 else value
            for name, value in content.items()
            if name != _NAME_TABLE
        }
        state = split_tensors.joined(state, path)
        if all(isinstance(value, np.ndarray) for value in state.values()):
            return state
    raise ModelError(
        f"{path} is not a state dict. Save it with paddle.save(net.state_dict(), ...)."
    )


def state_of(network: paddle.nn.Layer) -> State:
    return {name: tensor.numpy() for name, tensor in network.state_dict().items()}


def fingerprint(network: paddle.nn.Layer) -> int:
    """Return a checksum that changes when any of the network's weights does."""
    checksum = 0
    for tensor in network.state_dict().values():
        checksum = zlib.crc32(np.ascontiguousarray(tensor.numpy()).data, checksum)
    return checksum


def digest(arrays: Iterable[np.ndarray]) -> bytes:
    """Return a checksum that is quick enough to compare large weights at every epoch."""
    checksum = xxhash.xxh3_128()
    for array in arrays:
        checksum.update(np.ascontiguousarray(array).data)
    return checksum.digest()


def load_state(
    network: paddle.nn.Layer, state: State, source: object, head: Sequence[str] = ()
) -> None:
    """Set every tensor of `network`, or none. Paddle's own loader skips misfits with a warning.

    Only tensors named in `head` may be absent or of another size, and they then keep their values.
    Only a `PublishedName` may have tensors to spare.
    """
    tensors = network.state_dict()
    misfits = [
        name
        for name, tensor in tensors.items()
        if name not in state or list(state[name].shape) != list(tensor.shape)
    ]
    problems = [
        f"{name} is {list(state[name].shape)}, not {tensors[name].shape}"
        if name in state
        else f"{name} is missing"
        for name in misfits
        if name not in head
    ]
    spare = [name for name in state if name not in tensors]
    may_spare = (
        isinstance(source, surplus.PublishedName)
        and tensors.keys() <= state.keys()  # else the spare ones may be a head under other names
        and surplus.is_harmless(spare, tensors)
    )
    if not may_spare:
        problems += [f"{name} has no place" for name in spare]
    if problems:
        raise ModelError(
            f"{source} does not fit this network ({len(tensors) - len(misfits)} of {len(tensors)} "
            f"tensors do): {checks.first_few(problems, 3, '; ')}. "
            "Use weights of the same model and input_channel."
        )
    if broken := [n for n, array in state.items() if n in tensors and not np.isfinite(array).all()]:
        raise ModelError(
            f"{source} has NaN or infinite values in {checks.first_few(broken, 3)}. "
            "Use an earlier checkpoint."
        )
    if spare:
        logging.warning(
            f"{source} has {len(spare)} tensors that this network has no place for, which are "
            f"left out: {checks.first_few(spare, 3)}."
        )
    if misfits:
        what = "a head for other classes" if state.keys() & set(head) else "no head"
        logging.info(f"{source} has {what}, so the head starts fresh.")
    for name, tensor in tensors.items():
        if not (misfits and name in head):
            assign(tensor, state[name])


def assign(tensor: paddle.Tensor, array: np.ndarray) -> None:
    dtype = tensor.dtype.name.lower().replace("fp", "float")
    tensor.set_value(np.array(array, dtype, order="C"))
