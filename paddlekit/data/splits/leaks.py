"""Finds the same picture in train and in a scored split, where it would flatter the scores."""

import collections
from collections.abc import Collection, Iterator

import numpy as np

from paddlekit.data.labels.annotations import Annotation
from paddlekit.data.labels.folder_data import Entry, FolderData, LabelKind
from paddlekit.data.splits import copies
from paddlekit.data.splits.file_facts import ImageFiles
from paddlekit.data.splits.fingerprints import copies_among
from paddlekit.data.splits.memory import digests_of
from paddlekit.io.imaging.images import own_path
from paddlekit.runtime import checks, logging
from paddlekit.structures import boxes as box_ops

Leak = tuple[ImageFiles, ImageFiles]  # a training image, and its copy in val or test

_SMALL_SHARE = 1 / 16  # of an image's side


def _named_alike(stems: list[str]) -> Iterator[list[int]]:
    """A name alone says nothing, as each split may count from 0. A copy's mark beside it does."""
    groups = collections.defaultdict(list)
    for number, photo in enumerate(copies.photo_names(stems)):
        groups[photo].append(number)
    for photo, numbers in groups.items():
        originals = [number for number in numbers if stems[number].lower() == photo]
        if len(originals) < 2:
            yield numbers


def _differ_in_small_objects(first: Annotation, second: Annotation, skipped: set[str]) -> bool:
    """Whether one image has an object that the other lacks, and that a thumbnail would not show."""
    own, others = (
        np.reshape([o.box for o in a.objects if o.name not in skipped], (-1, 4)) / (a.size * 2)
        for a in (first, second)
    )
    boxes, is_alone = np.vstack([own, others]), np.ones(len(own) + len(others), bool)
    for rows, partners in box_ops.meeting_pairs(own, others):
        is_alone[rows] = is_alone[len(own) + partners] = False
    return bool((box_ops.sizes(boxes[is_alone]).min(axis=1) < _SMALL_SHARE).any())


def _saved_again(found: FolderData, train: list[Entry], scored: list[Entry]) -> Iterator[Leak]:
    if found.kind is LabelKind.CONDITION:  # good parts are meant to look the same
        return
    for own, other in copies_among([i for i, _ in scored], [i for i, _ in train]):
        # With other classes, it is more likely the same part with a flaw too small to see here.
        differing = found.class_names(scored[own][1]) ^ found.class_names(train[other][1])
        pair = scored[own], train[other]
        unannotated = {name for image, _ in pair for name in found.unannotated.get(image, ())}
        if differing - unannotated:
            continue
        is_other_part = found.kind is LabelKind.OBJECTS and _differ_in_small_objects(
            scored[own][1], train[other][1], unannotated
        )
        if not is_other_part:
            yield train[other][0], scored[own][0]


def find_leaks(found: FolderData) -> list[Leak]:
    """Finds copies by their bytes, names and pixels. Each copy is in at least one pair."""
    train = found.splits.get("train", [])
    scored = [entry for split in found.scored_splits for entry in found.splits[split]]
    if not train or not scored:
        return []
    images, leaks = [image for image, _ in train + scored], []
    for group in (*copies.identical(images), *_named_alike(found.stems(train + scored))):
        trained = [images[number] for number in group if number < len(train)]
        others = [images[number] for number in group if number >= len(train)]
        if trained and others:
            leaks += [(image, others[0]) for image in trained]
            leaks += [(trained[0], image) for image in others]
    return list(dict.fromkeys([*leaks, *_saved_again(found, train, scored)]))


def _can_spare(found: FolderData, images: Collection[ImageFiles]) -> bool:
    """Tells whether train keeps half of its images, and all its classes, without these."""
    train = found.splits["train"]
    rest = [entry for entry in train if entry[0] not in images]
    before, after = (
        {c for _, own in part for c in found.classes_of(own)} for part in (train, rest)
    )
    return 2 * len(rest) >= len(train) and before == after


def without_leaks(found: FolderData, learned: Collection[bytes] = ()) -> FolderData:
    """Train loses its copies, so that scores stay comparable with others' on the same split.

    The scored split loses them instead where train can't spare them, as when both name one folder,
    and where their digests show that the model has `learned` them already.
    """
    if not (leaks := find_leaks(found)):
        return found
    trained = [image for image, _ in leaks]
    digests = zip(trained, digests_of(trained), strict=True)
    dropped = {image for image, digest in digests if digest not in learned}
    if not _can_spare(found, dropped):
        dropped = set()
    unscored = {twin for image, twin in leaks if image not in dropped}
    for images, words in (
        (dropped, "Left out of training, as val or test has a copy"),
        (unscored, "Left out of val and test, as train has a copy"),
    ):
        if images:
            names = checks.first_few(sorted(own_path(image).name for image in images), 3)
            logging.info(f"{words}: {checks.counted(len(images), 'image')} ({names}).")
    return found.without(dropped, ["train"]).without(unscored, found.scored_splits)


def report_leaks(found: FolderData) -> None:
    """Names every leaked file, for `check`."""
    twins = {twin: image for image, twin in reversed(find_leaks(found))}
    found.context.notice(
        "Copies of training images leak into val or test",
        sorted(f"{own_path(twin)} is {own_path(image)}" for twin, image in twins.items()),
        "Training uses each picture on one side only.",
    )
