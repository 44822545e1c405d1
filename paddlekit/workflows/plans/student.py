"""`train --find`: OWL-ViT drafts within a share of the run's time, and a small model learns."""

import collections
import math
import time
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, cast

from paddlekit import tasks
from paddlekit.data.labels.annotations import Annotation
from paddlekit.data.labels.folder_data import FolderData, LabelKind
from paddlekit.data.labels.rasterize import IGNORED
from paddlekit.data.several.reading import folders_in
from paddlekit.data.splits.choosing import with_val, without_trained_val
from paddlekit.engine.start import Start
from paddlekit.errors import DataError, UsageError
from paddlekit.loading import FINDER, finds_by_name
from paddlekit.nn.cpu import fusing
from paddlekit.options.find import Wanted, wanted_in
from paddlekit.runtime import clock, logging
from paddlekit.runtime.checks import counted, first_few
from paddlekit.tasks.det.student_recipe import StudentRecipe
from paddlekit.tasks.det.word_boxes import passing, sure_and_doubtful
from paddlekit.tasks.frozen_recipe import BACKBONE
from paddlekit.tasks.search import Budget
from paddlekit.tasks.spec import TaskSpec
from paddlekit.tasks.zoo import task_of
from paddlekit.workflows.evaluation import stored_summary
from paddlekit.workflows.finding import by_name
from paddlekit.workflows.finding.shapes import Shapes
from paddlekit.workflows.finding.sightings import Findings, Sightings
from paddlekit.workflows.finding.teaching import Asked, Material, Photos, folder_for, with_known
from paddlekit.workflows.labelling.destination import Destination
from paddlekit.workflows.labelling.drafts import Batch, save_drafts
from paddlekit.workflows.plans.plan import FolderRequest, Plan, RunRecord
from paddlekit.workflows.plans.task_choice import Family, family_of, refuse_other_task
from paddlekit.workflows.sound_data import Skipped

ENOUGH_TO_SCORE = 20
"""The number of images with true labels from which val is drawn from those."""

_FIRST_IN_VAL = 6  # of those, besides a fifth of the rest, so that a score rests on nine at least
_FINDING_GFLOP, _OUTLINING_GFLOP = 110, 350  # for an image
# Drafting's share of the run, and the share to which it goes on if few photos show anything.
_SHARES, _ENOUGH_SHOWN = (0.45, 0.65), 30
_FEWEST_LOOKED_AT, _FEWEST_SHOWN = 16, 3
_POOR_AP50 = 0.6
_EMPTY_SHARE, _FEWEST_EMPTY = 0.5, 10  # beside the photos that show something


class Lesson(NamedTuple):
    """A student's task and data, and the work that drafting has taken from its run."""

    task: TaskSpec
    found: FolderData
    family: Family | None
    gflop: float
    agreement_with: str | None
    """The teacher's name, if the val split will hold its drafts."""


def _look(
    sightings: Sightings, photos: list[Path], shapes: Shapes, limit: float | None, on_cpu: bool
) -> Findings:
    """Look at as many photos as the run can afford. Those of an earlier run cost nothing."""
    each = _FINDING_GFLOP + _OUTLINING_GFLOP * shapes.need_sam
    budget, skipped = Budget.for_run(None, on_cpu, on_cpu and fusing.has_bfloat16()), Skipped()
    start, first = time.monotonic(), sightings.passes
    for share in _SHARES:
        most = math.inf if limit else share * budget.gflop / each
        left = clock.started() + share * (limit or math.inf) - start
        end = start + left * _FINDING_GFLOP / each

        def may_go_on(most: float = most, end: float = end) -> bool:
            is_in_time = sightings.passes < most and time.monotonic() < end
            return is_in_time or sightings.passes - first < _FEWEST_LOOKED_AT

        bad = {row["file"] for row in skipped}
        sightings.look_at([photo for photo in photos if str(photo) not in bad], skipped, may_go_on)
        findings = sightings.findings()
        shown = (len(passing(own.found, findings.thresholds)) for own in findings.objects.values())
        if sum(map(bool, shown)) >= _ENOUGH_SHOWN:
            break
    if not findings.objects:
        raise DataError(f"No photo can be used. {skipped[0]['reason']}")
    return findings


