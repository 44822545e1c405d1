"""DOTA: a text file for each image, with four corners in pixels and a class on each line."""

import contextlib
import itertools
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from paddlekit.data.discovery.search import Evidence, Format, Search
from paddlekit.data.evidence.placing import Written, dataset_of
from paddlekit.data.files.survey import Survey
from paddlekit.data.formats import shapes
from paddlekit.data.formats.writing import Item, Writer, lines, put, shapes_of
from paddlekit.data.labels.annotations import Object, Repairs, box_outline, check_classes, names_of
from paddlekit.data.labels.folder_data import (
    FolderData,
    LabelKind,
    listed_labels,
)
from paddlekit.data.labels.rasterize import IGNORED
from paddlekit.errors import DataError
from paddlekit.io.files import by_folder
from paddlekit.runtime import checks
from paddlekit.structures import rotated

_LINE = re.compile(
    r"(?P<corners>(?:[-+]?\d+(?:[.,]\d*)?(?:[eE][-+]?\d+)?\s+){8})"
    r"(?P<name>\S+(?:\s+\S+)*?)(?:\s+(?P<difficult>[012]))?"
)
_HEADER = re.compile(r"(?i)#|(imagesource|gsd|acquisition dates?)\s*:")
_LONGEST_LINE = 1000
_SAMPLED = 200


def _is_object(line: str) -> bool:
    """With a number for a class, nothing would tell it from one of YOLO's polygons."""
    match = _LINE.fullmatch(line[:_LONGEST_LINE])
    return bool(match and re.search(r"[^\d\s.,eE+-]", match["name"]))


def label_files(survey: Survey) -> list[Path]:
    """Lists the label files, if the text files with the images' names look like DOTA's."""
    files = [path for path in survey.files(".txt") if path not in survey.lists.values()]
    paired = [path for path in files if survey.images_named(path.stem)]
    filled = (path for path in paired if path.is_file() and path.stat().st_size)
    for path in itertools.islice(filled, _SAMPLED):
        with contextlib.suppress(DataError):
            if any(_is_object(line) for _, line in survey.context.lines(path)[:5]):
                homes = by_folder(paired)
                lists = ("classes.txt", "labels.txt", "label_list.txt")
                return [p for p in files if p.parent in homes and p.name.lower() not in lists]
    return []


def _object(line: str, place: str) -> Object:
    if len(line) > _LONGEST_LINE or not (match := _LINE.fullmatch(line)) or not _is_object(line):
        raise DataError(
            f"{place}: expected four corners as `x y`, a class's name and perhaps 0 or 1 for "
            f"difficult, not {line[:200]!r}."
        )
    corners = [float(number) for number in match["corners"].replace(",", ".").split()]
    if max(corners) <= 1 and any(number % 1 for number in corners):
        raise DataError(f"{place}: write the corners in pixels, not in shares of the image's size.")
    item = shapes.polygon(match["name"], corners)
    return item._replace(difficult=match["difficult"] in ("1", "2"))


def _from_dota(survey: Survey, files: list[Path]) -> FolderData:
    labels, written = listed_labels(survey.context, survey.root), []
    pairs = survey.pair(files, "label")
    survey.context.notice(
        "Not using images without a label file",
        survey.others_beside(image for image, _ in pairs),
        "To train on one as background, give it an empty file.",
    )
    for image, source in pairs:
        with survey.context.reading(source, "DOTA"):
            rows = [
                (n, line) for n, line in survey.context.lines(source) if not _HEADER.match(line)
            ]
            objects = [_object(line, f"{source}, line {number}") for number, line in rows]
            if labels:
                check_classes(names_of(objects), labels, source, survey.context.unlisted)
            written.append(Written(image, None, objects, source, source))
    return dataset_of(survey, "DOTA", written, labels)


def dota_lines(objects: Sequence[Object], corners: Sequence[np.ndarray]) -> bytes:
    rows = (
        [*(f"{value:.2f}" for value in points.ravel()), item.name, str(int(item.difficult))]
        for item, points in zip(objects, corners, strict=True)
    )
    return lines([" ".join(row) for row in rows])


def write_dota(found: FolderData, items: list[Item], folder: Path, losses: Repairs) -> None:
    if numbers := [name for name in found.labels if not _is_object(f"{'0 ' * 8}{name}")]:
        raise DataError(
            f"DOTA can't tell the classes {checks.first_few(numbers)} from numbers. Rename them."
        )
    if any(" " in name for name in found.labels):
        losses.note("Other programs may not read DOTA's class names with spaces", found.root)
    for item in items:
        objects, corners = [], []
        for shape in shapes_of(found, item, losses, joined=True):
            points = shape.rings[0] if shape.rings else np.reshape(box_outline(shape.box), (4, 2))
            if len(points) != 4:
                losses.note("DOTA has four corners, so outlines become rectangles", item.image)
                points = rotated.least_rectangle(points)
            if shape.name == IGNORED:
                losses.note("DOTA has no ignored regions, so those are left out", item.image)
                continue
            objects.append(Object(shape.name, shape.box, difficult=shape.difficult))
            corners.append(points)
        home = folder / (item.split or "")
        put(home / "images" / item.name, item.image)
        put(home / "labelTxt" / f"{item.name.stem}.txt", dota_lines(objects, corners))
    put(folder / "labels.txt", lines(found.labels))


class Dota(Format):
    name = "dota"
    writer = Writer((LabelKind.OBJECTS,), write_dota, ignores_crowds=True)
    has_shapes = is_per_image = True

    def evidence(self, search: Search) -> Evidence | None:
        files = label_files(search.survey)
        return Evidence(lambda: _from_dota(search.survey, files), files) if files else None
