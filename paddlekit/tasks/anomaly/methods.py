from paddlekit.paddlex.dictionaries import Verdict
from paddlekit.paddlex.methods import ThresholdMethods

GivesVerdicts = ThresholdMethods[Verdict]
