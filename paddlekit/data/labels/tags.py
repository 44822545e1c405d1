"""The classes that are present in each image, from any other kind of labels, and the reverse."""

import collections
import hashlib
from collections.abc import Sequence
from dataclasses import replace

from paddlekit.data.labels.folder_data import Entry, FolderData, LabelKind
from paddlekit.errors import DataError


def as_tags(found: FolderData) -> FolderData:
    if found.kind is LabelKind.TAGS:
        return found
    # Objects have names, and the other kinds ids. What is neither is ignored, like a mask's 255.
    ids: dict[object, int] = {n: n for n in range(len(found.labels))}
    ids.update({name: number for number, name in enumerate(found.labels)})
    tagged = found.with_targets(
        lambda _, target: tuple(sorted(ids[c] for c in found.classes_of(target) if c in ids))
    )
    if found.kind is LabelKind.CLASS:
        splits = {split: _merged_copies(part) for split, part in tagged.splits.items()}
        tagged = replace(tagged, splits=splits)
    return replace(tagged, kind=LabelKind.TAGS)


def _merged_copies(entries: Sequence[Entry]) -> list[Entry]:
    """Class folders can give an image two classes only by holding it twice."""
    lengths = [image.stat().st_size for image, _ in entries]
    counts, merged = collections.Counter(lengths), dict[object, Entry]()
    for (image, tags), length in zip(entries, lengths, strict=True):
        key = hashlib.blake2b(image.read_bytes()).digest() if counts[length] > 1 else image
        first, known = merged.get(key, (image, ()))
        merged[key] = first, tuple(sorted({*known, *tags}))
    return list(merged.values())


def as_classes(found: FolderData) -> FolderData:
    """Turns tags into one class for each image, and refuses an image that has several."""
    if several := next((image for image, tags in found.entries if len(tags) > 1), None):
        raise DataError(
            f"{several} has several classes. A classifier takes one for each image, so use "
            "--task multilabel."
        )
    found.context.notice("Not using images without a class", [i for i, t in found.entries if not t])
    splits = {s: [(i, t[0]) for i, t in part if t] for s, part in found.splits.items()}
    return replace(found, kind=LabelKind.CLASS, splits={s: p for s, p in splits.items() if p})
