"""Lets OWL-ViT draft in place of a detector with few labels, or with it, where that is better."""

import datetime
import hashlib
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from paddlekit.data.evidence.class_names import listed_spelling
from paddlekit.data.labels.folder_data import LabelKind
from paddlekit.data.splits.memory import digests_of
from paddlekit.data.splits.trained import trained_among
from paddlekit.errors import DataError, DownloadError, PaddlekitError, UsageError
from paddlekit.inference.protocols import HasPipeline
from paddlekit.loading import FINDER
from paddlekit.options.find import Find, Wanted, is_readable, named, phrase_of, wanted_in
from paddlekit.runtime import checks, logging
from paddlekit.structures.sample import Instances
from paddlekit.tasks.det.decoder import Detection
from paddlekit.tasks.det.fusion import fused
from paddlekit.tasks.det.word_boxes import passing
from paddlekit.tasks.det.word_thresholds import Truth, tally
from paddlekit.workflows.evaluation import name_of
from paddlekit.workflows.finding import by_name
from paddlekit.workflows.finding.by_name import LabelRequest, Notes, doubt_of, draft_of
from paddlekit.workflows.finding.known import Known, classes_evenly
from paddlekit.workflows.finding.shapes import Shapes
from paddlekit.workflows.finding.training_folders import folders_of, has_few_labels, is_like_owlvit
from paddlekit.workflows.labelling.drafts import Batch
from paddlekit.workflows.labelling.journal import Journal
from paddlekit.workflows.scored_images import without_refit
from paddlekit.workflows.sound_data import Skipped, sound_results

if TYPE_CHECKING:
    from paddlekit.tasks.det.owlvit.model import OWLViT
    from paddlekit.workflows.finding.sightings import Sightings

_FEWEST_IMAGES, _FEWEST_OBJECTS, _MOST_JUDGES, _MOST_LABELLED = 2, 3, 20, 40
_GOOD_ENOUGH, _LEAST_GAIN = 0.9, 0.02  # in F1
_LEAST_VOTES = (0.45, 0.35, 0.25)  # from about where both must agree, to where either is enough
_SLOW_FAILURE = 3  # seconds


class _Own(NamedTuple):
    """What the user's model finds at any score, and what it would draft of that."""

    found: dict[Path, Instances]
    meant: dict[Path, Instances]
    thresholds: np.ndarray

    @classmethod
    def of(cls, model: HasPipeline, images: Sequence[Path], skipped: Skipped) -> "_Own":
        decoder = (pipeline := model.pipeline()).decoder
        assert isinstance(decoder, Detection)
        own = cls({}, {}, decoder.class_thresholds)
        for index, whole in sound_results(pipeline, images, "Predicting", skipped):
            own.found[images[index]] = decoder.unnumbered(whole)
            own.meant[images[index]] = decoder.unnumbered(decoder.select(whole, 1, "model"))
        return own


def _f1(found: Mapping[Path, Instances], truths: Mapping[Path, Truth]) -> float:
    boxes, labels = [found[image] for image in truths], list(truths.values())
    words = range(len(labels[0].is_labelled))
    right, total = np.sum([tally(word, boxes, labels).counts(0.0) for word in words], axis=0)
    return float(right / max(total, 1))


def _classes(names: Sequence[str], find: Find | None) -> list[Wanted]:
    """A name that says nothing, such as a number, leaves the labels alone to show the class."""
    described = {}
    for own in wanted_in(find) if find is not None else ():
        if (name := listed_spelling(own.name, names) or (len(names) == 1 and names[0])) is False:
            raise UsageError(
                f"The model has no class {own.name!r}. Describe its classes "
                f'({checks.first_few(names)}), as in --find "{names[0]}={own.name}", or leave the '
                "model out."
            )
        described[name] = own._replace(name=str(name))
    plain = (named(n) if is_readable(phrase_of(n)) else Wanted(n, ("object",)) for n in names)
    return [described.get(own.name, own) for own in plain]


def _unseen(model: HasPipeline, known: Mapping[Path, Known]) -> dict[Path, Known]:
    """Some labelled images that did not train the model, or none if they are too few to judge."""
    trained = trained_among(list(known), model.card)
    rest = {image: own for n, (image, own) in enumerate(known.items()) if n not in trained}
    rest = {image: rest[image] for image in classes_evenly(rest, _MOST_JUDGES)}
    objects = sum(len(own.annotation.objects) for own in rest.values())
    return rest if len(rest) >= _FEWEST_IMAGES and objects >= _FEWEST_OBJECTS else {}


def _finder(classes: Sequence[Wanted], is_asked: bool) -> "OWLViT | None":
    """Unless the user has asked for it, a machine without it goes on, and soon."""
    if is_asked:
        return by_name.finder_for(classes)
    today, start = str(datetime.date.today()).encode(), time.monotonic()
    with Journal("no network", bool) as journal:
        try:
            if not journal.get(today):
                return by_name.finder_for(classes)
        except PaddlekitError as error:
            logging.debug(str(error))
            if isinstance(error, DownloadError) and time.monotonic() > start + _SLOW_FAILURE:
                journal.put(today, True)
    logging.info(f"{FINDER} can't be had here, so the model drafts without being compared with it.")
    return None


