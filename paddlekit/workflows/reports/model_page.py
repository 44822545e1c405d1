"""One page that says how good a model is, where it fails, and what would help."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from paddlekit import tasks
from paddlekit.data.loading.dataset import Dataset
from paddlekit.inference import recall_report
from paddlekit.inference.pipeline import Pipeline
from paddlekit.inference.protocols import HasPipeline
from paddlekit.io.files import short_names
from paddlekit.runtime import checks
from paddlekit.runtime.checks import counted
from paddlekit.stored.card import ModelCard
from paddlekit.stored.sheets import save_sheet
from paddlekit.tasks.review import Column, Review
from paddlekit.viz.pages import Figure, Page
from paddlekit.workflows.reports.charts import MOST_CLASSES, threshold_charts, training_charts
from paddlekit.workflows.reports.predicting import PagePredictor

Details = dict[str, Any]

CHOSE_NOTHING = "These images had no part in training."
CHOSE_THE_EPOCH = (
    "These images were held out of training, but they set any thresholds and could overrule the "
    "last epoch. The intervals allow for that."
)
NOT_SCORED = "not scored"
_MOST_MISTAKES, _MOST_IN_MATRIX = 12, 40


def left_out_lines(counts: dict[str, int]) -> list[str]:
    reasons = {
        "trained": "that trained the model, or copies of those",
        "drafts": "whose labels are a model's drafts. Once checked, `paddlekit confirm` says so",
    }
    return [
        f"Left out of the score: {checks.counted(counts[key], 'image')} {reason}."
        for key, reason in reasons.items()
        if counts.get(key)
    ]


def caveats(details: Details) -> list[str]:
    """List what a reader of these scores must know, such as images that were left out."""
    lines = left_out_lines(details.get("left_out", {}))
    support = dict(zip(details["labels"], details.get("support", ()), strict=False))
    missed = [name for name in details.get("only_in_data", ()) if support.get(name)]
    for names, words in (
        (missed, "Counted as missed, as only the data has them"),
        (details.get("only_in_model"), "Not scored, as only the model has them"),
    ):
        if names:
            lines.append(f"{words}: {checks.first_few(names, 20)}.")
    return lines


def review_of(card: ModelCard, details: Details) -> Review:
    """Build the task's Review, at the model's own thresholds if it has any."""
    task = tasks.of_card(card)
    if card.score_threshold is None and not card.class_thresholds:
        return task.review(details)
    decoder = task.decoder_for(card)
    own = decoder.own_thresholds()[decoder.first_class :].tolist()
    return task.review(details, own + [1.0] * (len(details["labels"]) - len(own)))  # any it lacks


def mistakes_path(page: Path) -> Path:
    return page.with_name(f"{page.stem}_mistakes.csv")


def _add_classes(page: Page, review: Review) -> None:
    (right, support, guessed), unit = review.by_class(), review.unit
    columns = {
        unit: Column(support.astype(int), f"How many {unit} truly have the class."),
        "recall": Column(right / support.clip(1), "The share of those that the model found."),
        "precision": Column(
            right / guessed.clip(1), "Where the model gave it, how often that was right."
        ),
        "F1": Column(2 * right / (support + guessed).clip(1), "Both in one number. 1 is perfect."),
        **review.class_scores(),
    }
    if review.thresholds:
        words = (
            "The least score that counts. A higher one gives fewer false alarms and more misses."
        )
        columns["threshold"] = Column(np.array(review.thresholds), words)
    page.heading("Classes")
    page.paragraph(review.rule())
    cells = zip(review.labels, *(values.tolist() for values, _ in columns.values()), strict=True)
    rows = [
        row if has_any else (row[0], 0, _unscored(int(false), unit))
        for row, has_any, false in zip(cells, support, guessed, strict=True)
    ]
    page.table([["class", *columns], *rows])
    page.definitions({name: meaning for name, (_, meaning) in columns.items()})


def _unscored(false: int, unit: str) -> str:
    wrongly = f" It was wrongly given to {counted(false, unit.removesuffix('s'))}."
    return f"{NOT_SCORED}, as no image here has it.{wrongly if false else ''}"


def _add_confusion(page: Page, matrix: np.ndarray, review: Review) -> None:
    names, has_nothing = [*review.labels, "(nothing)"], len(matrix) > len(review.labels)
    mixed = (matrix.sum(axis=0) + matrix.sum(axis=1) - 2 * matrix.diagonal()).astype(float)
    mixed[len(review.labels) :] = np.inf
    shown = np.sort(np.argsort(-mixed, kind="stable")[:_MOST_IN_MATRIX])
    page.heading("Confusion matrix")
    most = f" These are the {len(shown)} most confused classes." if len(shown) < len(matrix) else ""
    nothing = " The last column has the misses, and the last row the false alarms."
    page.paragraph(
        "Rows are the truth, and columns what the model says. The diagonal is right."
        f"{nothing if has_nothing else ''} A darker cell has more {review.unit}.{most}"
    )
    page.matrix("truth", [names[n] for n in shown], matrix[np.ix_(shown, shown)], has_nothing)


def _add_mistakes(
    page: Page, review: Review, pipeline: Pipeline, dataset: Dataset, sheet: Path
) -> None:
    mistakes, names = review.mistakes(), short_names(review.files)
    predictor, figures = PagePredictor(pipeline, dataset), []
    for _, index, said in mistakes[:_MOST_MISTAKES]:
        if not predictor.is_spent:
            pictures = review.pictures(index, dataset, predictor.later(index))
            figures.append(Figure(pictures, f"{names[index]}: {said}"))
    page.heading("Worst mistakes")
    shown = f" Here are the worst {len(figures)}." if len(mistakes) > len(figures) else ""
    page.paragraph(
        f"{len(mistakes)} of {counted(len(names), 'image')} had a mistake.{shown} "
        f"{sheet.name}, beside this page, lists every one."
    )
    if mistakes and review.legend:
        page.key(review.legend)
    page.gallery(figures)


def _mistake_rows(review: Review) -> Iterator[list[object]]:
    for index, error in review.errors():
        names = [None if n is None else review.labels[n] for n in (error.truth, error.predicted)]
        box = [round(side, 1) for side in error.box]
        yield [review.files[index], error.cause.value, *names, error.score, error.why, *box]


def save_report(
    path: Path,
    model: HasPipeline,
    dataset: Dataset,
    metrics: Mapping[str, object],
    details: Details,
    history: Path | None,
    standing: str = "",
) -> bool:
    """Write the report on `model`'s evaluation. Return False if the old page is held open.

    `history` is the run's metrics.csv, and `standing` says how the images relate to training.
    """
    page = Page(f"{model.card.model} on {counted(len(dataset), 'image')}")
    pipeline = model.pipeline()
    review, teacher = review_of(model.card, details), details.get("agreement_with")
    page.paragraph(review.verdict(), "lead")
    if teacher:
        words = "Every score here is agreement. What this page calls true or a label is a draft by"
        page.paragraph(f"{words} {teacher}, and a mistake may be the teacher's.", "warning")
    for line in caveats(details):
        page.paragraph(line, "warning")
    for line in filter(None, ["" if details.get("trained_on") else standing, review.advice()]):
        page.paragraph(line)

    totals = {name: value for name, value in metrics.items() if np.isscalar(value)}
    page.heading(f"Agreement with {teacher}" if teacher else "Scores")
    page.table([["metric", "agreement" if teacher else "score"], *totals.items()])
    page.definitions({name: review.meanings[name] for name in totals if name in review.meanings})
    _add_classes(page, review)
    if point := recall_report.stored_in(model.card):
        page.heading(recall_report.title(point))
        page.table(recall_report.class_table(point))
        page.paragraph(recall_report.cost(point))
        for line in recall_report.shortfalls(point):
            page.paragraph(line, "warning")
    for heading, rows in review.tables().items():
        page.heading(heading)
        page.table(rows)
    if charts := threshold_charts(review):
        page.heading("Precision and recall")
        weakest = f" The lines are the {MOST_CLASSES} weakest classes."
        page.paragraph(
            "A lower threshold finds more, and is wrong more often. A good class stays near the "
            f"top.{weakest if len(review.labels) > MOST_CLASSES else ''}"
        )
        page.charts(charts)
    if (matrix := review.confusion()) is not None:
        _add_confusion(page, matrix, review)
    if history and (charts := training_charts(history, next(iter(model.card.eval_metrics), None))):
        page.heading("Training")
        page.paragraph("If the score on val still rises at the end, more epochs would help.")
        page.charts(charts)
    _add_mistakes(page, review, pipeline, pipeline.matched(dataset), mistakes_path(path))
    save_sheet(mistakes_path(path), _mistake_rows(review))
    return page.save(path)
