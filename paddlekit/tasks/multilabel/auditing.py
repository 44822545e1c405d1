"""Finds classes that an image was probably given in error, or not given."""

import numpy as np

from paddlekit.tasks.auditing import LISTED, Suspect
from paddlekit.tasks.cls.auditing import ClassAuditor


class TagAuditor(ClassAuditor):
    def suspects(self) -> list[Suspect]:
        doubts, found = 0.5 + np.tanh(3 * (np.abs(self.marks - self.scores) - 0.7)) / 2, []
        # A regression's score beyond the label's own value is no disagreement.
        doubts[np.where(self.marks, self.scores > 1, self.scores < 0)] = 0
        for index, number in np.argwhere(doubts >= LISTED).tolist():
            name, score = self.labels[number], float(doubts[index, number])
            if self.marks[index, number]:
                found.append(
                    Suspect(index, name, None, score, f"labelled {name}, which is not seen")
                )
            else:
                found.append(
                    Suspect(index, None, name, score, f"shows {name}, which is not labelled")
                )
        return found
