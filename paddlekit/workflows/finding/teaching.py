"""The data of `train --find`: drafts in the run's folder, and all that a person has labelled.

Each set of words has a folder of drafts, in which nothing is ever replaced. A person's labels are
read where they lie: in that folder, beside the photos, or among the drafts for other words.
"""

import dataclasses
import hashlib
import itertools
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from paddlekit.data.context import ReadContext
from paddlekit.data.discovery import archives
from paddlekit.data.labels.annotations import Annotation
from paddlekit.data.labels.folder_data import Entry, FolderData, LabelKind
from paddlekit.data.splits.file_facts import ImageFiles
from paddlekit.data.splits.memory import digests_of
from paddlekit.errors import DataError
from paddlekit.io import atomic
from paddlekit.io.files import checksum
from paddlekit.options.find import Marked, Wanted
from paddlekit.workflows.finding.known import Known, known_in, labels_in
from paddlekit.workflows.finding.shapes import Shapes
from paddlekit.workflows.labelling.destination import copies_in
from paddlekit.workflows.labelling.drafts import images_in

_FOLDER, _RECORD = "drafts", "asked.find"


class Asked(msgspec.Struct):
    """What a folder's drafts answer. Each class has its phrases, and digests of its examples."""

    task: str
    classes: dict[str, list[str]]

    @classmethod
    def of(cls, task: str, classes: Sequence[Wanted]) -> "Asked":
        return cls(task, {c.name: sorted([*c.phrases, *map(_digest, c.examples)]) for c in classes})

    @classmethod
    def read(cls, folder: Path) -> "Asked | None":
        try:
            return msgspec.json.decode((folder / _RECORD).read_bytes(), type=cls)
        except (OSError, msgspec.DecodeError):
            return None

    def write(self, folder: Path) -> None:
        atomic.write_file(folder / _RECORD, msgspec.json.encode(self))


def _digest(example: object) -> str:
    if isinstance(example, Path):
        return checksum(example)[:16]
    if isinstance(example, Marked):
        return f"{_digest(example.image)} {list(example.box)}"
    return hashlib.sha256(np.asarray(example).tobytes()).hexdigest()[:16]


def _names_for_drafts() -> Iterator[str]:
    return itertools.chain([_FOLDER], (f"{_FOLDER}_{number}" for number in itertools.count(2)))


def folder_for(run: Path, asked: Asked) -> Path:
    """The run's folder of drafts for those words, or else a name that is free."""
    own = (folder for folder in sorted(run.glob(f"{_FOLDER}*")) if Asked.read(folder) == asked)
    return next(own, None) or next(run / n for n in _names_for_drafts() if not (run / n).exists())


def with_known(drafted: Annotation, known: Known | None) -> Annotation:
    """Let a person's labels stand in for the drafts of the classes that they cover."""
    if known is None:
        return drafted
    others = [item for item in drafted.objects if item.name not in known.classes]
    objects, ignored = known.annotation.objects + others, known.annotation.ignored + drafted.ignored
    return dataclasses.replace(drafted, objects=objects, ignored=ignored)


class Photos(NamedTuple):
    """The user's folders of photos, and how to read any labels in them."""

    folders: Sequence[Path]
    format: str | None = None
    encoding: str | None = None


