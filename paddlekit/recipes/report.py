"""One page that shows what a model does: its curves, scores, confusions and worst mistakes."""

import collections
from pathlib import Path
from typing import Any

import numpy as np

from paddlekit.core import boxes as box_ops
from paddlekit.datasets.base import Dataset
from paddlekit.datasets.pictures import SIDE, draw_truth
from paddlekit.datasets.segmentation import first_path
from paddlekit.viz.detections import draw_detections
from paddlekit.viz.label_maps import draw_label_map
from paddlekit.viz.pages import Page

Details = dict[str, Any]
Mistakes = list[tuple[float, int, str]]  # how bad, the image's index, and what is wrong

_COLUMNS = ("labels", "iou", "ap", "segm_ap", "precision", "recall", "f1", "support")
_MOST_MISTAKES, _MOST_IN_MATRIX, _MATCH = 12, 40, 0.5


def class_table(details: Details) -> list[list[Any]]:
    columns = [column for column in _COLUMNS if column in details]
    rows = zip(*(details[column] for column in columns), strict=True)
    return [["class", *columns[1:]], *map(list, rows)]


def _wrong_classes(details: Details) -> Mistakes:
    names, mistakes = details["labels"], []
    pairs = zip(details["true_labels"], details["pred_scores"], strict=True)
    for index, (truth, scores) in enumerate(pairs):
        if (chosen := int(np.argmax(scores))) != truth:
            said = f"{names[truth]} taken for {names[chosen]} ({scores[chosen]:.0%})"
            mistakes.append((scores[chosen] - scores[truth], index, said))
    return mistakes


def _wrong_objects(details: Details) -> Mistakes:
    truths, results, mistakes = collections.defaultdict(list), collections.defaultdict(list), []
    for record in details["gt"]["annotations"]:
        truths[record["image_id"]].append(record)
    for record in sorted(details["bbox"], key=lambda record: -record["score"]):
        if record["score"] >= details["score_threshold"]:
            results[record["image_id"]].append(record)
    for index, image in enumerate(details["gt"]["images"]):
        own, false = truths[image["id"]], 0
        boxes = box_ops.from_xywh([record["bbox"] for record in own])
        kinds, is_open = np.array([r["category_id"] for r in own]), np.ones(len(own), bool)
        for found in results[image["id"]]:
            overlaps = box_ops.iou(box_ops.from_xywh([found["bbox"]]), boxes)
            overlaps = overlaps * is_open * (kinds == found["category_id"])
            if overlaps.max(initial=0) >= _MATCH:
                is_open[overlaps.argmax()] = False
            else:
                false += 1
        missed = sum(bool(left) and not r["iscrowd"] for left, r in zip(is_open, own, strict=True))
        if missed + false:
            mistakes.append((float(missed + false), index, f"{missed} missed, {false} false"))
    return mistakes


def _wrong_pixels(details: Details) -> Mistakes:
    shares = enumerate(1 - np.array(details["image_accuracy"]))
    return [(share, index, f"{share:.0%} of pixels wrong") for index, share in shares if share]


def _picture(model: Any, dataset: Dataset, index: int, details: Details) -> np.ndarray:
    truth, image = draw_truth(dataset, index), dataset.image(index)
    if model.model_type == "classifier":
        return truth
    (result,) = model.pipeline().predict([image], dataset.transforms)
    if model.model_type == "segmenter":
        found = draw_label_map(image, result["label_map"], dataset.labels, long_side=SIDE)
    else:
        first = model.card.first_class  # so that a class has one colour on both sides
        result = [{**entry, "category_id": entry["category_id"] - first} for entry in result]
        found = draw_detections(image, result, details["score_threshold"], long_side=SIDE)
    return np.hstack([truth, found]) if truth.shape == found.shape else found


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
    model: Any,
    dataset: Dataset,
    metrics: dict[str, Any],
    details: Details,
    curves: Path,
) -> None:
    """`details` are those of `model` on `dataset`. `curves` is shown if it exists."""
    page, dataset = (
        Page(f"{model.card.model} on {len(dataset)} images"),
        model.pipeline().matched(dataset),
    )
    totals = {name: value for name, value in metrics.items() if np.isscalar(value)}
    page.table([list(totals), list(totals.values())])
    if curves.is_file():
        page.heading("Training")
        page.picture(curves.read_bytes(), "")
    page.heading("Classes")
    page.table(class_table(details))
    _add_confusion(page, details)
    judge = {"classifier": _wrong_classes, "detector": _wrong_objects, "segmenter": _wrong_pixels}
    mistakes = sorted(judge[model.model_type](details), key=lambda mistake: -mistake[0])
    page.heading("Worst mistakes")
    sides = "" if model.model_type == "classifier" else " The truth is on the left."
    page.paragraph(f"{len(mistakes)} of {len(dataset)} images have one.{sides}")
    for _, index, said in mistakes[:_MOST_MISTAKES]:
        name = first_path(dataset.file_list[index][0]).name
        page.picture(_picture(model, dataset, index, details), f"{name}: {said}")
    page.save(path)
