"""Finds the nearest of many vectors, in a time that grows little faster than their number."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol

import numpy as np
from threadpoolctl import ThreadpoolController

from paddlekit.runtime import cpu, logging
from paddlekit.runtime.threads import prefetch

_BLOCK = 1024  # so many vectors are compared each with each
_TREES = 4
_AXES, _SAMPLE = 96, 256  # the main directions of so many vectors bound the distances of all
_ROUNDING = 2e-3  # of a distance between vectors of length 1, in 32 bits
_MOST_HELD = 1 << 15  # of the vectors that are made on demand


class Vectors(Protocol):
    """The rows of a matrix, which may be made on demand if they are too many to hold."""

    def __len__(self) -> int: ...

    def __getitem__(self, rows: np.ndarray, /) -> np.ndarray: ...


class Neighbours(NamedTuple):
    """A row for each query, nearest first. Where there are too few, the distance is infinite."""

    positions: np.ndarray
    distances: np.ndarray


def distances_between(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Returns the Euclidean distance of each row of `first` from each row of `second`."""
    squares = np.square(first).sum(1)[:, None] + np.square(second).sum(1)
    squares -= 2 * first @ second.T
    return np.sqrt(squares.clip(0, out=squares), out=squares)


@functools.cache
def _openblas() -> ThreadpoolController:
    return ThreadpoolController().select(internal_api="openblas")


def _one_blas_thread() -> contextlib.AbstractContextManager[object]:
    """NumPy's own threads would only compete with those that each work on a block."""
    return _openblas().limit(limits=1)


def in_blocks(work: Callable[[np.ndarray], np.ndarray], rows: np.ndarray) -> np.ndarray:
    """Returns `work(rows)`, made on all cores a block at a time, which needs little memory."""
    if len(rows) <= _BLOCK:
        return work(rows)
    cores, starts = cpu.usable_cores(), range(0, len(rows), _BLOCK)
    parts = prefetch(lambda start: work(rows[start : start + _BLOCK]), starts, cores, 2 * cores)
    with _one_blas_thread():
        whole = np.empty((len(rows), *(first := next(parts)).shape[1:]), first.dtype)
        for start, part in zip(starts, itertools.chain([first], parts), strict=True):
            whole[start : start + _BLOCK] = part
    return whole


_Leaf = tuple[np.ndarray, Vectors, np.ndarray]  # positions, what holds them, and their rows there


def _leaves(vectors: Vectors, members: np.ndarray, rng: np.random.Generator) -> Iterator[_Leaf]:
    """Yields the leaves of a random projection tree. Vectors that are close seldom fall apart."""
    if len(members) <= _BLOCK:
        yield members, vectors, members
    elif len(members) <= _MOST_HELD and not isinstance(vectors, np.ndarray):
        held = in_blocks(vectors.__getitem__, members)
        for rows, _, _ in _leaves(held, np.arange(len(members)), rng):
            yield members[rows], held, rows
    else:
        first, second = vectors[rng.choice(members, 2, replace=False)]
        sides = in_blocks(lambda rows: vectors[rows] @ (first - second), members)
        for half in reversed(np.array_split(members[np.argsort(sides, kind="stable")], 2)):
            yield from _leaves(vectors, half, rng)


def _smallest(positions: np.ndarray, distances: np.ndarray, count: int) -> Neighbours:
    """Keeps the `count` nearest in each row. A position that is there twice counts once."""
    order = np.argsort(positions, axis=1, kind="stable")
    positions, distances = (np.take_along_axis(a, order, 1) for a in (positions, distances))
    distances[:, 1:][positions[:, 1:] == positions[:, :-1]] = np.inf
    order = np.argsort(distances, axis=1, kind="stable")[:, :count]
    return Neighbours(*(np.take_along_axis(a, order, 1) for a in (positions, distances)))


def nearest(
    queries: Vectors, references: np.ndarray | None, count: int, within: np.ndarray | None = None
) -> Neighbours:
    """Finds each query's `count` nearest references, or without any its nearest other queries.

    The search is exact for up to a thousand vectors, and may miss a neighbour among more. If
    `within` has a distance for each query, neighbours that are farther may be left out.
    """
    own, rng = np.arange(len(queries)), np.random.default_rng(0)
    vectors = queries if references is None else np.concatenate([queries[own], references])
    start = 0 if references is None else len(queries)
    positions = np.full((len(queries), count), -1)
    distances = np.full((len(queries), count), np.inf, np.float32)

    axes = None
    if within is not None and references is None and len(own) > _BLOCK:
        sample = queries[own[:: -(-len(own) // _SAMPLE)]]
        axes = np.linalg.svd(sample, full_matrices=False).Vh[:_AXES].T.copy()

    def search(leaf: _Leaf) -> tuple[np.ndarray, Neighbours] | None:
        block, holder, places = leaf
        is_row, is_column = block < len(queries), block >= start
        if not is_row.any() or not is_column.any():
            return None
        rows, columns = block[is_row], block[is_column]
        first, second = holder[places[is_row]], holder[places[is_column]]
        if within is not None and axes is not None:
            # A projection never lengthens a distance, so it rules out most rows at little cost.
            bounds = distances_between(projected := first @ axes, projected)
            np.fill_diagonal(bounds, np.inf)
            may_be_near = bounds.min(axis=1) <= within[rows] + _ROUNDING
            rows, first = rows[may_be_near], first[may_be_near]
        table = distances_between(first, second)
        if references is None:
            table[rows[:, None] == columns] = np.inf
        best = np.argpartition(table, min(count, len(columns)) - 1, axis=1)[:, :count]
        return rows, Neighbours(columns[best] - start, np.take_along_axis(table, best, 1))

    trees, cores = _TREES if len(vectors) > _BLOCK else 1, cpu.usable_cores()
    leaves = (leaf for _ in range(trees) for leaf in _leaves(vectors, np.arange(len(vectors)), rng))
    bar = logging.progress_bar(trees * len(vectors), "Comparing images")
    with bar, _one_blas_thread() if trees > 1 else contextlib.nullcontext():
        for done, found in prefetch(lambda leaf: (leaf[0], search(leaf)), leaves, cores, cores):
            bar.update(len(done))
            if found:
                rows, new = found
                positions[rows], distances[rows] = _smallest(
                    np.hstack([positions[rows], new.positions]),
                    np.hstack([distances[rows], new.distances]),
                    count,
                )
    return Neighbours(positions, distances)
