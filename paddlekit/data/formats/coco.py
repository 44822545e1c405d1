"""COCO: one JSON file for a whole split."""

import collections
import contextlib
import dataclasses
import functools
import json
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, TypedDict

import msgspec
import numpy as np

from paddlekit.data.context import ReadContext
from paddlekit.data.discovery.documents import Document, Documents
from paddlekit.data.discovery.search import Evidence, Format, Search
from paddlekit.data.evidence.placing import Written, annotate_all
from paddlekit.data.files.pairing import split_of
from paddlekit.data.files.survey import Survey
from paddlekit.data.formats import coco_keypoints, shapes
from paddlekit.data.formats.coco_boxes import Attributes, Record, reconcile_boxes
from paddlekit.data.formats.writing import (
    SKELETON_FIELDS,
    Item,
    Writer,
    mask_runs,
    plain_polygons,
    put,
)
from paddlekit.data.labels.annotations import (
    Object,
    Repairs,
    box_outline,
    finite_numbers,
    object_at,
)
from paddlekit.data.labels.folder_data import Entry, FolderData, LabelKind, with_boxes
from paddlekit.data.labels.keypoints import Keypoint, Keypoints
from paddlekit.data.labels.skeletons import by_class, with_binary_flags_read, with_skeletons
from paddlekit.data.tabular.lists import clean_label
from paddlekit.errors import DataError
from paddlekit.io.text.encodings import parse_json
from paddlekit.runtime import checks
from paddlekit.runtime.memory import uncollected
from paddlekit.structures.rle import RLE
from paddlekit.structures.skeleton import Skeleton

_FLAGS = {None: False, 0: False, "0": False, 1: True, "1": True}


_Id = int | str


class _Listed(TypedDict, total=False):
    """An image or a category."""

    id: _Id
    name: object
    file_name: str
    width: float
    height: float


class CocoContent(msgspec.Struct):
    images: list[Any]
    annotations: list[Record]
    categories: list[Any]


class CocoFile(NamedTuple):
    entries: list[Entry]
    category_ids: dict[str, int]  # by name, in the file's order
    supercategories: dict[str, object]
    skeletons: dict[str, Skeleton]


def is_coco(content: object) -> bool:
    return isinstance(content, dict) and all(
        isinstance(content.get(key), list) for key in ("images", "annotations", "categories")
    )


def _identity(value: object) -> _Id:
    """Tools write one id as 7, 7.0 or "7"."""
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if not isinstance(value, int | str):
        raise ValueError(f"an id is {value!r:.50}")
    return int(value) if isinstance(value, str) and value.isdecimal() else value


def _by_id(records: list[_Listed], kind: str) -> dict[_Id, _Listed]:
    found: dict[_Id, _Listed] = {}
    for record in records:
        if found.setdefault(_identity(record["id"]), record) != record:
            raise ValueError(f"two {kind} have the id {record['id']}")
    return found


def _name(category: _Listed) -> str:
    name = "" if category["name"] is None else str(category["name"]).strip("\0").strip()
    if not name:
        raise ValueError(f"category {category['id']} has no name")
    return clean_label(name)


def _box(record: Record, place: str) -> tuple[float, ...]:
    polygons = record.segmentation
    if not record.bbox and polygons and isinstance(polygons, list):
        points = np.concatenate([np.array(ring, float).reshape(-1, 2) for ring in polygons])
        return tuple(finite_numbers([*points.min(axis=0), *points.max(axis=0)], "Its box", place))
    if not record.bbox and isinstance(polygons, dict):
        return tuple(map(float, RLE.of_coco(polygons).patch().box))
    x, y, width, height = finite_numbers(record.bbox or (), "bbox", place)
    return x, y, x + width, y + height


def _lacks_box(record: Record) -> bool:
    """Tools that label only points leave the box out, or fill it with zeros."""
    is_blank = isinstance(record.bbox, list) and not any(record.bbox[2:])
    return (is_blank or not record.bbox) and not record.segmentation


