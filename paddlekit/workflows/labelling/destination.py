"""Puts drafts into a folder that may hold a person's work, and replaces nothing there."""

import filecmp
import itertools
import os
from collections.abc import Sequence
from pathlib import Path

from paddlekit.core import outputs
from paddlekit.core.files import real, walk
from paddlekit.core.images import SUFFIXES
from paddlekit.data.annotations import Repairs
from paddlekit.data.folder_data import FolderData
from paddlekit.data.formats.writers import WRITERS
from paddlekit.data.formats.writing import Item, items_of, put
from paddlekit.data.lists import folded
from paddlekit.data.splits.drafts import record_of
from paddlekit.data.splits.memory import digests_of
from paddlekit.errors import UsageError
from paddlekit.utils import atomic, checks, workspaces

_LABEL_SUFFIXES = (".json", ".xml", ".txt")


class Destination:
    """A folder that holds the images themselves gets a label file beside each, and no copies."""

    def __init__(self, folder: Path, to: str, images: Path) -> None:
        atomic.check_folder_path(folder)
        self.folder, self._writer = folder, WRITERS[to]
        self.is_beside = real(folder) == real(images if images.is_dir() else images.parent)
        if self.is_beside and not self._writer.beside:
            able = " or ".join(name for name, writer in WRITERS.items() if writer.beside)
            raise UsageError(
                f"Only {able} files can lie beside their images. For {to}, choose a --save-dir "
                f"other than {folder}."
            )
        if self._writer.common_file and os.path.lexists(folder / self._writer.common_file):
            raise self._clash([self._writer.common_file])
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

    def unlabelled(self, images: list[Path]) -> list[Path]:
        """Those for which the folder has no label yet."""
        labels = [file for file in self._files if file.suffix.lower() in _LABEL_SUFFIXES]
        if self.is_beside:
            taken = {_place(file) for file in labels}
            # Of a.jpg and a.png, only one can have a.json.
            first = {_place(image): image for image in reversed(images)}
            return [i for i in images if _place(i) not in taken and first[_place(i)] == i]
        own = [file for file in self._files if file.name.lower().endswith(tuple(SUFFIXES))]
        copies = set(digests_of(own))
        lone = {folded(file.stem) for file in labels} - {folded(file.stem) for file in own}
        return [
            image
            for image, digest in zip(images, digests_of(images), strict=True)
            if digest not in copies and folded(image.stem) not in lone
        ]

    def write(self, found: FolderData, model: str) -> list[Item]:
        losses, (record_name, record) = Repairs(), record_of(found)
        if self.is_beside:
            assert self._writer.beside
            suffix, encode = self._writer.beside
            # The record comes first: after a kill, a draft without one would pass for a label.
            atomic.write_file(self.folder / record_name, record)
            items = [Item(None, i, Path(i.name), target, model) for i, target in found.entries]
            for item in items:
                if not os.path.lexists(path := item.image.with_suffix(suffix)):
                    atomic.write_file(path, encode(found, item, losses))
        else:
            named = items_of(found, False, (file.stem for file in self._files))
            items = [item._replace(drafted_by=model) for item in named]
            with workspaces.workspace(self.folder, self.folder.absolute()) as staging:
                self._writer.write(found, items, staging, losses)
                put(staging / record_name, record)
                self._move_in(staging)
        losses.report()
        return items

    def _move_in(self, staging: Path) -> None:
        """A file that both have, such as the list of classes, must be the same."""
        staged = [path for path in staging.rglob("*") if path.is_file()]
        moves = {path: self.folder / path.relative_to(staging) for path in staged}
        held = {path for path, target in moves.items() if os.path.lexists(target)}
        if clashes := sorted(p.name for p in held if not filecmp.cmp(p, moves[p], shallow=False)):
            raise self._clash(clashes)
        for path in set(staged) - held:
            atomic.check_folder_path(moves[path].parent)
        # Images come last: after a kill, one without its label would pass for labelled.
        for path in sorted(set(staged) - held, key=lambda p: p.suffix.lower() in SUFFIXES):
            moves[path].parent.mkdir(parents=True, exist_ok=True)
            atomic.rename(path, moves[path])

    def new_sheet(self) -> Path:
        """Each batch of drafts keeps its own list."""
        names = itertools.chain(
            [outputs.DRAFTS], (f"{n}_{outputs.DRAFTS}" for n in itertools.count(2))
        )
        return next(path for name in names if not os.path.lexists(path := self.folder / name))


def _place(path: Path) -> tuple[Path, str]:
    return real(path.parent), folded(path.stem)
