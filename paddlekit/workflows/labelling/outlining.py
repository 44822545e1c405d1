"""Turns a dataset's boxes and points into masks, with SAM."""

import collections
import hashlib
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from paddlekit.data.labels.annotations import Annotation, Object, Repairs
from paddlekit.data.labels.clicks import Click
from paddlekit.data.labels.folder_data import FolderData
from paddlekit.data.labels.instance_masks import is_its_box, with_read_masks
from paddlekit.data.splits.memory import digests_of
from paddlekit.errors import DataError
from paddlekit.runtime import checks, logging, stack
from paddlekit.runtime.checks import counted
from paddlekit.runtime.names import SamSize
from paddlekit.structures.rle import RLE, Patch, Size
from paddlekit.workflows.labelling.journal import Journal
from paddlekit.workflows.labelling.outline_forms import Drawn
from paddlekit.workflows.sound_data import Skipped

if TYPE_CHECKING:
    from paddlekit.outlining.sam import SAM

_Answers = list[tuple[list[int], float]]  # each object's run lengths, and its score
_LINES_OF_PROGRESS, _LEAST_IMAGES_TOLD = 10, 20


class _Wanted(NamedTuple):
    """An object that has no mask yet."""

    row: int
    box: tuple[float, ...] | None
    clicks: list[list[float]]
    within: RLE | None = None
    """Its rotated box, if it has one."""


class Outlined(NamedTuple):
    found: FolderData
    """Its objects have masks. The images that can't be read are left out."""
    scores: dict[Path, list[float]]
    """The IoU that SAM expects of each mask that it made. With 0, it found nothing there."""
    skipped: Skipped
    drafted_by: str


def with_masks(
    found: FolderData, model: "SAM | SamSize" = "tiny", unturns: bool = False
) -> Outlined:
    """Outline all that has no mask. With `unturns`, rotated boxes are taken for boxes too."""
    # Converters write boxes as polygons. Among true outlines, a rectangle may well be meant.
    drawn = [o for _, own in found.entries for o in own.objects if _has_mask(o) and not o.crowd]
    are_boxes = unturns or all(map(is_its_box, drawn))
    plans = {image: _plan(image, own, are_boxes) for image, own in found.entries}
    waiting = [image for image, (_, wanted) in plans.items() if wanted]
    done = {image: annotation for image, (annotation, _) in plans.items()}
    scores, skipped, name = dict[Path, list[float]](), Skipped(), "SAM"
    if waiting:
        sam = _loaded(model)
        name, count = sam.name, sum(len(wanted) for _, wanted in plans.values())
        logging.info(
            f"{name} outlines {counted(count, 'object')} in {counted(len(waiting), 'image')}."
        )
        for image, answers in _answers(sam, {image: plans[image] for image in waiting}, skipped):
            done[image] = _with_answers(*plans[image], answers)
            scores[image] = [score for _, score in answers]
    if skipped and not scores:
        raise DataError(f"No image of {found.root} can be used. {skipped[0]['reason']}")
    if failed := [image for image, own in scores.items() if 0 in own]:
        logging.info(
            f"SAM found nothing at {counted(sum(scores[i].count(0) for i in failed), 'object')}, "
            f"so each mask is simply its box or point: {checks.first_few(failed, 3)}."
        )
    outlined = found.with_targets(lambda image, _: done[image])
    return Outlined(
        outlined.without({*waiting} - scores.keys(), found.splits), scores, skipped, name
    )


def _loaded(model: "SAM | SamSize") -> "SAM":
    stack.import_paddle()
    from paddlekit.outlining.sam import SAM

    return SAM(model) if isinstance(model, str) else model


def _has_mask(item: Object) -> bool:
    return bool(item.segmentation) and not isinstance(item.segmentation, Click)


def _upright(item: Object, annotation: Annotation, image: Path) -> RLE | None:
    read = with_read_masks(replace(annotation, objects=[item]), str(image), Repairs()).objects
    return read[0].segmentation if read else None


