"""DeepLabCut: a CSV file with a row for each frame, under three or four rows of titles."""

import collections
import functools
import itertools
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import yaml

from paddlekit.data.context import ReadContext
from paddlekit.data.discovery.label_files import head
from paddlekit.data.discovery.search import Evidence, Format, Search
from paddlekit.data.evidence.placing import Written, annotate_all
from paddlekit.data.files.survey import Survey
from paddlekit.data.formats.deeplabcut_frames import CONFIG, FRAMES, UNIQUE, Frames
from paddlekit.data.formats.deeplabcut_writing import TABLE, deeplabcut_steps, write_deeplabcut
from paddlekit.data.formats.writing import Writer
from paddlekit.data.labels.annotations import Object, Repairs, object_at
from paddlekit.data.labels.folder_data import FolderData, LabelKind, with_boxes
from paddlekit.data.labels.keypoints import UNNAMED_CLASS, Keypoint, distinct_names
from paddlekit.data.labels.skeletons import with_skeletons
from paddlekit.data.tabular.tables import is_blank, numbered_rows
from paddlekit.errors import DataError
from paddlekit.io.text.markup import load_yaml
from paddlekit.structures.skeleton import Skeleton

_TITLES = "scorer", "individuals", "bodyparts", "coords"
_TITLE = re.compile(rf'(?im)^"?({"|".join(_TITLES)})"? *([,;\t|])')
_OF_A_MODEL = re.compile(r'(?im)^"?coords\b.*\blikelihood\b')
_HEAD_BYTES = 1 << 20  # the titles of many animals with many points are long
_MAX_BYTES = 1 << 30
_TABLE = "CollectedData"  # how the name of a table of labels starts
_COPIES = "training-datasets"  # where DeepLabCut joins the videos' tables, as they once were


class _Point(NamedTuple):
    """A body part of one individual, and the columns that hold it."""

    name: str
    x: int
    y: int
    flag: int | None  # Lightning Pose may add COCO's flag, as `visible`


def _start(path: Path) -> str:
    """Returns the start of a table if it has DeepLabCut's titles, and else nothing."""
    if not _TITLE.search(head(path)):
        return ""
    text = head(path, _HEAD_BYTES)
    titles = {match[1].lower() for match in _TITLE.finditer(text)}
    return text if {"bodyparts", "coords"} <= titles else ""


def _is_among_frames(table: Path) -> bool:
    return FRAMES in table.parts or table.with_name(FRAMES).is_dir()


def _untitled(path: Path) -> DataError:
    return DataError(
        f"{path} must start with the rows `scorer`, `individuals` if there are several, "
        "`bodyparts` and `coords`. Repair it, or save the labels again in DeepLabCut."
    )


def _individuals(
    titles: Mapping[str, list[str]], path: Path, repairs: Repairs
) -> dict[str, list[_Point]]:
    columns = collections.defaultdict[tuple[str, str], dict[str, list[int]]](dict)
    rows = (titles.get(title, ()) for title in ("individuals", "bodyparts", "coords"))
    for number, (who, part, axis) in enumerate(itertools.zip_longest(*rows, fillvalue="")):
        if axis.lower() in ("x", "y", "visible"):
            columns[who, part].setdefault(axis.lower(), []).append(number)
    found: dict[str, list[_Point]] = collections.defaultdict(list)
    for (who, part), own in columns.items():
        if not part or len(own.get("x", ())) != len(own.get("y", ())):
            raise DataError(
                f"{path}: the body part {part!r} needs a name, a column x and a column y. Repair "
                "the rows `bodyparts` and `coords`."
            )
        flags = itertools.chain(own.get("visible", ()), itertools.repeat(None))
        places = zip(own.get("x", ()), own.get("y", ()), flags, strict=False)
        found[who] += [_Point(part, *place) for place in places]
    if not any(found.values()):
        raise DataError(f"{path} has no columns x and y in its row `coords`. Export it again.")
    for who, points in found.items():
        names, repeated = distinct_names(point.name for point in points)
        if repeated:
            repairs.note("Numbered keypoints that have the same name", f"{path}, {repeated[0]!r}")
        found[who] = [p._replace(name=name) for p, name in zip(points, names, strict=True)]
    return found


