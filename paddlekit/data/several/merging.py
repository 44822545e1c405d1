"""Makes one dataset of several folders, with one entry for a photo that more than one holds."""

import collections
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from paddlekit.data.labels.folder_data import Entry, FolderData, LabelKind
from paddlekit.data.labels.skeletons import by_class
from paddlekit.data.several.classes import with_same_classes
from paddlekit.data.several.same_photo import joined_labels
from paddlekit.data.splits import copies
from paddlekit.data.splits.drafts import with_drafts_marked
from paddlekit.data.splits.file_facts import ImageFiles
from paddlekit.errors import DataError
from paddlekit.io.imaging.images import source_name
from paddlekit.runtime import checks


class _Row(NamedTuple):
    image: ImageFiles
    target: Any
    folder: int
    split: str | None  # None if its folder leaves val to be drawn
    gaps: frozenset[str]
    is_draft: bool


def merged(parts: Sequence[FolderData]) -> FolderData:
    _refuse_pairs_with_single_images(parts)
    parts, gaps = with_same_classes([with_drafts_marked(part) for part in parts])
    first, rows = parts[0], list[_Row]()
    has_val = any("val" in part.splits for part in parts)
    for number, (part, own) in enumerate(zip(parts, gaps, strict=True)):
        if own:
            names = checks.first_few(repr(name) for name in first.labels if name in own)
            action = f"Not taking {names} for background, since this folder has no such label"
            first.context.note(action, [part.root])
        for split, entries in part.splits.items():
            side = "val" if has_val and split == part.scored_split else split
            stated = None if split == "train" and part.needs_val else side
            rows += [
                _Row(*entry, number, stated, own, entry[0] in part.drafts) for entry in entries
            ]
    rows = _with_photos_once(rows, first)
    splits = collections.defaultdict[str, list[Entry]](list)
    for row in rows:
        splits[row.split or "train"].append((row.image, row.target))
    roots = tuple(dict.fromkeys(part.root for part in parts))
    return FolderData(
        first.context,
        folder_around(roots),
        " and ".join(dict.fromkeys(part.layout for part in parts)) + f" in {len(parts)} folders",
        first.kind,
        first.labels,
        dict(splits),
        format=first.format,
        has_polygons=any(part.has_polygons for part in parts),
        drafts=frozenset(row.image for row in rows if row.is_draft),
        parts=roots,
        unannotated={row.image: row.gaps for row in rows if row.gaps},
        unsplit=frozenset(row.image for row in rows if has_val and row.split is None),
        skeletons=by_class(pair for part in parts for pair in part.skeletons.items()),
    )


def _refuse_pairs_with_single_images(parts: Sequence[FolderData]) -> None:
    roots = {isinstance(image, tuple): p.root for p in parts for image, _ in p.entries[:1]}
    if len(roots) > 1:
        raise DataError(
            f"{roots[True]} has pairs of images, and {roots[False]} single ones. A model takes "
            "one or the other, so train on each alone."
        )


def folder_around(roots: Sequence[Path]) -> Path:
    try:
        return Path(os.path.commonpath([root.absolute() for root in roots]))
    except ValueError:  # they are on different drives
        return roots[0]


def _with_photos_once(rows: list[_Row], found: FolderData) -> list[_Row]:
    """A photo stays in each split that a folder states for it, and the search for leaks decides."""
    groups = copies.identical([row.image for row in rows])
    shared = [group for group in groups if len({rows[number].folder for number in group}) > 1]
    replaced: dict[int, list[_Row]] = {number: [] for group in shared for number in group}
    changed = []
    for group in shared:
        photo, *others = own = [rows[number] for number in sorted(group)]
        for later in others:
            differing = found.class_names(photo.target) ^ found.class_names(later.target)
            if differing - photo.gaps - later.gaps:
                changed.append(source_name(later.image))
            photo = later._replace(
                target=joined_labels(found, photo.target, later.target, later.gaps),
                gaps=photo.gaps & later.gaps,
                is_draft=later.is_draft or (photo.is_draft and bool(later.gaps)),
            )
        sides = list(dict.fromkeys(row.split for row in own if row.split))
        if found.kind is LabelKind.CONDITION and photo.target.defect:  # only good parts may train
            sides = [side for side in sides if side != "train"]
        replaced[min(group)] = [photo._replace(split=side) for side in sides] or [photo]
    found.context.note(
        "Using each of these photos once, with the labels of all the folders that hold it",
        [source_name(rows[max(group)].image) for group in shared],
    )
    found.context.note(
        "An earlier folder gives these photos other classes, and the later one's are taken", changed
    )
    return [kept for number, row in enumerate(rows) for kept in replaced.get(number, [row])]
