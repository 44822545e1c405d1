"""Finds the nearest of many vectors, in a time that grows little faster than their number."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

_BLOCK = 1024  # so many vectors are compared each with each
_TREES = 4


class Neighbours(NamedTuple):
    """A row for each query, nearest first. Where there are too few, the distance is infinite."""

    positions: np.ndarray
    distances: np.ndarray


def distances_between(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The Euclidean distance of each row of `first` from each row of `second`."""
    squares = np.square(first).sum(1)[:, None] + np.square(second).sum(1) - 2 * first @ second.T
    return np.sqrt(squares.clip(0))


def _blocks(vectors: np.ndarray, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """The leaves of a random projection tree. Vectors that are close seldom fall apart."""
    waiting = [np.arange(len(vectors))]
    while waiting:
        members = waiting.pop()
        if len(members) <= _BLOCK:
            yield members
        else:
            first, second = vectors[rng.choice(members, 2, replace=False)]
            order = np.argsort(vectors[members] @ (first - second), kind="stable")
            waiting += np.array_split(members[order], 2)


def _smallest(positions: np.ndarray, distances: np.ndarray, count: int) -> Neighbours:
    """The `count` nearest in each row, where a position that is there twice counts once."""
    order = np.argsort(positions, axis=1, kind="stable")
    positions, distances = (np.take_along_axis(a, order, 1) for a in (positions, distances))
    distances[:, 1:][positions[:, 1:] == positions[:, :-1]] = np.inf
    order = np.argsort(distances, axis=1, kind="stable")[:, :count]
    return Neighbours(*(np.take_along_axis(a, order, 1) for a in (positions, distances)))


def nearest(queries: np.ndarray, references: np.ndarray | None, count: int) -> Neighbours:
    """For each query, the `count` nearest references. Without any, the nearest other queries.

    The search is exact for up to a thousand vectors, and may miss a neighbour among more.
    """
    vectors = queries if references is None else np.concatenate([queries, references])
    start, rng = 0 if references is None else len(queries), np.random.default_rng(0)
    positions = np.full((len(queries), count), -1)
    distances = np.full((len(queries), count), np.inf, np.float32)
    for _ in range(_TREES if len(vectors) > _BLOCK else 1):
        for block in _blocks(vectors, rng):
            rows, columns = block[block < len(queries)], block[block >= start]
            if not len(rows) or not len(columns):
                continue
            table = distances_between(vectors[rows], vectors[columns])
            table[rows[:, None] == columns] = np.inf
            best = np.argpartition(table, min(count, len(columns)) - 1, axis=1)[:, :count]
            positions[rows], distances[rows] = _smallest(
                np.hstack([positions[rows], columns[best] - start]),
                np.hstack([distances[rows], np.take_along_axis(table, best, 1)]),
                count,
            )
    return Neighbours(positions, distances)
