"""An evaluation's details as a checkpoint stores them."""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from paddlekit.errors import DataError
from paddlekit.inference.evaluator import Details
from paddlekit.io.atomic import PathLike
from paddlekit.io.imaging.images import own_path
from paddlekit.io.text.encodings import read_json
from paddlekit.stored.folder import EVAL_DETAILS, open_model_folder
from paddlekit.stored.paths import Roots, names_within

_TABLES = "pred_scores", "confusion_matrix"
_MOST_SCORES_IN_FULL, _KEPT_FOR_AN_IMAGE = 250_000, 10
_MOST_CELLS_WRITTEN, _MOST_CELLS_READ = 1_000_000, 10**9  # even a 0 takes two bytes in JSON


def with_files(details: Details, files: list[str], root: Roots | None) -> Details:
    """The details with each scored sample's file. All paths start from the dataset's `root`."""
    truth = details.get("gt")
    images = truth["images"] if truth else []
    paths = [*files, *(str(own_path(image["file_name"])) for image in images)]
    names = names_within(root, paths)
    named = {**details, "files": names[: len(files)]}
    if truth:
        pairs = zip(images, names[len(files) :], strict=True)
        named["gt"] = {**truth, "images": [{**image, "file_name": name} for image, name in pairs]}
    return named


def details_json(details: Details) -> str:
    """The text of eval_details.json, with its large tables made smaller.

    In a large table of scores, each row keeps its highest scores and those of its true classes, and
    has 0 for the rest. Of a very large table, only the cells that are not 0 are written.
    """
    stored = dict(details)
    if _cells(rows := stored.get("pred_scores", ())) > _MOST_SCORES_IN_FULL:
        least = min(stored.get("class_thresholds") or [np.inf])  # which a report goes by
        pairs = zip(rows, stored["true_labels"], strict=True)
        stored["pred_scores"] = [_thinned(*pair, least) for pair in pairs]
    for name in _TABLES:
        if _cells(rows := stored.get(name, ())) > _MOST_CELLS_WRITTEN:
            columns = [np.flatnonzero(row).tolist() for row in rows]
            values = [[row[n] for n in own] for row, own in zip(rows, columns, strict=True)]
            stored[name] = {"width": len(rows[0]), "columns": columns, "values": values}
    return json.dumps(stored, separators=(",", ":"))


def load_details(path: PathLike) -> Details:
    """What a checkpoint stored of its evaluation, as `evaluate(return_details=True)` gives it.

    The keys depend on the task: a classifier has `pred_scores` and `true_labels`, a detector `gt`
    and `bbox`, and a segmenter `confusion_matrix`.

    Args:
        path: A checkpoint, or an eval_details.json of any release.

    Example:
        >>> details = pdx.load_details("output/best_model")
        >>> list(details)[:2]
        ['true_labels', 'pred_scores']
    """
    file = Path(path, EVAL_DETAILS) if Path(path).is_dir() else Path(path)
    if Path(path).is_dir() and not file.exists():
        open_model_folder(path)  # which names the checkpoint that may be meant
        raise DataError(
            f"{path} has no {EVAL_DETAILS}, which only a checkpoint that training scored has. "
            "`paddlekit evaluate --save-dir` writes one."
        )
    details = read_json(file)
    try:
        sparse = [name for name in _TABLES if isinstance(details.get(name), dict)]
        return {**details, **{name: _with_zeros(**details[name]) for name in sparse}}
    except (AttributeError, IndexError, TypeError, ValueError) as error:
        raise DataError(
            f"{file} is damaged, or not a checkpoint's details: {error}. `paddlekit evaluate "
            "--save-dir` writes them again."
        ) from error


def _cells(rows: Sequence[Sequence[float]]) -> int:
    return len(rows) and len(rows) * len(rows[0])


def _with_zeros(
    width: int, columns: list[list[int]], values: list[list[float]]
) -> list[list[float]]:
    if width * len(columns) > _MOST_CELLS_READ:
        raise ValueError(f"a table is over the limit of {_MOST_CELLS_READ:,} cells")
    rows: list[list[float]] = [[0] * width for _ in columns]
    for row, places, numbers in zip(rows, columns, values, strict=True):
        for place, number in zip(places, numbers, strict=True):
            row[place] = number
    return rows


def _thinned(row: list[float], truth: int | list[int], least: float) -> list[float]:
    scores = np.array(row)
    kept: list[float] = [0] * len(row)
    highest = np.argsort(-scores, kind="stable")[:_KEPT_FOR_AN_IMAGE]
    for number in {*highest, *np.atleast_1d(truth), *np.flatnonzero(scores >= least)}:
        kept[number] = row[number]
    return kept
