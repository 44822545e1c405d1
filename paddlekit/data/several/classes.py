"""Matches the classes of several folders by name, and finds those that each never labelled."""

from collections.abc import Sequence
from dataclasses import replace

from paddlekit.data.discovery.spellings import renamed
from paddlekit.data.evidence.class_names import listed_spelling, means_unlabelled
from paddlekit.data.formats.registry import BY_NAME
from paddlekit.data.labels.class_ids import renumbered
from paddlekit.data.labels.folder_data import FolderData, LabelKind
from paddlekit.data.labels.rasterize import BACKGROUNDS
from paddlekit.errors import DataError
from paddlekit.runtime import checks, logging

# An image with one class or condition has said by that which the others are.
_MAY_LACK_LABELS = LabelKind.OBJECTS, LabelKind.TAGS, LabelKind.LABEL_MAP


def with_same_classes(
    parts: Sequence[FolderData],
) -> tuple[list[FolderData], list[frozenset[str]]]:
    """Returns the folders with one list of labels, and the classes that each never labelled."""
    _refuse_unnamed_ids(parts)
    parts = _spelt_alike(parts)
    labels = list(dict.fromkeys(name for part in parts for name in part.labels))
    used = [labelled_classes(part) for part in parts]
    # What no folder has is absent wherever it is listed, and so is all in a folder of negatives.
    unused = set(labels).difference(*used)
    known = [
        own | (set(part.labels) & unused) if own - {_background(part)} else set(part.labels)
        for part, own in zip(parts, used, strict=True)
    ]
    if parts[0].kind is LabelKind.LABEL_MAP:
        parts, labels = _with_one_background(parts, labels, known)
    left_out = {*filter(means_unlabelled, labels), *parts[0].context.unlisted}
    checked = set(labels) - left_out if parts[0].kind in _MAY_LACK_LABELS else set()
    return [renumbered(p, labels) for p in parts], [frozenset(checked - own) for own in known]


def labelled_classes(found: FolderData) -> set[str]:
    return {name for _, target in found.entries for name in found.class_names(target)}


def _refuse_unnamed_ids(parts: Sequence[FolderData]) -> None:
    def is_unnamed(part: FolderData) -> bool:
        has_ids = BY_NAME[part.format].counts_by_ids or part.kind is LabelKind.LABEL_MAP
        numbers = [str(number) for number in range(len(part.labels))]
        return has_ids and part.labels in (numbers, ["background", "foreground"])

    named = (p for p in parts if not is_unnamed(p) and not all(map(str.isdecimal, p.labels)))
    if (unnamed := next(filter(is_unnamed, parts), None)) and (other := next(named, None)):
        raise DataError(
            f"{unnamed.root} has ids but no names for its classes, so they may be those of "
            f"{other.root} ({checks.first_few(other.labels)}), or new ones. Name them in a "
            "labels.txt there, one to a line."
        )


def _background(part: FolderData) -> str | None:
    names = part.labels if part.kind is LabelKind.LABEL_MAP else []
    return next((name for name in names if name.lower() in BACKGROUNDS), None)


def _spelt_alike(parts: Sequence[FolderData]) -> list[FolderData]:
    """Each class is spelt as in the first folder that has it."""
    labels: dict[str, None] = {}
    spelt, background = [], next(filter(None, map(_background, parts)), None)
    for part in parts:
        new = (name for name in part.labels if name not in labels)
        new_names = {name: to for name in new if (to := listed_spelling(name, labels))}
        if background and (own := _background(part)) and own != background:
            new_names[own] = background
        if new_names:
            words = checks.first_few(f"{name!r} as {to!r}" for name, to in new_names.items())
            part.context.note(f"Reading {words}", [part.root])
        spelt.append(renamed(part, new_names))
        labels.update(dict.fromkeys(spelt[-1].labels))
    return spelt


def _with_one_background(
    parts: Sequence[FolderData], labels: list[str], known: list[set[str]]
) -> tuple[list[FolderData], list[str]]:
    """Makes class 0 the one as which a folder has painted the classes that it never labelled.

    If one folder's classes fill its images, the model gets no background. Another folder's
    background is then any class that it never labelled, or is ignored if it labelled class 0.
    """
    background = next(filter(None, map(_background, parts)), None)
    filled = next((part for part in parts if not _background(part)), None)
    if background is None:
        return list(parts), labels
    if filled is None:
        for own in known:
            own.add(background)
        return list(parts), list(dict.fromkeys([background, *labels]))
    first = filled.labels[0]
    logging.info(f"{filled.root} has no {background!r}, so the model gets no such class.")
    pairs = zip(parts, known, strict=True)
    parts = [part if first in own else renamed(part, {background: first}) for part, own in pairs]
    return parts, [name for name in dict.fromkeys([first, *labels]) if name != background]


def absent_classes(found: FolderData, names: Sequence[str]) -> list[str]:
    """Picks the classes that the data lists and never labels, although its images may show them."""
    if not names or found.kind not in _MAY_LACK_LABELS:
        return []
    present = labelled_classes(found)
    return [name for name in names if name in found.labels and name not in present]


def sparing(found: FolderData, absent: Sequence[str]) -> FolderData:
    """Keeps a model's `absent` classes out of the loss, so that it does not unlearn them."""
    if not absent:
        return found
    logging.warning(
        f"This data never labels {checks.first_few(map(repr, absent))}, which the model has. It "
        "keeps them and learns nothing against them, but they fade without examples. To prevent "
        "that, give the earlier data too, as in `paddlekit train OLD NEW`."
    )
    return _with_gaps(found, absent)


def as_partly_labelled(found: FolderData, names: Sequence[str]) -> FolderData:
    """Reads data as its model's training did, in which some folder never labelled those classes."""
    present = labelled_classes(found) - {_background(found)} if names else set()
    if not present or not (absent := [name for name in names if name not in present]):
        return found
    found.context.note(
        f"As in training, not taking {checks.first_few(map(repr, absent))} for background, since "
        "this data has no such label",
        found.parts or [found.root],
    )
    return _with_gaps(found, absent)


def _with_gaps(found: FolderData, absent: Sequence[str]) -> FolderData:
    gaps = {image: found.unannotated.get(image, frozenset()) for image, _ in found.entries}
    joined = {own: own.union(absent) for own in set(gaps.values())}
    return replace(found, unannotated={image: joined[own] for image, own in gaps.items()})
