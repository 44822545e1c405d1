"""Pairs up the files and folders that a model of pairs is given to predict."""

import collections
import os
from collections.abc import Sequence
from pathlib import Path

from paddlekit.data.pairs.finding import find_pairs, is_reversed
from paddlekit.data.pairs.names import is_named_as_mask, roles_in, spelled, without_word
from paddlekit.data.pairs.references import names_reference
from paddlekit.errors import DataError
from paddlekit.io.files import in_numeric_order
from paddlekit.runtime import checks, logging

PairOrLone = tuple[Path, Path] | Path
"""An image without a partner stays in the list, so that it fails in its turn and stops no other."""

Listed = tuple[Path, list[Path]]  # a file or folder that the user named, and its images


def pairs_among(sources: Sequence[Listed]) -> list[PairOrLone]:
    """Takes two sources for the two halves, unless each is a folder of pairs."""
    if all(place.is_dir() for place, _ in sources):
        own = [_by_layout(*source) for source in sources]
        if all(own):
            return [pair for pairs in own for pair in pairs or ()]
    if len(sources) == 2 and (pairs := _of_two(*sources)):
        return pairs
    files = [file for _, own_files in sources for file in own_files]
    # Paths that were typed may be relative or absolute, and must come back as they were.
    typed = {Path(os.path.abspath(file)): file for file in files}  # noqa: PTH100
    if len(typed) > 1 and len({file.anchor for file in typed}) == 1:
        found = _by_layout(Path(os.path.commonpath(typed)), list(typed)) or []
        if found:
            return [(typed[p[0]], typed[p[1]]) if isinstance(p, tuple) else typed[p] for p in found]
    references = [file for file in files if names_reference(file.stem)]
    if len(references) == 1 < len(files):
        return [(references[0], file) for file in files if file != references[0]]
    raise DataError(
        f"This model compares two images, and {checks.first_few([p for p, _ in sources], 3)} "
        "gives no pair. Give two files, two folders with the same names in them, a reference and "
        "a folder, or one folder whose names pair up, as `before` and `after` do."
    )


def _by_layout(root: Path, files: list[Path]) -> list[PairOrLone] | None:
    if not (pairing := find_pairs(root, files)):
        return None
    lone = {path for path in pairing.lone if not is_named_as_mask(root, path)}
    used = {*pairing.firsts, *pairing.firsts.values(), *lone}
    others = [path for path in files if path not in used]
    left = f" Left out: {checks.first_few(others, 2)}." if others else ""
    logging.info(f"{root} holds {pairing}.{left}")
    seconds = in_numeric_order([*pairing.firsts, *lone])
    return [path if path in lone else (pairing.firsts[path], path) for path in seconds]


def _of_two(first: Listed, second: Listed) -> list[PairOrLone]:
    is_after_folder = first[0].is_dir() and not second[0].is_dir() and len(first[1]) > 1
    if is_after_folder or is_reversed(first[0], second[0]):
        first, second = second, first
        logging.info(f"{first[0]} is taken for the first image, and {second[0]} for the second.")
    if len(first[1]) == 1:
        (shared,) = first[1]  # which may lie among the parts
        return [(shared, file) for file in second[1] if file != shared or file == second[0]]
    # A name without its word must fit only one file, or `a_1` could get the reference of `b_1`.
    named = collections.defaultdict(list)
    for file in first[1]:
        for key in _keys(first[0], file):
            named[key].append(file)
    firsts = {key: files[0] for key, files in named.items() if len(files) == 1}
    found = list[PairOrLone]()
    for file in second[1]:
        partner = next(filter(None, map(firsts.get, _keys(second[0], file))), None)
        found.append((partner, file) if partner else file)
    used = {pair[0] for pair in found if isinstance(pair, tuple)}
    return [*found, *(file for file in first[1] if file not in used)] if used else []


def _keys(folder: Path, file: Path) -> list[tuple[str, ...]]:
    """Names a file within its folder, and then again without each word such as `_pre`."""
    words = [role.word for role in roles_in(file.stem) if role.is_telling or role.word.isalpha()]
    stems = [spelled(file.stem), *(without_word(file.stem, word) for word in words)]
    return [(*file.parts[len(folder.parts) : -1], stem) for stem in stems]
