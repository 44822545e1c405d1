"""What `paddlekit.check` found."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from paddlekit.data.folder_data import FolderData
from paddlekit.data.problems import ERROR, Problem, Unused
from paddlekit.utils.tables import table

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
    """The errors first."""

    @property
    def errors(self) -> list[Problem]:
        """The problems that would stop training."""
        return [problem for problem in self.problems if problem.severity == ERROR]

    def tables(self) -> list[list[list[Any]]]:
        facts, splits = self.facts, self.facts["splits"]
        sizes = [
            [key.replace("_", " "), *facts[key].values()]
            for key in ("image_width", "image_height", "object_size")
            if facts.get(key)
        ]
        counts = [["images", *(split["images"] for split in splits.values())]]
        counts += [
            [name, *(s["classes"][name] for s in splits.values())] for name in facts["labels"]
        ]
        found = [[["", *splits], *counts]] if splits else []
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
        lines += table([[f"{p.severity}:", p.message] for p in self.problems[:_MOST_PRINTED]])
        errors = len(self.errors)
        return [
            *lines,
            *self.unused(),
            f"Errors: {errors}. Warnings: {len(self.problems) - errors}.",
        ]

    def __repr__(self) -> str:
        return "\n".join(self.lines())
