"""A seeded, stratified split, written as the list files that every reader follows."""

import collections
import dataclasses
import json
import math
from collections.abc import Hashable, Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from paddlekit.data.context import ReadContext
from paddlekit.data.files.survey import Survey
from paddlekit.data.formats.coco import read_uncut
from paddlekit.data.formats.multi_hot import multi_hot_line
from paddlekit.data.formats.registry import BY_NAME
from paddlekit.data.formats.writing import lines
from paddlekit.data.formats.yolo_settings import SETTINGS, settings_for_split
from paddlekit.data.labels.folder_data import (
    Entry,
    FolderData,
    LabelKind,
    list_files,
    listed_labels,
    report_grouping,
)
from paddlekit.data.splits.drafts import only_drafts_error, with_drafts_marked
from paddlekit.data.splits.file_facts import ImageFiles
from paddlekit.data.tabular.lists import listed_path
from paddlekit.errors import DataError, UsageError
from paddlekit.io import atomic
from paddlekit.io.imaging.images import own_path
from paddlekit.io.storage.home import cache_folder
from paddlekit.io.text.encodings import read_json
from paddlekit.runtime import checks, logging


def draw_split(
    found: FolderData,
    val: float,
    test: float,
    seed: int,
    per_class: bool = False,
    sides: Mapping[ImageFiles, str] | None = None,
) -> dict[str, list[Entry]]:
    """The counts are floored: in all, or for each class. Images in `sides` stay there."""
    val, test = checks.number("val", val, 0, 1), checks.number("test", test, 0, 1)
    if not val or val + test >= 1:
        raise UsageError(f"val must be above 0, and with test below 1, not {val} and {test}.")
    entries = list({entry[0]: entry for entry in found.entries}.values())
    shares, sides = {"train": 1 - val - test, "val": val, "test": test}, sides or {}
    drafts = with_drafts_marked(found).drafts
    # Where there are hardly any photos but copies, those are parted rather than refused.
    for names in (found.photos(entries), range(len(entries))):
        drafted = {name for name, (image, _) in zip(names, entries, strict=True) if image in drafts}
        strata = [
            [photo for photo in photos if names[photo.images[0]] not in drafted]
            for photos in _photos_by_stratum(found, entries, names, seed)
        ]
        earlier = [None if image in drafts else sides.get(image) for image, _ in entries]
        places = _filled(strata, shares, earlier) if sides else _drawn(strata, shares, per_class)
        splits: dict[str, list[Entry]] = {name: [] for name in shares}
        for number, entry in enumerate(entries):
            splits[places.get(number) or earlier[number] or "train"].append(entry)
        if splits["val"] and splits["train"]:
            report_grouping(names)
            if drafts:
                logging.info(f"Train has the {len(drafts)} images with unconfirmed drafts.")
            return splits
    if drafts:
        raise only_drafts_error(dataclasses.replace(found, drafts=drafts), "to spare for val")
    raise DataError(f"{found.root} has too few images for a val share of {val}. Raise it.")


class _Photo(NamedTuple):
    lot: bytes
    images: list[int]  # the positions of its copies


def _photos_by_stratum(
    found: FolderData, entries: list[Entry], names: Iterable[Hashable], seed: int
) -> list[list[_Photo]]:
    copies, strata = collections.defaultdict(list), collections.defaultdict(list)
    for number, name in enumerate(names):
        copies[name].append(number)
    stratum_of = found.strata(entries)
    for numbers in copies.values():
        lot, first = min((found.lot(entries[number][0], seed), number) for number in numbers)
        strata[stratum_of[first]].append(_Photo(lot, numbers))
    return [sorted(photos) for photos in strata.values()]


