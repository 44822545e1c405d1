"""`paddlekit.compare`: models on the same images, and whether they differ by more than noise."""

import collections
import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast, get_args

import numpy as np

from paddlekit import tasks
from paddlekit.data.context import ReadContext
from paddlekit.data.labels.folder_data import Entry, FolderData
from paddlekit.data.labels.ignoring import Ignore
from paddlekit.errors import DataError, UsageError
from paddlekit.inference.methods import assess
from paddlekit.inference.protocols import HasPipeline
from paddlekit.inference.timing import median_seconds
from paddlekit.io.text.plain import to_plain
from paddlekit.runtime import checks, logging
from paddlekit.runtime.names import FormatName, PathLike, SplitName
from paddlekit.stored import outputs
from paddlekit.stored.folder import megabytes
from paddlekit.stored.sheets import save_sheet
from paddlekit.viz.pages import check_page_path
from paddlekit.workflows.evaluation import as_model, dataset_of, name_of, read_for
from paddlekit.workflows.labelling.bootstrap import LEAST_IMAGES, Resampled, paired_intervals
from paddlekit.workflows.reports.comparison import PAGE, Comparison, Contender, comparison_page
from paddlekit.workflows.reports.model_page import review_of
from paddlekit.workflows.reports.predicting import is_tiled, least_seconds, work_for
from paddlekit.workflows.scored_images import models_and_images
from paddlekit.workflows.sound_data import skipping_bad_files, with_sound_entries

_BATCH = 16


def compare(
    models: Sequence[PathLike | HasPipeline],
    data: PathLike,
    *,
    split: SplitName = "val",
    save_dir: PathLike | None = None,
    format: FormatName | None = None,
    encoding: str | None = None,
    ignore: Ignore = None,
) -> Comparison:
    """Score two or more models on the same images, and test each later one against the first.

    Only classes that all of them know are scored, and no unconfirmed drafts. Unless the split is
    'train', no image that trained any of them is scored.

    Args:
        models: Models, Predictors or their folders.
        data: A folder of labelled images, in any format that docs/formats.md lists.
        split: 'train', 'val', 'test' or 'all'.
        save_dir: Where to write a page, and a CSV of the images on which they differ.
        format: Such as 'voc' or 'yolo', for a folder that can be read in two ways.
        encoding: Of its text files, such as 'gbk'. By default it is guessed.
        ignore: Classes that mark what nobody labelled, such as 'DontCare'.

    Example:
        >>> comparison = pdx.compare(["output/best_model", "output/epoch_1"], "my_photos")
    """
    if isinstance(models, str | os.PathLike) or not isinstance(models, Sequence) or len(models) < 2:
        raise UsageError("compare takes a list of two or more models, and then the data.")
    checks.one_of("split", split, get_args(SplitName))
    if folder := None if save_dir is None else Path(save_dir):
        outputs.check_replaceable(folder / outputs.DIFFERENCES)
        check_page_path(folder / PAGE)
    loaded = [as_model(model) for model in models]
    names, first = _names(loaded), loaded[0]
    if len({model.card.model_type for model in loaded}) > 1:
        kinds = (f"{name} is a {m.card.model_type}" for name, m in zip(names, loaded, strict=True))
        raise UsageError(f"Only models of one kind compare: {', '.join(kinds)}.")
    context = ReadContext(encoding)
    with skipping_bad_files(Path(data), context) as skipped:
        found = read_for(first, data, format, context, ignore)
        scored, name, entries, left_out = models_and_images(found, split, loaded)
        split = cast(SplitName, name)
        reading = first.pipeline().arranged(None, "test").reading
        part = dataclasses.replace(found, splits={split: entries})
        entries = with_sound_entries(part, tasks.of_card(first.card), reading).entries
    unshared = _unshared_classes(found, loaded)
    contenders = [
        _contender(name, model, found, entries, split, unshared)
        for name, model in zip(names, scored, strict=True)
    ]
    report = _compared(contenders)
    report.update(split=split, skipped=skipped, left_out=left_out, page=None, sheet=None)
    if folder:
        report.update(page=str(folder / PAGE), sheet=str(folder / outputs.DIFFERENCES))
        rows = [
            [image["file"], name, image["errors"][name], words]
            for image in report["differing_images"]
            for name, words in image["descriptions"].items()
        ]
        save_sheet(folder / outputs.DIFFERENCES, rows)
        comparison_page(report, contenders).save(folder / PAGE)
    return report


def _names(models: Sequence[HasPipeline]) -> list[str]:
    """Name each model. Namesakes get as many of the folders above them as tell them apart."""
    seen, names, short = collections.Counter[str](), [], list(map(name_of, models))
    folders = [Path(os.path.abspath(m.card.folder)).parts if m.card.folder else () for m in models]  # noqa: PTH100
    for name, own in zip(short, folders, strict=True):
        namesakes = {f for n, f in zip(short, folders, strict=True) if n == name and f != own}
        depth = name.count("/") + 1
        while own and any(other[-depth:] == own[-depth:] for other in namesakes):
            depth += 1
            name = Path(*own[-depth:]).as_posix()
        seen[name] += 1
        names.append(name if seen[name] == 1 else f"{name} ({seen[name]})")
    return names


