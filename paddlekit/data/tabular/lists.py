"""PaddleX's list files and label lists, as editors on any system save them."""

import collections
import contextlib
import functools
import itertools
import os
import re
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path

from paddlekit.data.context import ReadContext
from paddlekit.data.evidence.class_names import without_headings
from paddlekit.errors import DataError
from paddlekit.runtime import checks, logging

_LONGEST_LINE, _DEEPEST = 8192, 64
_TWO_PATHS = re.compile(r"\.[A-Za-z]\w{1,4}[\"']?\s")
_SPLIT_FOLDER = re.compile(r"(train|val|valid|test)(ing|ation)?")


def clean_label(name: str) -> str:
    """macOS stores accented folder names decomposed; other systems and editors don't."""
    return unicodedata.normalize("NFC", name)


def read_labels(context: ReadContext, path: Path) -> list[str]:
    """Reads the class on each line, without comments and headings."""
    labels, headings = without_headings([clean_label(line) for _, line in context.lines(path)])
    if not labels:
        raise DataError(f"{path} is empty. Write one class name on each line.")
    if headings:
        context.note(f"Taking {headings[0][:200]!r} for a heading, and not for a class", [path])
    repeated = [name for name, count in collections.Counter(labels).items() if count > 1]
    if repeated:
        logging.warning_once(
            f"{path} repeats {checks.first_few(repeated)}. Each line is still a class of its own."
        )
    return labels


def listed_path(path: Path, root: Path) -> str:
    """Spells `path` for a list in `root`: relatively, unless it is on another drive."""
    try:
        return _as_utf8(Path(os.path.relpath(path, root)).as_posix())
    except ValueError:
        return _as_utf8(path.absolute().as_posix())


def _as_utf8(name: str) -> str:
    """A byte that is no UTF-8 is written like %E9, so that it can't garble a whole list."""
    if name.isascii():
        return name
    with contextlib.suppress(UnicodeError):  # under an ASCII locale, names come undecoded
        name = name.encode(errors="surrogateescape").decode(errors="surrogateescape")
    return re.sub("[\udc80-\udcff]", lambda byte: f"%{ord(byte[0]) & 0xFF:02X}", name)


def find_listed_file(root: Path, written: str) -> Path | None:
    """Finds the file that a list means, allowing for quotes and other systems' paths."""
    # Unlike Path.is_file, this gives False for a name that is too long.
    if os.path.isfile(path := root / written):  # noqa: PTH113
        return path
    portable = written.strip("\"'").replace("\\", "/")
    spellings = itertools.chain([Path(portable).parts], _moved_paths(root, portable))
    return next(filter(None, (_in_any_case(root, parts) for parts in spellings)), None)


def _moved_paths(root: Path, written: str) -> Iterator[Sequence[str]]:
    """Yields the ends of a path that starts outside `root`, the longest first.

    A folder that is merely missing must not lead to another image of the same name. So a split's
    folder is never cut off, and of a relative path more than the file's name must stay.
    """
    parts = [part for part in written.split("/") if part not in ("", ".")]
    is_absolute = bool(re.match(r"/|~/|[A-Za-z]:/", written))
    if len(parts) < 2 or _TWO_PATHS.search(written.rpartition("/")[0]):
        return
    own_name = folded(root.absolute().name)
    for start in range(max(1, len(parts) - _DEEPEST), len(parts)):
        above = folded(parts[start - 1])
        is_cut_safely = is_absolute or start < len(parts) - 1
        if above == own_name or (is_cut_safely and not _SPLIT_FOLDER.fullmatch(above)):
            yield parts[start:]


def _in_any_case(root: Path, parts: Sequence[str]) -> Path | None:
    path = root
    for part in parts:
        if not os.path.lexists(path / part):
            try:
                (part,) = _spellings(path, path.stat().st_mtime_ns).get(folded(part), [])
            except (OSError, ValueError):
                return None
        path /= part
    return path if path.is_file() else None


def folded(name: str) -> str:
    """Windows and macOS take names that differ in case or composition for one."""
    return name.lower() if name.isascii() else clean_label(_as_utf8(name)).casefold()


@functools.lru_cache(64)
def _spellings(folder: Path, changed: int) -> dict[str, list[str]]:
    names = collections.defaultdict(list)
    for entry in folder.iterdir():
        names[folded(entry.name)].append(entry.name)
    return names


def splits_into_files(root: Path, line: str, count: int) -> list[list[Path]]:
    """Lists each way to read `line` as `count` existing files, whose names may hold spaces."""
    if count == 1:
        return [[path]] if (path := find_listed_file(root, line)) else []
    return [
        [first, *rest]
        for gap in re.finditer(r"\s+", line[:_LONGEST_LINE])
        if (first := find_listed_file(root, line[: gap.start()]))
        for rest in splits_into_files(root, line[gap.end() :], count - 1)
        if first != rest[-1] or line[: gap.start()] == line[gap.end() :]  # not a mask cut short
    ]


def read_rows(context: ReadContext, root: Path, file_list: Path, count: int) -> list[list[Path]]:
    """Reads lines of `count` paths: one or two images, and then their annotation."""
    rows, missing = [], []
    wanted = f"{'an image and its' if count == 2 else 'two images and their'} annotation"
    for number, line in context.lines(file_list):
        found = splits_into_files(root, line, count)
        if len(found) > 1:
            raise DataError(
                f"{file_list}, line {number} can be split into existing files in more than "
                "one way. Rename them without spaces."
            )
        rows += found
        missing += [] if found else [f"{line[:200]!r} (line {number})"]
    if missing:
        context.refuse_missing(
            f"Each line of {file_list} must name {wanted} in {root}. These "
            f"don't: {checks.first_few(missing)}. Restore the files or remove the lines.",
            file_list,
            missing,
        )
    elif not rows:
        raise DataError(f"{file_list} is empty. Write {wanted} on each line.")
    return rows


def read_pairs(context: ReadContext, root: Path, file_list: Path) -> list[tuple[Path, Path]]:
    return [(image, annotation) for image, annotation in read_rows(context, root, file_list, 2)]
