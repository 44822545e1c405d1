"""Finds the references of parts whose own names have no word like `test`."""

import collections
import dataclasses
import functools
import re
from collections.abc import Sequence
from pathlib import Path

from paddlekit.data.files import roles
from paddlekit.data.files.pairing import Namesakes, split_of
from paddlekit.data.pairs.names import REFERENCE_WORDS, Pairing, is_named_as_mask, words_of

WORDS = "reference", "image"
_REFERENCE = re.compile(REFERENCE_WORDS.replace(" ", "|"))
_FILLER = re.compile(r"samples?|parts?|boards?|units?|good")


@functools.lru_cache(4096)
def _core(name: str) -> tuple[str, ...] | None:
    """Returns a name's other words if it speaks of a reference, and else None."""
    words = words_of(name) if _REFERENCE.search(name.lower()) else []
    rest = [word for word in words if not _REFERENCE.fullmatch(word)]
    if len(rest) == len(words):
        return None
    are_filler = all(roles.names_images(word) or _FILLER.fullmatch(word) for word in rest)
    return () if are_filler else tuple(rest)


def names_reference(name: str) -> bool:
    return _core(name) is not None


def _reference_folder(root: Path, path: Path) -> Path | None:
    folders = path.parts[len(root.parts) : -1]
    depths = (depth for depth, name in enumerate(folders, 1) if _core(name) == ())
    return next((root.joinpath(*folders[:depth]) for depth in depths), None)


def pairing_with_references(root: Path, files: Sequence[Path]) -> Pairing | None:
    """Gives each image the reference of its name, or of its name's start, or else the nearest.

    So `07.png` and `07_short_2.png` both get `templates/07.png` or `07_ref.png`, and a lone
    `golden.png` serves every image in its folder and below.
    """
    if not _REFERENCE.search("\n".join(map(str, files)).lower()):
        return None
    held, parts = collections.defaultdict(list), []
    for path in files:
        if (folder := _reference_folder(root, path)) or names_reference(path.stem):
            held[folder].append(path)
        else:
            parts.append(path)
    if not held:
        return None
    by_words, shared = collections.defaultdict(list), dict[Path, Path]()
    for folder, paths in held.items():
        for path in paths:
            words = _core(path.stem) if names_reference(path.stem) else tuple(words_of(path.stem))
            by_words[words].append(path)
            if not words or len(paths) == 1:
                shared[(folder or path).parent] = path
    named = {words: Namesakes(root, paths) for words, paths in by_words.items() if words}

    def reference_of(part: Path) -> Path | None:
        words = tuple(words_of(part.stem))
        starts = (named.get(words[:length]) for length in range(len(words), 0, -1))
        if alike := next(filter(None, starts), None):
            best, *others = alike.nearest(part, split_of(root, part))[:2]
            return None if others else best
        return next(filter(None, map(shared.get, part.parents)), None)

    parts = [path for path in parts if not is_named_as_mask(root, path)] or parts
    firsts = {part: reference for part in parts if (reference := reference_of(part))}
    if not firsts or 2 * len(firsts) < len(parts):
        return None
    first = next(iter(firsts.values()))
    folder = _reference_folder(root, first)
    names = folder.name if folder else first.name, "the part"
    lone = [path for path in parts if path not in firsts]
    found = Pairing(
        firsts, WORDS, names, "reference", folder is not None, folder is None, lone=lone
    )
    # A folder with many references may be a class, and one with a single image is none.
    return dataclasses.replace(found, is_telling=found.is_telling or found.is_shared)
