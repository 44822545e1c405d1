"""Tells which of its thresholds someone has edited in a model.yml, so that the edit counts."""

import contextlib
import json
import re
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from paddlekit.errors import ModelError
from paddlekit.runtime import logging

_IN_DETAILS = re.compile(rb'"(score_threshold|class_thresholds)": ?(\[[^]]*\]|[-+.\de]+)')


class Thresholds(NamedTuple):
    """model.yml's `score_threshold` and `class_thresholds`. Where it has both, the latter hold."""

    common: float | None
    by_class: Sequence[float] | None

    @property
    def in_effect(self) -> float | list[float] | None:
        return list(self.by_class) if self.by_class else self.common

    def marks(self) -> list[int]:
        """A checksum of each, from which a later reader can tell which one was edited."""
        values = self.common and float(self.common), list(map(float, self.by_class or ()))
        return [zlib.crc32(json.dumps(value or None).encode()) for value in values]

    def as_meant(self, saved_marks: Sequence[int], path: Path, is_fixed: bool) -> "Thresholds":
        """The thresholds that someone meant who has edited them since they had those marks.

        Where a graph has its own, so that they are fixed, opening it refuses the edit. Nothing is
        said here then.
        """
        is_common_new, are_own_new = (
            a != b for a, b in zip(self.marks(), saved_marks, strict=True)
        )
        if not is_common_new or self.common is None or not self.by_class:
            return self
        if is_fixed:
            return Thresholds(self.common, None)
        if are_own_new and set(self.by_class) != {self.common}:
            raise ModelError(
                f"{path} has a new score_threshold and new class_thresholds, and only one can "
                "hold. Delete score_threshold to give each class its own, or class_thresholds to "
                f"give all {self.common:g}."
            )
        logging.info_once(
            f"score_threshold was edited in {path}, so {self.common:g} holds for every class, in "
            "place of class_thresholds."
        )
        return Thresholds(self.common, None)


def marks_in_details(path: Path, now: Thresholds) -> list[int]:
    """The marks for a model.yml from before they were stored, by the evaluation at `path`.

    That file is large, so only its two keys are looked for. If it is of another evaluation than
    the one that chose the thresholds, it shows no edit.
    """
    if now.common is not None and now.by_class:
        with contextlib.suppress(OSError, ValueError, TypeError):
            found = dict(_IN_DETAILS.findall(path.read_bytes()))
            keys = b"score_threshold", b"class_thresholds"
            saved = Thresholds(*(json.loads(found.get(key, b"null")) for key in keys))
            if saved.by_class == now.by_class:
                return saved.marks()
    return now.marks()
