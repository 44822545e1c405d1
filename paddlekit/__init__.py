"""From a folder of labelled images to a deployed model, on PaddlePaddle 3.

Names resolve on first use, so importing the package loads neither Paddle nor OpenCV.
"""

import importlib
from typing import TYPE_CHECKING, Any

from paddlekit.version import __version__

if TYPE_CHECKING:
    from paddlekit import (
        cls,
        converter,
        datasets,
        deploy,
        det,
        errors,
        interpret,
        seg,
        slim,
        tools,
        transforms,
        utils,
    )
    from paddlekit.engine.hooks import Hook
    from paddlekit.loading import load_model
    from paddlekit.models.base import BaseAPI
    from paddlekit.recipes.pruning import prune
    from paddlekit.recipes.training import train

__all__ = [
    "BaseAPI",
    "Hook",
    "__version__",
    "cls",
    "converter",
    "datasets",
    "deploy",
    "det",
    "env_info",
    "errors",
    "interpret",
    "load_model",
    "log_level",
    "pretrain_dir",
    "prune",
    "seg",
    "slim",
    "tools",
    "train",
    "transforms",
    "utils",
]

log_level = 2
"""0 errors only, 1 warnings, 2 progress, 3 debugging."""

pretrain_dir: str | None = None
"""A folder for downloaded weights, instead of the user's cache."""

env_info: dict[str, Any]
"""`place` is 'cpu' or 'cuda', and `num` the count of such devices."""

_HOMES = {
    "BaseAPI": "models.base",
    "Hook": "engine.hooks",
    "load_model": "loading",
    "prune": "recipes.pruning",
    "train": "recipes.training",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(importlib.import_module(f"paddlekit.{_HOMES[name]}"), name)
    if name == "env_info":
        return importlib.import_module("paddlekit.utils.stack").env_info()
    if name in __all__:
        return importlib.import_module(f"paddlekit.{name}")
    raise AttributeError(f"module 'paddlekit' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
