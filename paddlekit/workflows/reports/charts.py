"""The report's charts: of training, and of precision, recall and F1."""

import csv
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from paddlekit.stored import outputs
from paddlekit.structures import thresholds
from paddlekit.tasks.review import Ranking
from paddlekit.viz.charts import COLOURS, Chart, Line
from paddlekit.viz.curves import panels_of

_RECALLS = np.linspace(0, 1, 101)
_TITLES = {"loss": "Loss (lower is better)", "lr": "Learning rate"}
MOST_CLASSES = len(COLOURS) - 1


def training_charts(history: Path, metric: str | None) -> list[Chart]:
    """Chart the metric, loss and learning rate in a run's metrics.csv, unless it is not ours."""
    if not outputs.is_output(history):
        return []
    try:
        records = csv.DictReader(history.read_text("utf-8").splitlines())
        rows = [{key: float(value) for key, value in row.items() if value} for row in records]
    except (ValueError, TypeError, csv.Error):
        return []

    def line(key: str) -> Line:
        having = [row for row in rows if key in row and "epoch" in row]
        return [row["epoch"] for row in having], [row[key] for row in having]

    panels = panels_of(rows)
    return [
        Chart(
            _TITLES.get(name, f"{name} (higher is better)"),
            "epoch",
            {key.removesuffix(name).rstrip("_"): line(key) for key in panels[name]},
        )
        for name in (metric or "", "loss", "lr")
        if name in panels
    ]


def _curves(ranking: Ranking) -> tuple[np.ndarray, np.ndarray]:
    """Compute the best precision at or beyond each recall, and the F1 at each threshold."""
    found = ranking.hits[np.argsort(-ranking.scores, kind="stable")].cumsum()
    precision = np.append(found / np.arange(1, len(found) + 1), 0)
    best_beyond = np.maximum.accumulate(precision[::-1])[::-1]
    guessed, right = thresholds.counts_above(ranking.scores, ranking.hits)
    at_recalls = best_beyond[np.searchsorted(found / ranking.support, _RECALLS)]
    return at_recalls, 2 * right / (guessed + ranking.support)


def threshold_charts(rankings: Mapping[str, Ranking]) -> list[Chart]:
    """Chart precision and F1 for the mean of all classes, and for the weakest classes."""
    curves = {name: _curves(ranking) for name, ranking in rankings.items() if ranking.support}
    if not curves:
        return []
    shown = dict(sorted(curves.items(), key=lambda pair: pair[1][0].mean())[:MOST_CLASSES])
    if len(curves) > 1:
        precision, f1 = (np.mean(part, axis=0) for part in zip(*curves.values(), strict=True))
        shown = {"mean of all classes": (precision, f1), **shown}
    by_recall = {name: (_RECALLS, precision) for name, (precision, _) in shown.items()}
    by_threshold = {name: (thresholds.CANDIDATES, f1) for name, (_, f1) in shown.items()}
    return [
        Chart("Precision at each recall", "recall", by_recall, is_of_shares=True),
        Chart("F1 at each threshold", "threshold", by_threshold, is_of_shares=True),
    ]
