"""Plain data: what YAML and JSON hold without tags."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np


def to_plain(value: object) -> Any:
    """Copies a value into dicts, lists, strings, numbers and None, or raises TypeError."""
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, Mapping):
        return {to_plain(key): to_plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [to_plain(item) for item in value]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if value is None or type(value) in (bool, int, float, str):
        return value
    raise TypeError(f"a {type(value).__name__} is not a number, string, list or dict")