def _draft(
    material: Material, asked: Asked, classes: list[Wanted], shapes: Shapes, start: Start
) -> float:
    """Draft the photos that wait for it, and give the work that this took."""
    if not (waiting := material.waiting(asked.classes)):
        return 0.0
    logging.info(
        f"{FINDER} looks for {first_few(asked.classes, 10)} in {counted(len(waiting), 'photo')}."
    )
    known = {photo: own for photo, own in material.known.items() if own.split == "train"}
    sightings = Sightings(by_name.finder_for(classes), known)
    sightings.say_adapted()
    sightings.choose_scale(material.photos)
    # The photos that have a draft also help to choose the thresholds, if the journal has them.
    sightings.look_at(material.drafted, Skipped(), lambda: False)
    findings = _look(
        sightings, waiting, shapes, start.choices.time_limit, start.devices[0] == "cpu"
    )
    if not (seen := [photo for photo in waiting if photo in findings.objects]):
        return _FINDING_GFLOP * sightings.passes
    if not any(own.is_found for own in findings.choices) and (material.drafted or known):
        logging.info(
            f"{FINDER} finds nothing in {counted(len(seen), 'photo')}, so those get no draft."
        )
        return _FINDING_GFLOP * sightings.passes
    findings.announce(len(material.photos))
    drafts, labels, names, least = [], [], findings.names, findings.thresholds
    for photo in seen:
        sure, doubtful = sure_and_doubtful(objects := findings.objects[photo], least)
        doubt, size = by_name.doubt_of(objects.found, least), findings.sizes[photo]
        draft = by_name.draft_of(photo, size, names, sure, doubt, doubtful)
        labels.append(with_known(cast(Annotation, draft.labels), known.get(photo)))
        drafts.append(draft._replace(labels=labels[-1]))
    asked.write(folder := material.folder)
    batch = Batch(drafts, shapes.drafted_by, LabelKind.OBJECTS, names, shapes.as_written)
    root = material.roots[0]
    saved = save_drafts(batch, Destination(folder, shapes.to, root, kept=["labels.txt"]), root)
    sure_count = sum(len(own.objects) for own in labels)
    doubtful_count = sum(len(own.ignored) for own in labels)
    logging.info(
        f"Drafted {counted(len(drafts), 'photo')} into {folder}, with "
        f"{counted(sure_count, 'object')}. Nothing is learned from "
        f"{counted(doubtful_count, 'doubtful region')}, whose label there is {IGNORED}. "
        f"{saved['sheet']} lists them, the most worth correcting first."
    )
    if rest := len(waiting) - len(seen) - sightings.faults:
        logging.info(
            f"There was no time for {counted(rest, 'other photo')}. Running again drafts more, and "
            "so does a longer --time-limit."
        )
    outlined = sum(bool(own.objects) for own in labels) * shapes.need_sam
    return _FINDING_GFLOP * sightings.passes + _OUTLINING_GFLOP * outlined


def _with_few_empty(found: FolderData) -> FolderData:
    """Where the thing is rare, the drafts without it would take nearly all of the training."""
    empty = [image for image, own in found.entries if image in found.drafts and not own.objects]
    shown = sum(bool(own.objects) for _, own in found.entries)
    if shown < _FEWEST_SHOWN:
        raise DataError(
            f"There is a sure {first_few(found.labels, separator=' or ')} in only "
            f"{counted(shown, 'photo')}, which is too few to learn from. Add photos, or label more "
            f"of those in {found.root}."
        )
    empty.sort(key=lambda image: found.lot(image, 0))
    if surplus := set(empty[max(_FEWEST_EMPTY, round(_EMPTY_SHARE * shown)) :]):
        logging.info(
            f"Left out: {len(surplus):,} of the {len(empty):,} photos with no sure object."
        )
    return replace(found.without(surplus, ["train"]), drafts=found.drafts - surplus)


def _task_and_family(request: FolderRequest) -> tuple[TaskSpec | None, Family | None]:
    task = tasks.named(request.task) if request.task else None
    if request.model is None or finds_by_name(request.model):
        return task, None
    family = family_of(request.model, task)
    refuse_other_task(family, task)
    return task_of(family.model), family


