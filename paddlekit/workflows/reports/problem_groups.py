"""Groups the problems that differ only in their file, with paths relative to the dataset."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from paddlekit.data.problems import Notice, Problem
from paddlekit.runtime import checks

_FILES_NAMED = 3


class ProblemGroup(NamedTuple):
    severity: str
    summary: str
    messages: list[str]  # each problem's own


def _without_roots(text: str, roots: Iterable[Path]) -> str:
    for root in roots:
        text = re.sub(rf"(?<![^\s(\"']){re.escape(os.path.join(root, ''))}", "", text)  # noqa: PTH118
    return text


def _kind(problem: Problem) -> str:
    """Return a problem's message without the file names and numbers that are particular to it."""
    return re.sub(r"\S*[/\\]\S*|\S+\.\w{2,4}\b|\d+", "", problem.message.replace(problem.file, ""))


def grouped(
    problems: Sequence[Problem], notices: Mapping[Problem, Notice], roots: Sequence[Path]
) -> list[ProblemGroup]:
    """Group the problems, in the order of each group's first one."""
    alike: dict[tuple[str, ...], list[Problem]] = {}
    for problem in problems:
        kind = notices[problem].action if problem in notices else _kind(problem)
        alike.setdefault((problem.severity, kind), []).append(problem)
    groups = []
    for first, *rest in alike.values():
        summary = first.message
        if rest and first in notices:
            places = checks.first_few((notices[p].place for p in (first, *rest)), _FILES_NAMED)
            summary = f"{notices[first].action}: {places}. {notices[first].advice}".strip()
        elif files := [f for f in dict.fromkeys(p.file for p in rest) if f != first.file]:
            summary += f" Likewise {checks.first_few(files, _FILES_NAMED)}."
        elif rest:
            summary += f" And {len(rest)} more like it."
        messages = [_without_roots(problem.message, roots) for problem in (first, *rest)]
        groups.append(ProblemGroup(first.severity, _without_roots(summary, roots), messages))
    return groups
