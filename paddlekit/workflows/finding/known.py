"""The labels that a person has made or checked, as far as they concern the classes to find."""

import collections
import dataclasses
import itertools
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np

from paddlekit.data.context import ReadContext
from paddlekit.data.discovery.layouts import read_folder
from paddlekit.data.discovery.search import Search
from paddlekit.data.evidence.class_names import listed_spelling
from paddlekit.data.files.survey import Survey
from paddlekit.data.formats.registry import FORMATS
from paddlekit.data.labels.annotations import Annotation
from paddlekit.data.labels.folder_data import FolderData, LabelKind
from paddlekit.data.labels.ignoring import unlabelled_classes, without_classes
from paddlekit.data.splits.drafts import with_drafts_marked
from paddlekit.options.find import phrase_of
from paddlekit.runtime import logging
from paddlekit.structures.sample import Instances
from paddlekit.tasks.det.word_thresholds import Truth

Key = TypeVar("Key")


class Known(NamedTuple):
    """One image's true labels, and the classes of which they hold every object."""

    annotation: Annotation
    classes: frozenset[str]
    split: str = "train"

    def truth(self, names: Sequence[str]) -> Truth:
        ids = {name: number for number, name in enumerate(names)}
        named = [item for item in self.annotation.objects if item.name in ids]
        plain = [item for item in named if not item.crowd]
        ignored = [*self.annotation.ignored, *(item.box for item in named if item.crowd)]
        objects = Instances(
            np.reshape([item.box for item in plain], (-1, 4)),
            np.array([ids[item.name] for item in plain], np.int64),
        )
        return Truth(objects, np.reshape(ignored, (-1, 4)), np.isin(names, list(self.classes)))


def labels_in(
    folder: Path, format: str | None = None, encoding: str | None = None
) -> FolderData | None:
    """Read a folder in which few images or none have labels, and mark its drafts.

    The readers' warnings are about the images without labels, which are expected here.
    """
    if not folder.is_dir():
        return None
    with logging.at_most(logging.ERROR):
        search = Search(Survey(folder, ReadContext(encoding)), FORMATS, LabelKind.OBJECTS)
        if not (format or search.shapes):
            return None
        context = ReadContext(encoding, pairs=False, wants_keypoints=False)
        found = read_folder(folder, LabelKind.OBJECTS, format, context)
    return with_drafts_marked(without_classes(found, unlabelled_classes(found)))


def known_in(
    found: FolderData, names: Sequence[str], *, lists_only_labelled: bool = False
) -> dict[Path, Known]:
    """Give the true labels of the classes `names`, under those spellings.

    A list of classes often has some that nobody labelled, so a class must have an object, unless
    the folder `lists_only_labelled` ones.
    """
    by_phrase = {phrase_of(name): name for name in names}
    spelt = {
        label: name
        for label in found.labels
        if (name := listed_spelling(label, names) or by_phrase.get(phrase_of(label)))
    }
    entries = [
        (image, annotation, split)
        for split, part in found.splits.items()
        for image, annotation in part
        if image not in found.drafts
    ]
    used = {item.name for _, annotation, _ in entries for item in annotation.objects}
    classes = frozenset(to for label, to in spelt.items() if lists_only_labelled or label in used)
    known = {}
    for image, annotation, split in entries if classes else ():
        objects = [o._replace(name=spelt[o.name]) for o in annotation.objects if o.name in spelt]
        own = dataclasses.replace(annotation, objects=objects, as_stored=None)
        known[image] = Known(own, classes.difference(found.unannotated.get(image, ())), split)
    return known


def classes_evenly(
    known: Mapping[Key, Known], count: int, first: Collection[Key] = ()
) -> list[Key]:
    """Choose up to `count` images in which the classes take turns, starting with those `first`."""
    held = {key: {item.name for item in own.annotation.objects} for key, own in known.items()}
    counts = collections.Counter(name for names in held.values() for name in names)
    groups, keys = collections.defaultdict(list), list(known)
    for key in (keys[n] for n in np.random.default_rng(0).permutation(len(keys))):
        groups[min(sorted(held[key]), key=counts.__getitem__, default=None)].append(key)
    turns = [key for turn in itertools.zip_longest(*groups.values()) for key in turn]
    return sorted((key for key in turns if key is not None), key=lambda k: k not in first)[:count]
