"""What `paddlekit check` found, as a page with drawn samples."""

import contextlib
from collections.abc import Hashable
from pathlib import Path

import numpy as np

from paddlekit import tasks
from paddlekit.core.images import first_path
from paddlekit.data.folder_data import Entry, FolderData
from paddlekit.errors import DataError
from paddlekit.utils import logging
from paddlekit.viz.pages import Page
from paddlekit.workflows.reports.checked import Checked

_SAMPLES, _MOST_PROBLEMS = 24, 2000


def _samples(found: FolderData) -> list[Entry]:
    """Each class in turn, so that the rare ones show too."""
    entries = sorted(found.entries, key=lambda entry: found.lot(entry[0], 0))
    seen: dict[Hashable, int] = {}
    turns = []
    for stratum in found.strata(entries):
        seen[stratum] = seen.get(stratum, 0) + 1
        turns.append(seen[stratum])
    return [entries[n] for n in np.argsort(turns, kind="stable")[:_SAMPLES]]


def save_data_page(checked: Checked, path: Path) -> bool:
    page, found, facts = Page(f"Dataset {checked.root}"), checked.found, checked.facts
    if found:
        page.paragraph(f"{found.layout}, for the task {facts['task']}.")
    for rows in checked.tables():
        page.table(rows)
    for line in checked.unused():
        page.paragraph(line)
    page.heading(f"Problems: {len(checked.problems)}")
    if checked.problems:
        shown = checked.problems[:_MOST_PROBLEMS]
        page.table([["severity", "message"], *([p.severity, p.message] for p in shown)])
    if found:
        page.heading("Samples")
        task = tasks.named(facts["task"])
        for entry in _samples(found):
            # A sample that can't be drawn is among the problems.
            with contextlib.suppress(DataError), logging.at_most(logging.ERROR):
                dataset = task.data.prepared(
                    task.data.dataset(found, [entry], task.transforms.plain())
                )
                words = filter(None, [task.data.caption(dataset, 0), first_path(entry[0]).name])
                page.picture(task.data.draw_truth(dataset, 0), ": ".join(words))
    return page.save(path)