def _plan(image: Path, annotation: Annotation, are_boxes: bool) -> tuple[Annotation, list[_Wanted]]:
    """Gives the objects, each once and all upright, and those among them that need a mask."""
    objects, wanted = list[Object](), list[_Wanted]()
    for item in annotation.objects:
        if isinstance(item.segmentation, Click):
            continue
        runs = _upright(item, annotation, image) if item.segmentation else None
        if not item.crowd and (are_boxes or runs is None):
            wanted.append(_Wanted(len(objects), item.box, [], None if is_its_box(item) else runs))
        elif runs is None or annotation.turned_by or not _is_plain(item.segmentation):
            item = item._replace(segmentation=runs)
        objects.append(item)
    groups = collections.defaultdict[Hashable, list[Object]](list)
    for number, item in enumerate(annotation.objects):
        if isinstance(item.segmentation, Click):
            group = item.segmentation.group
            groups[number if group is None else (item.name, group)].append(item)
    shapes = list(objects)
    for clicks in groups.values():
        points = np.reshape([item.box for item in clicks], (-1, 2, 2)).mean(axis=1).tolist()
        # A point on an object of its own class marks that object again, and no other.
        if not any(o.name == clicks[0].name and _holds(o.box, points[0]) for o in shapes):
            wanted.append(_Wanted(len(objects), None, points))
            objects.append(clicks[0])
    return replace(annotation, objects=objects, turned_by=None, as_stored=None), wanted


def _is_plain(rings: object) -> bool:
    return isinstance(rings, list) and all(
        isinstance(r, list) and np.size(r) == len(r) > 5 for r in rings
    )


def _holds(box: Sequence[float], point: Sequence[float]) -> bool:
    return box[0] <= point[0] <= box[2] and box[1] <= point[1] <= box[3]


def _answers(
    sam: "SAM", plans: dict[Path, tuple[Annotation, list[_Wanted]]], skipped: Skipped
) -> Iterator[tuple[Path, _Answers]]:
    """Each image's answers are kept as soon as they are known, for a run that is cut short."""
    keys = {
        image: digest + hashlib.sha256(ascii([w[1:3] for w in plans[image][1]]).encode()).digest()
        for image, digest in zip(plans, digests_of(list(plans)), strict=True)
    }
    with Journal(("SAM", sam.sha256), _Answers) as journal:
        if known := sum(journal.get(key) is not None for key in keys.values()):
            logging.info(f"An earlier run has outlined {counted(known, 'image')} already.")
        for image in _with_progress(list(plans)):
            if (answers := journal.get(keys[image])) is None:
                try:
                    answers = _asked(sam, image, plans[image][0].size, plans[image][1])
                except DataError as error:
                    logging.warning(f"Skipped: {error}")
                    skipped.append({"file": str(image), "reason": str(error)})
                    continue
                journal.put(keys[image], answers)
            yield image, answers


def _with_progress(images: list[Path]) -> Iterator[Path]:
    """It may take hours, so where no bar shows, a few lines do."""
    step = max(_LEAST_IMAGES_TOLD, len(images) // _LINES_OF_PROGRESS)
    with logging.progress_bar(len(images), "Outlining") as bar:
        for count, image in enumerate(images, 1):
            yield image
            bar.update()
            if bar.disable and count % step == 0:
                logging.info(f"Outlined {count} of {len(images)} images.")


def _asked(sam: "SAM", image: Path, size: Size, wanted: list[_Wanted]) -> _Answers:
    from paddlekit.outlining.prompts import Prompt  # it needs Paddle

    encoded = sam.encode(image)
    if encoded.size != size:
        raise DataError(f"{image} is not of the size that its header states. Save it again.")
    prompts = [
        Prompt(None if own.box is None else np.array(own.box), np.reshape(own.clicks, (-1, 2)))
        for own in wanted
    ]
    return [(own.runs.lengths.tolist(), own.score) for own in encoded.outlines(prompts, tidy=True)]


def _with_answers(annotation: Annotation, wanted: list[_Wanted], answers: _Answers) -> Annotation:
    objects = list(annotation.objects)
    for own, (lengths, _) in zip(wanted, answers, strict=True):
        runs = RLE(annotation.size, np.array(lengths, np.uint32))
        if own.within is not None:
            runs = _shared(runs, own.within) or own.within
        box = tuple(map(float, runs.patch().box))
        objects[own.row] = objects[own.row]._replace(
            box=box, area=runs.area, segmentation=Drawn(*runs)
        )
    return replace(annotation, objects=objects)


def _shared(mask: RLE, limit: RLE) -> RLE | None:
    own, other = mask.patch(), limit.patch()
    rows, columns = np.nonzero(own.pixels)
    y, x = rows + own.top - other.top, columns + own.left - other.left
    is_near = (y >= 0) & (x >= 0) & (y < other.pixels.shape[0]) & (x < other.pixels.shape[1])
    pixels = np.zeros_like(own.pixels)
    pixels[rows[is_near], columns[is_near]] = other.pixels[y[is_near], x[is_near]]
    return RLE.of_patch(Patch(own.left, own.top, pixels), mask.size) if pixels.any() else None
