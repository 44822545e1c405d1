"""Works out what flatters a score on held-out images, for its opening sentence to allow for.

Each function gives keys for an evaluation's details, which `Review` reads.
"""

import contextlib
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from paddlekit.data.splits.file_facts import ImageFiles
from paddlekit.data.splits.look_alikes import group_numbers
from paddlekit.data.splits.scenes import first_of_each, resemblance
from paddlekit.data.splits.thumbnails import glances_at
from paddlekit.errors import DataError, ModelError
from paddlekit.inference.decoder import Decoder
from paddlekit.inference.evaluator import Details, evaluator_for
from paddlekit.inference.stored_details import load_details
from paddlekit.structures import thresholds
from paddlekit.structures.operating_point import ClassScores, threshold_for

_FOLDS = 10
_MOST_FLATTERED = 2000  # images. Thresholds that more have chosen hold about as well on new ones.
_OF_A_RUN = ("chosen_among", "hits_as_if_new", "resemblance", "part_by_folds")


def look_alikes_in(images: Sequence[ImageFiles]) -> Details:
    """`groups` has a number for each scored image, which it shares with its look-alikes."""
    groups = group_numbers(images)
    return {"groups": groups.tolist()} if groups.max(initial=0) + 1 < len(groups) else {}


def resemblance_of(
    scored: Sequence[ImageFiles], others: Sequence[ImageFiles], is_drawn: bool
) -> Details:
    """`resemblance` counts the images that share a scene with training's `others`, if many do.

    A split that we drew has parted no such images that we know of. It is then the whole folder that
    tells how often scenes repeat, and so how many more we may have missed.
    """
    glances, every = glances_at(images := [*scored, *others]), np.arange(len(scored) + len(others))
    sides = (every, every) if is_drawn else (every[: len(scored)], every[len(scored) :])
    counts = resemblance(glances, *sides)
    if is_drawn and counts.is_telling:  # Copies and bursts are no sign, as none crosses the split.
        distinct = first_of_each(group_numbers(images).tolist())
        counts = resemblance(glances, distinct, distinct)
    return {"resemblance": {**counts._asdict(), "is_drawn": is_drawn}} if counts.is_telling else {}


def _part(scores: ClassScores, is_kept: np.ndarray) -> ClassScores:
    positives, negatives = is_kept[scores.positive_images], is_kept[scores.negative_images]
    return scores._replace(
        positives=scores.positives[positives],
        positive_images=scores.positive_images[positives],
        negatives=scores.negatives[negatives],
        negative_images=scores.negative_images[negatives],
    )


def _chosen_on(classes: Sequence[ClassScores], recall: float | None) -> list[float]:
    """The thresholds that training would choose on these scores."""
    right, guessed = np.zeros((2, len(classes), len(thresholds.CANDIDATES)))
    for number, own in enumerate(classes):
        scores = np.r_[own.positives, own.negatives]
        hits = np.arange(len(scores)) < len(own.positives)
        guessed[number], right[number] = thresholds.counts_above(scores, hits)
    support = np.array([len(own.positives) for own in classes])
    best = thresholds.class_thresholds(2 * right / (guessed + support[:, None]).clip(1), support)
    if recall is None:
        return best
    return [threshold_for(own, recall) or usual for own, usual in zip(classes, best, strict=True)]


def hits_as_if_new(
    classes: Mapping[int, ClassScores], groups: np.ndarray, recall: float | None
) -> list[list[int]]:
    """Rows of an image, a class and its hits, at thresholds that were chosen without that image."""
    rows, folds = [], groups % _FOLDS
    for fold in np.unique(folds):
        chosen = _chosen_on([_part(own, folds != fold) for own in classes.values()], recall)
        for (number, scores), least in zip(classes.items(), chosen, strict=True):
            own = _part(scores, folds == fold)
            images, hits = np.unique(
                own.positive_images[own.positives >= least], return_counts=True
            )
            rows += [[int(image), number, int(n)] for image, n in zip(images, hits, strict=True)]
    return rows


def thresholds_set_by(decoder: Decoder, details: Details) -> Details:
    """For the images that chose a model's thresholds. A task may have judged them anew itself."""
    groups = np.array(details.get("groups", range(len(details["files"]))))
    if not details.get("class_thresholds") or not 1 <= groups.max() < _MOST_FLATTERED:
        return {}
    classes = evaluator_for(decoder).class_scores(details)
    recall = decoder.card.operating_point.get("min_recall")
    return {"hits_as_if_new": hits_as_if_new(classes, groups, recall)} if classes else {}


def of_its_run(checkpoint: str | None, details: Details) -> Details | None:
    """What training noted of these images, or None unless they are the checkpoint's own val."""
    with contextlib.suppress(DataError, ModelError):
        stored = load_details(Path(checkpoint)) if checkpoint else {}
        if all(stored.get(key) == details.get(key) for key in ("files", "support")):
            remarks = {key: stored[key] for key in _OF_A_RUN if key in stored}
            if stored.get("class_thresholds") != details.get("class_thresholds"):
                remarks.pop("hits_as_if_new", None)
            return remarks
    return None
