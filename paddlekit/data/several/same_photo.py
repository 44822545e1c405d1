"""Joins the labels that two folders have for one photo. For a shared class, the later wins."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np

from paddlekit.data.labels.annotations import Annotation
from paddlekit.data.labels.folder_data import FolderData, LabelKind
from paddlekit.data.labels.rasterize import PaintedMask
from paddlekit.errors import DataError
from paddlekit.structures.sample import IGNORE_LABEL


def joined_labels(found: FolderData, earlier: Any, later: Any, gaps: Collection[str]) -> Any:
    """`gaps` are the classes that the later folder never labelled, which the earlier one gives."""
    if not gaps:
        return later
    if found.kind is LabelKind.OBJECTS:
        return _objects(earlier, later, gaps)
    ids = [number for number, name in enumerate(found.labels) if name in gaps]
    if found.kind is LabelKind.TAGS:
        return tuple(sorted({*later, *(tag for tag in earlier if tag in ids)}))
    return _label_map(earlier, later, ids)


def _objects(earlier: Annotation, later: Annotation, gaps: Collection[str]) -> Annotation:
    kept = [item for item in earlier.objects if item.name in gaps]
    if earlier.turned_by != later.turned_by and any(item.segmentation for item in kept):
        raise DataError(
            f"{earlier.source} and {later.source} label one photo, but only one of them follows "
            "its EXIF rotation. Run `paddlekit convert` on that folder, or remove the photo there."
        )
    stored = earlier.as_stored and later.as_stored
    return replace(
        later,
        objects=[*kept, *later.objects],
        ignored=tuple(dict.fromkeys([*earlier.ignored, *later.ignored])),
        as_stored=stored and _objects(earlier.as_stored or earlier, stored, gaps),
    )


def _label_map(earlier: Any, later: Any, gaps: list[int]) -> PaintedMask:
    if earlier.size != later.size:
        raise DataError(
            f"{earlier.path} and {later.path} label one photo, but differ in size. Remove one."
        )
    below, above = (
        mask.read(np.where(mask.ids < 0, IGNORE_LABEL, mask.ids).clip(max=IGNORE_LABEL))
        for mask in (earlier, later)
    )
    shows = np.isin(above, [0, IGNORE_LABEL]) & np.isin(below, [*gaps, IGNORE_LABEL])
    return PaintedMask.of(np.where(shows, below, above), later.path)
