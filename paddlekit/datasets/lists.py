"""PaddleX's list files and label lists, as editors on any system save them."""

import collections
import os
import re
import unicodedata
from pathlib import Path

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


def find_listed_file(root: Path, written: str) -> Path | None:
    """The file that a list means by `written`, allowing for quotes and Windows separators."""
    portable = written.strip("\"'").replace("\\", "/")
    for spelling in (
        written,
        portable,
        *(unicodedata.normalize(f, portable) for f in ("NFC", "NFD")),
    ):
        # Unlike Path.is_file, this gives False for a name that is too long.
        if os.path.isfile(root / spelling):  # noqa: PTH113
            return root / spelling
    return None


def read_pairs(root: Path, file_list: Path) -> list[tuple[Path, Path]]:
    """Lines of two paths, either of which may hold spaces: split where both files exist."""
    pairs, missing = [], []
    for number, line in numbered_lines(file_list):
        gaps = list(re.finditer(r"\s+", line[:_LONGEST_LINE]))
        halves = (
            (find_listed_file(root, line[: gap.start()]), find_listed_file(root, line[gap.end() :]))
            for gap in gaps
        )
        found = [(image, other) for image, other in halves if image and other]
        if len(found) > 1:
            raise DataError(
                f"{file_list}, line {number} can be split into two existing files in more than "
                "one way. Rename them without spaces."
            )
        pairs += found
        missing += [] if found else [f"{line[:200]!r} (line {number})"]
    if missing:
        raise DataError(
            f"Each line of {file_list} must name an image and its annotation in {root}. These "
            f"don't: {checks.first_few(missing)}. Restore the files or remove the lines."
        )
    if not pairs:
        raise DataError(f"{file_list} is empty. Write an image and its annotation on each line.")
    return pairs
