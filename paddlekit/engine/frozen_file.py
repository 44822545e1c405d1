"""Writes a run's frozen weights once, and gives each later checkpoint a hard link to that file.

Nothing ever writes into an existing file, so a checkpoint stays whole when another is deleted.
"""

import contextlib
import os
from collections.abc import Sequence
from pathlib import Path

from paddlekit.io import pickles
from paddlekit.io.files import checksum
from paddlekit.stored import folder as files
from paddlekit.weights.state import State, digest


def _identity(path: Path) -> tuple[int, int, int]:
    facts = path.stat()
    return facts.st_ino, facts.st_size, facts.st_mtime_ns


class FrozenFile:
    def __init__(self, prefixes: Sequence[str]) -> None:
        self._prefixes = tuple(prefixes)
        self._latest: Path | None = None
        self._written: tuple[object, ...] = ()  # the weights' digest, and their file's identity
        self._checksum = ""

    def part_of(self, weights: State) -> State:
        """The frozen weights, or none if they are too few to be worth a file of their own."""
        frozen = {name: a for name, a in weights.items() if name.startswith(self._prefixes)}
        frozen_size, size = (sum(a.nbytes for a in own.values()) for own in (frozen, weights))
        return frozen if 2 * frozen_size > size else {}

    def put(self, frozen: State, staging: Path, target: Path) -> str:
        """Put the file into `staging`, which will become `target`, and return its checksum."""
        path, content = staging / files.FROZEN_WEIGHTS, digest(frozen.values())
        # The earlier file may be gone or edited, and some file systems have no hard links.
        with contextlib.suppress(OSError):
            if self._latest and self._written == (content, _identity(self._latest)):
                os.link(self._latest, path)
        if not path.exists():
            pickles.write(path, frozen)
            self._written, self._checksum = (content, _identity(path)), checksum(path)
        self._latest = target / files.FROZEN_WEIGHTS
        return self._checksum
