"""Writes a dataset in another format, into a folder of its own."""

import collections
import contextlib
import dataclasses
import json
import re
import shutil
import uuid
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import yaml

from paddlekit.core.label_maps import palette_png
from paddlekit.core.outlines import outline
from paddlekit.core.runs import Runs
from paddlekit.datasets import problems
from paddlekit.datasets.annotations import Annotation, Object, Repairs
from paddlekit.datasets.folder_data import FolderData
from paddlekit.datasets.instance_masks import with_read_masks
from paddlekit.datasets.lists import folded
from paddlekit.datasets.painting import regions_of
from paddlekit.datasets.segmentation import SegmentationDataset
from paddlekit.datasets.voc import voc_xml
from paddlekit.errors import DataError, UsageError
from paddlekit.transforms.segmentation import Compose, Normalize
from paddlekit.utils import atomic, checks

_NOT_IN_A_LINE = re.compile("[\x00-\x08\x0a-\x1f\ufeff\ufffe\uffff]")
_NOT_A_FOLDER = re.compile(r'[\\/:*?"<>|\t]|^[.~]|[. ]$')


class _Item(NamedTuple):
    split: str | None  # None in unsplit data
    image: Path
    name: Path  # whose stem no other has
    target: Any


@contextlib.contextmanager
def _new_folder(target: Path) -> Iterator[Path]:
    atomic.check_folder_path(target)
    if target.exists() and any(target.iterdir()):
        raise UsageError(f"{target} is not empty, and nothing is overwritten. Choose a new folder.")
    target.mkdir(parents=True, exist_ok=True)
    (staging := target / f".tmp-{uuid.uuid4().hex[:12]}").mkdir()
    try:
        yield staging
        for entry in sorted(staging.iterdir(), key=Path.is_file):
            atomic.rename(entry, target / entry.name)
    finally:
        shutil.rmtree(staging)


def _put(path: Path, content: Path | bytes | str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, Path):
        shutil.copyfile(content, path)
    else:
        path.write_bytes(content if isinstance(content, bytes) else content.encode())


def lines(texts: Sequence[str]) -> bytes:
    if wrong := [repr(text) for text in texts if _NOT_IN_A_LINE.search(text)]:
        raise DataError(f"{checks.first_few(wrong)} can't stand on a line of a list. Rename it.")
    return "".join(f"{text}\n" for text in texts).encode(errors="surrogateescape")


def _items(found: FolderData, is_split: bool) -> list[_Item]:
    items, taken = [], collections.Counter[str]()
    for split, part in found.splits.items():
        for image, target in part:
            if isinstance(image, tuple):
                raise UsageError(f"{found.root} has pairs of images, which only lists can hold.")
            name = Path(image.name)
            while folded(name.stem) in taken:
                taken[folded(image.stem)] += 1
                name = Path(f"{image.stem}_{taken[folded(image.stem)]}{image.suffix}")
            taken[folded(name.stem)] = 1
            items.append(_Item(split if is_split else None, image, name, target))
    return items


def _paired(
    items: list[_Item], folder: Path, labels: list[str], suffix: str, encode: Callable[..., bytes]
) -> None:
    """PaddleX's layout."""
    lists = collections.defaultdict(list)
    for item in items:
        image, annotation = f"JPEGImages/{item.name}", f"Annotations/{item.name.stem}{suffix}"
        _put(folder / image, item.image)
        _put(folder / annotation, encode(item))
        lists[item.split].append(f"{image} {annotation}")
    _put(folder / "labels.txt", lines(labels))
    for split in filter(None, lists):
        _put(folder / f"{split}_list.txt", lines(lists[split]))


def _voc(found: FolderData, items: list[_Item], folder: Path, losses: Repairs) -> None:
    def encode(item: _Item) -> bytes:
        objects = []
        for one in item.target.objects:
            if min(np.subtract(one.box[2:], one.box[:2])) <= 1:
                losses.note("VOC can't hold boxes of one pixel, so those are left out", item.image)
                continue
            if one.segmentation:
                losses.note("VOC holds no masks, so only boxes are written", item.image)
            if one.crowd:
                losses.note("VOC has no crowds, so those are marked difficult", item.image)
            objects.append(one._replace(difficult=one.difficult or one.crowd))
        return voc_xml(str(item.name), item.target.size, objects)

    _paired(items, folder, found.labels, ".xml", encode)


def _label_maps(found: FolderData) -> SegmentationDataset:
    dataset = SegmentationDataset(found.entries, found.labels, Compose([Normalize()]))
    return dataset.for_model(found.labels, dataset.ignore_index)


def _masks(found: FolderData, items: list[_Item], folder: Path, losses: Repairs) -> None:
    maps = _label_maps(found)
    _paired(
        items, folder, found.labels, ".png", lambda i: palette_png(maps.label_map(str(i.image)))
    )


def _runs(one: Object, item: _Item, losses: Repairs) -> Runs | None:
    alone = dataclasses.replace(item.target, objects=[one])
    read = with_read_masks(alone, str(item.image), losses).objects
    return read[0].segmentation if read else None


