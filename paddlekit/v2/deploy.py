"""PaddleX 2's Predictor."""

from typing import TYPE_CHECKING

from paddlekit.paddlex.v2.loading import Predictor as Predictor
from paddlekit.runtime.lazy import lazy_names

if not TYPE_CHECKING:  # which would take any misspelt name for one of these
    __getattr__, __dir__ = lazy_names(__name__)
