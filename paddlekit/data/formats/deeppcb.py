"""DeepPCB: pairs of images, and a text file for each with `x1 y1 x2 y2 class` in pixels."""

import collections
import contextlib
import re
from pathlib import Path

from paddlekit.data.discovery.search import Evidence, Format, Search
from paddlekit.data.evidence.placing import Written, annotate_all
from paddlekit.data.files import roles
from paddlekit.data.files.pairing import split_of
from paddlekit.data.files.survey import Survey, name_unlisted
from paddlekit.data.labels.annotations import Object
from paddlekit.data.labels.folder_data import FolderData, LabelKind, listed_labels, with_boxes
from paddlekit.data.pairs.survey import PairedSurvey
from paddlekit.data.tabular.lists import folded
from paddlekit.errors import DataError

_DEFECTS = ["open", "short", "mousebite", "spur", "copper", "pin-hole"]
_ROW = re.compile(r"[\s,;]+".join([r"(\d{1,7})(?:\.0+)?"] * 5) + "[,;]*")
_TRAIN_LIST, _SAMPLED = "trainval.txt", 50


def _row(line: str) -> tuple[tuple[float, ...], int] | None:
    """Returns a box and its class, which counts from 1."""
    if not (match := _ROW.fullmatch(line)):
        return None
    x1, y1, x2, y2, number = map(int, match.groups())
    return ((x1, y1, x2, y2), number) if x1 < x2 and y1 < y2 and number > 0 else None


def _label_files(survey: Survey) -> list[Path]:
    files = [path for path in survey.files(".txt") if survey.images_named(path.stem)]
    lines = list[str]()
    for path in roles.sample(files, _SAMPLED):
        with contextlib.suppress(DataError):
            lines += [line for _, line in survey.context.lines(path)]
    # With the class first, as YOLO has it, the same numbers would seldom be in this order.
    return files if 10 * sum(bool(_row(line)) for line in lines) > 9 * len(lines) else []


def _objects(survey: Survey, source: Path, labels: list[str] | None) -> list[Object]:
    objects = []
    for number, line in survey.context.lines(source):
        if not (row := _row(line)) or (labels and row[1] > len(labels)):
            last = f" to {len(labels)}" if labels else ""
            raise DataError(
                f"{source}, line {number}: expected `x1 y1 x2 y2` in pixels and a class from "
                f"1{last}, not {line[:200]!r}."
            )
        objects.append(Object(labels[row[1] - 1] if labels else str(row[1]), row[0]))
    return objects


def _listed_splits(survey: Survey) -> tuple[dict[str, Path], dict[Path, str]]:
    """Each line of a list ends in a label file or an image. `trainval.txt` is for training."""
    both = survey.root / _TRAIN_LIST
    lists = {**({"train": both} if both.is_file() else {}), **survey.lists}
    splits = {}
    for split, path in lists.items() if survey.context.follows_lists else ():
        for number, line in survey.context.lines(path):
            written = line if line.lower().count(".txt") != 1 else line.split()[-1]
            if image := survey.image_of(survey.root / written.strip('"').replace("\\", "/")):
                splits[image] = split
            else:
                message = f"{path}, line {number}: {line!r:.200} names no pair. Remove the line."
                survey.context.refuse(path, message)
    return lists if splits else {}, splits


def _from_deeppcb(survey: Survey, files: list[Path]) -> FolderData:
    context, written = survey.context, []
    is_published = all(folded(path.parent.name).endswith("_not") for path in files)
    labels = listed_labels(context, survey.root) or (_DEFECTS if is_published else None)
    for image, source in survey.pair(files, "label"):
        with context.reading(source):
            written.append(Written(image, None, _objects(survey, source, labels), source, source))
    lists, listed = _listed_splits(survey)
    splits, unlisted = collections.defaultdict(list), []
    for one, annotation in annotate_all(context, written):
        split = listed.get(one.image) if lists else split_of(survey.root, one.source) or "train"
        if split:
            splits[split].append((one.image, annotation))
        else:
            unlisted.append(one.image)
    name_unlisted(context, unlisted, lists)
    used = {item.name for one in written for item in one.objects}
    return with_boxes(
        context, survey.root, "DeepPCB", labels or sorted(used, key=int), dict(splits)
    )


class DeepPcb(Format):
    """It is tried before YOLO, whose reader would take these files for its own and refuse them."""

    name = "deeppcb"
    is_per_image = counts_by_ids = declares_classes = True

    def evidence(self, search: Search) -> Evidence | None:
        survey = search.survey
        is_likely = isinstance(survey, PairedSurvey) and search.kind is not LabelKind.CLASS
        files = _label_files(survey) if is_likely or self.is_asked(search) else []
        used = [*files, survey.root / _TRAIN_LIST]
        return Evidence(lambda: _from_deeppcb(survey, files), used) if files else None
