"""An evaluation's details as a checkpoint stores them."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np

_MOST_SCORES_IN_FULL, _KEPT_FOR_AN_IMAGE = 250_000, 10


def details_json(details: Mapping[str, Any]) -> str:
    """Of a large table of scores, each row keeps its highest and its true classes', and has 0
    for the rest. It keeps its shape, so that any program which read it still can."""
    rows = details.get("pred_scores", ())
    if len(rows) and len(rows) * len(rows[0]) > _MOST_SCORES_IN_FULL:
        least = min(details.get("class_thresholds") or [np.inf])  # which a report goes by
        pairs = zip(rows, details["true_labels"], strict=True)
        details = {**details, "pred_scores": [_thinned(*pair, least) for pair in pairs]}
    return json.dumps(details, separators=(",", ":"))


def _thinned(row: list[float], truth: int | list[int], least: float) -> list[float]:
    scores = np.array(row)
    kept: list[float] = [0] * len(row)
    highest = np.argsort(-scores, kind="stable")[:_KEPT_FOR_AN_IMAGE]
    for number in {*highest, *np.atleast_1d(truth), *np.flatnonzero(scores >= least)}:
        kept[number] = row[number]
    return kept
