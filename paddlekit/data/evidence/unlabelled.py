"""Tells images that show no object from those that nobody has labelled yet."""

import re
from collections.abc import Collection, Iterable
from pathlib import Path

from paddlekit.data.files.pairing import name_words
from paddlekit.data.labels.folder_data import FolderData, LabelKind
from paddlekit.errors import DataError
from paddlekit.io.files import by_folder

_BACKGROUND = re.compile(r"backgrounds?|bg|neg(atives?)?|empty|good|ok|normal|背景|负样本")
_MOST_BACKGROUNDS = 1 / 3  # of a folder; guides to YOLO advise up to a tenth
_FEW, _LONG_TAIL = 2, 10  # images


def _is_called_background(root: Path, image: Path) -> bool:
    inside = image.relative_to(root) if image.is_relative_to(root) else Path(image.name)
    return any(map(_BACKGROUND.fullmatch, name_words(inside.with_suffix("").as_posix())))


def unlabelled_images(root: Path, images: Iterable[Path], labelled: Collection[Path]) -> set[Path]:
    """Finds images without a label file where they are too many to be background."""
    found = set()
    for own in by_folder(images).values():
        bare = [i for i in own if i not in labelled and not _is_called_background(root, i)]
        if len(bare) == len(own) or len(bare) > max(_FEW, _MOST_BACKGROUNDS * len(own)):
            found.update(bare)
    return found


def refuse_unfinished(found: FolderData) -> None:
    """Some tools export every image of a project, also those that nobody has opened.

    People label in order, so an unfinished export ends in a long run of images without labels.
    """
    if found.kind is LabelKind.CLASS:
        return
    part = found.splits.get("train", [])
    least = int(found.kind is LabelKind.LABEL_MAP)  # which always holds the background
    labelled = [n for n, (_, target) in enumerate(part) if len(found.classes_of(target)) > least]
    rest = part[labelled[-1] + 1 :] if labelled else []
    tail = [image for image, _ in rest if not _is_called_background(found.root, image)]
    if len(tail) >= _LONG_TAIL and 2 * len(tail) > len(part):
        raise DataError(
            f"In {found.root}, the last {len(tail)} of {len(part)} images have no labels, from "
            f"{tail[0]} on. If nobody has labelled them yet, export the others alone. If they "
            f"show nothing to find, pass --format {found.format}."
        )