class Material:
    """What is known of the user's photos at this moment. They go by their own paths."""

    def __init__(self, photos: Photos, folder: Path, names: Sequence[str], shapes: Shapes) -> None:
        self.folder, self.names, self._shapes = folder, list(names), shapes
        self.roots = [
            archives.unpacked(root, photos.encoding) if archives.is_archive(root) else root
            for root in photos.folders
        ]
        every = [image for root in self.roots for image in images_in(root, None)]
        by_digest = dict(zip(digests_of(every), every, strict=True))
        self.photos = [by_digest[digest] for digest in sorted(by_digest)]
        """Each photo once, in an order of which any first part is a fair sample."""
        firsts = dict(zip(every, map(by_digest.__getitem__, digests_of(every)), strict=True))
        self.known: dict[Path, Known] = {}
        """The true labels. Later ones replace earlier ones."""
        others = (path for path in folder.parent.glob(f"{_FOLDER}*") if path != folder)
        for other in sorted(others, key=lambda path: (len(path.name), path.name)):
            if found := labels_in(other):
                copies, known = self._copies(found), self._known_in(found)
                self.known.update({i: known[c] for i, c in copies.items() if c in known})
        for root in self.roots:
            if root != folder and (found := labels_in(root, photos.format, photos.encoding)):
                self.known.update({firsts.get(i, i): k for i, k in self._known_in(found).items()})
        self._drafts: dict[Path, Entry] = {}
        self._checked: dict[Path, Path] = {}  # the copies whose labels are true, by their photos
        if found := labels_in(folder):
            self._take_in(found)

    def _known_in(self, found: FolderData) -> dict[Path, Known]:
        return known_in(found, self.names, lists_only_labelled=bool(Asked.read(found.root)))

    def _copies(self, found: FolderData) -> dict[Path, Path]:
        """A copy has its photo's name, perhaps with a number. That spares reading the others."""
        own = [image for image, _ in found.entries]
        stems = {stem for copy in own for stem in (copy.stem, copy.stem.rpartition("_")[0])}
        return copies_in(own, [photo for photo in self.photos if photo.stem in stems])

    def _take_in(self, found: FolderData) -> None:
        """A class that the user has added while correcting is learned too."""
        self.names += [name for name in found.labels if name not in self.names]
        copies, labels, known = self._copies(found), dict(found.entries), self._known_in(found)
        self._drafts = {i: (copy, labels[copy]) for i, copy in copies.items() if copy not in known}
        photos = {copy: photo for photo, copy in copies.items()}
        self._checked = {photos.get(copy, copy): copy for copy in known}
        self.known.update({photo: known[copy] for photo, copy in self._checked.items()})

    def _is_usable(self, photo: Path) -> bool:
        return photo in self.known and self._shapes.are_in(self.known[photo].annotation)

    def waiting(self, names: Collection[str]) -> list[Path]:
        """The photos that need a draft of any of those classes."""

        def is_done(photo: Path) -> bool:
            if (known := self.known.get(photo)) and known.split != "train":
                return True
            is_whole = self._is_usable(photo) and self.known[photo].classes.issuperset(names)
            return is_whole or photo in self._drafts or photo in self._checked

        return [photo for photo in self.photos if not is_done(photo)]

    @property
    def drafted(self) -> list[Path]:
        return list(self._drafts)

    def data(self) -> FolderData:
        """Join the labels. The classes are those that have an object, and `drafts` is set."""
        rows: list[tuple[Path, Annotation, Known | None, bool]] = []
        for photo in dict.fromkeys([*self.known, *self._drafts]):
            known = self.known[photo] if self._is_usable(photo) else None
            if known and photo not in self._drafts:
                rows.append((self._checked.get(photo, photo), known.annotation, known, False))
            elif photo in self._drafts:
                copy, drafted = self._drafts[photo]
                rows.append((copy, with_known(drafted, known), known, True))
        learned = {item.name for _, labels, _, _ in rows for item in labels.objects}
        # Where the teacher never found a class, its drafts don't say that there is none.
        taught = {item.name for _, drafted in self._drafts.values() for item in drafted.objects}
        splits: dict[str, list[Entry]] = {"train": []}
        drafts, unannotated = set[Path](), dict[ImageFiles, frozenset[str]]()
        for image, labels, known, has_draft in rows:
            classes = known.classes if known else frozenset()
            if has_draft and known and classes >= learned:
                labels = known.annotation
            elif has_draft:
                drafts.add(image)
            if gaps := learned - classes - (taught if has_draft else set()):
                unannotated[image] = frozenset(gaps)
            splits.setdefault(known.split if known else "train", []).append((image, labels))
        splits.pop("test", None)
        if not learned:
            raise DataError(f"No image in {self.folder} has an object to learn. Label some there.")
        names = [name for name in self.names if name in learned]
        found = FolderData(ReadContext(), self.folder, "drafts", LabelKind.OBJECTS, names, splits)
        return dataclasses.replace(found, drafts=frozenset(drafts), unannotated=unannotated)
