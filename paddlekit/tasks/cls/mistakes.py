"""The images that a classifier got wrong."""

from typing import Any

import numpy as np

from paddlekit.tasks.spec import Mistake


def wrong_classes(details: dict[str, Any]) -> list[Mistake]:
    names, mistakes = details["labels"], []
    pairs = zip(details["true_labels"], details["pred_scores"], strict=True)
    for index, (truth, scores) in enumerate(pairs):
        if (chosen := int(np.argmax(scores))) != truth:
            said = f"{names[truth]} taken for {names[chosen]} ({scores[chosen]:.0%})"
            mistakes.append(Mistake(scores[chosen] - scores[truth], index, said))
    return mistakes
