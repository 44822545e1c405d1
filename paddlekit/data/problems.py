"""What is wrong with a dataset. Training hears a summary; `paddlekit check` gets every file."""

import contextlib
import contextvars
import dataclasses
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from paddlekit.errors import DataError
from paddlekit.runtime import checks, logging

ERROR, WARNING, NOTE = "error", "warning", "note"
NOT_USING = "Not using "  # how a notice starts if its files are left out
_LONGEST_PATH = 4096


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

    def __str__(self) -> str:
        counts = (
            f"{count} {noun}{'s' * (count != 1)}"
            for count, noun in ((self.images, "image"), (self.label_files, "label file"))
        )
        reasons = "; ".join(f"{reason}: {count}" for reason, count in self.reasons.items())
        return f"Not used: {' and '.join(counts)}{f' ({reasons})' if reasons else ''}."


class Findings:
    def __init__(self, root: Path) -> None:
        self.root, self.problems = root, dict[Problem, None]()
        self.notices: dict[Problem, Notice] = {}
        self.unused = Unused()

    def add(self, place: object, severity: str, message: str) -> Problem:
        self.problems[problem := Problem(self._file_in(str(place)), severity, message)] = None
        return problem

    def _file_in(self, text: str) -> str:
        """The first path below the root that `text` names."""
        if os.path.lexists(text):
            return text
        start = max(0, text.find(str(self.root))) if self.root.name else 0
        rest = text[start : start + _LONGEST_PATH]
        ends = [match.start() for match in re.finditer(r"[ ,.:;)]|$", rest)]
        found = (rest[:end] for end in reversed(ends) if os.path.lexists(rest[:end]))
        return next(found, str(self.root))


_findings: contextvars.ContextVar[Findings | None] = contextvars.ContextVar("found", default=None)
_reasons: contextvars.ContextVar[dict[str, str] | None] = contextvars.ContextVar(
    "reasons", default=None
)


@contextlib.contextmanager
def collected(root: Path) -> Iterator[Findings]:
    """Within the block, readers go on past a bad file, and warnings are kept and not shown."""
    findings = Findings(root)
    token = _findings.set(findings)
    heard = logging.listener.set(lambda message: findings.add(message, WARNING, message))
    try:
        yield findings
    finally:
        _findings.reset(token)
        logging.listener.reset(heard)


@contextlib.contextmanager
def reasons_given() -> Iterator[dict[str, str]]:
    """For each file that a notice within the block leaves out, the words that say why."""
    reasons: dict[str, str] = {}
    token = _reasons.set(reasons)
    try:
        yield reasons
    finally:
        _reasons.reset(token)


def errors_so_far() -> list[Problem]:
    """Those that readers went on past."""
    findings = _findings.get()
    return [p for p in findings.problems if p.severity == ERROR] if findings else []


def report_unused(unused: Unused) -> None:
    if findings := _findings.get():
        findings.unused = unused
    elif unused.reasons:
        logging.warning(str(unused))


def notice(action: str, places: Iterable[object], advice: str = "") -> None:
    """One warning for all the `places`, if there are any."""
    _tell(WARNING, action, list(places), advice)


def note(action: str, places: Iterable[object], advice: str = "") -> None:
    """One line that says what was done so that these `places` are read right."""
    _tell(NOTE, action, list(places), advice)


def _tell(severity: str, action: str, places: list[object], advice: str) -> None:
    if action.startswith(NOT_USING) and (reasons := _reasons.get()) is not None:
        reasons.update(dict.fromkeys(map(str, places), action.removeprefix(NOT_USING)))
    if findings := _findings.get():
        for place in places:
            problem = findings.add(place, severity, f"{action}: {place}. {advice}".strip())
            findings.notices[problem] = Notice(action, str(place), advice)
    elif places:
        say = logging.info if severity == NOTE else logging.warning
        say(f"{action}: {checks.first_few(places)}. {advice}".strip())


def refuse(summary: str, by_file: Mapping[Path, str]) -> None:
    """Raise `summary`, or where problems are collected, keep the message for each file."""
    if (findings := _findings.get()) is None:
        raise DataError(summary)
    for path, message in by_file.items():
        findings.problems[Problem(str(path), ERROR, message)] = None


def refuse_missing(summary: str, source: Path, names: Iterable[str]) -> None:
    if (findings := _findings.get()) is None:
        raise DataError(summary)
    for name in names:
        message = f"{source} names {name}, which can't be found. Restore it, or remove it there."
        findings.add(source, ERROR, message)


@contextlib.contextmanager
def reading(path: Path, kind: str = "") -> Iterator[None]:
    """Around the work on one file. With a `kind`, a wrong structure is a DataError too."""
    try:
        yield
    except DataError as error:
        if (findings := _findings.get()) is None:
            raise
        findings.add(str(error) if str(findings.root) in str(error) else path, ERROR, str(error))
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
        if not kind:
            raise
        reason = f"a record has no {error}" if isinstance(error, KeyError) else str(error)[:200]
        message = f"{path} is not valid {kind}: {reason}. Repair or export it again."
        refuse(message, {path: message})
