"""What `paddlekit check` found, as a page with drawn samples."""

import contextlib
from collections.abc import Hashable, Iterator
from pathlib import Path
from typing import Literal

import numpy as np

from paddlekit import tasks
from paddlekit.data.labels.folder_data import Entry, FolderData
from paddlekit.errors import DataError
from paddlekit.io.imaging.images import own_path
from paddlekit.runtime import logging
from paddlekit.stored.paths import names_within
from paddlekit.tasks.spec import TaskSpec
from paddlekit.viz.pages import Figure, Page
from paddlekit.workflows.reports.checked import Checked
from paddlekit.workflows.reports.problem_groups import ProblemGroup

_SAMPLES, _MOST_KINDS, _MOST_ALIKE = 24, 200, 2000
_Severity = Literal["error", "warning", "note"]
_SEVERITIES: dict[_Severity, tuple[str, str]] = {
    "error": ("Errors", "Training stops at each of these."),
    "warning": ("Warnings", "Training goes on past these, as each says."),
    "note": ("Notes", "These were put right as the data was read."),
}


def _samples(found: FolderData) -> list[Entry]:
    """Pick the entries to draw from each class in turn, so that the rare classes show too."""
    entries = sorted(found.entries, key=lambda entry: found.lot(entry[0], 0))
    seen: dict[Hashable, int] = {}
    turns = []
    for stratum in found.strata(entries):
        seen[stratum] = seen.get(stratum, 0) + 1
        turns.append(seen[stratum])
    return [entries[n] for n in np.argsort(turns, kind="stable")[:_SAMPLES]]


def _drawn(found: FolderData, task: TaskSpec) -> Iterator[Figure]:
    for entry in _samples(found):
        # A sample that can't be drawn is among the problems.
        with contextlib.suppress(DataError):
            with logging.at_most(logging.ERROR):
                dataset = task.data.dataset(found, [entry], task.transforms.plain())
                picture = task.data.draw_truth(dataset := task.data.prepared(dataset), 0)
            (name,) = names_within(found.roots, [str(own_path(entry[0]))])
            words = filter(None, [task.data.caption(dataset, 0), name])
            yield Figure({"": picture}, ": ".join(words))


def _add_problems(page: Page, groups: list[ProblemGroup], severity: _Severity) -> None:
    title, meaning = _SEVERITIES[severity]
    if own := [group for group in groups if group.severity == severity]:
        page.heading(f"{title}: {sum(len(group.messages) for group in own)}")
        page.paragraph(meaning)
    for group in own[:_MOST_KINDS]:
        page.paragraph(group.summary, "" if severity == "note" else severity)
        if (count := len(group.messages)) > 1:
            summary = (
                f"All {count}" if count <= _MOST_ALIKE else f"The first {_MOST_ALIKE} of {count}"
            )
            page.folded(summary, group.messages[:_MOST_ALIKE])
    if len(own) > _MOST_KINDS:
        page.paragraph(f"`paddlekit check --json` has {len(own) - _MOST_KINDS} more kinds.")


def save_data_page(checked: Checked, path: Path) -> bool:
    found, facts = checked.found, checked.facts
    roots = [found.root, *(part.parent for part in found.parts)] if found else []
    page = Page("Dataset check", [checked.root, *roots])
    page.paragraph(checked.verdict(), "lead")
    if found:
        page.paragraph(f"{found.layout}, for the task {facts['task']}.")
    for severity in _SEVERITIES:
        _add_problems(page, checked.groups, severity)
    if tables := checked.tables():
        page.heading("Counts")
    for rows in tables:
        page.table(rows)
    for line in checked.unused():
        page.paragraph(line)
    if found:
        page.heading("Samples")
        page.gallery(_drawn(found, tasks.named(facts["task"])))
    return page.save(path)