def _drawn(
    strata: list[list[_Photo]], shares: Mapping[str, float], per_class: bool
) -> dict[int, str]:
    """The side of each image that is not for training."""
    # Spread each class evenly from 0 to 1. Either end then holds its share of every class.
    spread = [
        [((rank + 0.5) / len(photos), photo) for rank, photo in enumerate(photos)]
        for photos in strata
    ]
    places: dict[int, str] = {}
    for members in spread if per_class else [sorted(m for part in spread for m in part)]:
        photos = [photo for _, photo in members]
        total = sum(len(photo.images) for photo in photos)
        for name, from_one_end in (("val", photos), ("test", photos[::-1])):
            free = [photo for photo in from_one_end if photo.images[0] not in places]
            wanted = math.floor(total * shares[name] + 1e-9)
            places.update(dict.fromkeys(_first_images(free, wanted), name))
    return places


def _first_images(photos: list[_Photo], wanted: int) -> list[int]:
    """The images of the first photos, as nearly `wanted` as whole photos allow."""
    taken: list[int] = []
    for photo in photos:
        if len(taken) + len(photo.images) / 2 < wanted:
            taken += photo.images
    if wanted and not taken and len(photos) > 1:
        return min(photos, key=lambda photo: len(photo.images)).images
    return taken


def _filled(
    strata: list[list[_Photo]], shares: Mapping[str, float], earlier: list[str | None]
) -> dict[int, str]:
    """A new copy joins its photo. A new photo goes where its class most lacks its share."""
    places: dict[int, str] = {}
    for photos in strata:
        counts, new = collections.Counter[str](), []
        for photo in photos:
            held = {earlier[number] for number in photo.images}
            if side := next((name for name in shares if name in held), None):
                places.update({number: earlier[number] or side for number in photo.images})
                counts[side] += len(photo.images)
            else:
                new.append(photo)
        for photo in new:
            total = counts.total() + len(photo.images)
            side = max(shares, key=lambda name: shares[name] * total - counts[name])
            side = side if counts["train"] else "train"
            places.update(dict.fromkeys(photo.images, side))
            counts[side] += len(photo.images)
    return places


def whole_coco(found: FolderData) -> FolderData:
    """Returns all images of a COCO folder, where an earlier split's files hide the whole one."""
    return (found.is_split and read_uncut(Survey(found.root, found.context))) or found


def _lines_by_image(found: FolderData) -> dict[ImageFiles, str]:
    # The empty mask of a flawless image lies in the cache, which no list may name.
    names_masks = found.format == "masks" and not any(
        mask.path.is_relative_to(cache_folder("masks")) for _, mask in found.entries
    )
    return {entry[0]: _line(found, entry, names_masks) for entry in found.entries}


def _line(found: FolderData, entry: Entry, names_masks: bool) -> str:
    image, target = entry
    # Only a line with a mask names both halves of a pair. Any other is found again by its second.
    paths = list(image) if isinstance(image, tuple) and names_masks else [own_path(image)]
    if not paths[0].is_relative_to(found.root):
        raise DataError(f"{found.root} holds its images inside other files. Convert it first.")
    if names_masks:
        paths.append(target.path)
    elif found.kind is LabelKind.OBJECTS and BY_NAME[found.format].lists_name_label_files:
        paths.append(target.source)
    words = [listed_path(path, found.root) for path in paths]
    if _lists_hold_classes(found) and found.kind is LabelKind.TAGS:
        return multi_hot_line(words[0], target, len(found.labels))
    return " ".join([*words, str(target)] if _lists_hold_classes(found) else words)


def _lists_hold_classes(found: FolderData) -> bool:
    """Whether lists give classes too. Bare names let later changes to a table or a tool count."""
    if found.kind is LabelKind.TAGS:
        return found.format in ("lists", "folders")
    return found.kind is LabelKind.CLASS and found.format != "table"


def _id_key(image_id: object) -> str:
    return str(image_id).removesuffix(".0").lstrip("0")


def _file_names(context: ReadContext, coco_file: Path) -> dict[str, str]:
    """Map each image id in a COCO file to that image's file name."""
    with context.reading(coco_file, "COCO"):
        records = read_json(coco_file, context.encoding)["images"]
        return {_id_key(record["id"]): str(record["file_name"]) for record in records}
    return {}


