"""Reads a dataset for work that goes on past a bad file, and names what it leaves out."""

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path

from paddlekit.data import problems
from paddlekit.data.context import ReadContext
from paddlekit.data.labels.folder_data import Entry, FolderData
from paddlekit.data.problems import facts_or_faults
from paddlekit.errors import DataError
from paddlekit.inference.pipeline import Pipeline, Query
from paddlekit.inference.result import Result
from paddlekit.inference.streaming import batches_of, results_or_errors
from paddlekit.io.imaging.images import DecodeOptions, ImageSource, check_image, own_path
from paddlekit.io.maps import geo
from paddlekit.preprocessing.base import Chain
from paddlekit.runtime import logging
from paddlekit.tasks.spec import TaskSpec
from paddlekit.workflows.reports.problem_groups import grouped

Skipped = list[dict[str, str]]  # each with its `file` and `reason`


@contextlib.contextmanager
def skipping_bad_files(root: Path, context: ReadContext) -> Iterator[Skipped]:
    """After the block, the list has each file that readers went past."""
    skipped = Skipped()
    try:
        with context.collecting(root) as findings:
            yield skipped
    finally:
        for group in grouped(list(findings.problems), findings.notices, ()):
            start = "Skipped: " if group.severity == problems.ERROR else ""
            say = logging.info if group.severity == problems.NOTE else logging.warning
            say(start + group.summary)
    errors = (problem for problem in findings.problems if problem.severity == problems.ERROR)
    skipped += [{"file": problem.file, "reason": problem.message} for problem in errors]


def has_sound_labels(found: FolderData, entry: Entry, task: TaskSpec, chain: Chain) -> bool:
    """Reads one image's labels as a model would, and reports any fault to the dataset's context."""
    with found.context.reading(own_path(entry[0])), logging.at_most(logging.WARNING):
        if task.data.checks_each_image:
            task.data.prepared(task.data.dataset(found, [entry], chain))
        return True
    return False


def with_sound_entries(found: FolderData, task: TaskSpec, reading: DecodeOptions) -> FolderData:
    """Leaves out entries whose image or labels are unusable. Call it in `skipping_bad_files`."""

    splits: dict[str, list[Entry]] = {}
    chain, images = task.transforms.plain(), [image for image, _ in found.entries]
    chain.upright = reading.upright
    shapes = facts_or_faults(lambda i: check_image(i, reading).shape, images, "Checking images")
    for split, part in found.splits.items():
        for entry in part:
            if isinstance(fault := next(shapes), DataError):
                with found.context.reading(own_path(entry[0])):
                    raise fault
            elif has_sound_labels(found, entry, task, chain):
                splits.setdefault(split, []).append(entry)
    if not splits:
        raise DataError(f"No image of {found.root} can be used. `paddlekit check` says why.")
    return dataclasses.replace(found, splits=splits)


def _has_no_data(image: ImageSource) -> bool:
    with geo.coverage_of(image) as coverage:
        return coverage is not None and coverage.is_empty()


def sound_results(
    pipeline: Pipeline, images: Sequence[ImageSource], title: str, skipped: Skipped
) -> Iterator[tuple[int, Result]]:
    """Yields each readable image's position and unselected result. Others join `skipped`."""
    query = Query(topk=2, score_threshold=0.0)
    with logging.progress_bar(len(images), title) as bar:
        for batch in batches_of(pipeline, range(len(images)), query, images.__getitem__):
            results = results_or_errors(pipeline, [images[index] for index in batch], query)
            for index, result in zip(batch, results, strict=True):
                if isinstance(result, Result) and not result and _has_no_data(images[index]):
                    result = DataError(f"{own_path(images[index])} has no data in any pixel.")
                if isinstance(result, DataError):
                    logging.warning(f"Skipped: {result}")
                    skipped.append({"file": str(own_path(images[index])), "reason": str(result)})
                else:
                    yield index, result
            bar.update(len(batch))
