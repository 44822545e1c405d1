"""Puts drafts into a folder that may hold a person's work, and replaces nothing there.

Drafts that an interrupted `label` left without their images get those too.
"""

import collections
import contextlib
import dataclasses
import filecmp
import hashlib
import html
import itertools
import json
import os
import re
import urllib.parse
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path

from paddlekit.data.formats.registry import WRITERS
from paddlekit.data.formats.writing import Item, items_of, put
from paddlekit.data.formats.yolo_settings import name_same_classes
from paddlekit.data.labels.annotations import Repairs
from paddlekit.data.labels.folder_data import FolderData
from paddlekit.data.splits.drafts import record_of
from paddlekit.data.splits.memory import digests_of
from paddlekit.data.tabular.lists import folded
from paddlekit.errors import DataError, UsageError
from paddlekit.io import atomic, workspaces
from paddlekit.io.files import real, walk
from paddlekit.io.imaging.images import SUFFIXES
from paddlekit.runtime import checks, logging
from paddlekit.runtime.signals import uninterrupted
from paddlekit.stored import outputs
from paddlekit.workflows.labelling.metadata import without_metadata

_LABEL_SUFFIXES = (".json", ".xml", ".txt")
_REFERENCES = "reference"
_CREDIT = b"Drafted by the model"
# The folder of a format's images, by that of its label files, or by its one file of labels.
_IMAGE_FOLDERS = {"Annotations": "JPEGImages", "labels": "images", "labelTxt": "images"}
_BESIDE_COMMON_FILE = {"annotations.json": "JPEGImages"}


class Destination:
    """The folder for drafts. If it holds the images, each gets a label file and no copy.

    A file with one of the names in `kept` stays as it is, even if the new drafts' own differs.
    """

    def __init__(self, folder: Path, to: str, images: Path, kept: Collection[str] = ()) -> None:
        self.folder, self.to, self._writer, self._kept = folder, to, WRITERS[to], kept
        self.is_beside = real(folder) == real(images if images.is_dir() else images.parent)
        if self.is_beside and not self._writer.beside:
            able = " or ".join(name for name, writer in WRITERS.items() if writer.beside)
            raise UsageError(
                f"Only {able} files can lie beside their images. For {to}, choose a --save-dir "
                f"other than {folder}."
            )
        self._holds_sources = real(images).is_relative_to(real(folder))
        # The images to draft may lie in a folder below this one, and are not its own.
        apart = None if self.is_beside or real(folder).is_relative_to(real(images)) else images
        self._files = [
            file
            for file in (walk(folder).files if folder.is_dir() else ())
            if not (apart and real(file.parent).joinpath(file.name).is_relative_to(real(apart)))
        ]

    def _clash(self, names: Sequence[str]) -> UsageError:
        return UsageError(
            f"{self.folder} has its own {checks.first_few(names, 3)}, and no label is ever "
            "replaced. Choose a new --save-dir."
        )

    @staticmethod
    def _is_label(file: Path) -> bool:
        is_mask = file.parent.name == "Annotations" and file.suffix == ".png"
        return is_mask or file.suffix.lower() in _LABEL_SUFFIXES

    def unlabelled(self, images: list[Path]) -> list[Path]:
        """Return the images with no label here yet, after giving any lone drafts their images."""
        labels = list(filter(self._is_label, self._files))
        if self.is_beside:
            taken = {_place(file) for file in labels if file.suffix.lower() in _LABEL_SUFFIXES}
            # Of a.jpg and a.png, only one can have a.json.
            first = {_place(image): image for image in reversed(images)}
            return [i for i in images if _place(i) not in taken and first[_place(i)] == i]
        own = [f for f in self._files if f.suffix.lower() in SUFFIXES and not self._is_label(f)]
        own_stems = {folded(file.stem) for file in own}
        lone = {folded(file.stem): file for file in labels if folded(file.stem) not in own_stems}
        copied = copies_in(own, images)
        waiting = [image for image in images if image not in copied]
        places = {
            stem: place
            for stem in lone.keys() & {folded(image.stem) for image in waiting}
            if (place := _image_folder_of(lone[stem], self.folder, self._holds_sources))
        }
        common = self.folder / self._writer.common_file
        has_common_file = bool(self._writer.common_file) and os.path.lexists(common)
        if has_common_file and common.is_file() and not self._holds_sources:
            absent = [image for image in waiting if folded(image.stem) not in own_stems]
            places.update(_named_in(common, absent))
        mended = self._mend(_missing_copies(waiting, places))
        users = lone.keys() - places.keys()
        waiting = [i for i in waiting if i not in mended and folded(i.stem) not in users]
        if has_common_file and (waiting or not mended):
            raise self._clash([common.name])
        return waiting

    def _mend(self, copies: dict[Path, Path]) -> dict[Path, Path]:
        for image, copy in copies.items():
            if not os.path.lexists(copy):
                atomic.write_file(copy, without_metadata(image))
                self._files.append(copy)
        if copies:
            count = checks.counted(len(copies), "draft")
            logging.info(f"{count} in {self.folder} had no image, so those were copied there.")
        return copies

    @contextlib.contextmanager
    def writing(
        self, found: FolderData, model: str, references: Mapping[Path, Path]
    ) -> Iterator[list[Item]]:
        """Write the drafts, and yield them. Once copies start to arrive, Ctrl-C waits.

        `references` has the first image of each pair, by the second. It is copied under the
        second's name, so that the folder can be trained on as pairs.
        """
        losses = Repairs()
        if self.is_beside:
            assert self._writer.beside
            (suffix, encode), (record_name, record) = self._writer.beside, record_of(found)
            # The record comes first: after a kill, a draft without one would pass for a label.
            atomic.write_file(self.folder / record_name, record)
            items = [Item(None, i, Path(i.name), target, model) for i, target in found.entries]
            for item in items:
                if not os.path.lexists(path := item.image.with_suffix(suffix)):
                    atomic.write_file(path, encode(found, item, losses))
            yield items
        else:
            named = items_of(found, False, (file.stem for file in self._files))
            target = self.folder.absolute()
            with (
                workspaces.workspace(self.folder, target) as cleaned,
                workspaces.workspace(self.folder, target) as staging,
            ):
                items = [i._replace(image=cleaned / i.name, drafted_by=model) for i in named]
                for source, item in zip(named, items, strict=True):
                    put(item.image, without_metadata(source.image))
                    if first := references.get(source.image):
                        copy = staging / _REFERENCES / item.name.with_suffix(first.suffix)
                        put(copy, without_metadata(first))
                # The record knows each image by the bytes of its copy.
                entries = [(item.image, item.target) for item in items]
                found = dataclasses.replace(found, splits={"train": entries})
                self._writer.write(found, items, staging, losses)
                record_name, record = record_of(found)
                put(staging / record_name, record)
                with uninterrupted():
                    self._move_in(staging)
                    yield items
        losses.report(found.context)

    def _move_in(self, staging: Path) -> None:
        """Move the staged files in.

        One that exists already, such as a class list, must be the same.
        """
        staged = [path for path in staging.rglob("*") if path.is_file()]
        moves = {path: self.folder / path.relative_to(staging) for path in staged}
        held = {path for path, target in moves.items() if os.path.lexists(target)}
        compared = (path for path in held if path.name not in self._kept)
        others = (path for path in compared if not filecmp.cmp(path, moves[path], shallow=False))
        # A data.yaml may differ in its splits, once `split` has pointed it at its lists.
        if clashes := sorted(p.name for p in others if not name_same_classes(p, moves[p])):
            raise self._clash(clashes)
        for parent in {moves[path].parent for path in set(staged) - held}:
            atomic.check_folder_path(parent)

        def turn(path: Path) -> tuple[bool, bool]:
            # After a kill, a draft without its record would pass for a label, and an image without
            # its label for labelled. A label without its image is mended by the next call.
            is_image = path.suffix.lower() in SUFFIXES and not self._is_label(path)
            return is_image, path.suffix != ".drafts"

        for path in sorted(set(staged) - held, key=turn):
            moves[path].parent.mkdir(parents=True, exist_ok=True)
            atomic.rename(path, moves[path])

    def new_sheet(self) -> Path:
        """Choose an unused name for the list of drafts, since each batch keeps its own."""
        names = itertools.chain(
            [outputs.DRAFTS], (f"{n}_{outputs.DRAFTS}" for n in itertools.count(2))
        )
        return next(path for name in names if not os.path.lexists(path := self.folder / name))


