"""The one object that is passed to everything that reads a dataset."""

import contextlib
import dataclasses
import re
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import get_args

from paddlekit.data.problems import ERROR, NOTE, WARNING, Findings, Notice, Problem
from paddlekit.errors import DataError
from paddlekit.io.text.encodings import MAX_TEXT_BYTES, checked_encoding, read_text
from paddlekit.runtime import checks, logging
from paddlekit.runtime.names import Resizing

_NOT_USING = "Not using "  # how a notice starts if its files are left out


@dataclasses.dataclass
class ReadContext:
    """What the user has said about a dataset, and where readers report what is wrong with it.

    By default an error is raised, and a warning sums up many files in one line. Within
    `collecting`, readers go on past a bad file, and every file's problems are kept.

    Attributes:
        encoding: The encoding of the dataset's text files. By default it is detected.
        unlisted: Classes that objects may have although the list of labels lacks them.
        resized: How the images were resized after they were labelled.
        resized_if_unclear: The same, but it counts only where the boxes don't show the answer.
        follows_lists: If False, a folder is read as it was before split lists were written in it.
        pairs: True if the images must be read as pairs, and False if never. None lets them show it.
        is_scored: True if a model is only scored on the data, so train need not have every class.
        is_open_set: True if val and test may have classes that train lacks, as a recognizer's do.
        takes_points: True if a point marks an object, as it does for SAM.
        wants_keypoints: True if the task learns keypoints, and False if it has no use for them.
            None lets the folder show whether its points are meant.
        reasons: Why each file was left out, as the notices of the latest reading have said.
    """

    encoding: str | None = None
    unlisted: Collection[str] = ()
    resized: Resizing | None = None
    resized_if_unclear: Resizing | None = None
    follows_lists: bool = True
    pairs: bool | None = None
    is_scored: bool = False
    is_open_set: bool = False
    takes_points: bool = False
    wants_keypoints: bool | None = None
    reasons: dict[str, str] = dataclasses.field(default_factory=dict, init=False)
    findings: Findings | None = dataclasses.field(default=None, init=False)

    def __post_init__(self) -> None:
        self.encoding = checked_encoding(self.encoding) if self.encoding else None
        if self.takes_points:
            self.wants_keypoints = False
        if self.resized is not None:
            checks.one_of("resized", self.resized, get_args(Resizing))

    def text(self, path: Path, max_bytes: int = MAX_TEXT_BYTES) -> str:
        return read_text(path, max_bytes, self.encoding)

    def lines(self, path: Path) -> list[tuple[int, str]]:
        """Returns a file's lines that are not blank, stripped, with their numbers from 1."""
        text = self.text(path)
        lines = map(str.strip, re.split(r"\r*\n|\r", text) if "\r" in text else text.split("\n"))
        return [(number, line) for number, line in enumerate(lines, 1) if line]

    @contextlib.contextmanager
    def collecting(self, root: Path) -> Iterator[Findings]:
        """Within the block, errors and warnings are kept instead of being raised or shown."""
        outer, findings = self.findings, Findings(root)
        self.findings = findings
        try:
            with logging.heard_by(lambda message: findings.add(message, WARNING, message)):
                yield findings
        finally:
            self.findings = outer

    def notice(self, action: str, places: Iterable[object], advice: str = "") -> None:
        """Gives one warning for all the `places`, if there are any."""
        self._tell(WARNING, action, list(places), advice)

    def note(self, action: str, places: Iterable[object], advice: str = "") -> None:
        """Says in one line what was done so that these `places` are read right."""
        self._tell(NOTE, action, list(places), advice)

    def _tell(self, severity: str, action: str, places: list[object], advice: str) -> None:
        if action.startswith(_NOT_USING):
            self.reasons.update(dict.fromkeys(map(str, places), action.removeprefix(_NOT_USING)))
        if self.findings:
            for place in places:
                message = f"{action}: {place}. {advice}".strip()
                problem = self.findings.add(place, severity, message)
                self.findings.notices[problem] = Notice(action, str(place), advice)
        elif places:
            say = logging.info if severity == NOTE else logging.warning
            say(f"{action}: {checks.first_few(places)}. {advice}".strip())

    def refuse(self, path: Path, message: str) -> None:
        """Raises `message`, or where problems are collected, keeps it as an error of `path`."""
        if self.findings is None:
            raise DataError(message)
        self.findings.problems[Problem(str(path), ERROR, message)] = None

    def refuse_missing(self, summary: str, source: Path, names: Iterable[str]) -> None:
        """Raises `summary`, or keeps an error for each file that `source` names in vain."""
        if self.findings is None:
            raise DataError(summary)
        for name in names:
            cure = "Restore it, or remove it there."
            self.findings.add(source, ERROR, f"{source} names {name}, which can't be found. {cure}")

    def refuse_missing_images(
        self, source: Path, root: Path, places: Collection[str], unit: str = "lines"
    ) -> None:
        """Does as `refuse_missing` for the `places` in a list or table, if there are any."""
        if places:
            summary = f"{source} names images that are not in {root}: {checks.first_few(places)}."
            self.refuse_missing(f"{summary} Restore them or remove their {unit}.", source, places)

    @contextlib.contextmanager
    def reading(self, path: Path, kind: str = "") -> Iterator[None]:
        """Surrounds the work on one file, so that a DataError can be collected as that file's.

        With a `kind`, such as "COCO", the exceptions of a wrong structure count as DataErrors too.
        """
        try:
            yield
        except DataError as error:
            if self.findings is None:
                raise
            place = str(error) if str(self.findings.root) in str(error) else path
            self.findings.add(place, ERROR, str(error))
        except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
            if not kind:
                raise
            reason = f"a record has no {error}" if isinstance(error, KeyError) else str(error)[:200]
            self.refuse(path, f"{path} is not valid {kind}: {reason}. Repair or export it again.")
