"""Chooses the pairs among a folder's images, from all that their names would allow."""

import dataclasses
import re
from collections.abc import Sequence
from pathlib import Path

from paddlekit.data.files import roles
from paddlekit.data.pairs.names import Pairing, Role, is_named_as_mask, pairings_by_name, ranks_of
from paddlekit.data.pairs.references import WORDS, names_reference, pairing_with_references
from paddlekit.io.files import by_folder

UNNAMED = "first", "second"
_ONE_BAND = re.compile(r"imgs_[12](_rect)?/(.*_)?B(\d\d|8A)")  # beside OSCD's colour images


def masks_among(root: Path, images: Sequence[Path]) -> set[Path]:
    """Finds the images that are named like masks and look like them, judging a few of a folder."""
    named = [path for path in images if is_named_as_mask(root, path)]
    if len(named) == len(images):  # so the word is in the name of a folder that holds everything
        named = [path for path in images if is_named_as_mask(path.parent.parent, path)]
    folders = list(by_folder(named).values())
    if len(folders) > len(named) / 4:  # a folder for each pair, and too many to judge one by one
        folders = [named]
    return {path for paths in folders if are_flat(paths) for path in paths}


def are_flat(paths: Sequence[Path]) -> bool:
    some = roles.sample(paths, 3)
    return 2 * sum(map(roles.is_flat, some)) > len(some)


def find_pairs(root: Path, images: Sequence[Path]) -> Pairing | None:
    """Returns the pairs that the names suggest, if those hold much of the folder's images."""
    images = [path for path in images if not _is_one_band(path)] or images
    if not (pairings_by_name(root, images) or pairing_with_references(root, images)):
        return None  # as for nearly all folders, and without opening a file
    masks = masks_among(root, images)
    photos = [path for path in images if path not in masks]
    named, referenced = pairings_by_name(root, photos), pairing_with_references(root, photos)
    for found in sorted(filter(None, [*named, referenced]), key=lambda one: -len(one.firsts)):
        # Masks without a telling name, and the results of other programs, may be as many again.
        is_much = 4 * len({*found.firsts, *found.firsts.values(), *found.lone}) >= len(photos)
        # In remote sensing, `reference` is also a name for the true masks.
        if is_much and not (found.family == "reference" and _are_masks(found)):
            return dataclasses.replace(found, lone=[p for p in found.lone if p not in masks])
    return None


def _is_one_band(path: Path) -> bool:
    return "imgs_" in str(path) and bool(_ONE_BAND.fullmatch(f"{path.parent.name}/{path.stem}"))


def _are_masks(found: Pairing) -> bool:
    return roles.are_masks(list(found.firsts.items()))


def _roles_of(first: Path, second: Path) -> tuple[Role, Role] | None:
    """Finds the innermost words that tell two paths apart as the halves of a pair."""
    names = ([path.stem, *reversed(path.parent.parts)] for path in (first, second))
    found = (ranks_of(one, other) for one, other in zip(*names, strict=False) if one != other)
    return next(filter(None, found), None)


def words_for(first: Path, second: Path) -> tuple[str, str]:
    """Returns the usual words for the halves of this pair, which say nothing else of the files."""
    if (found := _roles_of(first, second)) and found[0].family != "year":
        return found[0].word, found[1].word
    return WORDS if _is_reference(first) else UNNAMED


def words_for_image(image: object) -> list[str] | None:
    """Does as `words_for` if a dataset's image is a pair, and else gives None."""
    return (
        list(words_for(*map(Path, image))) if isinstance(image, tuple) and len(image) == 2 else None
    )


def _is_reference(path: Path) -> bool:
    return names_reference(path.stem) or names_reference(path.parent.name)


def is_reversed(first: Path, second: Path) -> bool:
    """Whether the names say clearly that `second` is the earlier image or the reference."""
    if found := _roles_of(first, second):
        return found[0].is_telling and found[0].rank > found[1].rank
    return _is_reference(second) and not _is_reference(first)