def _object(record: Record, names: dict[_Id, str], place: str, points: Keypoints) -> Object:
    if _identity(record.category_id) not in names:
        raise DataError(f"{place} has category_id {record.category_id}. Add that category.")
    if record.iscrowd not in _FLAGS:
        raise DataError(f"{place}: iscrowd must be 0 or 1, not {record.iscrowd!r}.")
    if points and _lacks_box(record):
        item = object_at(names[_identity(record.category_id)], points)
        return item._replace(crowd=_FLAGS[record.iscrowd])
    return Object(
        names[_identity(record.category_id)],
        _box(record, place),
        crowd=_FLAGS[record.iscrowd],
        difficult=_FLAGS.get(record.difficult, False),
        area=float(record.area or 0) or None,
        segmentation=record.segmentation,
        keypoints=points,
    )


def _turned(item: Object, degrees: float) -> Object:
    """CVAT writes a rotated box unturned, with its angle beside it. A mask is turned already."""
    if not degrees or item.segmentation not in (None, [], box_outline(item.box)):
        return item
    turned = shapes.box_turned_in_place(item.name, item.box, degrees)
    return item._replace(box=turned.box, segmentation=turned.segmentation)


def _skeletons(
    records: list[Record], categories: dict[_Id, _Listed], path: Path, repairs: Repairs
) -> dict[_Id, Skeleton]:
    examples = {_identity(r.category_id): r for r in reversed(records)}
    return {
        key: coco_keypoints.skeleton_of(
            category,
            f"{path}, category {key}",
            repairs,
            coco_keypoints.count_in(examples[key]) if key in examples else 0,
        )
        for key, category in categories.items()
    }


def _objects(
    records: list[Record],
    names: dict[_Id, str],
    skeletons: dict[_Id, Skeleton],
    path: Path,
    repairs: Repairs,
) -> dict[_Id, list[Object]]:
    """Empties `records` as it goes, so that a large file is never held twice."""
    objects, total = collections.defaultdict(list), len(records)
    records.reverse()
    while records:
        record = records.pop()
        try:  # the usual record, without a call
            x, y, width, height = record.bbox
            box = x + 0.0, y + 0.0, x + width + 0.0, y + height + 0.0
            if (skeletons and record.keypoints) or not -math.inf < box[2] + box[3] < math.inf:
                raise ValueError
            flags = _FLAGS[record.iscrowd], _FLAGS[record.difficult]
            area = record.area + 0.0 or None
            fields = names[record.category_id], box, *flags, area, record.segmentation, (), True
            item = tuple.__new__(Object, fields)
        except (TypeError, ValueError, KeyError, OverflowError):
            number = total - len(records) if record.id is None else record.id
            place, points = f"{path}, annotation {number}", tuple[Keypoint, ...]()
            if record.keypoints and (own := skeletons.get(_identity(record.category_id))):
                points = coco_keypoints.keypoints_of(record, own, place, repairs)
                if not points and _lacks_box(record):
                    repairs.note("Dropped annotations with neither a box nor a keypoint", place)
                    continue
            item = _object(record, names, place, points)
        if type(record.attributes) is Attributes and record.attributes.rotation:
            item = _turned(item, shapes.stated_rotation(record.attributes.rotation))
        key = record.image_id
        objects[key if type(key) is int else _identity(key)].append(item)
    return objects


def _report_keypoints(
    context: ReadContext, objects: dict[_Id, list[Object]], path: Path, repairs: Repairs
) -> None:
    wrong = repairs.places(coco_keypoints.WRONG_COUNT)
    if wrong and not any(item.keypoints for own in objects.values() for item in own):
        context.refuse(
            path,
            f"No annotation has three numbers for each keypoint that its category names, as "
            f"{wrong[0]} shows. Correct the category's `keypoints`, or pass --task det.",
        )
    repairs.report(context)