def _rings(one: Object, annotation: Annotation) -> list[list[float]] | None:
    """Its polygons, if they can be written as they stand."""
    rings = one.segmentation
    is_plain = isinstance(rings, list) and all(isinstance(r, list) and len(r) > 5 for r in rings)
    return rings if is_plain and not annotation.turned_by else None


def _coco(found: FolderData, items: list[_Item], folder: Path, losses: Repairs) -> None:
    own = next(iter(found.category_ids.values()), {})
    ids = own if own.keys() == set(found.labels) else {n: i for i, n in enumerate(found.labels, 1)}
    categories = [{"id": ids[name], "name": name, "supercategory": name} for name in found.labels]
    files: dict[str | None, dict[str, list[Any]]] = collections.defaultdict(
        lambda: {"images": [], "annotations": [], "categories": categories}
    )
    for number, item in enumerate(items, 1):
        _put(folder / "JPEGImages" / item.name, item.image)
        (width, height), content = item.target.size, files[item.split]
        content["images"].append(
            {"id": number, "file_name": str(item.name), "width": width, "height": height}
        )
        for one in item.target.objects:
            x1, y1, x2, y2 = one.box
            runs = _runs(one, item, losses) if one.segmentation else None
            record = {
                "id": len(content["annotations"]) + 1,
                "image_id": number,
                "category_id": ids[one.name],
                "bbox": [x1, y1, x2 - x1, y2 - y1],
                "area": one.area or (runs.area if runs else (x2 - x1) * (y2 - y1)),
                "iscrowd": int(one.crowd),
                "segmentation": (_rings(one, item.target) or runs.to_coco()) if runs else [],
            }
            content["annotations"].append({**record, "difficult": 1} if one.difficult else record)
    for split, content in files.items():
        _put(folder / f"{split or 'annotations'}.json", json.dumps(content))


def _yolo_line(one: Object, item: _Item, losses: Repairs) -> np.ndarray:
    size, rings = np.array(item.target.size), _rings(one, item.target)
    if runs := _runs(one, item, losses) if one.segmentation else None:
        points = np.reshape(rings[0], (-1, 2)) if rings and len(rings) == 1 else None
        is_inside = points is not None and (points >= 0).all() and (points <= size).all()
        return ((points if is_inside else outline(runs.patch())) / size).ravel()
    low, high = np.reshape(one.box, (2, 2)) / size
    return np.concatenate([(low + high) / 2, high - low])


def _yolo(found: FolderData, items: list[_Item], folder: Path, losses: Repairs) -> None:
    settings: dict[str, Any] = {}
    for item in items:
        rows, split = [], item.split or ""
        for one in item.target.objects:
            if one.crowd:
                losses.note("YOLO has no crowds, so those are left out", item.image)
                continue
            if one.difficult:
                losses.note("YOLO can't mark objects as difficult", item.image)
            values = (f"{value:.8f}" for value in _yolo_line(one, item, losses))
            rows.append(" ".join([str(found.labels.index(one.name)), *values]))
        _put(folder / "images" / split / item.name, item.image)
        _put(folder / "labels" / split / f"{item.name.stem}.txt", lines(rows))
        settings[split or "train"] = f"images/{split}".rstrip("/")
    settings["names"] = dict(enumerate(found.labels))
    _put(folder / "data.yaml", yaml.safe_dump(settings, allow_unicode=True, sort_keys=False))


def _folders(found: FolderData, items: list[_Item], folder: Path, losses: Repairs) -> None:
    used = sorted({found.labels[item.target] for item in items})
    spellings = collections.Counter(map(folded, used))
    wrong = [n for n in used if _NOT_A_FOLDER.search(n) or _NOT_IN_A_LINE.search(n)]
    if wrong := wrong + [name for name in used if spellings[folded(name)] > 1]:
        raise DataError(
            f"The classes {checks.first_few(map(repr, wrong))} of {found.root} can't be the names "
            "of folders on every system. Rename them."
        )
    for item in items:
        _put(folder / (item.split or "") / found.labels[item.target] / item.name, item.image)


WRITERS = {
    "voc": ("detector", _voc),
    "coco": ("detector", _coco),
    "yolo": ("detector", _yolo),
    "masks": ("segmenter", _masks),
    "folders": ("classifier", _folders),
}


def write(found: FolderData, to: str, save_dir: Path, keep_splits: bool = True) -> FolderData:
    """Returns what was written. What the format can't hold is named in warnings."""
    wanted, writer = WRITERS[to]
    if found.model_type == "segmenter" and wanted == "detector":
        maps = _label_maps(found)
        problems.notice(
            f"Connected regions are objects, and {found.labels[0]!r} is background", [found.root]
        )
        splits = {
            split: [
                (image, regions_of(maps.label_map(str(image)), found.labels)) for image, _ in part
            ]
            for split, part in found.splits.items()
        }
        found = dataclasses.replace(
            found, model_type=wanted, labels=found.labels[1:], splits=splits
        )
    if found.model_type != wanted:
        raise UsageError(f"{found.root} holds a {found.model_type}'s data, and {to} a {wanted}'s.")
    losses = Repairs()
    with _new_folder(save_dir) as folder:
        writer(found, _items(found, keep_splits and found.is_split), folder, losses)
    losses.report()
    return found
