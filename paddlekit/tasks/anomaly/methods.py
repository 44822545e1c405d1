"""`predict` and `evaluate` of an anomaly detector, live and exported."""

from typing import Any

from paddlekit.export.exported import ExportedModel
from paddlekit.inference.thresholded import PredictsByThreshold


class GivesVerdicts(PredictsByThreshold[dict[str, Any]]):
    pass


class ExportedAnomalyDetector(ExportedModel, GivesVerdicts):
    pass