def lesson_for(request: FolderRequest, start: Start, earlier: RunRecord | None) -> Lesson:
    """A resumed run drafts nothing, and needs no `find`."""
    given = (name for name in ("unlabelled", "pairs", "ignore") if getattr(request, name))
    if other := next(given, "upright" if request.upright is False else None):
        raise UsageError(f"--find drafts upright, single photos for its words. Leave out {other}.")
    task, family = _task_and_family(request)
    shapes, classes = (
        Shapes(task, "labelme"),
        [] if request.find is None else wanted_in(request.find),
    )
    asked = Asked.of(shapes.task.name, classes)
    if earlier:
        assert start.resumed is not None
        folder = start.resumed.folder.parent / (earlier.drafts or "")
        if (stored := Asked.read(folder)) is None and earlier.drafts:
            raise DataError(f"{folder}, with the drafts of the resumed run, is gone. Restore it.")
        if stored is None or (classes and stored != asked):
            raise UsageError("The resumed run had no such --find. Leave out one of the two.")
        asked = stored
    else:
        folder = Path(start.group.on_main(lambda: str(folder_for(start.folder.path, asked))))
    photos, gflop = Photos(folders_in(request.data), request.format, request.encoding), 0.0

    def material() -> Material:
        return Material(photos, folder, list(asked.classes), shapes)

    def draft() -> float:
        before = material()
        with start.folder.locked():
            return _draft(before, asked, classes, shapes, start)

    if not earlier:
        gflop = start.group.on_main(draft)
    found = _with_few_empty(material().data())
    true = len(found.entries) - len(found.drafts)
    is_agreement = bool(found.drafts) and true < ENOUGH_TO_SCORE and "val" not in found.splits
    if true:
        logging.info(f"Labels: {true:,} from a person, and {counted(len(found.drafts), 'draft')}.")
    teacher = earlier.agreement_with if earlier else shapes.drafted_by if is_agreement else None
    return Lesson(shapes.task, shapes.as_learned(found), family, gflop, teacher)


def with_students_splits(lesson: Lesson, seed: int, start: Start) -> FolderData:
    """Val has only true labels or only drafts. A few corrections are worth more in training."""
    found, parent = lesson.found, start.parent
    train = [image for image, _ in found.splits["train"]]
    true = [number for number, image in enumerate(train) if image not in found.drafts]
    free = replace(found, drafts=frozenset()) if lesson.agreement_with else found
    if parent or not found.drafts:
        drawn = with_val(free, seed, parent)
    elif lesson.agreement_with:
        drawn = free.with_val_split(seed, dict.fromkeys(true, False))
    else:
        drawn = free.with_val_split(seed, _first_in_val(found, true, seed))
    drawn = without_trained_val(drawn, [parent] if parent else [])
    lesson.task.data.check_splits(drawn)
    return drawn


def _first_in_val(found: FolderData, true: list[int], seed: int) -> dict[int, bool]:
    """Choose true labels of images that have no look-alike, which would then be in training."""
    photos = found.photos(train := found.splits["train"])
    counts = collections.Counter(photos)
    lone = [number for number in true if counts[photos[number]] == 1]
    lone.sort(key=lambda number: found.lot(train[number][0], seed))
    return dict.fromkeys(lone[:_FIRST_IN_VAL], True)


def say_next_steps(plan: Plan, best: Path) -> None:
    is_poor = stored_summary(best).get("bbox_ap50", 1) < _POOR_AP50
    if is_poor and isinstance(plan.recipe, StudentRecipe):
        logging.info(
            "So fast a model learns poorly what looks different in every photo. With --backbone "
            f"{BACKBONE}, the same command trains a slower and better one from these drafts."
        )
    if plan.model.card.agreement_with:
        logging.info(
            f"To improve it, correct the drafts in {plan.recipe.data.root} with LabelMe, and run "
            f"this again. Once {ENOUGH_TO_SCORE} are changed or confirmed (`paddlekit confirm`), "
            "it is scored on true labels."
        )
