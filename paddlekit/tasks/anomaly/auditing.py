"""Good images that look defective, and defective ones that look good."""

import numpy as np

from paddlekit.data.labels.folder_data import FolderData
from paddlekit.inference.decoder import Decoder
from paddlekit.inference.result import Result
from paddlekit.tasks.anomaly.result import AnomalyResult, against_limit
from paddlekit.tasks.auditing import LISTED, Auditor, Suspect

_CLEAR = 0.1  # a score this far on the wrong side of the threshold is hardly chance


class AnomalyAuditor(Auditor):
    def __init__(self, found: FolderData) -> None:
        super().__init__(found)
        self._suspects: list[Suspect] = []

    def judge(self, index: int, result: Result, decoder: Decoder) -> None:
        assert isinstance(result, AnomalyResult)
        (given,) = self.entries[index][1].ids
        seen = int(bool(decoder.select(result, 1, "model").is_anomalous))
        if given != seen:
            gap = abs(result.score - (limit := float(decoder.own_thresholds()[-1])))
            doubt = LISTED + (1 - LISTED) * float(np.tanh(gap / _CLEAR))
            reason = f"labelled {self.labels[given]}, but has {against_limit(result.score, limit)}"
            self._suspects.append(
                Suspect(index, self.labels[given], self.labels[seen], doubt, reason)
            )

    def suspects(self) -> list[Suspect]:
        return self._suspects
