"""`predict` and `evaluate` of a multi-label classifier, live and exported."""

from paddlekit.export.exported import ExportedModel
from paddlekit.inference.paddlex_forms import Category
from paddlekit.inference.thresholded import PredictsByThreshold


class GivesTags(PredictsByThreshold[Category]):
    pass


class ExportedMultiLabelClassifier(ExportedModel, GivesTags):
    pass