def _unshared_classes(found: FolderData, models: Sequence[HasPipeline]) -> set[str]:
    """Find the classes that only some models know. A model without names takes the data's."""
    own = [set(model.card.labels or found.labels) & set(found.labels) for model in models]
    if any(own) and not set.intersection(*own):
        raise DataError(f"The models share no class of {found.root}, so they can't be compared.")
    if unshared := set.union(*own) - set.intersection(*own):
        logging.warning(f"Not scored, as a model lacks them: {checks.first_few(sorted(unshared))}.")
    return unshared


def _contender(
    name: str,
    model: HasPipeline,
    found: FolderData,
    entries: list[Entry],
    split: str,
    unshared: set[str],
) -> Contender:
    dataset = dataset_of(model, found, entries, split)
    dataset = dataset.without_classes(unshared) if unshared else dataset
    logging.info(f"Evaluating {name} on {len(entries)} images ({split}).")
    dataset, (metrics, details) = assess(model, dataset, _BATCH)
    scores = to_plain({**metrics, **details.get("summary", {})})
    totals = {key: value for key, value in scores.items() if not isinstance(value, list)}
    return Contender(name, model, dataset, totals, review_of(model.card, details))


def _compared(contenders: list[Contender]) -> Comparison:
    reviews = [contender.review for contender in contenders]
    files = list(dict.fromkeys(file for review in reviews for file in review.files))
    places = {file: place for place, file in enumerate(files)}
    metric = next(key for key in reviews[0].scorers() if all(key in r.scorers() for r in reviews))
    resampled = [
        Resampled(review.scorers()[metric](), np.array([places[file] for file in review.files]))
        for review in reviews
    ]
    records = []
    for contender, (scorer, images), seconds in zip(
        contenders, resampled, _latencies(contenders), strict=True
    ):
        score, each = scorer(np.ones(len(images), int))
        classes = zip(contender.review.labels, each.tolist(), strict=True)
        records.append(
            {
                "model": contender.name,
                "score": float(score),
                "metrics": contender.metrics,
                "by_class": {name: value for name, value in classes if not np.isnan(value)},
                "latency_ms": 1000 * seconds,
                "size_mb": _megabytes(contender.model),
            }
        )
    differing = _differing(contenders, resampled, files)
    for record in records:
        record["wins"] = sum(record["model"] in image["winners"] for image in differing)
    intervals = paired_intervals(resampled, len(files))
    differences = [
        _difference(records[0], record, interval, len(files))
        for record, interval in zip(records[1:], intervals, strict=True)
    ]
    return Comparison(
        metric=metric,
        class_metric=reviews[0].class_metric or metric,
        images=len(files),
        models=records,
        differences=differences,
        differing_images=differing,
    )


def _difference(
    first: dict[str, Any], other: dict[str, Any], interval: tuple[float, float], images: int
) -> dict[str, object]:
    lead, (low, high) = other["score"] - first["score"], interval
    is_clear = images >= LEAST_IMAGES and (low > 0 or high < 0)
    verdict = "better" if lead > 0 else "worse"
    return {
        "model": other["model"],
        "against": first["model"],
        "difference": lead,
        "interval": [low, high],
        "significant": is_clear,
        "verdict": verdict if is_clear else "equal" if lead == low == high == 0 else "unclear",
    }


def _differing(
    contenders: list[Contender], resampled: list[Resampled], files: list[str]
) -> list[dict[str, Any]]:
    """The images on which the models' mistakes are not the same, the largest gap first."""
    errors = np.zeros((len(files), len(contenders)), int)
    counts: dict[tuple[int, str], np.ndarray] = collections.defaultdict(
        lambda: np.zeros((len(contenders), 2), int)
    )
    for column, (contender, (_, images)) in enumerate(zip(contenders, resampled, strict=True)):
        review = contender.review
        errors[:, column] = np.bincount(images, review.error_counts(), len(files))
        for index, number, right, _, guessed in np.transpose(review.tally).tolist():
            counts[images[index], review.labels[number]][column] += right, guessed
    places = sorted({place for (place, _), own in counts.items() if (own != own[0]).any()})
    names = [contender.name for contender in contenders]
    is_winner = (errors == errors.min(axis=1)[:, None]) & (errors < errors.max(axis=1)[:, None])
    return [
        {
            "file": files[place],
            "errors": dict(zip(names, errors[place].tolist(), strict=True)),
            "winners": np.array(names, object)[is_winner[place]].tolist(),
            "descriptions": {c.name: c.description_of(files[place]) for c in contenders},
        }
        for place in sorted(places, key=lambda place: -np.ptp(errors[place]))
    ]


def _latencies(contenders: list[Contender]) -> list[float]:
    """Time each model on one image. Tiles of a photo are many runs already, and take seconds."""
    pipelines = [contender.model.pipeline() for contender in contenders]
    works = list(map(work_for, pipelines, (c.dataset.image(0) for c in contenders)))
    if any(map(is_tiled, pipelines)):
        return list(map(least_seconds, works))
    return median_seconds([(lambda work: work(), work) for work in works], budget=0.2)


def _megabytes(model: HasPipeline) -> float | None:
    """Return the size of a model's files, or None if it has not been saved."""
    try:
        return megabytes(Path(model.card.folder), model.card) if model.card.folder else None
    except FileNotFoundError:
        return None
