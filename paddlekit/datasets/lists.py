"""PaddleX's list files and label lists, as editors on any system save them."""

import collections
import os
import unicodedata
from pathlib import Path

from paddlekit.errors import DataError
from paddlekit.utils import checks, logging
from paddlekit.utils.text import numbered_lines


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