def _number(cells: Sequence[str], column: int, place: str) -> float:
    cell = cells[column] if column < len(cells) else ""
    try:
        return math.nan if is_blank(cell) else float(cell.replace(",", "."))
    except ValueError:
        raise DataError(
            f"{place}: {cell!r:.50} is no number. Correct it, or leave the cell empty."
        ) from None


def _keypoints(cells: Sequence[str], points: Sequence[_Point], place: str) -> Iterator[Keypoint]:
    for name, *columns in points:
        x, y, flag = (2 if c is None else _number(cells, c, place) for c in columns)
        if math.isfinite(x + y) and flag:
            yield Keypoint(name, x, y, flag == 1)


def _class_of(individual: str, individuals: Mapping[str, object]) -> str:
    return UNIQUE if individual == UNIQUE and len(individuals) > 1 else UNNAMED_CLASS


def _read_table(
    frames: Frames, path: Path, names: dict[str, dict[str, None]], repairs: Repairs
) -> list[Written]:
    """Reads each row, and adds the table's body parts to the `names` of each class."""
    context = frames.survey.context
    text = context.text(path, _MAX_BYTES)
    first_title = _TITLE.search(text.replace("\r", "\n"))
    rows = numbered_rows(text, first_title[2] if first_title else ",", path)
    titles: dict[str, list[str]] = {}
    for _, cells in rows:
        if titles.keys() & _TITLES and cells[0].lower() not in _TITLES:
            raise _untitled(path)
        titles[cells[0].lower()] = cells
        if "coords" in titles:
            break
    if not titles.keys() >= {"bodyparts", "coords"}:
        raise _untitled(path)
    individuals = _individuals(titles, path, repairs)
    for who, points in individuals.items():
        names[_class_of(who, individuals)].update(dict.fromkeys(point.name for point in points))
    width = len(titles["coords"])
    start = next(n for n, cell in enumerate(titles["coords"]) if n and cell)
    written, missing = [], []
    for line, cells in rows:
        place, name = f"{path}, line {line}", "/".join(filter(None, cells[:start]))
        if titles.get(cells[0].lower()) == cells:  # tables that were joined
            continue
        with context.reading(path):
            if any(cells[width:]) or (len(cells) < width and any(cells[start:]) and cells[-1]):
                _refuse_width(cells, width, place)
            objects: list[Object] = [
                object_at(_class_of(who, individuals), own)
                for who, points in individuals.items()
                if (own := tuple(_keypoints(cells, points, place)))
            ]
            if image := frames.locate(path, name):
                written.append(Written(image, None, objects, place, path))
            elif objects:
                missing.append(f"{name[:200]!r} (line {line})")
    context.refuse_missing_images(path, frames.survey.root, missing, "rows")
    return written


def _refuse_width(cells: Sequence[str], width: int, place: str) -> None:
    raise DataError(
        f"{place} has {len(cells)} cells, and the titles have {width}. Give each body part an x "
        "and a y, and leave both empty where it is not labelled."
    )


def _config(context: ReadContext, root: Path, table: Path) -> dict[str, object]:
    """Reads the project's settings, which lie beside the folder of all frames."""
    projects = [folder.parent for folder in table.absolute().parents if folder.name == FRAMES]
    for path in (folder / CONFIG for folder in (*projects[:1], table.parent, root)):
        if path.is_file():
            try:
                content = load_yaml(context.text(path), yaml.BaseLoader)
            except (yaml.YAMLError, ValueError):
                context.notice("Taking no skeleton from a file that can't be parsed", [path])
                return {}
            return content if isinstance(content, dict) else {}
    return {}


def _skeleton(names: Sequence[str], lines: object) -> Skeleton:
    """A new project's settings join points such as `bodypart1`, which no table has."""
    chains = [line for line in lines if isinstance(line, list)] if isinstance(lines, list) else []
    edges = (edge for chain in chains for edge in itertools.pairwise(map(str, chain)))
    return Skeleton(tuple(names), tuple(edge for edge in edges if set(edge) <= set(names)))


