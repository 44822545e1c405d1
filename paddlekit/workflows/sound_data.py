"""Reads a dataset for work that goes on past a bad file, and names what it leaves out."""

import contextlib
import dataclasses
from collections.abc import Iterator
from pathlib import Path

from paddlekit.core.images import ImageSource, Reading, check_image, first_path
from paddlekit.data import problems
from paddlekit.data.folder_data import Entry, FolderData
from paddlekit.errors import DataError
from paddlekit.tasks.spec import TaskSpec
from paddlekit.utils import cpu, logging
from paddlekit.utils.threads import prefetch
from paddlekit.workflows.reports.problem_groups import grouped


@contextlib.contextmanager
def skipping_bad_files(root: Path) -> Iterator[list[dict[str, str]]]:
    """After the block, the list has the `file` and `reason` of each that readers went past."""
    skipped: list[dict[str, str]] = []
    try:
        with problems.collected(root) as findings:
            yield skipped
    finally:
        for group in grouped(list(findings.problems), findings.notices, ()):
            start = "Skipped: " if group.severity == problems.ERROR else ""
            logging.warning(start + group.summary)
    errors = (problem for problem in findings.problems if problem.severity == problems.ERROR)
    skipped += [{"file": problem.file, "reason": problem.message} for problem in errors]


def with_sound_entries(found: FolderData, task: TaskSpec, reading: Reading) -> FolderData:
    """Without those whose image or labels can't be used. Call it within `skipping_bad_files`."""

    def fault_of(image: ImageSource) -> DataError | None:
        try:
            check_image(image, reading)
        except DataError as error:
            return error
        return None

    def is_sound(entry: Entry, fault: DataError | None) -> bool:
        with problems.reading(first_path(entry[0])), logging.at_most(logging.WARNING):
            if fault:
                raise fault
            if task.data.checks_each_image:
                task.data.prepared(task.data.dataset(found, [entry], chain))
            return True
        return False

    splits: dict[str, list[Entry]] = {}
    workers, chain = cpu.usable_cores(), task.transforms.plain()
    chain.upright = reading.upright
    with logging.progress_bar(len(found.entries), "Checking images") as bar:
        for split, part in found.splits.items():
            faults = prefetch(fault_of, [image for image, _ in part], workers, 4 * workers)
            for entry, fault in zip(part, faults, strict=True):
                if is_sound(entry, fault):
                    splits.setdefault(split, []).append(entry)
                bar.update()
    if not splits:
        raise DataError(f"No image of {found.root} can be used. `paddlekit check` says why.")
    return dataclasses.replace(found, splits=splits)
