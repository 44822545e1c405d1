"""From a folder of labelled images to a deployed model, on PaddlePaddle 3.

Names resolve on first use, so importing the package loads neither Paddle nor OpenCV.
"""

import importlib
from typing import TYPE_CHECKING, Any

from paddlekit.version import __version__

if TYPE_CHECKING:
    from paddlekit import cls, converter, datasets, deploy, det, errors, seg, transforms, utils
    from paddlekit.engine.hooks import Hook
    from paddlekit.loading import load_model
    from paddlekit.models.base import BaseAPI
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
    "errors",
    "load_model",
    "log_level",
    "seg",
    "train",
    "transforms",
    "utils",
]

log_level = 2
"""0 errors only, 1 warnings, 2 progress, 3 debugging."""

_HOMES = {
    "BaseAPI": "models.base",
    "Hook": "engine.hooks",
    "load_model": "loading",
    "train": "recipes.training",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(importlib.import_module(f"paddlekit.{_HOMES[name]}"), name)
    if name in __all__:
        return importlib.import_module(f"paddlekit.{name}")
    raise AttributeError(f"module 'paddlekit' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
