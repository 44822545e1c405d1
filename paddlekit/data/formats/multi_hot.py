"""PaddleClas's lists for multi-label classification: an image, a tab, and 0 or 1 for each class."""

import re
from collections.abc import Collection, Sequence
from pathlib import Path

from paddlekit.data.discovery.search import Evidence, Format, Search
from paddlekit.data.evidence.class_names import settle_heading
from paddlekit.data.files.pairing import split_of
from paddlekit.data.files.survey import Survey
from paddlekit.data.labels.folder_data import Entry, FolderData, LabelKind, by_split
from paddlekit.data.tabular.lists import find_listed_file, read_labels
from paddlekit.errors import DataError
from paddlekit.runtime import logging

_LINE = re.compile(r"(?P<image>.+?\.\w+[\"']?)\s+(?P<marks>[01](\s*,\s*[01])+),?")
_LABEL_FILE = re.compile(r"(.*[-_])?(labels?|label_list|classes)")


def _multi_hot_lists(survey: Survey) -> list[Path]:
    found = []
    for path in (path for path in survey.files(".txt") if path.parent == survey.root):
        if split_of(survey.root, path, with_name=True) or "list" in path.stem.lower():
            found += [path for _, line in survey.context.lines(path)[:1] if _LINE.fullmatch(line)]
    return found


def _labels(survey: Survey, lists: Collection[Path], count: int) -> list[str]:
    """Reads the classes from a file like labels.txt, whose lines may start with an id."""
    for path in (p for p in survey.files(".txt") if p.parent == survey.root and p not in lists):
        if _LABEL_FILE.fullmatch(path.stem.lower()):
            names = read_labels(survey.context, path)
            if len(names) == count + 1:
                names = settle_heading(survey.context, names, range(count), path)
            if len(names) != count:
                raise DataError(
                    f"{path} has {len(names)} classes, and the lists have {count}. Make them agree."
                )
            parts = [name.split(maxsplit=1) for name in names]
            is_numbered = all(len(p) == 2 and p[0] == str(n) for n, p in enumerate(parts))
            return [name for _, name in parts] if is_numbered else names
    logging.warning(f"{survey.root} has no labels.txt, so its classes are named by number.")
    return [str(number) for number in range(count)]


def _read_list(survey: Survey, path: Path, count: int) -> list[Entry]:
    entries, missing = [], []
    for number, line in survey.context.lines(path):
        match = _LINE.fullmatch(line)
        if not match or len(marks := match["marks"].split(",")) != count:
            raise DataError(
                f"{path}, line {number}: expected an image and {count} values of 0 or 1 with "
                f"commas between, but found {line[:200]!r}."
            )
        written = match["image"].strip("\"'")
        if image := find_listed_file(survey.root, written) or survey.locate(path, written):
            entries.append((image, tuple(n for n, mark in enumerate(marks) if int(mark))))
        else:
            missing.append(f"{written} (line {number})")
    survey.context.refuse_missing_images(path, survey.root, missing)
    return entries


def _from_multi_hot(survey: Survey, lists: Sequence[Path]) -> FolderData:
    first = _LINE.fullmatch(survey.context.lines(lists[0])[0][1])
    assert first is not None
    labels = _labels(survey, lists, first["marks"].count(",") + 1)
    names = {path: split_of(survey.root, path, with_name=True) for path in lists}
    if any(names.values()):  # the whole set's list may lie beside its splits
        unused = [path for path, name in names.items() if not name]
        survey.context.notice("Not using lists that are not named after a split", unused)
        names = {path: name for path, name in names.items() if name}
    chosen = by_split({path: name or "train" for path, name in names.items()})
    splits = {split: _read_list(survey, path, len(labels)) for split, path in chosen.items()}
    layout = "PaddleClas's multi-hot lists"
    return FolderData(survey.context, survey.root, layout, LabelKind.TAGS, labels, splits)


def multi_hot_line(name: str, tags: Collection[int], count: int) -> str:
    return f"{name}\t{','.join(str(int(number in tags)) for number in range(count))}"


class MultiHot(Format):
    name = "lists"

    def evidence(self, search: Search) -> Evidence | None:
        lists = _multi_hot_lists(search.survey) if search.accepts_classes else []
        return Evidence(lambda: _from_multi_hot(search.survey, lists), lists) if lists else None
