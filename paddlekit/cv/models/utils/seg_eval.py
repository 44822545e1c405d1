"""Scoring predicted label maps."""

from paddlekit.paddlex.api.confusion_matrix import ConfusionMatrix

__all__ = ["ConfusionMatrix"]
