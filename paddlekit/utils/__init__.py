"""The helpers that PaddleX offers under this name."""

import importlib
import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from paddlekit.io.archives import decompress, download_and_decompress
    from paddlekit.io.downloads import download
    from paddlekit.runtime import logging

__all__ = [
    "decompress",
    "download",
    "download_and_decompress",
    "logging",
    "path_normalization",
    "seconds_to_hms",
]

_HOMES = {"decompress": "archives", "download_and_decompress": "archives", "download": "downloads"}


def seconds_to_hms(seconds: float) -> str:
    """A duration in PaddleX's form, without leading zeros.

    Args:
        seconds: Any fraction is dropped.

    Example:
        >>> pdx.utils.seconds_to_hms(3725)
        '1:2:5'
    """
    minutes, rest = divmod(int(seconds), 60)
    return f"{minutes // 60}:{minutes % 60}:{rest}"


def path_normalization(path: str | os.PathLike[str]) -> str:
    """A path with this system's separators.

    Args:
        path: One with either kind.

    Example:
        >>> path = pdx.utils.path_normalization("photos/a.jpg")
    """
    return os.fspath(path).replace("\\", "/").replace("/", os.sep)


def _find(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module 'paddlekit.utils' has no attribute {name!r}")
    if name == "logging":
        return importlib.import_module("paddlekit.runtime.logging")
    return getattr(importlib.import_module(f"paddlekit.io.{_HOMES[name]}"), name)


if not TYPE_CHECKING:  # which would take any misspelt name for one of these
    __getattr__ = _find
