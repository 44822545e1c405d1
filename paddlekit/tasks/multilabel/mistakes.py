"""The images in which classes were missed, or seen that are not there."""

from typing import Any

import numpy as np

from paddlekit.tasks.spec import Mistake
from paddlekit.utils import checks


def wrong_tags(details: dict[str, Any]) -> list[Mistake]:
    names, least, mistakes = details["labels"], np.array(details["class_thresholds"]), []
    pairs = zip(details["true_labels"], np.array(details["pred_scores"]), strict=True)
    for index, (truth, scores) in enumerate(pairs):
        is_true = np.isin(np.arange(len(names)), truth)
        wrong = np.flatnonzero(is_true != (scores >= least))
        words = [
            f"{'missed' if is_true[n] else 'false'} {names[n]} ({scores[n]:.0%})" for n in wrong
        ]
        if words:
            severity = float(np.abs(scores - least)[wrong].sum())
            mistakes.append(Mistake(severity, index, checks.first_few(words)))
    return mistakes
