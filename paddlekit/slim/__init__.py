"""Pruning and quantization, as PaddleX names them."""

from paddlekit.paddlex.api.exports import export_quant_model
from paddlekit.slim import prune
from paddlekit.slim.prune import cal_params_sensitivities, visualize

__all__ = ["cal_params_sensitivities", "export_quant_model", "prune", "visualize"]
