"""Joins the tensors that Paddle stored as flat slices, with a table of their shapes."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from paddlekit.errors import ModelError

TABLE = "UnpackBigParamInfor@@"
LARGEST_WHOLE = 2**22  # elements, in Paddle 2.0. Later versions split only at 1 GiB

_MOST_AXES = 32


def joined(content: dict[str, object], path: Path) -> dict[str, Any]:
    """Join the split tensors that `path` held. They come last, as their places are not stored."""
    rest = dict(content)
    table = rest.pop(TABLE, {})
    try:
        if not isinstance(table, dict):
            raise ValueError("it is not a table")
        taken = {name: _take(name, entry, rest) for name, entry in table.items()}
        # A pickle can give one buffer any number of names, and joining would copy it for each.
        if sum(part.nbytes for parts, _ in taken.values() for part in parts) > path.stat().st_size:
            raise ValueError("it lists more data than the file holds")
    except ValueError as error:
        raise ModelError(
            f"{path} has a damaged table of split tensors: {error}. Download or save it again."
        ) from error
    return rest | {
        name: np.concatenate(parts).reshape(shape) for name, (parts, shape) in taken.items()
    }


def _take(
    name: object, entry: object, rest: dict[str, object]
) -> tuple[list[np.ndarray], list[int]]:
    """Remove a tensor's slices from `rest`, and return them with the tensor's shape."""
    if not isinstance(name, str) or not isinstance(entry, dict):
        raise ValueError("an entry is not a name with a shape and slices")
    if name in rest:
        raise ValueError(f"{name} is also stored whole")
    keys, shape = entry.get("slices", ()), entry.get("OriginShape", ())
    if not _is_list_of(str, keys):
        raise ValueError(f"{name} has no list of slices")
    if not _is_list_of(int, shape) or len(shape) > _MOST_AXES or min(shape) < 1:
        raise ValueError(f"{name} has no usable shape")
    parts: list[np.ndarray] = []
    for key in keys:
        part = rest.pop(key, None)
        if not isinstance(part, np.ndarray):
            raise ValueError(f"the slice {key} is missing or is listed twice")
        if part.ndim != 1 or (parts and part.dtype != parts[0].dtype):
            raise ValueError(f"the slice {key} is not flat or differs in type")
        parts.append(part)
    count = sum(part.size for part in parts)
    if max(shape) > count or math.prod(shape) != count:
        raise ValueError(f"the {count:,} values of {name} don't fit its shape")
    return parts, list(shape)


def _is_list_of(kind: type, values: object) -> bool:
    return isinstance(values, list | tuple) and {type(value) for value in values} == {kind}
