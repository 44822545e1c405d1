"""YOLO: a text file for each image, with a box or a polygon on each line, in shares of its size."""

import collections
import dataclasses
import itertools
import math
import re
from pathlib import Path
from urllib.parse import unquote

import numpy as np

from paddlekit.data.context import ReadContext
from paddlekit.data.discovery.search import Evidence, Format, Search
from paddlekit.data.evidence.class_names import settle_heading
from paddlekit.data.evidence.unlabelled import unlabelled_images
from paddlekit.data.files.survey import Survey
from paddlekit.data.formats import yolo_pose
from paddlekit.data.formats.writing import (
    SKELETON_FIELDS,
    Item,
    Writer,
    lines,
    mask_runs,
    plain_polygons,
    put,
)
from paddlekit.data.formats.yolo_rows import Row, keep_shapes, refuse_other_forms
from paddlekit.data.formats.yolo_settings import (
    SETTINGS,
    TRAIN_LIST,
    class_names,
    find_settings,
    settings_text,
    stated_splits,
)
from paddlekit.data.labels.annotations import (
    Annotation,
    Object,
    Repairs,
    Size,
    Written,
    annotate,
    object_at,
)
from paddlekit.data.labels.folder_data import Entry, FolderData, LabelKind, with_boxes
from paddlekit.data.labels.skeletons import by_class, with_binary_flags_read, with_skeletons
from paddlekit.data.tabular.lists import folded, read_labels
from paddlekit.errors import DataError
from paddlekit.io.files import by_folder
from paddlekit.io.imaging.images import encoded, read_image, size_and_orientation
from paddlekit.runtime import logging
from paddlekit.runtime.memory import uncollected
from paddlekit.structures import boxes as box_ops
from paddlekit.structures import rotated
from paddlekit.structures.outlines import outline
from paddlekit.structures.skeleton import Skeleton

MAX_UNNAMED_CLASSES = 10_000

_CLASS_LISTS = ("classes.txt", "labels.txt", "label_list.txt", "_darknet.labels")
_LINE = re.compile(r"\d+(\.0*)?([\s,]+([-+.\deE]+|nan|NaN)){4,}")
_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}(-|__)")  # Label Studio's
_EXPECTED = "expected a class id and then `x y width height` or a polygon's points"
_CELLS = re.compile(r"[\s,]+")
_FARTHEST = 1.5  # image sizes; tools let a shape hang over the edge
_SAMPLED = 200
_UNREAD_PHOTOS = (".gif", ".jfif", ".jpe", ".pbm", ".pgm", ".pnm", ".ppm")  # by Ultralytics


def _has_rows(context: ReadContext, path: Path) -> bool:
    try:
        return any(_LINE.fullmatch(line[:200].rstrip(" ,nNa")) for _, line in context.lines(path))
    except DataError:
        return False


def _text_files(survey: Survey) -> list[Path]:
    files = [path for path in survey.files(".txt") if path.name.lower() not in _CLASS_LISTS]
    return [path for path in files if path not in survey.lists.values()]


def _renamed(survey: Survey, files: list[Path]) -> dict[Path, Path]:
    """Maps label files that differ from their images by an upload's prefix to fitting names."""

    def bare(stem: str) -> str:
        return folded(unquote(_UPLOAD_PREFIX.sub("", stem)))

    if not (lone := [path for path in files if not survey.images_named(path.stem)]):
        return {}
    taken, stems = {folded(path.stem) for path in files}, collections.defaultdict(set)
    for image in survey.images:
        if folded(image.stem) not in taken:
            stems[bare(image.stem)].add(image.stem)
    found = {path: stems[bare(path.stem)] for path in lone}
    return {
        path: path.with_name(f"{stem}.txt")
        for path, (stem, *others) in ((path, own) for path, own in found.items() if own)
        # Two different prefixes are more likely two dates.
        if not others and not (_UPLOAD_PREFIX.match(stem) and _UPLOAD_PREFIX.match(path.stem))
    }


def label_files(survey: Survey) -> list[Path]:
    """Lists the label files, if the text files with the images' names look like YOLO's."""
    files = _text_files(survey)
    paired = [*(path for path in files if survey.images_named(path.stem)), *_renamed(survey, files)]
    filled = (path for path in paired if path.is_file() and path.stat().st_size)
    if any(_has_rows(survey.context, path) for path in itertools.islice(filled, _SAMPLED)):
        held = by_folder(files)
        return sorted((p for home in by_folder(paired) for p in held[home]), key=Path.as_posix)
    return []


