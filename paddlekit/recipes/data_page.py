"""What `paddlekit check` found, as tables and as a page with drawn samples."""

import contextlib
from pathlib import Path
from typing import Any

import numpy as np

from paddlekit.datasets.checking import Checked
from paddlekit.datasets.folder_data import Entry, FolderData
from paddlekit.datasets.loading import plain_transforms
from paddlekit.datasets.pictures import draw_truth
from paddlekit.datasets.segmentation import first_path
from paddlekit.errors import DataError
from paddlekit.utils import logging
from paddlekit.viz.pages import Page

_SAMPLES, _MOST_PROBLEMS = 24, 2000


def tables(facts: dict[str, Any]) -> list[list[list[Any]]]:
    splits = facts["splits"]
    sizes = [
        [key.replace("_", " "), *facts[key].values()]
        for key in ("image_width", "image_height", "object_size")
        if facts.get(key)
    ]
    counts = [["images", *(split["images"] for split in splits.values())]]
    counts += [[name, *(s["classes"][name] for s in splits.values())] for name in facts["labels"]]
    found = [[["", *splits], *counts]] if splits else []
    return [*found, [["in pixels", "min", "median", "max"], *sizes]] if sizes else found


def _samples(found: FolderData) -> list[Entry]:
    """Each class in turn, so that the rare ones show too."""
    entries = sorted(found.entries, key=lambda entry: found.lot(entry[0], 0))
    seen: dict[Any, int] = {}
    turns = []
    for stratum in found.strata(entries):
        seen[stratum] = seen.get(stratum, 0) + 1
        turns.append(seen[stratum])
    return [entries[n] for n in np.argsort(turns, kind="stable")[:_SAMPLES]]


def save_data_page(checked: Checked, root: Path, path: Path) -> None:
    page, found, facts = Page(f"Dataset {root}"), checked.found, checked.facts
    if found:
        page.paragraph(f"{found.layout}, for the task {facts['task']}.")
    for rows in tables(facts):
        page.table(rows)
    page.heading(f"Problems: {len(checked.problems)}")
    if checked.problems:
        shown = checked.problems[:_MOST_PROBLEMS]
        page.table([["severity", "message"], *([p.severity, p.message] for p in shown)])
    if found:
        page.heading("Samples")
        for image, target in _samples(found):
            # A sample that can't be drawn is among the problems.
            with contextlib.suppress(DataError), logging.at_most(logging.ERROR):
                dataset: Any = found.dataset([(image, target)], plain_transforms(found.model_type))
                dataset = dataset.with_masks() if facts["task"] == "ins" else dataset
                label = f"{found.labels[target]}: " if facts["task"] == "cls" else ""
                page.picture(draw_truth(dataset, 0), label + first_path(image).name)
    page.save(path)
