"""An exported detector of rotated boxes has the methods of any detector."""

from paddlekit.export.exported import ExportedModel
from paddlekit.tasks.det.methods import Detects


class ExportedRotatedDetector(ExportedModel, Detects):
    pass