def copies_in(own: Sequence[Path], images: Sequence[Path]) -> dict[Path, Path]:
    """Map each image that has a copy in `own`, with its metadata or without it, to that copy."""
    if not (copies := dict(zip(digests_of(own), own, strict=True))):
        return {}

    def copy_of(image: Path, digest: bytes) -> Path | None:
        with contextlib.suppress(DataError, OSError):  # predicting names the fault
            if digest not in copies:
                digest = hashlib.sha256(without_metadata(image)).digest()[: len(digest)]
        return copies.get(digest)

    digests = zip(images, digests_of(images), strict=True)
    return {image: copy for image, digest in digests if (copy := copy_of(image, digest))}


def _place(path: Path) -> tuple[Path, str]:
    return real(path.parent), folded(path.stem)


def _image_folder_of(label: Path, root: Path, may_be_users: bool) -> Path | None:
    """Return the folder for the image of a lone label file, or None unless that is a draft.

    Text files and masks do not say who made them, so `may_be_users` decides for those.
    """
    folders = label.relative_to(root).parent.parts
    place = root.joinpath(*(_IMAGE_FOLDERS.get(name, name) for name in folders))
    if label.suffix in (".json", ".xml"):
        return place if _CREDIT in label.read_bytes() else None
    return None if may_be_users or place == label.parent else place


def _named_in(common_file: Path, images: Sequence[Path]) -> dict[str, Path]:
    """Map the stem of each image that `common_file` labels to the folder where it belongs."""
    text = common_file.read_bytes().decode(errors="replace")
    written = set(re.findall(r'[^"/=]+\.\w+(?=")', text))
    place = common_file.with_name(_BESIDE_COMMON_FILE.get(common_file.name, "images"))
    return {folded(image.stem): place for image in images if written & _spellings(image.name)}


def _spellings(name: str) -> set[str]:
    """Return a file name as JSON, XML and a URL would each write it."""
    in_address = urllib.parse.quote(name, errors="surrogateescape")
    return {name, json.dumps(name)[1:-1], html.escape(name, quote=False), in_address}


def _missing_copies(images: Sequence[Path], places: dict[str, Path]) -> dict[Path, Path]:
    """Map each image to the path for its copy. Images that share a stem are ambiguous, and stay."""
    counts = collections.Counter(folded(image.stem) for image in images)
    return {
        image: places[stem] / image.name
        for image in images
        if (stem := folded(image.stem)) in places and counts[stem] == 1
    }
