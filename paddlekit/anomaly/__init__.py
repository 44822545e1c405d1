"""Anomaly detection from good images alone. Only the model loads Paddle, on first use."""

from typing import TYPE_CHECKING, Any

from paddlekit.runtime.lazy import lazy_names

if TYPE_CHECKING:
    from paddlekit.tasks.anomaly.families.nearest_patch import NearestPatch

    __all__ = ["NearestPatch"]


def _classes() -> dict[str, Any]:
    from paddlekit.tasks.anomaly.spec import SPEC
    from paddlekit.tasks.zoo import model_classes

    return model_classes(SPEC.model_type)


if not TYPE_CHECKING:  # which would take any misspelt name for one of these
    __getattr__, __dir__ = lazy_names(__name__, _classes, [])
