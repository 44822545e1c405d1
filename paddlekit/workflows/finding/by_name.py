"""`label --find`: OWL-ViT's drafts for what the user has named."""

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, cast

import numpy as np

from paddlekit import tasks
from paddlekit.data.labels.annotations import Annotation
from paddlekit.data.labels.folder_data import FolderData, LabelKind
from paddlekit.data.splits.memory import digests_of
from paddlekit.errors import DataError, UsageError
from paddlekit.inference.decoder import Threshold, doubt_about
from paddlekit.loading import FINDER, finds_by_name, load_model
from paddlekit.options.find import Find, Wanted, named, wanted_in
from paddlekit.runtime import logging
from paddlekit.runtime.checks import first_few
from paddlekit.structures.sample import Instances
from paddlekit.tasks.det.data import DetectionData
from paddlekit.tasks.det.result import ObjectResult
from paddlekit.tasks.det.word_boxes import passing
from paddlekit.viz.predictions import thumbnail
from paddlekit.workflows.finding.known import Known, known_in, labels_in
from paddlekit.workflows.finding.shapes import Shapes
from paddlekit.workflows.labelling.destination import Destination
from paddlekit.workflows.labelling.drafts import Batch, Draft
from paddlekit.workflows.labelling.order import looks_of
from paddlekit.workflows.sound_data import Skipped

if TYPE_CHECKING:
    from paddlekit.tasks.det.owlvit.model import OWLViT

Notes = dict[str, object]  # what the report says besides the drafts

_THUMBNAIL = 64


class LabelRequest(NamedTuple):
    """What `label` was asked. Images that can't be read are added to `skipped`."""

    images: Path
    destination: Destination
    find: Find | None
    task: str | None
    data: Path | None
    threshold: Threshold
    skipped: Skipped

    def labelled(self, others: Sequence[Path] = ()) -> Iterator[FolderData]:
        """Yield the folders with any labels. Only one that the user has named must be readable."""
        if self.data:
            if (found := labels_in(self.data)) is None:
                raise DataError(f"--data must be a folder with labelled objects, not {self.data}.")
            yield found
        for folder in dict.fromkeys([self.destination.folder, self.images, *others]):
            try:
                if folder != self.data and (found := labels_in(folder)):
                    yield found
            except DataError as error:
                logging.info(f"The labels in {folder} are not used. {error}")


def known_among(folders: Sequence[FolderData], names: Sequence[str]) -> dict[Path, Known]:
    """Of an image that several folders hold, the first one's labels count."""
    known = {i: own for found in folders for i, own in known_in(found, names).items()}
    known = {image: own for image, own in known.items() if own.split != "test"}
    firsts = dict(reversed(list(zip(digests_of(list(known)), known, strict=True))))
    return {image: known[image] for image in reversed(firsts.values())}


def has_only_words(model: object) -> bool:
    """Whether it is OWLViT, by name or as a model whose thresholds nobody has chosen."""
    if hasattr(model, "encode") and (card := getattr(model, "card", None)):
        return card.model == FINDER and not card.class_thresholds
    return finds_by_name(model)


def finder_for(classes: Sequence[Wanted]) -> "OWLViT":
    return cast("OWLViT", load_model(FINDER, find=cast(Find, classes)))


def draft_of(
    image: Path,
    size: tuple[int, int],
    names: Sequence[str],
    meant: Instances,
    doubt: float,
    ignored: np.ndarray | None = None,
) -> Draft:
    result = ObjectResult.of(meant, names, size)
    labels: Annotation = DetectionData().labels_from(result, image)
    if ignored is not None:
        labels = dataclasses.replace(labels, ignored=tuple(map(tuple, ignored.tolist())))
    small = np.zeros((1, 1, 3), np.uint8)
    with contextlib.suppress(DataError):  # The look only orders the drafts.
        small = thumbnail(image, _THUMBNAIL)
    return Draft(image, labels, doubt, looks_of(result, small), result.summary())


def doubt_of(found: Instances, thresholds: np.ndarray) -> float:
    return doubt_about(found.confidence, thresholds[found.classes])


def _classes(request: LabelRequest, folders: Sequence[FolderData]) -> list[Wanted]:
    if request.find is not None:
        return wanted_in(request.find)
    if not folders:
        raise UsageError(
            f'{FINDER} must be told what to find, as in --find "raccoon,cat" (`find=` in Python).'
        )
    return list(map(named, folders[0].labels))


def _refuse_new_classes(folder: Path, classes: Sequence[Wanted]) -> None:
    """Every image has its labels in `folder`, so nothing would be looked for."""
    listed = found.labels if (found := labels_in(folder)) else None
    if listed and (new := [own.name for own in classes if own.name not in listed]):
        raise UsageError(
            f"Every image has labels in {folder}, which are never replaced, and those have no "
            f"{first_few(new)}. To draft these words, choose a new --save-dir."
        )


def drafts_by_name(
    model: object, request: LabelRequest, images: Sequence[Path]
) -> tuple[Batch, Notes]:
    """`model` is OWLViT or its name. Without `find`, the classes are those of any labels."""
    shapes = Shapes(tasks.named(request.task) if request.task else None, request.destination.to)
    folders = list(request.labelled())
    classes = _classes(request, folders) if finds_by_name(model) else None
    batch = Batch([], shapes.drafted_by, LabelKind.OBJECTS, [], shapes.as_written)
    if not images:
        _refuse_new_classes(request.destination.folder, classes or ())
        return batch, {}
    finder = finder_for(classes) if classes else cast("OWLViT", model)
    from paddlekit.workflows.finding.sightings import Sightings  # it needs Paddle

    names = finder.card.class_names
    if not (known := known_among(folders, names)) and request.data:
        raise DataError(
            f"{request.data} has no checked labels of {', '.join(names)}. Name its classes in "
            '--find, as in "NAME=WORDS", or leave --data out.'
        )
    sightings = Sightings(finder, known)
    sightings.say_adapted()
    if classes:  # A model of the user's stays as it is.
        sightings.choose_scale(images)
    sightings.look_at(images, request.skipped)
    findings = sightings.findings()
    if not (seen := [image for image in images if image in findings.objects]):
        return batch, {}
    if request.threshold == "model":
        findings.announce()
        thresholds = findings.thresholds
    else:
        thresholds = np.full(len(names), request.threshold)
    drafts = []
    for image in logging.with_progress(seen, "Drafting"):
        found, size = findings.objects[image].found, findings.sizes[image]
        meant, doubt = passing(found, thresholds), doubt_of(found, thresholds)
        drafts.append(draft_of(image, size, names, meant, doubt))
    chosen = dict(zip(names, thresholds.tolist(), strict=True))
    notes: Notes = {
        "thresholds": {name: least for name, least in chosen.items() if np.isfinite(least)},
        "not_found": [name for name, least in chosen.items() if np.isinf(least)],
    }
    return batch._replace(drafts=drafts, names=list(names)), notes
