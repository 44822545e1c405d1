"""PaddleX's list files and label lists, as editors on any system save them."""

import collections
import contextlib
import functools
import os
import re
import unicodedata
from pathlib import Path

from paddlekit.data import problems
from paddlekit.errors import DataError
from paddlekit.utils import checks, logging
from paddlekit.utils.text import numbered_lines

_LONGEST_LINE = 8192


def clean_label(name: str) -> str:
    """macOS stores accented folder names decomposed; other systems and editors don't."""
    return unicodedata.normalize("NFC", name)


def read_labels(path: Path) -> list[str]:
    labels = [clean_label(line) for _, line in numbered_lines(path)]
    if not labels:
        raise DataError(f"{path} is empty. Write one class name on each line.")
    repeated = [name for name, count in collections.Counter(labels).items() if count > 1]
    if repeated:
        logging.warning_once(
            f"{path} repeats {checks.first_few(repeated)}. Each line is still a class of its own."
        )
    return labels


def listed_path(path: Path, root: Path) -> str:
    """How a list in `root` names `path`: relatively, unless Windows has it on another drive."""
    try:
        return Path(os.path.relpath(path, root)).as_posix()
    except ValueError:
        return path.absolute().as_posix()


def find_listed_file(root: Path, written: str) -> Path | None:
    """The file that a list means by `written`, allowing for quotes and Windows' ways."""
    # Unlike Path.is_file, this gives False for a name that is too long.
    if os.path.isfile(path := root / written):  # noqa: PTH113
        return path
    portable = Path(written.strip("\"'").replace("\\", "/"))
    path = root
    for part in portable.parts:
        if not os.path.lexists(path / part):
            try:
                (part,) = _spellings(path, path.stat().st_mtime_ns).get(folded(part), [])
            except (OSError, ValueError):
                return None
        path /= part
    return path if path.is_file() else None


def folded(name: str) -> str:
    """Windows and macOS take names that differ in case or composition for one."""
    if not name.isascii():
        with contextlib.suppress(UnicodeError):  # under an ASCII locale, names come undecoded
            name = name.encode(errors="surrogateescape").decode()
    return clean_label(name).casefold()


@functools.lru_cache(64)
def _spellings(folder: Path, changed: int) -> dict[str, list[str]]:
    names = collections.defaultdict(list)
    for entry in folder.iterdir():
        names[folded(entry.name)].append(entry.name)
    return names


def splits_into_files(root: Path, line: str, count: int) -> list[list[Path]]:
    """Each way to read `line` as `count` existing files, whose names may hold spaces."""
    if count == 1:
        return [[path]] if (path := find_listed_file(root, line)) else []
    return [
        [first, *rest]
        for gap in re.finditer(r"\s+", line[:_LONGEST_LINE])
        if (first := find_listed_file(root, line[: gap.start()]))
        for rest in splits_into_files(root, line[gap.end() :], count - 1)
    ]


def read_rows(root: Path, file_list: Path, count: int) -> list[list[Path]]:
    """Lines of `count` paths: images, and then their annotation."""
    rows, missing = [], []
    wanted = f"{'an image and its' if count == 2 else 'two images and their'} annotation"
    for number, line in numbered_lines(file_list):
        found = splits_into_files(root, line, count)
        if len(found) > 1:
            raise DataError(
                f"{file_list}, line {number} can be split into existing files in more than "
                "one way. Rename them without spaces."
            )
        rows += found
        missing += [] if found else [f"{line[:200]!r} (line {number})"]
    if missing:
        problems.refuse_missing(
            f"Each line of {file_list} must name {wanted} in {root}. These "
            f"don't: {checks.first_few(missing)}. Restore the files or remove the lines.",
            file_list,
            missing,
        )
    elif not rows:
        raise DataError(f"{file_list} is empty. Write {wanted} on each line.")
    return rows


def read_pairs(root: Path, file_list: Path) -> list[tuple[Path, Path]]:
    return [(image, annotation) for image, annotation in read_rows(root, file_list, 2)]