def _class_list(survey: Survey) -> list[str] | None:
    files = survey.files(".txt", ".names", ".labels")
    found = {
        tuple(read_labels(survey.context, path)): path
        for path in files
        if path.name.lower() in _CLASS_LISTS or path.suffix.lower() == ".names"
    }
    longest = max(found, key=len, default=None)
    for names, path in found.items():  # labelImg's list grows as classes are met
        if longest and names != longest[: len(names)]:
            raise DataError(f"{path} and {found[longest]} list other classes. Make them agree.")
    return list(longest) if longest else None


def _with_points(line: str) -> str:
    """Commas between digits are decimal commas, if spaces part the numbers."""
    is_decimal = "," in line and "." not in line and len(re.findall(r"\d\s+[-\d]", line)) >= 4
    return line.replace(",", ".") if is_decimal else line


def _rows(context: ReadContext, source: Path, is_pose: bool) -> list[Row]:
    rows = []
    for number, line in context.lines(source):
        if line.startswith("#"):
            continue
        try:
            class_id, *values = map(
                float, _CELLS.split(_with_points(line)) if "," in line else line.split()
            )
        except ValueError:
            class_id, values = math.nan, []
        is_finite = math.isfinite(sum(values[:4] if is_pose else values))
        if len(values) < 4 or not is_finite or not class_id.is_integer() or class_id < 0:
            raise DataError(f"{source}, line {number}: {_EXPECTED}, not {line[:200]!r}.")
        rows.append(Row(source, number, int(class_id), values, []))
    return rows


def _object(
    row: Row, size: Size, labels: list[str] | None, skeletons: dict[int, Skeleton]
) -> Object:
    place, number, values = f"{row.source}, line {row.line}", row.class_id, row.values
    if len(values) % 2:
        raise DataError(
            f"{place}: {_EXPECTED}, but {len(values)} numbers follow the id. Over all such rows, "
            "the rest fit neither keypoints, a confidence nor a track id. Write a rotated box as "
            "its four corners, and for keypoints add `kpt_shape` to data.yaml."
        )
    in_pixels = row.points and min((x for x in row.points[::3] if x > 0), default=0) > _FARTHEST + 1
    if in_pixels or max(map(abs, values)) > _FARTHEST:
        raise DataError(f"{place}: write shares of the image's size, from 0 to 1, not pixels.")
    if number >= (count := len(labels) if labels else MAX_UNNAMED_CLASSES):
        raise DataError(f"{place}: class id {number:g} is past the last, {count - 1}. Name it.")
    name = labels[number] if labels else str(number)
    points = [value * size[n % 2] for n, value in enumerate(values)]
    if len(points) == 4:
        x, y, width, height = points
        item = Object(name, (x - width / 2, y - height / 2, x + width / 2, y + height / 2))
        if not (row.points and (own := yolo_pose.keypoints_of(row, size, skeletons[number]))):
            return item
        return item._replace(keypoints=own) if width or height else object_at(name, own)
    xs, ys = points[::2], points[1::2]
    return Object(name, (min(xs), min(ys), max(xs), max(ys)), segmentation=[points])


def _pairs(survey: Survey, files: list[Path]) -> dict[Path, Path]:
    """Maps each image to its label file."""
    renamed, texts = _renamed(survey, files), dict[Path, Path]()
    survey.context.notice("Pairing these with their images without an upload's prefix", renamed)
    pairs = survey.pair((path for path in files if path not in renamed), "label")
    pairs += [(image, path) for path, name in renamed.items() if (image := survey.image_of(name))]
    for image, text in pairs:
        if texts.setdefault(image, text) != text:
            raise DataError(f"{image} is labelled twice, in {texts[image]} and {text}. Keep one.")
    return texts


