"""The report's charts: of training, and of precision, recall and F1."""

import csv
from pathlib import Path

import numpy as np

from paddlekit.stored import outputs
from paddlekit.structures import thresholds
from paddlekit.tasks.review import RECALLS, Curves, Ranking, Review
from paddlekit.viz.charts import COLOURS, Chart, Line
from paddlekit.viz.curves import panels_of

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


def _f1_curve(ranking: Ranking) -> np.ndarray:
    guessed, right = thresholds.counts_above(ranking.scores, ranking.hits)
    return 2 * right / (guessed + ranking.support)


def threshold_charts(review: Review) -> list[Chart]:
    """Chart precision and F1 for the mean of all classes, and for the weakest classes.

    A class has one colour in all charts, and the key gives the area that the table gives.
    """
    every = {column: curves for column, curves in review.precision_curves().items() if curves}
    if not every:
        return []
    first, columns = next(iter(every.values())), review.class_scores()
    weakest = sorted(first, key=lambda name: first[name].mean())[:MOST_CLASSES]

    def lines(xs: np.ndarray, curves: Curves, column: str = "") -> dict[str, Line]:
        shown = [(name, [name]) for name in weakest if name in curves]
        shown[:0] = [("mean of all classes", list(curves))] * (len(curves) > 1)
        areas = dict(zip(review.labels, columns[column].values, strict=True)) if column else {}
        return {
            title + (f" {np.mean([areas[n] for n in names]):.3f}" if areas else ""): (
                xs,
                np.mean([curves[name] for name in names], axis=0),
            )
            for title, names in shown
        }

    charts = []
    for column, curves in every.items():
        title = "Precision at each recall" + (f": the area is {column}" if column else "")
        charts.append(Chart(title, "recall", lines(RECALLS, curves, column), is_of_shares=True))
    f1 = {name: _f1_curve(own) for name, own in review.rankings().items() if own.support}
    by_threshold = lines(thresholds.CANDIDATES, f1)
    return [*charts, Chart("F1 at each threshold", "threshold", by_threshold, is_of_shares=True)]
