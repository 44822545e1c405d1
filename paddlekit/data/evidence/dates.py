"""Finds folders that show the same places at two dates, as data for change detection has."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from paddlekit.errors import DataError
from paddlekit.io.files import by_folder

_NUMBERED = ("t", "time", "date", "im", "img", "image")
_LATER_WORD = {"a": "b", "pre": "post", "before": "after", "old": "new"}
_LATER_WORD |= {f"{word}{n}": f"{word}{n + 1}" for word in _NUMBERED for n in (0, 1)}
_EARLIER_WORD = re.compile(rf"(?<![a-z0-9])({'|'.join(_LATER_WORD)})(?![a-z0-9])")


class LaterFolder(NamedTuple):
    path: Path
    images: dict[str, Path]  # by their stems

    def partner_of(self, image: Path) -> Path:
        if image.stem not in self.images:
            raise DataError(f"{image} has no partner in {self.path}. Add it, or remove the image.")
        return self.images[image.stem]


def later_folders(images: Sequence[Path]) -> dict[Path, LaterFolder]:
    """Maps each folder like `pre` or `T1_rgb` to the `post` or `T2_rgb` beside it.

    Most of their images must have the same names. Otherwise they are just two lots of images.
    """
    held = by_folder(images)
    named, found = {(folder.parent, folder.name.lower()): folder for folder in held}, {}
    for (parent, name), folder in named.items():
        later = named.get((parent, _EARLIER_WORD.sub(lambda word: _LATER_WORD[word[0]], name)))
        if later is not None and later != folder:
            first, second = ({image.stem: image for image in held[f]} for f in (folder, later))
            if 2 * len(first.keys() & second.keys()) >= min(len(first), len(second)):
                found[folder] = LaterFolder(later, second)
    # Three or more, such as t0, t1 and t2, are a series and no pair.
    return {} if found.keys() & {later.path for later in found.values()} else found