class _Trial(NamedTuple):
    sightings: "Sightings"
    scores: tuple[float, float, float]  # the F1 of the model, of OWLViT and of both
    least_vote: float

    @classmethod
    def of(
        cls, finder: "OWLViT", own: _Own, known: Mapping[Path, Known], truths: Mapping[Path, Truth]
    ) -> "_Trial":
        from paddlekit.workflows.finding.sightings import Sightings  # it needs Paddle

        sightings = Sightings(finder, known, truths, _MOST_LABELLED)
        findings = sightings.findings()
        least, other = findings.thresholds, {i: findings.objects[i].found for i in truths}
        joined = {i: fused(own.found[i], own.thresholds, other[i], least) for i in truths}
        both = [
            _f1({i: passing(joined[i], np.full(len(least), vote)) for i in truths}, truths)
            for vote in _LEAST_VOTES
        ]
        alone = _f1({image: passing(other[image], least) for image in truths}, truths)
        scores = _f1(own.meant, truths), alone, max(both)
        return cls(sightings, scores, _LEAST_VOTES[int(np.argmax(both))])


def _winner(scores: Sequence[float]) -> int:
    """Each later choice costs more time, and so must lead."""
    return int(np.argmax(np.subtract(scores, _LEAST_GAIN * np.arange(len(scores)))))


def better_drafts(
    model: HasPipeline, request: LabelRequest, images: Sequence[Path]
) -> tuple[Batch | None, Notes]:
    """Give drafts by OWL-ViT or by both, or None if the model's own are no worse on the labels."""
    is_asked = request.find is not None or request.data is not None
    is_open = request.threshold == "model" and is_like_owlvit(model.card)
    if is_asked and not is_open:
        raise UsageError(
            f"Only a detector of upright boxes in photos, at its own thresholds, is compared with "
            f"{FINDER}. Leave out --find and --data, or the model."
        )
    if not (images and is_open and (is_asked or has_few_labels(model.card))):
        return None, {}
    names = model.card.class_names[model.pipeline().decoder.first_class :]
    classes = _classes(names, request.find)
    known = by_name.known_among(list(request.labelled(folders_of(model.card))), names)
    judged, unseen = model, _unseen(model, known)
    if known and not unseen:
        with logging.at_most(logging.WARNING):
            unseen = _unseen(judged := without_refit(model), known)
    with logging.at_most(logging.ERROR):
        own = _Own.of(judged, list(unseen), Skipped())
    if not (truths := {image: known[image].truth(names) for image in own.found}):
        if is_asked:
            raise DataError(
                f"There are too few labelled images that did not train the model, by which to "
                f"compare it with {FINDER}. Give some with --data, or leave out the model."
            )
        return None, {}
    if _f1(own.meant, truths) >= _GOOD_ENOUGH and not is_asked:
        return None, {}
    # A model that has won is not put on trial again, until it or the labels change.
    labels = [(label.annotation.objects, sorted(label.classes)) for label in known.values()]
    case = digests_of(list(known)), labels, [o.boxes.tolist() for o in own.meant.values()]
    key, trial = hashlib.sha256(ascii(case).encode()).digest(), None
    with Journal("second opinions", tuple[float, float, float]) as journal:
        if is_asked or (scores := journal.get(key)) is None:
            if (finder := _finder(classes, is_asked)) is None:
                return None, {}
            trial = _Trial.of(finder, own, known, truths)
            if not _winner(scores := trial.scores) and not is_asked:
                journal.put(key, scores)
    rivals = name_of(model), FINDER, f"{name_of(model)}+{FINDER}"
    said = "; ".join(f"{name}, {f1:.2f}" for name, f1 in zip(rivals, scores, strict=True))
    count, winner = checks.counted(len(truths), "labelled image"), _winner(scores)
    logging.info(
        f"Tried, by F1 on {count} that did not train them: {said}. Using {rivals[winner]}."
    )
    notes: Notes = {"tried": dict(zip(rivals, scores, strict=True))}
    if trial is None or not winner:
        return None, notes
    batch = _drafts(trial, model if winner == len(rivals) - 1 else None, request, images)
    return batch._replace(drafted_by=rivals[winner]), notes


def _drafts(
    trial: _Trial, partner: HasPipeline | None, request: LabelRequest, images: Sequence[Path]
) -> Batch:
    trial.sightings.look_at(images, request.skipped)
    findings, drafts = trial.sightings.findings(), []
    seen = [image for image in images if image in findings.objects]
    own = _Own.of(partner, seen, request.skipped) if partner else None
    if own is None and seen:
        findings.announce()
    for image in own.found if own else seen:
        found, least = findings.objects[image].found, findings.thresholds
        if own:
            found = fused(own.found[image], own.thresholds, found, least)
            least = np.full(len(least), trial.least_vote)
        meant, doubt = passing(found, least), doubt_of(found, least)
        drafts.append(draft_of(image, findings.sizes[image], findings.names, meant, doubt))
    as_written = Shapes(None, request.destination.to).as_written
    return Batch(drafts, FINDER, LabelKind.OBJECTS, findings.names, as_written)
