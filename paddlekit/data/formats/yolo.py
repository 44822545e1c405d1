"""YOLO: a text file for each image, with a box or a polygon on each line, in shares of its size."""

import math
import re
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from paddlekit.core.images import size_and_orientation
from paddlekit.core.outlines import outline
from paddlekit.data import problems
from paddlekit.data.annotations import Annotation, Object, Repairs, Size, annotate
from paddlekit.data.folder_data import SPLIT_NAMES, Entry, FolderData, with_boxes
from paddlekit.data.formats.writing import Item, lines, mask_runs, plain_polygons, put
from paddlekit.data.lists import clean_label, folded, read_labels
from paddlekit.data.survey import Survey
from paddlekit.errors import DataError
from paddlekit.utils import logging
from paddlekit.utils.markup import load_yaml
from paddlekit.utils.text import numbered_lines, read_text

MAX_YAML_BYTES = 16 << 20
MAX_UNNAMED_CLASSES = 10_000

_CLASS_LISTS = ("classes.txt", "labels.txt", "label_list.txt", "_darknet.labels")
_LINE = re.compile(r"\d+(\.0*)?([\s,]+[-+.\deE]+){4,}")
_FARTHEST = 1.5  # image sizes; tools let a shape hang over the edge
_SAMPLED = 200


def label_files(survey: Survey) -> list[Path]:
    """Empty unless the text files with the images' names look like YOLO's."""
    files = [path for path in survey.files(".txt") if path.name.lower() not in _CLASS_LISTS]
    files = [path for path in files if path not in survey.lists.values()]
    paired = [path for path in files if survey.images_named(path.stem)]
    homes = {path.parent for path in paired}
    for path in [path for path in paired if path.is_file() and path.stat().st_size][:_SAMPLED]:
        try:
            if any(_LINE.fullmatch(line[:200].rstrip(" ,")) for _, line in numbered_lines(path)):
                return [path for path in files if path.parent in homes]
        except DataError:
            continue
    return []


def _settings(survey: Survey) -> tuple[Path | None, dict[str, Any]]:
    found = {}
    for path in survey.files(".yaml", ".yml"):
        text = read_text(path, MAX_YAML_BYTES)
        if re.search(r"(?im)(^|[\r{,])[ \t]*[\"']?names[\"']?[ \t]*:", text):
            try:
                # Every value stays text, so classes such as `no` and `010` keep their names.
                content = load_yaml(text, yaml.BaseLoader)
                found[path] = {key.lower(): value for key, value in content.items()}
            except (yaml.YAMLError, ValueError, AttributeError) as error:
                reason = " ".join(str(error).split())
                raise DataError(f"{path} is not valid YAML: {reason}. Repair it.") from error
    usual = [path for path in found if path.stem.lower() in ("data", "dataset")]
    if not found:
        return None, {}
    chosen, *others = sorted(usual or found, key=lambda path: len(path.parts))
    if others and len(others[0].parts) == len(chosen.parts):
        raise DataError(f"{chosen} and {others[0]} both describe the data. Move one of them away.")
    return chosen, found[chosen]


def _names(path: Path, settings: dict[str, Any]) -> list[str]:
    names = settings.get("names")
    if isinstance(names, dict):
        names = [names.get(str(number)) for number in range(len(names))]
    if not names or not isinstance(names, list) or not all(n and isinstance(n, str) for n in names):
        raise DataError(f"{path}: names must list the classes, or number them from 0 without gaps.")
    if settings.get("nc", str(len(names))) != str(len(names)):
        raise DataError(f"{path}: nc is not {len(names)}, the count of its names. Correct one.")
    return [clean_label(name.strip()) for name in names]


def _class_list(survey: Survey) -> list[str] | None:
    files = survey.files(".txt", ".names", ".labels")
    found = {
        tuple(read_labels(path)): path
        for path in files
        if path.name.lower() in _CLASS_LISTS or path.suffix.lower() == ".names"
    }
    longest = max(found, key=len, default=None)
    for names, path in found.items():  # labelImg's list grows as classes are met
        if longest and names != longest[: len(names)]:
            raise DataError(f"{path} and {found[longest]} list other classes. Make them agree.")
    return list(longest) if longest else None


def _object(line: str, size: Size, labels: list[str] | None, is_pose: bool, place: str) -> Object:
    try:
        number, *values = map(float, re.split(r"[\s,]+", line))
    except ValueError:
        number, values = math.nan, []
    values = values[:4] if is_pose else values
    if len(values) < 4 or len(values) % 2 or not number.is_integer() or number < 0:
        raise DataError(
            f"{place}: expected a class id and then `x y width height` or a polygon's points, "
            f"not {line[:200]!r}."
        )
    if not all(abs(value) <= _FARTHEST for value in values):
        raise DataError(f"{place}: write shares of the image's size, from 0 to 1, not pixels.")
    if number >= (count := len(labels) if labels else MAX_UNNAMED_CLASSES):
        raise DataError(f"{place}: class id {number:g} is past the last, {count - 1}. Name it.")
    name = labels[int(number)] if labels else str(int(number))
    points = [value * size[n % 2] for n, value in enumerate(values)]
    if len(points) == 4:
        x, y, width, height = points
        return Object(name, (x - width / 2, y - height / 2, x + width / 2, y + height / 2))
    xs, ys = points[::2], points[1::2]
    return Object(name, (min(xs), min(ys), max(xs), max(ys)), segmentation=[points])


