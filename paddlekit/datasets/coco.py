"""COCO: one JSON file for a whole split."""

import collections
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from paddlekit.core.runs import Runs
from paddlekit.datasets.annotations import Object, Repairs, annotate, finite_numbers
from paddlekit.datasets.detection import DetectionDataset, Entry
from paddlekit.datasets.lists import clean_label, find_listed_file
from paddlekit.errors import DataError
from paddlekit.transforms.base import Chain
from paddlekit.utils import checks
from paddlekit.utils.atomic import PathLike
from paddlekit.utils.text import read_json

_FLAGS = {None: False, 0: False, "0": False, 1: True, "1": True}


class CocoFile(NamedTuple):
    entries: list[Entry]
    category_ids: dict[str, int]  # by name, in the file's order
    supercategories: dict[str, Any]


def is_coco(content: Any) -> bool:
    return isinstance(content, dict) and all(
        isinstance(content.get(key), list) for key in ("images", "annotations", "categories")
    )


def _identity(value: Any) -> int | str:
    """Tools write one id as 7, 7.0 or "7"."""
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if not isinstance(value, int | str):
        raise ValueError(f"an id is {value!r:.50}")
    return int(value) if isinstance(value, str) and value.isdecimal() else value


def _by_id(records: list[Any], kind: str) -> dict[int | str, Any]:
    found: dict[int | str, Any] = {}
    for record in records:
        if found.setdefault(_identity(record["id"]), record) != record:
            raise ValueError(f"two {kind} have the id {record['id']}")
    return found


def _name(category: dict[str, Any]) -> str:
    name = "" if category["name"] is None else str(category["name"]).strip("\0").strip()
    if not name:
        raise ValueError(f"category {category['id']} has no name")
    return clean_label(name)


def _box(record: dict[str, Any], place: str) -> tuple[float, ...]:
    polygons = record.get("segmentation")
    if not record.get("bbox") and polygons and isinstance(polygons, list):
        points = np.concatenate([np.reshape(polygon, (-1, 2)) for polygon in polygons])
        return tuple(finite_numbers([*points.min(axis=0), *points.max(axis=0)], "Its box", place))
    if not record.get("bbox") and isinstance(polygons, dict):
        return tuple(Runs.of_coco(polygons).patch().box.tolist())
    x, y, width, height = finite_numbers(record.get("bbox", ()), "bbox", place)
    return x, y, x + width, y + height


def _objects(content: dict[str, Any], names: dict[Any, str], path: Path) -> dict[Any, list[Object]]:
    objects = collections.defaultdict(list)
    for number, record in enumerate(content["annotations"], 1):
        place = f"{path}, annotation {record.get('id', number)}"
        if _identity(record["category_id"]) not in names:
            raise DataError(f"{place} has category_id {record['category_id']}. Add that category.")
        if record.get("iscrowd") not in _FLAGS:
            raise DataError(f"{place}: iscrowd must be 0 or 1, not {record['iscrowd']!r}.")
        objects[_identity(record["image_id"])].append(
            Object(
                names[_identity(record["category_id"])],
                _box(record, place),
                crowd=_FLAGS[record.get("iscrowd")],
                difficult=_FLAGS.get(record.get("difficult"), False),
                area=float(record.get("area") or 0) or None,
                segmentation=record.get("segmentation"),
            )
        )
    return objects


def _read(content: Any, path: Path, locate: Callable[[str], Path | None]) -> CocoFile:
    categories = _by_id(content["categories"], "categories")
    names = {key: _name(record) for key, record in categories.items()}
    images, objects = _by_id(content["images"], "images"), _objects(content, names, path)
    if orphans := objects.keys() - images.keys():
        raise ValueError(f"annotations name image ids that it lacks: {checks.first_few(orphans)}")
    files = {key: locate(str(record["file_name"])) for key, record in images.items()}
    if missing := [images[key]["file_name"] for key, file in files.items() if file is None]:
        raise DataError(
            f"{path} names images that can't be found: {checks.first_few(missing)}. Check the "
            "image folder, or remove them from the file."
        )
    entries, repairs = [], Repairs()
    for key, file in files.items():
        assert file is not None
        width, height = (round(float(images[key].get(side) or 0)) for side in ("width", "height"))
        size, place = (width, height) if width and height else None, f"{file.name} in {path}"
        entries.append((file, annotate(file, size, objects[key], place, repairs, image_id=key)))
    repairs.report()
    # Roboflow adds a parent category, which may have its child's name. The child comes later.
    ids = {name: int(key) for key, name in names.items()}
    return CocoFile(
        entries, ids, {name: categories[ids[name]].get("supercategory") for name in ids}
    )


def read_coco(path: Path, locate: Callable[[str], Path | None], content: Any = None) -> CocoFile:
    """`locate` finds the image that a `file_name` means. `content` spares parsing `path` again."""
    content = read_json(path) if content is None else content
    if not is_coco(content) or not content["images"] or not content["categories"]:
        raise DataError(
            f"{path} is not COCO: it needs images, annotations and categories as lists."
        )
    try:
        return _read(content, path, locate)
    except DataError:
        raise
    except (KeyError, TypeError, ValueError, AttributeError, OverflowError) as error:
        reason = f"a record has no {error}" if isinstance(error, KeyError) else error
        raise DataError(
            f"{path} is not valid COCO: {reason}. Repair or export it again."
        ) from error


class CocoDetection(DetectionDataset):
    """PaddleX's COCO dataset. `file_name`s are relative to `data_dir`; crowds aren't trained on."""

    def __init__(
        self,
        data_dir: PathLike,
        ann_file: PathLike,
        transforms: Chain | None = None,
        num_workers: int | str = "auto",
        buffer_size: int = 100,
        parallel_method: str = "process",
        shuffle: bool = False,
    ) -> None:
        entries, ids, families = read_coco(
            Path(ann_file), lambda name: find_listed_file(Path(data_dir), name)
        )
        loading = num_workers, buffer_size, parallel_method, shuffle
        super().__init__(entries, list(ids), transforms, *loading, category_ids=ids)
        self._supercategories = {name: str(family) for name, family in families.items() if family}
