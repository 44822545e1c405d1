"""Anomaly detection from good images alone. Only the model loads Paddle, on first use."""

from typing import TYPE_CHECKING

from paddlekit.paddlex.api.model_classes import anomaly_detectors
from paddlekit.runtime.lazy import lazy_names

if TYPE_CHECKING:
    from paddlekit.tasks.anomaly.families.nearest_patch import NearestPatch as NearestPatch
else:  # A type checker would take any misspelt name for one of these.
    __getattr__, __dir__ = lazy_names(__name__, anomaly_detectors)
