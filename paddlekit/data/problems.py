"""What is wrong with a dataset. Training hears a summary; `paddlekit check` gets every file."""

import collections
import dataclasses
import os
import re
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import NamedTuple, TypeVar

from paddlekit.errors import DataError
from paddlekit.runtime import cpu, logging
from paddlekit.runtime.threads import prefetch

ERROR, WARNING, NOTE = "error", "warning", "note"
_LONGEST_PATH = 4096

File = TypeVar("File")
Fact = TypeVar("Fact")


class Problem(NamedTuple):
    """An error stops training. A warning names a flaw, and a note what was put right."""

    file: str
    severity: str
    message: str


class Notice(NamedTuple):
    """The parts of a warning that many files may get."""

    action: str
    place: str
    advice: str


@dataclasses.dataclass
class Unused:
    """How many of a dataset's files were not used, and how many for each reason."""

    images: int = 0
    label_files: int = 0
    reasons: dict[str, int] = dataclasses.field(default_factory=dict)

    def __add__(self, other: "Unused") -> "Unused":
        reasons = collections.Counter(self.reasons) + collections.Counter(other.reasons)
        return Unused(self.images + other.images, self.label_files + other.label_files, {**reasons})

    def __str__(self) -> str:
        images = f"{self.images} image{'' if self.images == 1 else 's'}"
        counts = f"{images} and {self.label_files} label file{'' if self.label_files == 1 else 's'}"
        reasons = "; ".join(f"{reason}: {count}" for reason, count in self.reasons.items())
        return f"Not used: {counts}{f' ({reasons})' if reasons else ''}."


class Findings:
    """The problems that were collected while the dataset in `root` was read."""

    def __init__(self, root: Path) -> None:
        self.root, self.problems = root, dict[Problem, None]()
        self.notices: dict[Problem, Notice] = {}
        self.unused: dict[Path, Unused] = {}  # for each folder that was read

    def add(self, place: object, severity: str, message: str) -> Problem:
        self.problems[problem := Problem(self._file_in(str(place)), severity, message)] = None
        return problem

    def _file_in(self, text: str) -> str:
        """Returns the first path below the root that `text` names."""
        if os.path.lexists(text):
            return text
        start = max(0, text.find(str(self.root))) if self.root.name else 0
        rest = text[start : start + _LONGEST_PATH]
        ends = [match.start() for match in re.finditer(r"[ ,.:;)]|$", rest)]
        found = (rest[:end] for end in reversed(ends) if os.path.lexists(rest[:end]))
        return next(found, str(self.root))


def facts_or_faults(
    measure: Callable[[File], Fact], files: Collection[File], title: str
) -> Iterator[Fact | DataError]:
    """Measures files on all cores, and goes on past a bad one so that all can be named at once."""

    def attempt(file: File) -> Fact | DataError:
        try:
            return measure(file)
        except DataError as error:
            return error

    workers = cpu.usable_cores()
    return prefetch(attempt, logging.with_progress(files, title), workers, 16 * workers)
