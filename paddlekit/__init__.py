"""From a folder of labelled images to a deployed model, on PaddlePaddle 3.

Names resolve on first use, so importing the package loads neither Paddle nor OpenCV.
"""

import importlib
from typing import TYPE_CHECKING, Any

from paddlekit.paddlex import imports as paddlex_imports
from paddlekit.version import __version__

if TYPE_CHECKING:
    from paddlekit import (
        anomaly,
        cls,
        converter,
        cv,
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
    from paddlekit.inference.result import Result
    from paddlekit.inference.stored_details import load_details
    from paddlekit.loading import load_model
    from paddlekit.models.base import BaseAPI
    from paddlekit.outlining.sam import SAM
    from paddlekit.paddlex.models import Model
    from paddlekit.workflows.checking import check
    from paddlekit.workflows.embedding import embed
    from paddlekit.workflows.evaluation import evaluate
    from paddlekit.workflows.labelling.auditing import audit
    from paddlekit.workflows.labelling.comparing import compare
    from paddlekit.workflows.labelling.drafting import confirm, label
    from paddlekit.workflows.prediction import predict
    from paddlekit.workflows.pruning import prune
    from paddlekit.workflows.training import train

__all__ = [
    "SAM",
    "BaseAPI",
    "Hook",
    "Model",
    "Result",
    "__version__",
    "anomaly",
    "audit",
    "check",
    "cls",
    "compare",
    "confirm",
    "converter",
    "cv",
    "datasets",
    "deploy",
    "det",
    "embed",
    "env_info",
    "errors",
    "evaluate",
    "interpret",
    "label",
    "load_details",
    "load_model",
    "log_level",
    "predict",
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
    "Model": "paddlex.models",
    "Result": "inference.result",
    "SAM": "outlining.sam",
    "audit": "workflows.labelling.auditing",
    "check": "workflows.checking",
    "compare": "workflows.labelling.comparing",
    "confirm": "workflows.labelling.drafting",
    "embed": "workflows.embedding",
    "evaluate": "workflows.evaluation",
    "label": "workflows.labelling.drafting",
    "load_details": "inference.stored_details",
    "load_model": "loading",
    "predict": "workflows.prediction",
    "prune": "workflows.pruning",
    "train": "workflows.training",
}

paddlex_imports.install()


def _find(name: str) -> object:
    if name == "BaseAPI":  # a direct subclass finds its task by `model_type`
        importlib.import_module("paddlekit.tasks").every()
    if name in _HOMES:
        return getattr(importlib.import_module(f"paddlekit.{_HOMES[name]}"), name)
    if name == "env_info":
        return importlib.import_module("paddlekit.runtime.stack").env_info()
    if name in __all__:
        return importlib.import_module(f"paddlekit.{name}")
    raise importlib.import_module("paddlekit.runtime.lazy").no_such_name(__name__, name, __all__)


if not TYPE_CHECKING:  # which would take any misspelt name for one of these
    __getattr__ = _find


def __dir__() -> list[str]:
    return sorted(__all__)