def _meant(survey: Survey, source: Path, written: str, images: list[Path]) -> list[Path]:
    """The images in a folder or list that data.yaml names, often by another machine's path."""
    parts = [folded(p) for p in re.split(r"[\\/]", written) if p not in ("", ".", "..")][-64:]
    lists = survey.files(".txt") if written.lower().endswith(".txt") else []
    below = {p: f"/{folded(p.relative_to(survey.root).as_posix())}/" for p in lists or images}
    for start in range(len(parts) or 1):
        tail = "/".join(["", *parts[start:], ""])
        found = [path for path, text in below.items() if text.startswith(tail)]
        found = found or [path for path, text in below.items() if tail in text]
        if found and not lists:
            return found
        if found:
            listed = {line: survey.locate(found[0], line) for _, line in numbered_lines(found[0])}
            if missing := [line for line, image in listed.items() if image is None]:
                summary = f"{found[0]} names {missing[0]}, which can't be found. Restore it."
                problems.refuse_missing(summary, found[0], missing)
            return [image for image in listed.values() if image]
    problems.notice(f"Not using {written!r}, where there are no images", [source])
    return []


def _stated_splits(survey: Survey, path: Path, settings: dict[str, Any]) -> dict[str, list[Path]]:
    splits = {}
    for key in sorted(settings.keys() & SPLIT_NAMES.keys()):
        places = settings[key] if isinstance(settings[key], list) else [settings[key]]
        texts = [place for place in places if place not in ("", "null", "~")]
        if not all(isinstance(place, str) for place in texts):
            raise DataError(f"{path}: {key} must be a folder, a list file, or a list of those.")
        if found := [i for place in texts for i in _meant(survey, path, place, survey.images)]:
            splits[SPLIT_NAMES[key]] = list(dict.fromkeys(found))
    if "val" in splits and set(splits["val"]) == set(splits.get("train", ())):
        logging.warning(f"{path} validates on its training images, so some are held out instead.")
        del splits["val"]
    return splits if "train" in splits else {}


def from_yolo(survey: Survey, files: list[Path]) -> FolderData:
    path, settings = _settings(survey)
    labels = _names(path, settings) if path else _class_list(survey)
    texts: dict[Path, Path] = {}
    for image, text in survey.pair(files, "label"):
        if texts.setdefault(image, text) != text:
            raise DataError(f"{image} is labelled twice, in {texts[image]} and {text}. Keep one.")
    has_own_lists = any(p.stem.lower().endswith("_list") for p in survey.lists.values())
    stated = _stated_splits(survey, path, settings) if path and not has_own_lists else {}
    wanted = [i for part in stated.values() for i in part] or [*texts, *survey.others_beside(texts)]
    problems.notice("Not using images in no split", sorted(texts.keys() - set(wanted)))
    problems.notice(
        "Images without a label file are background", [i for i in wanted if i not in texts]
    )
    read: dict[Path, Annotation] = {}
    repairs, is_pose = Repairs(), "kpt_shape" in settings
    for image in sorted(set(wanted)):
        with problems.reading(source := texts.get(image, image)):
            size = size_and_orientation(image)[0]
            lines = numbered_lines(source) if image in texts else []
            objects = [
                _object(line, size, labels, is_pose, f"{source}, line {number}")
                for number, line in lines
                if not line.startswith("#")
            ]
            read[image] = annotate(image, None, objects, source, repairs, source=source)
    repairs.report()
    if labels is None:
        logging.warning(f"{survey.root} has no data.yaml or classes.txt, so classes go by number.")
        last = max((int(o.name) for found in read.values() for o in found.objects), default=-1)
        labels = [str(number) for number in range(last + 1)]
    splits: dict[str, list[Entry]] = {
        split: [(image, read[image]) for image in part if image in read]
        for split, part in stated.items()
    } or survey.into_splits(list(read.items()), [texts.get(image, image) for image in read])
    return with_boxes(survey.root, "YOLO", labels, splits)


def _written_numbers(one: Object, item: Item, losses: Repairs) -> np.ndarray:
    size, rings = np.array(item.target.size), plain_polygons(one, item.target)
    if runs := mask_runs(one, item, losses) if one.segmentation else None:
        points = np.reshape(rings[0], (-1, 2)) if rings and len(rings) == 1 else None
        is_inside = points is not None and (points >= 0).all() and (points <= size).all()
        return ((points if is_inside else outline(runs.patch())) / size).ravel()
    low, high = np.reshape(one.box, (2, 2)) / size
    return np.concatenate([(low + high) / 2, high - low])


def write_yolo(found: FolderData, items: list[Item], folder: Path, losses: Repairs) -> None:
    settings: dict[str, Any] = {}
    for item in items:
        rows, split = [], item.split or ""
        for one in item.target.objects:
            if one.crowd:
                losses.note("YOLO has no crowds, so those are left out", item.image)
                continue
            if one.difficult:
                losses.note("YOLO can't mark objects as difficult", item.image)
            values = (f"{value:.8f}" for value in _written_numbers(one, item, losses))
            rows.append(" ".join([str(found.labels.index(one.name)), *values]))
        put(folder / "images" / split / item.name, item.image)
        put(folder / "labels" / split / f"{item.name.stem}.txt", lines(rows))
        settings[split or "train"] = f"images/{split}".rstrip("/")
    settings["names"] = dict(enumerate(found.labels))
    put(folder / "data.yaml", yaml.safe_dump(settings, allow_unicode=True, sort_keys=False))
