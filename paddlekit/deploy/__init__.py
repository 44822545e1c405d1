"""Prediction from a model folder. An ONNX export needs no Paddle."""

from paddlekit.paddlex.api.predictor import Predictor

__all__ = ["Predictor"]