def _current(survey: Survey, tables: list[Path], scorer: object) -> list[Path]:
    """Leaves out the joined copies, and other people's tables beside the project's scorer's."""
    own = [path for path in tables if _COPIES not in path.relative_to(survey.root).parts] or tables
    scored = {path.parent: path for path in own if path.stem == f"{_TABLE}_{scorer}"}
    others = [path for path in own if scored.get(path.parent, path) != path]
    others = [path for path in others if path.parent.parent.name == FRAMES]
    survey.context.notice(f"Not using tables of other scorers than {CONFIG}'s", others)
    return [path for path in own if path not in others]


def from_deeplabcut(survey: Survey, tables: list[Path]) -> FolderData:
    context, frames, repairs = survey.context, Frames(survey), Repairs()
    config = _config(context, survey.root, tables[0])
    names, written = collections.defaultdict[str, dict[str, None]](dict), []
    for path in _current(survey, tables, config.get("scorer")):
        with context.reading(path):
            written += _read_table(frames, path, names, repairs)
    repairs.report(context)
    # A frame without a point is one that nobody has got to, and may well show an animal.
    read = annotate_all(context, [one for one in written if one.objects])
    read = [(one, annotation) for one, annotation in read if annotation.objects]
    bare = {one.image for one in written} - {one.image for one, _ in read}
    context.notice("Not using frames in which no point is labelled", sorted(bare))
    used = {item.name for _, annotation in read for item in annotation.objects}
    if not used:
        raise DataError(f"{tables[0]} labels no point in any frame. Label some, and save again.")
    splits = frames.into_splits([(one.image, annotation) for one, annotation in read], bare)
    found = with_boxes(context, survey.root, "DeepLabCut", sorted(used), splits)
    lines = config.get("skeleton")
    return with_skeletons(found, {name: _skeleton([*own], lines) for name, own in names.items()})


def _refuse_without_labels(survey: Survey, binary: list[Path], predicted: list[Path]) -> FolderData:
    if binary:
        raise DataError(
            f"{binary[0]} has no CSV file beside it, and only that is read. Save the labels again "
            f"in DeepLabCut, or run `pandas.read_hdf({binary[0].name!r})"
            f".to_csv({binary[0].with_suffix('.csv').name!r})` in its folder."
        )
    raise DataError(
        f"{predicted[0]} has likelihoods, so it holds a model's predictions and no labels. Put "
        f"DeepLabCut's CollectedData CSV files in {survey.root}."
    )


class DeepLabCut(Format):
    name = "deeplabcut"
    writer = Writer(
        (LabelKind.OBJECTS,),
        write_deeplabcut,
        TABLE,
        holds_outlines=False,
        steps=deeplabcut_steps,
        skeleton_fields=["names", "edges"],
        needs_keypoints=True,
    )
    has_shapes = declares_classes = True

    def evidence(self, search: Search) -> Evidence | None:
        survey = search.survey
        starts = {
            path: text
            for path in survey.files(".csv", ".tsv")
            # A damaged table must not leave the videos' folders to be taken for classes.
            if (text := _start(path)) or (path.stem.startswith(_TABLE) and _is_among_frames(path))
        }
        predicted = [path for path, text in starts.items() if _OF_A_MODEL.search(text)]
        tables = [path for path in starts if path not in predicted]
        folders = {path.parent for path in tables}
        binary = [
            path
            for path in survey.files(".h5")
            if path.stem.startswith(_TABLE)
            and path.parent not in folders
            and not (tables and _COPIES in path.parts)
        ]
        if binary or (predicted and not tables):
            return Evidence(functools.partial(_refuse_without_labels, survey, binary, predicted))
        return Evidence(lambda: self._read(survey, tables, predicted), tables) if tables else None

    def _read(self, survey: Survey, tables: list[Path], predicted: list[Path]) -> FolderData:
        survey.context.note("Not using a model's predictions, which have likelihoods", predicted)
        return from_deeplabcut(survey, tables)
