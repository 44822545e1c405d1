"""Carries a published head's rows over to the user's classes of the same name."""

import re
from collections.abc import Mapping, Sequence

import numpy as np
import paddle

from paddlekit.weights.state import assign

Rows = Sequence[int | None]  # the class that each row is for, or None if it is for all


def _plain(name: str) -> str:
    return re.sub(r"[\s_-]", "", name).casefold()


def namesakes(labels: Sequence[str], known: Sequence[str]) -> dict[int, int]:
    """Map our class ids to those of `known` classes of the same name, ignoring case and spaces."""
    ids = {_plain(name): number for number, name in enumerate(known)}
    return {n: ids[_plain(name)] for n, name in enumerate(labels) if _plain(name) in ids}


def copy_rows(
    source: np.ndarray, target: paddle.Tensor, theirs: Rows, ours: Rows, shared: Mapping[int, int]
) -> None:
    """Copy a head's rows for the `shared` classes, and the rows that belong to no one class."""
    sides = zip(source.shape, target.shape, strict=True)
    axis = next(n for n, pair in enumerate(sides) if pair == (len(theirs), len(ours)))
    values = np.moveaxis(target.numpy().copy(), axis, 0)
    for own, other in [(None, None), *shared.items()]:
        values[np.equal(ours, own)] = np.moveaxis(source, axis, 0)[np.equal(theirs, other)]  # type: ignore[arg-type]
    assign(target, np.moveaxis(values, 0, axis))