@uncollected()
def _read_rows(
    context: ReadContext,
    images: list[Path],
    texts: dict[Path, Path],
    path: Path,
    settings: dict[str, object],
) -> dict[Path, list[Row]]:
    rows, is_pose = {}, "kpt_shape" in settings
    for image in logging.with_progress(images, "Reading labels"):
        with context.reading(texts.get(image, image)):
            rows[image] = _rows(context, texts[image], is_pose) if image in texts else []
    every = [row for own in rows.values() for row in own]
    if is_pose:
        yolo_pose.cut_keypoints(context, every, yolo_pose.stated_shape(path, settings))
    are_poses = bool(context.wants_keypoints) or settings.get("task") == "pose"
    keep_shapes(context, every, settings.get("task") in ("segment", "obb"), are_poses)
    refuse_other_forms(every)
    return rows


def _annotations(
    context: ReadContext,
    rows: dict[Path, list[Row]],
    texts: dict[Path, Path],
    labels: list[str] | None,
    skeletons: dict[int, Skeleton],
) -> dict[Path, Annotation]:
    read, repairs = {}, Repairs()
    for image, own in logging.with_progress(rows.items(), "Reading sizes"):
        with context.reading(source := texts.get(image, image)):
            header = size_and_orientation(image)
            objects = [_object(row, header[0], labels, skeletons) for row in own]
            read[image] = annotate(Written(image, None, objects, source, source), header, repairs)
    repairs.report(context)
    return read


def _from_yolo(survey: Survey, files: list[Path]) -> FolderData:
    path, settings = find_settings(survey)
    labels = class_names(path, settings) if path and "names" in settings else _class_list(survey)
    texts = _pairs(survey, files)
    has_own_lists = any(p.stem.lower().endswith("_list") for p in survey.lists.values())
    has_own_lists |= settings.get("train") == TRAIN_LIST  # also while a new split passes over them
    stated = stated_splits(survey, path, settings) if path and not has_own_lists else {}
    wanted = [i for part in stated.values() for i in part] or [*texts, *survey.others_beside(texts)]
    survey.context.notice("Not using images in no split", sorted(texts.keys() - set(wanted)))
    unlabelled = unlabelled_images(survey.root, wanted, texts)
    backgrounds = [image for image in wanted if image not in texts and image not in unlabelled]
    survey.context.notice("Images without a label file are background", backgrounds)
    rows = _read_rows(survey.context, sorted(set(wanted)), texts, path or survey.root, settings)
    if labels and "names" not in settings:
        ids = {row.class_id for own in rows.values() for row in own}
        labels = settle_heading(survey.context, labels, ids, survey.root)
    pointed = [row for own in rows.values() for row in own if row.points]
    skeletons = yolo_pose.skeletons_of(survey.context, pointed, path or survey.root, settings)
    read = _annotations(survey.context, rows, texts, labels, skeletons)
    if labels is None:
        logging.warning(f"{survey.root} has no data.yaml or classes.txt, so classes go by number.")
        last = max((int(o.name) for found in read.values() for o in found.objects), default=-1)
        labels = [str(number) for number in range(last + 1)]
    splits: dict[str, list[Entry]] = {
        split: [(image, read[image]) for image in part if image in read]
        for split, part in stated.items()
    } or survey.into_splits(
        [(entry, texts.get(entry[0], entry[0]), None) for entry in read.items()]
    )
    survey.context.notice(
        "Not using images without a label file",
        sorted(unlabelled),
        "They are too many to be taken for background. To train on one as such, give it an empty "
        "file.",
    )
    kept = {split: [e for e in part if e[0] not in unlabelled] for split, part in splits.items()}
    splits = {split: part for split, part in kept.items() if part}
    found = with_boxes(survey.context, survey.root, "YOLO", labels, splits)
    if skeletons:
        declared = by_class((labels[n], own) for n, own in skeletons.items() if n < len(labels))
        found = with_binary_flags_read(with_skeletons(found, declared))
    return dataclasses.replace(found, has_polygons=settings.get("task") == "segment")


def _outline_of(one: Object, item: Item, losses: Repairs) -> np.ndarray | None:
    size, rings = np.array(item.target.size), plain_polygons(one, item.target)
    if not (runs := mask_runs(one, item, losses) if one.segmentation else None):
        return None
    points = np.reshape(rings[0], (-1, 2)) if rings and len(rings) == 1 else None
    if points is not None and rotated.is_parallelogram(points):  # it must keep four corners
        points = points.clip(0, size)
    is_inside = points is not None and (points >= 0).all() and (points <= size).all()
    return points if is_inside else outline(runs.patch())


