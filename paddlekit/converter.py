"""Writing a model as one ONNX file."""

from paddlekit.paddlex.api.exports import export_onnx_model

__all__ = ["export_onnx_model"]