def _read(
    context: ReadContext, content: CocoContent, path: Path, locate: Callable[[str], Path | None]
) -> CocoFile:
    categories = _by_id(content.categories, "categories")
    names = {key: _name(record) for key, record in categories.items()}
    images = _by_id(content.images, "images")
    sizes = {str(k): shapes.stated_size(r.get("width"), r.get("height")) for k, r in images.items()}
    reconcile_boxes(context, content.annotations, sizes, path)
    skeletons, repairs = dict[_Id, Skeleton](), Repairs()
    pointed = [record for record in content.annotations if record.keypoints]
    if pointed and (context.wants_keypoints is not False or any(map(_lacks_box, pointed))):
        skeletons = _skeletons(pointed, categories, path, repairs)
    del pointed
    objects = _objects(content.annotations, names, skeletons, path, repairs)
    if context.wants_keypoints is not False:
        _report_keypoints(context, objects, path, repairs)
    if orphans := objects.keys() - images.keys():
        raise ValueError(f"annotations name image ids that it lacks: {checks.first_few(orphans)}")
    files = {key: locate(str(record["file_name"])) for key, record in images.items()}
    if missing := [images[key]["file_name"] for key, file in files.items() if file is None]:
        context.refuse_missing(
            f"{path} names images that can't be found: {checks.first_few(missing)}. Check the "
            "image folder, or remove them from the file.",
            path,
            missing,
        )
    written = [
        Written(file, sizes[str(key)], objects.pop(key, []), f"{file.name} in {path}", path, key)
        for key, file in files.items()
        if file
    ]
    entries = [(one.image, annotation) for one, annotation in annotate_all(context, written)]
    # Roboflow adds a parent category, which may have its child's name. The child comes later.
    ids = {name: int(key) for key, name in names.items()}
    families = {name: categories[ids[name]].get("supercategory") for name in ids}
    declared = by_class((names[key], own) for key, own in skeletons.items() if own.names)
    return CocoFile(entries, ids, families, declared)


def parse_coco(text: str, path: Path) -> CocoContent | None:
    """Parses the text of a COCO file, or returns None for JSON of another kind."""
    with uncollected(), contextlib.suppress(ValueError, RecursionError, msgspec.DecodeError):
        return msgspec.json.decode(text, type=CocoContent)
    content = parse_json(text, path)  # Python's reader takes NaN, and names the place of a fault
    try:
        return msgspec.convert(content, CocoContent) if is_coco(content) else None
    except (msgspec.ValidationError, UnicodeError) as error:
        raise DataError(f"{path} is not valid COCO: {error}. Repair or export it again.") from error


def read_coco(
    context: ReadContext,
    path: Path,
    locate: Callable[[str], Path | None],
    content: CocoContent | None = None,
) -> CocoFile:
    """`locate` finds the image that a `file_name` means. `content` spares parsing, and is spent."""
    try:
        with uncollected():
            content = content or parse_coco(context.text(path), path)
            if content is None or not content.images or not content.categories:
                raise DataError(
                    f"{path} is not COCO: it needs images, annotations and categories as lists."
                )
            return _read(context, content, path, locate)
    except DataError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
        reason = f"a record has no {error}" if isinstance(error, KeyError) else error
        raise DataError(
            f"{path} is not valid COCO: {reason}. Repair or export it again."
        ) from error


def _file_names(content: CocoContent) -> set[str]:
    return {str(record.get("file_name")) for record in content.images if isinstance(record, dict)}


def _files_by_split(survey: Survey, contents: dict[Path, CocoContent]) -> dict[str, list[Path]]:
    """Several files may each label a part of one split, as when people share the work."""
    names = {path: split_of(survey.root, path, with_name=True) for path in contents}
    if "train" in names.values():
        # Splitting tools leave the whole set's file beside their own. It repeats their images.
        named = set().union(*(_file_names(contents[path]) for path in names if names[path]))
        unused = [p for p, name in names.items() if not name and named & _file_names(contents[p])]
        survey.context.notice("Not using files that are not named after a split", unused)
        names = {path: name for path, name in names.items() if path not in unused}
    files = collections.defaultdict(list)
    for path, name in names.items():
        files[name or "train"].append(path)
    return files