def written_sides(found: FolderData, save_dir: Path) -> dict[ImageFiles, str]:
    """The side of each image that an earlier split into `save_dir` names."""
    context = found.context
    if found.format != "coco":
        lists = list_files(save_dir).items()
        sides = {line: split for split, path in lists for _, line in context.lines(path)}
        line_of = _lines_by_image(found)
        keys = [line_of[image] for image, _ in found.entries]
    else:
        # By name, as a labelling tool numbers the images anew with each export.
        files = {split: save_dir / f"{split}.json" for split in ("train", "val", "test")}
        present = {s: _file_names(context, path) for s, path in files.items() if path.is_file()}
        sides = {name: split for split, names in present.items() for name in names.values()}
        sources = {p: _file_names(context, p) for p in {a.source for _, a in found.entries}}
        keys = [sources[a.source][_id_key(a.image_id)] for _, a in found.entries]
    pairs = zip(found.entries, keys, strict=True)
    return {image: sides[key] for (image, _), key in pairs if key in sides}


def _coco_files(found: FolderData, splits: dict[str, list[Entry]]) -> dict[str, bytes]:
    """Parts of the one file, with its records as they stand."""
    source, *others = {annotation.source for _, annotation in found.entries}
    if others:
        raise UsageError(
            f"{source} and {others[0]} are splits already. Give one file of all images."
        )
    content, files = read_json(source, found.context.encoding), {}
    for split, part in splits.items():
        ids = {_id_key(annotation.image_id) for _, annotation in part}
        own = {
            name: [record for record in content[name] if _id_key(record[field]) in ids]
            for name, field in (("images", "id"), ("annotations", "image_id"))
        }
        files[f"{split}.json"] = json.dumps({**content, **own}).encode()
    if any((found.root / name) == source for name in files):
        raise UsageError(
            f"{source} would be replaced by a part of itself. Call it annotations.json."
        )
    return files


def write_split(
    found: FolderData,
    splits: dict[str, list[Entry]],
    save_dir: Path,
    overwrite: bool,
    notes: Mapping[str, bytes],
) -> None:
    """`notes` are files of ours that go with the split, and may always be replaced."""
    notes = dict(notes)
    if found.format == "coco":
        files, earlier = _coco_files(found, splits), {}
    else:
        # Lists beside a user's files must be in the same encoding as those.
        line_of, encoding = _lines_by_image(found), found.context.encoding or "utf-8"
        earlier = list_files(save_dir) if save_dir.is_dir() else {}
        names = {s: earlier[s].name if s in earlier else f"{s}_list.txt" for s in splits}
        # Ultralytics looks for an image beside its list only if the line begins with "./".
        is_yolo = found.format == "yolo" and save_dir.is_dir() and save_dir.samefile(found.root)
        start = "./" if is_yolo else ""
        files = {
            names[split]: lines([start + line_of[image] for image, _ in part], encoding)
            for split, part in splits.items()
        }
        if is_yolo:
            name, content = settings_for_split(found, {s: names[s] for s in splits if splits[s]})
            # It is data.yaml only if that is ours as we wrote it, so then nothing is lost.
            (notes if name == SETTINGS else files)[name] = content
        are_ids = found.labels == list(map(str, range(len(found.labels))))
        needs_labels = _lists_hold_classes(found) or found.format == "voc" or are_ids
        if needs_labels and listed_labels(found.context, save_dir) != found.labels:
            files["labels.txt"] = lines(found.labels, encoding)
    if not splits["test"]:  # an empty file only takes the place of a stale one
        files = {
            n: c for n, c in files.items() if n[:4].lower() != "test" or (save_dir / n).exists()
        }
    present = [save_dir / name for name in files if (save_dir / name).exists()]
    if not overwrite and (taken := [p for p in present if p.read_bytes() != files[p.name]]):
        raise UsageError(
            f"The split would replace {checks.first_few(taken)}. Pass --overwrite, or move them."
        )
    atomic.write_together(save_dir, {**files, **notes})
