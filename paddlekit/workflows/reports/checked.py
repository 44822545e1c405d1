"""Holds what `paddlekit.check` found, and prints it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from paddlekit.data.labels.folder_data import FolderData, LabelKind
from paddlekit.data.problems import ERROR, WARNING, Problem, Unused
from paddlekit.runtime.tables import table
from paddlekit.workflows.reports.problem_groups import ProblemGroup

_MOST_PRINTED = 40


@dataclass(repr=False)
class Checked:
    """A dataset's figures and problems. It prints as `paddlekit check` does."""

    root: Path
    found: FolderData | None
    """What was read, without the images that can't be used."""
    facts: dict[str, Any]
    """The task, format, labels, counts for each split, sizes, and what was not used."""
    problems: list[Problem]
    """Every problem, with the errors first."""
    groups: list[ProblemGroup]
    """The problems again, with those that differ only in their file grouped as one."""

    @property
    def errors(self) -> list[Problem]:
        """The problems that would stop training."""
        return [problem for problem in self.problems if problem.severity == ERROR]

    def verdict(self) -> str:
        errors = len(self.errors)
        warnings = sum(problem.severity == WARNING for problem in self.problems)
        counts = f"Errors: {errors}. Warnings: {warnings}."
        return f"Training would stop. {counts}" if errors else f"Training can start. {counts}"

    def _counts(self) -> list[list[object]]:
        """Tabulate each split's images by class, and its objects if an image can have several."""
        has_objects = self.found is not None and self.found.kind is LabelKind.OBJECTS
        columns = [["class", "(all)", *self.facts["labels"]]]
        for name, split in self.facts["splits"].items():
            start = "" if name == "all" else f"{name} "
            columns.append([f"{start}images", split["images"], *split["class_images"].values()])
            if has_objects:
                columns.append([f"{start}objects", split["objects"], *split["classes"].values()])
        return [list(row) for row in zip(*columns, strict=False)]

    def tables(self) -> list[list[list[object]]]:
        sizes = [
            [key.replace("_", " "), *self.facts[key].values()]
            for key in ("image_width", "image_height", "object_size")
            if self.facts.get(key)
        ]
        found = [self._counts()] if self.facts["splits"] else []
        return [*found, [["in pixels", "min", "median", "max"], *sizes]] if sizes else found

    def unused(self) -> list[str]:
        """A line on the files that were not used, if the folder could be read."""
        return [str(Unused(**self.facts["unused"]))] if "unused" in self.facts else []

    def lines(self) -> list[str]:
        lines = (
            [f"{self.facts['layout']}, for the task {self.facts['task']}", ""] if self.found else []
        )
        for rows in self.tables():
            lines += [*table(rows), ""]
        rows = [[g.severity, len(g.messages), g.summary] for g in self.groups[:_MOST_PRINTED]]
        lines += table([["severity", "times", "problem"], *rows]) if rows else []
        if more := len(self.groups[_MOST_PRINTED:]):
            lines.append(f"The page and --json have {more} more kinds of problem.")
        return [*lines, *self.unused(), self.verdict()]

    def __repr__(self) -> str:
        return "\n".join(self.lines())
