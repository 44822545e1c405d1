"""Finds images whose class is probably wrong."""

import numpy as np

from paddlekit.data.labels.folder_data import FolderData
from paddlekit.errors import DataError
from paddlekit.inference.decoder import Decoder
from paddlekit.inference.result import Result
from paddlekit.runtime import checks, logging
from paddlekit.tasks.auditing import LISTED, Auditor, Suspect
from paddlekit.tasks.cls.probe import left_out_scores
from paddlekit.tasks.cls.result import ClassResult

_SIDE = 224
_LEAST_IN_A_CLASS = 3  # so that each image has two others to be compared with


class ClassAuditor(Auditor):
    needs_model = False

    def __init__(self, found: FolderData) -> None:
        super().__init__(found)
        self.marks = np.zeros((len(self.entries), len(self.labels)), np.float32)
        for row, (_, target) in zip(self.marks, self.entries, strict=True):
            row[found.classes_of(target)] = 1
        self.scores = np.full_like(self.marks, np.nan)  # NaN where nothing can be said

    def judge(self, index: int, result: Result, decoder: Decoder) -> None:
        assert isinstance(result, ClassResult)
        by_name = dict(zip(result.names.tolist(), result.all_scores.tolist(), strict=True))
        self.scores[index] = [by_name.get(name, np.nan) for name in self.labels]

    def cross_validate(self) -> np.ndarray:
        from paddlekit.tasks.cls.embedding import Embedder  # it needs Paddle

        counts = self.marks.sum(axis=0)
        if not (is_judged := counts >= _LEAST_IN_A_CLASS).any():
            raise DataError(
                f"No class of {self.found.root} has {_LEAST_IN_A_CLASS} images, so there is "
                "nothing to compare them with. Add more, or pass --model."
            )
        if few := [self.labels[n] for n in np.flatnonzero(~is_judged & (counts > 0))]:
            logging.warning(f"These classes have too few images to judge: {checks.first_few(few)}.")
        features = Embedder().describe([image for image, _ in self.entries], _SIDE)
        self.scores = np.where(is_judged, left_out_scores(features, self.marks), np.nan)
        return features

    def suspects(self) -> list[Suspect]:
        """Little support for the given class says more than much support for another."""
        found = []
        for index, (scores, given) in enumerate(
            zip(self.scores, self.marks.argmax(1), strict=True)
        ):
            rivals = np.where(np.isnan(scores) | (self.marks[index] > 0), -np.inf, scores)
            rival = int(rivals.argmax())
            # A regression's scores have no bounds. Clipping them would tie the likeliest.
            score = 0.5 + np.tanh(rivals[rival] - 2 * scores[given]) / 2
            if score >= LISTED:
                names = self.labels[given], self.labels[rival]
                reason = "labelled {}, but looks like {}".format(*names)
                found.append(Suspect(index, *names, float(score), reason))
        return found
