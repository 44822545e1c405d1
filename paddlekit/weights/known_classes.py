"""Carries a published head's rows over to the user's classes of the same name."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from paddlekit.weights.state import assign

Rows = Sequence[int | None]  # the class that each row is for, or None if it is for all


def _plain(name: str) -> str:
    return re.sub(r"[\s_-]", "", name).casefold()


def namesakes(labels: Sequence[str], known: Sequence[str]) -> dict[int, int]:
    """From our class ids to theirs, whatever the case and the spaces."""
    ids = {_plain(name): number for number, name in enumerate(known)}
    return {n: ids[_plain(name)] for n, name in enumerate(labels) if _plain(name) in ids}


def copy_rows(
    source: np.ndarray, target: Any, theirs: Rows, ours: Rows, shared: Mapping[int, int]
) -> None:
    """The rows of the `shared` classes, and those for all. Other classes keep their values."""
    sides = zip(source.shape, target.shape, strict=True)
    axis = next(n for n, pair in enumerate(sides) if pair == (len(theirs), len(ours)))
    values = np.moveaxis(target.numpy().copy(), axis, 0)
    for own, other in [(None, None), *shared.items()]:
        values[np.equal(ours, own)] = np.moveaxis(source, axis, 0)[np.equal(theirs, other)]  # type: ignore[arg-type]
    assign(target, np.moveaxis(values, 0, axis))
