"""The classes of what `load_model` returns: one for each task's exports."""

from paddlekit.export.exported import ExportedModel
from paddlekit.paddlex import methods
from paddlekit.paddlex.dictionaries import Category


class ExportedClassifier(ExportedModel, methods.ClassifierMethods):
    pass


class ExportedDetector(ExportedModel, methods.DetectorMethods):
    pass


class ExportedSegmenter(ExportedModel, methods.SegmenterMethods):
    pass


class ExportedThresholdModel(ExportedModel, methods.ThresholdMethods[Category]):
    pass
