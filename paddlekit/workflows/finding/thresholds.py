"""Gives OWL-ViT its thresholds for some images, and says which words it can't find."""

import contextlib
from collections.abc import Sequence
from typing import TYPE_CHECKING

from paddlekit.data.loading.dataset import Dataset
from paddlekit.errors import DataError
from paddlekit.io.imaging.images import ImageSource
from paddlekit.runtime import logging
from paddlekit.runtime.checks import counted, first_few
from paddlekit.tasks.det.word_thresholds import Choice, choose
from paddlekit.workflows.finding.known import Known, classes_evenly

if TYPE_CHECKING:
    from paddlekit.tasks.det.owlvit.model import OWLViT

_MOST_IMAGES, _MOST_NAMED = 64, 10


def not_found(names: Sequence[str], choices: Sequence[Choice], images: str) -> str:
    """Name the words that were not found in those `images`, with the evidence for each."""
    words = [
        f"{name!r} (its best score is {own.best_score:.2f})"
        if own.f1 is None
        else f"{name!r} (its F1 on the labels is {own.f1:.2f})"
        for name, own in zip(names, choices, strict=True)
        if not own.is_found
    ]
    return f"OWLViT can't find {first_few(words, _MOST_NAMED)} in {images}." if words else ""


def say_thresholds(names: Sequence[str], choices: Sequence[Choice], source: str) -> None:
    if words := [
        f"{name} {own.threshold:g}" + ("" if own.f1 is None else f" (F1 {own.f1:.2f})")
        for name, own in zip(names, choices, strict=True)
        if own.is_found
    ]:
        logging.info(f"Thresholds, from {source}: {first_few(words, _MOST_NAMED)}.")


def _known_in(dataset: Dataset) -> dict[ImageSource, Known]:
    labels = frozenset(dataset.labels)
    return {
        image: Known(annotation, labels - {dataset.labels[n] for n in dataset.unannotated_ids(row)})
        for row, (image, annotation) in enumerate(dataset.file_list)
    }


def choose_thresholds(
    model: "OWLViT", images: Sequence[ImageSource], labelled: Dataset | None = None
) -> None:
    """Set the card's thresholds from a sample of `images`, or of the `labelled` ones if given.

    Without labels, the model remembers the sample, so that predicting it costs nothing more.
    """
    names, known = model.card.class_names, _known_in(labelled) if labelled else {}
    step = max(1, -(-len(images) // _MOST_IMAGES))
    sample = classes_evenly(known, _MOST_IMAGES) if known else images[::step]
    found, truths = [], []
    for image in logging.with_progress(sample, "Choosing thresholds"):
        with contextlib.suppress(DataError):  # Whoever predicts it names the fault.
            found.append(model.candidates(next(model.encode([image], remember=not known))))
            truths.append(known[image].truth(names) if known else None)
    choices = choose(found, len(names), truths)
    model.card.class_thresholds = [own.threshold for own in choices]
    model.card.score_threshold = min(model.card.class_thresholds)
    if not found:
        return
    seen = counted(len(found), "labelled image" if known else "image")
    is_sample = len(sample) < len(known or images)
    seen = f"a sample of {seen}" if is_sample else seen
    say_thresholds(names, choices, seen)
    if missing := not_found(names, choices, seen):
        rest = " Elsewhere it reports only a clear one." if is_sample and not known else ""
        cure = "try other words, or example crops, as in --find NAME=FOLDER"
        logging.warning(f"{missing}{rest} If it is there, {cure}.")
