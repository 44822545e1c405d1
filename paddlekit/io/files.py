"""Finds a user's files, past what operating systems, archivers and editors leave among them."""

import collections
import errno
import hashlib
import io
import itertools
import os
import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import Path

from paddlekit.errors import DataError

_SYSTEM_FOLDERS = frozenset(
    {"__macosx", "__pycache__", "@eadir", "#recycle", "$recycle.bin", "lost+found"}
    | {"system volume information", "paxheader", "paxheaders"}
)
_WINDOWS_LOOP = 1921  # ERROR_CANT_RESOLVE_FILENAME


@dataclass
class Tree:
    """The files below a folder, and what the walk passed over."""

    files: list[Path] = field(default_factory=list)
    hidden: list[Path] = field(default_factory=list)  # files and folders
    links_up: list[Path] = field(default_factory=list)  # to a folder that holds them
    dead_links: list[Path] = field(default_factory=list)  # which are among the files too
    unreadable: list[Path] = field(default_factory=list)


def open_quickly(path: str | os.PathLike[str]) -> io.FileIO:
    """Opens a file for reading. For a small one, a Path and a buffer would triple the time."""
    return io.FileIO(path)


def is_junk(entry: Path | os.DirEntry[str]) -> bool:
    return entry.name.startswith((".", "~$")) or entry.name.lower() in _SYSTEM_FOLDERS


def real(path: Path) -> Path:
    """Resolve a path. `Path.resolve` raises for a link that loops, before Python 3.13."""
    return Path(os.path.realpath(path))


def leads_up(path: Path) -> bool:
    """Whether `path` is a link to one of the folders above it."""
    if not path.is_symlink():
        return False
    target = real(path)
    return any(real(above).is_relative_to(target) for above in path.absolute().parents)


def refuse_loop(path: Path) -> None:
    try:
        path.stat()
    except OSError as error:
        if error.errno == errno.ELOOP or getattr(error, "winerror", 0) == _WINDOWS_LOOP:
            raise DataError(
                f"{path} is a link that leads back to itself. Remove it, or point it elsewhere."
            ) from error


def walk(folder: Path) -> Tree:
    """List a folder's files, in one order on every system.

    A link is followed once, and never up.
    """
    tree, seen, waiting = Tree(), set(), [folder]
    while waiting:
        if (place := real(current := waiting.pop())) not in seen:
            seen.add(place)
            waiting += reversed(_add_entries(current, tree))
    tree.files.sort(key=Path.as_posix)
    return tree


def _add_entries(folder: Path, tree: Tree) -> list[Path]:
    """Add a folder's own entries to `tree`, and return the subfolders that are still to walk."""
    try:
        with os.scandir(folder) as listing:
            entries = sorted(listing, key=lambda entry: entry.name)
    except OSError:
        tree.unreadable.append(folder)
        return []
    folders: list[Path] = []
    for entry in entries:
        path = folder / entry.name
        if is_junk(entry):
            if entry.name.startswith("."):
                tree.hidden.append(path)
        elif entry.is_symlink() and not os.path.exists(path):  # noqa: PTH110, as it never raises
            tree.dead_links.append(path)
            tree.files.append(path)
        elif not entry.is_dir():
            tree.files.append(path)
        else:
            (tree.links_up if leads_up(path) else folders).append(path)
    return folders


def find_files(folder: Path, suffixes: Collection[str]) -> list[Path]:
    endings = tuple(suffixes)
    return [path for path in walk(folder).files if path.name.lower().endswith(endings)]


def in_numeric_order(paths: Sequence[Path]) -> list[Path]:
    """Sort paths by name, comparing numbers by their value, so that f2 comes before f10.

    A point between digits is a decimal point, as in the times 1.25 and 1.5. Where that would make
    two names equal, as it does clip1.1 and clip1.10, it only separates two numbers.
    """

    def key(path: Path, number: str) -> tuple[str | Decimal, ...]:
        pieces = re.split(f"({number})", path.as_posix())
        return tuple(Decimal(piece) if n % 2 else piece for n, piece in enumerate(pieces))

    keys = {path: key(path, r"\d+(?:\.\d+)?") for path in paths}
    if len(set(keys.values())) < len(keys):
        keys = {path: key(path, r"\d+") for path in paths}
    return sorted(paths, key=lambda path: (keys[path], path.as_posix()))


def checksum(path: str | Path, algorithm: str = "sha256") -> str:
    digest = hashlib.new(algorithm, usedforsecurity=False)
    with open_quickly(path) as file:
        while chunk := file.read(1 << 16):
            digest.update(chunk)
    return digest.hexdigest()


def is_below(path: Path, root: Path) -> bool:
    """Does as `Path.is_relative_to`, but the usual case takes a tenth of the time."""
    is_plain = path.parts[: len(root.parts)] == root.parts and path.anchor == root.anchor
    return is_plain or path.is_relative_to(root)


def by_folder(paths: Iterable[Path]) -> dict[Path, list[Path]]:
    """Groups files by their folder. Comparing text is five times as fast as `Path.parent`."""
    groups = collections.defaultdict(list)
    for path in paths:
        groups["".join(str(path).rpartition(os.sep)[:2])].append(path)
    return {files[0].parent: files for files in groups.values()}


def short_names(paths: Sequence[str]) -> list[str]:
    """Return each path without the leading folders that all of the paths share."""
    parts = [Path(path).parts for path in paths]
    levels = zip(*(own[:-1] for own in parts), strict=False)
    shared = len(list(itertools.takewhile(lambda names: len(set(names)) == 1, levels)))
    return [Path(*own[shared:]).as_posix() for own in parts]
