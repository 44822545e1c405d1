"""One page that shows what a model does: its curves, scores, confusions and worst mistakes."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from paddlekit import tasks
from paddlekit.core.images import first_path
from paddlekit.data.dataset import Dataset
from paddlekit.inference.pipeline import Pipeline, Query
from paddlekit.inference.protocols import HasPipeline
from paddlekit.utils import checks
from paddlekit.viz.pages import Page

Details = dict[str, Any]

_COLUMNS = ("labels", "iou", "ap", "segm_ap", "precision", "recall", "f1", "support", "threshold")
_MOST_MISTAKES, _MOST_IN_MATRIX = 12, 40


def class_table(details: Details) -> list[list[Any]]:
    columns = [column for column in _COLUMNS if column in details]
    rows = zip(*(details[column] for column in columns), strict=True)
    return [["class", *columns[1:]], *map(list, rows)]


def caveats(details: Details) -> list[str]:
    """What a reader of these scores must know."""
    count = details.get("trained_on")
    lines = [f"The model was trained on {count} of the scored images."] if count else []
    for key, side in (("only_in_data", "data"), ("only_in_model", "model")):
        if key in details:
            names = checks.first_few(details[key], 20)
            lines.append(f"Not scored, as only the {side} has them: {names}.")
    return lines


def _add_confusion(page: Page, details: Details) -> None:
    matrix = np.array(details["confusion_matrix"])
    names = [*details["labels"], "(background)"][: len(matrix)]
    mixed = matrix.sum(axis=0) + matrix.sum(axis=1) - 2 * matrix.diagonal()
    shown = np.sort(np.argsort(-mixed, kind="stable")[:_MOST_IN_MATRIX])
    shares = (matrix / matrix.sum(axis=1, keepdims=True).clip(1))[np.ix_(shown, shown)]
    page.heading("Confusion matrix")
    most = f" These are the {len(shown)} most confused classes." * (len(shown) < len(matrix))
    page.paragraph(f"Rows are the truth, and columns what the model says.{most}")
    rows = [[names[row], *matrix[row, shown].tolist()] for row in shown]
    page.table([["", *(names[column] for column in shown)], *rows], shares)


def save_report(
    path: Path,
    model: HasPipeline,
    dataset: Dataset,
    metrics: Mapping[str, Any],
    details: Details,
    curves: Path | None,
) -> bool:
    """`details` are those of `model` on `dataset`. False if the earlier page is held open."""
    page, pipeline = Page(f"{model.card.model} on {len(dataset)} images"), model.pipeline()
    totals = {name: value for name, value in metrics.items() if np.isscalar(value)}
    page.table([list(totals), list(totals.values())])
    for line in caveats(details):
        page.paragraph(line)
    if curves and curves.is_file():
        page.heading("Training")
        page.picture(curves.read_bytes(), "")
    page.heading("Classes")
    page.table(class_table(details))
    if "confusion_matrix" in details:
        _add_confusion(page, details)
    _add_mistakes(page, pipeline, pipeline.matched(dataset), details)
    return page.save(path)


def _add_mistakes(page: Page, pipeline: Pipeline, dataset: Dataset, details: Details) -> None:
    task = tasks.of_card(pipeline.card)
    mistakes = sorted(task.mistakes(details), key=lambda mistake: -mistake.severity)
    # With the thresholds of this evaluation, at which the mistakes were counted.
    thresholds: dict[str, Any] = {
        key: details.get(key) for key in ("score_threshold", "class_thresholds")
    }
    postprocessor = pipeline.postprocessor.with_card(replace(pipeline.card, **thresholds))
    pipeline, pictures, sides = replace(pipeline, postprocessor=postprocessor), [], ""
    for _, index, said in mistakes[:_MOST_MISTAKES]:
        picture = task.data.draw_truth(dataset, index)
        (result,) = pipeline.results([dataset.image(index)], Query(tile=None), dataset.transforms)
        if (found := task.data.draw_beside_truth(result, dataset)) is not None:
            picture = np.hstack([picture, found]) if picture.shape == found.shape else found
            sides = " The truth is on the left."
        pictures.append((picture, f"{first_path(dataset.file_list[index][0]).name}: {said}"))
    page.heading("Worst mistakes")
    page.paragraph(f"{len(mistakes)} of {len(dataset)} images have one.{sides}")
    for picture, caption in pictures:
        page.picture(picture, caption)