def _numbers(one: Object, item: Item, as_polygon: bool, losses: Repairs) -> np.ndarray:
    size = np.array(item.target.size)
    if not as_polygon:
        low, high = np.reshape(one.box, (2, 2)) / size
        return np.concatenate([(low + high) / 2, high - low])
    if (points := _outline_of(one, item, losses)) is None:
        losses.note("YOLO can't mix boxes with polygons, so boxes become rectangles", item.image)
        points = box_ops.corners(np.array([one.box]), np.eye(3))[0]
    return (points / size).ravel()


def _is_rotated_box(outline: object) -> bool:
    if not isinstance(outline, list) or len(outline) != 1:
        return False
    return np.size(outline[0]) == 8 and rotated.is_parallelogram(np.reshape(outline[0], (4, 2)))


def _put_image(item: Item, is_draft: bool, folder: Path, losses: Repairs) -> None:
    """A draft is known by its image's bytes, so that image is never saved anew."""
    suffix = item.name.suffix.lower()
    if suffix in _UNREAD_PHOTOS and not is_draft:
        target = folder / item.name.with_suffix(".png")
        put(target, encoded(read_image(item.image), target))
        return
    if suffix in (*_UNREAD_PHOTOS, ".npy"):
        losses.note("Ultralytics reads these only once they are saved as PNG or TIFF", item.name)
    put(folder / item.name, item.image)


def write_yolo(found: FolderData, items: list[Item], folder: Path, losses: Repairs) -> None:
    outlines = [o.segmentation for item in items for o in item.target.objects if not o.crowd]
    places, has_outlines = {}, any(outlines) and not found.skeletons
    skeleton = Skeleton.joined(found.skeletons.values())
    if found.skeletons and any(outlines):
        losses.note("YOLO can't hold masks beside keypoints; --task ins keeps those", found.root)
    for item in items:
        rows, split = [], item.split or ""
        for one in item.target.objects:
            if one.crowd:
                losses.note("YOLO has no crowds, so those are left out", item.image)
                continue
            if one.difficult:
                losses.note("YOLO can't mark objects as difficult", item.image)
            values = (f"{value:.8f}" for value in _numbers(one, item, has_outlines, losses))
            points = yolo_pose.row_ending(one, item.target.size, skeleton.names)
            rows.append(" ".join([str(found.labels.index(one.name)), *values, *points]))
        is_draft = bool(item.drafted_by) or item.image in found.drafts
        _put_image(item, is_draft, folder / "images" / split, losses)
        put(folder / "labels" / split / f"{item.name.stem}.txt", lines(rows))
        places[split or "train"] = f"images/{split}".rstrip("/")
    # The task is named since a short polygon could pass for a box with keypoints.
    task = {"task": "segment"} if has_outlines and not any(map(_is_rotated_box, outlines)) else {}
    pose = yolo_pose.pose_settings(skeleton, len(found.labels)) if found.skeletons else {}
    names = dict(enumerate(found.labels))
    put(folder / SETTINGS, settings_text(places, {**task, "names": names, **pose}))


class Yolo(Format):
    name = "yolo"
    writer = Writer(
        (LabelKind.OBJECTS,), write_yolo, ignores_crowds=True, skeleton_fields=SKELETON_FIELDS
    )
    has_shapes = is_per_image = counts_by_ids = declares_classes = True

    def evidence(self, search: Search) -> Evidence | None:
        files = label_files(search.survey)
        return Evidence(lambda: _from_yolo(search.survey, files), files) if files else None

    def near_miss(self, survey: Survey) -> DataError | None:
        """Finds the case where many text files hold rows of numbers, but no image's name."""
        files = _text_files(survey)
        if len(files) < max(2, len(survey.images) / 4) or not survey.images:
            return None
        if len(found := [p for p in files[:_SAMPLED] if _has_rows(survey.context, p)]) < 2:
            return None
        line = next(line for _, line in survey.context.lines(found[0]) if _LINE.match(line))
        in_pixels = any(len(digits) > 1 for digits in re.findall(r"[\s,](\d+)", _with_points(line)))
        return DataError(
            f"{found[0]} and others like it hold rows such as {line[:60]!r}, which look like "
            f"boxes{' in pixels' if in_pixels else ''}, but no image has their names, and such "
            "files are read only as YOLO's. Name each after its image, with `class x y width "
            "height` in shares of its size."
        )
