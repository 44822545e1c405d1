"""Measuring how much each layer suffers from pruning."""

from paddlekit.paddlex.api.sensitivities import analysis, cal_params_sensitivities, visualize

__all__ = ["analysis", "cal_params_sensitivities", "visualize"]