def from_coco(survey: Survey, contents: dict[Path, CocoContent]) -> FolderData:
    splits: dict[str, list[Entry]] = {}
    category_ids: dict[str, dict[str, int]] = {}
    skeletons: list[tuple[str, Skeleton]] = []
    for split, paths in _files_by_split(survey, contents).items():
        sources: dict[Path, Path] = {}
        for path in paths:
            if split != "train" and not contents[path].images:
                continue
            locate = functools.partial(survey.locate, path)
            entries, ids, _, own = read_coco(survey.context, path, locate, contents.pop(path))
            skeletons += own.items()
            if twice := next((image for image, _ in entries if image in sources), None):
                raise DataError(
                    f"{sources[twice]} and {path} could both be the {split} split, and both label "
                    f"{twice}. Move the one that you don't want out of the folder."
                )
            sources.update(dict.fromkeys((image for image, _ in entries), path))
            splits.setdefault(split, []).extend(entries)
            known = category_ids.setdefault(split, {})
            for name in [name for name in ids if name not in known]:
                is_taken = len(paths) > 1 and ids[name] in known.values()
                known[name] = max(known.values()) + 1 if is_taken else ids[name]
    labels = list(category_ids.get("train") or next(iter(category_ids.values()), {}))
    found = with_boxes(survey.context, survey.root, "COCO", labels, splits)
    if skeletons:
        found = with_binary_flags_read(with_skeletons(found, by_class(skeletons)))
    return dataclasses.replace(found, category_ids=category_ids)


def write_coco(found: FolderData, items: list[Item], folder: Path, losses: Repairs) -> None:
    own = next(iter(found.category_ids.values()), {})
    ids = own if own.keys() == set(found.labels) else {n: i for i, n in enumerate(found.labels, 1)}
    categories = [{"id": ids[name], "name": name, "supercategory": name} for name in found.labels]
    for category, name in zip(categories, found.labels, strict=True):
        if name in found.skeletons:
            category.update(coco_keypoints.category_fields(found.skeletons[name]))
    files: dict[str | None, dict[str, list[dict[str, object]]]] = collections.defaultdict(
        lambda: {"images": [], "annotations": [], "categories": categories}
    )
    for number, item in enumerate(items, 1):
        put(folder / "JPEGImages" / item.name, item.image)
        (width, height), content = item.target.size, files[item.split]
        content["images"].append(
            {"id": number, "file_name": str(item.name), "width": width, "height": height}
        )
        for one in item.target.objects:
            x1, y1, x2, y2 = one.box
            runs = mask_runs(one, item, losses) if one.segmentation else None
            record = {
                "id": len(content["annotations"]) + 1,
                "image_id": number,
                "category_id": ids[one.name],
                "bbox": [x1, y1, x2 - x1, y2 - y1],
                "area": one.area or (runs.area if runs else (x2 - x1) * (y2 - y1)),
                "iscrowd": int(one.crowd),
                "segmentation": (plain_polygons(one, item.target) or runs.to_coco())
                if runs
                else [],
            }
            if found.skeletons:
                record |= coco_keypoints.record_fields(one, found.skeletons.get(one.name))
            content["annotations"].append({**record, "difficult": 1} if one.difficult else record)
    for split, content in files.items():
        info = {"info": {"description": items[0].credit}} if items[0].drafted_by else {}
        put(folder / f"{split or 'annotations'}.json", json.dumps({**info, **content}))


class Coco(Format):
    name = "coco"
    writer = Writer(
        (LabelKind.OBJECTS,), write_coco, "annotations.json", skeleton_fields=SKELETON_FIELDS
    )
    has_shapes = counts_by_ids = declares_classes = lists_every_image = True

    def claim(self, document: Document) -> CocoContent | None:
        if document.is_xml or document.is_per_image or '"categories"' not in document.text:
            return None
        return parse_coco(document.text, document.path)

    def evidence(self, search: Search) -> Evidence | None:
        files = search.documents.common(self.claim)
        return Evidence(lambda: from_coco(search.survey, files), list(files)) if files else None


def read_uncut(survey: Survey) -> FolderData | None:
    """Reads the one file that is not named after a split, which the splits were cut from."""
    claim = Coco().claim
    files = Documents(survey, [claim]).common(claim)
    whole = {path: c for path, c in files.items() if not split_of(survey.root, path, True)}
    return dataclasses.replace(from_coco(survey, whole), format="coco") if len(whole) == 1 else None
