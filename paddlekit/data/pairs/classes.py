"""Pairs without label files, whose folders may be their classes, or else no pairs at all."""

import collections
from pathlib import Path

from paddlekit.data.discovery.search import Search
from paddlekit.data.files.pairing import folder_split
from paddlekit.data.labels.folder_data import FolderData, LabelKind
from paddlekit.data.pairs.likeness import Likeness
from paddlekit.data.pairs.names import Pairing
from paddlekit.data.tabular.lists import clean_label
from paddlekit.errors import DataError


def _split_and_classes(root: Path, folder: Path, pairing: Pairing) -> tuple[str, list[str]]:
    """Reads the folders above an image, without the one that only names its half."""
    parts = folder.parts[len(root.parts) :]
    folders = [root.joinpath(*parts[:depth]) for depth in range(1, len(parts) + 1)]
    halves = {name.lower() for name in pairing.names} if pairing.is_by_folder else set()
    if half := next((own for own in reversed(folders) if own.name.lower() in halves), None):
        folders.remove(half)
    split = next(filter(None, map(folder_split, folders)), "train")
    return split, [clean_label(own.name) for own in folders if not folder_split(own)]


def pairs_in_classes(search: Search, pairing: Pairing) -> FolderData | None:
    """Gives the second images with their classes, or None if each image stands for itself."""
    survey, images = search.survey, [*pairing.firsts, *pairing.lone]
    homes = {image.parent for image in images}
    places = {home: _split_and_classes(survey.root, home, pairing) for home in homes}
    # The innermost folder is the class. Those above it only hold the dataset.
    labels = sorted({names[-1] for _, names in places.values() if names})
    has_classes = 2 <= len(labels) <= len(pairing.firsts) / 2 and search.accepts_classes
    if not (has_classes and (survey.context.pairs or _are_pairs(search, pairing))):
        if not has_classes:
            _refuse_unlabelled(search, pairing)
        return None
    splits, ids = collections.defaultdict(list), {name: n for n, name in enumerate(labels)}
    for image in images:
        split, names = places[image.parent]
        if names:
            splits[split].append((image, ids[names[-1]]))
    facts = "class folders", LabelKind.CLASS, labels, dict(splits)
    return FolderData(survey.context, survey.root, *facts, format="folders")


def _are_pairs(search: Search, pairing: Pairing) -> bool:
    likeness, (first, second) = Likeness.of(pairing), pairing.pairs[0]
    if pairing.is_shared:
        return likeness.is_alike
    if pairing.is_telling and (likeness.is_alike or not pairing.is_by_folder):
        return True
    if search.format or not (pairing.is_telling or likeness.shows_pairs):
        return False
    raise DataError(
        f"In {search.survey.root}, {first} and {second} may be one pair with one class, or two "
        "images that each have a class. --pairs or --no-pairs decides; --format folders reads "
        "them singly too."
    )


def _refuse_unlabelled(search: Search, pairing: Pairing) -> None:
    """Folders `before` and `after` are classes, unless their images show the same scenes."""
    is_asked, (first, second) = search.survey.context.pairs, pairing.pairs[0]
    if is_asked or (not search.format and Likeness.of(pairing).shows_pairs):
        singly = "If the folders are classes, --format folders says so."
        raise DataError(
            f"{search.survey.root} holds {pairing}, such as {first} and {second}, and no labels "
            "for them. Add a mask or a label file for each pair, or sort the pairs into a folder "
            "for each class. "
            + (singly if pairing.is_by_folder else "--no-pairs reads the images singly.")
        )
