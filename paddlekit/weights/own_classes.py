"""Rearranges the head of a user's model for other classes, which are matched by name."""

from collections.abc import Mapping, Sequence

import numpy as np

from paddlekit.data.evidence.class_names import listed_spelling
from paddlekit.runtime import checks
from paddlekit.weights.known_classes import Rows


def earlier_ids(labels: Sequence[str], earlier: Sequence[str]) -> dict[int, int]:
    """Map the id of each class that the earlier model had to the id that it had there."""
    ids = {name: number for number, name in enumerate(earlier)}
    if len(ids) < len(earlier):  # a repeated name can't say which class it is
        return {}
    gone = sorted(ids.keys() - set(labels))
    names = (name if name in ids else listed_spelling(name, gone) for name in labels)
    return {number: ids[name] for number, name in enumerate(names) if name is not None}


def rearranged(
    source: np.ndarray, shape: Sequence[int], theirs: Rows, ours: Rows, shared: Mapping[int, int]
) -> np.ndarray:
    """Return a head's tensor with the rows `ours`, or unchanged if it has no rows for classes.

    A new class starts as the mean of the earlier ones. It then already knows the background, and
    its first errors are too small to disturb the layers that the other classes rely on.
    """
    sides = enumerate(zip(source.shape, shape, strict=False))
    if not (axes := [axis for axis, pair in sides if pair == (len(theirs), len(ours))]):
        return source
    axis = axes[-1] if source.ndim == 2 else axes[0]  # where Paddle's layers have their outputs
    old = np.moveaxis(source, axis, 0)
    (old_common, old_places), (common, places) = _places(theirs), _places(ours)
    new = np.empty((len(ours), *old.shape[1:]), old.dtype)
    new[common], new[places] = old[old_common], old[old_places].mean(axis=0)
    new[places[list(shared)]] = old[old_places[list(shared.values())]]
    return np.moveaxis(new, 0, axis)


def _places(rows: Rows) -> tuple[np.ndarray, np.ndarray]:
    """Number the rows that serve all classes, and those of each class as [classes, its rows]."""
    owners = np.array([-1 if owner is None else owner for owner in rows])
    common, own = np.split(np.argsort(owners, kind="stable"), [np.count_nonzero(owners < 0)])
    return common, own.reshape(owners.max() + 1, -1)


def in_words(labels: Sequence[str], shared: Mapping[int, int]) -> str:
    kept = checks.first_few([repr(labels[number]) for number in shared])
    new = checks.first_few([repr(name) for n, name in enumerate(labels) if n not in shared])
    return f"The head keeps its rows for {kept}" + (
        f", and gets new ones for {new}." if new else "."
    )
