"""Gathers the objects of a photo's windows inside an exported graph."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from paddlekit.inference.graph_windows import cut_out, size_of
from paddlekit.onnx_builder import Graph, Value
from paddlekit.structures.fields import Field
from paddlekit.structures.standard_fields import CORNERS, MASKS, Points
from paddlekit.tasks.det.graph_rows import Outline, Rows, sizes

KEYS, WINDOWS = "keys", "windows"
"""Two further columns: the number by which a row's runs know it, and its window's number."""


class Sighting(NamedTuple):
    """Objects, and their masks as [runs, 4]: a key, y, the first x, and the x after the last.

    Masks have no fixed size, so they can't be a column. Their runs stay while rows are dropped.
    """

    rows: Rows
    runs: Value
    next_key: Value

    @classmethod
    def of(cls, rows: Rows, runs: Value | None = None) -> "Sighting":
        """The rows' positions are their keys."""
        graph = rows.scores.graph
        runs = graph.constant(np.zeros((0, 4), np.int64)) if runs is None else runs
        return cls(rows.having(keys=graph.arange(0, rows.count)), runs, rows.count)

    @classmethod
    def none(cls, graph: Graph, fields: Sequence[Field], outline: Outline) -> "Sighting":
        floats = ["boxes", "scores", *(field.name for field in fields if field is not MASKS)]
        kinds = dict.fromkeys(floats, "float32") | dict.fromkeys(("class_ids", WINDOWS), "int64")
        return cls.of(Rows({name: graph.constant([], k) for name, k in kinds.items()}, outline))

    @property
    def values(self) -> list[Value]:
        return [*self.rows.values, self.runs, self.next_key]

    def like(self, values: Iterable[Value]) -> "Sighting":
        rest = iter(values)
        return Sighting(self.rows.like(rest), next(rest), next(rest))

    def with_runs_of(self, keys: Value, owners: Value, others: Value) -> Value:
        """The runs, with `owners` in place of those `keys`. `others` has what any key becomes."""
        new = others.op("ScatterElements", keys, owners).take(self.runs.slice(0, 1, 1))
        return keys.graph.concat(new, self.runs.slice(1, 4, 1), axis=1)


@dataclass(frozen=True)
class Looking:
    """How to look at parts of one photo."""

    photo: Value
    fields: Sequence[Field]
    detect: Callable[[Value], Sighting]

    def at(self, windows: Value, numbers: Value, known: Sighting) -> Sighting:
        """Adds the objects of the windows with those `numbers`. -1 stands for the whole photo."""
        graph = self.photo.graph
        windows = graph.concat(windows, graph.concat([0, 0], size_of(self.photo)).unsqueeze(0))

        def look(step: Value, *carried: Value) -> list[Value]:
            number, before = numbers.take(step), known.like(carried)
            window = windows.take(number)
            seen = self.detect(cut_out(self.photo, window))
            rows = self._placed(seen.rows, window.cast(np.float32), number < 0)
            keys = rows.columns[KEYS]
            rows = rows.having(keys=keys + before.next_key, windows=keys * 0 + number)
            runs = seen.runs + graph.concat(graph.vector(before.next_key), window.take([1, 0, 0]))
            # Before the first row, the columns lack the shapes that joining needs.
            columns = graph.branch(
                before.rows.count > 0,
                lambda: before.rows.joined(rows).values,
                lambda: [rows.columns[name] for name in before.rows.columns],
            )
            return [*columns, graph.concat(before.runs, runs), before.next_key + seen.next_key]

        return known.like(graph.loop(numbers.dim(0), look, *known.values))

    def _placed(self, found: Rows, window: Value, is_whole: Value) -> Rows:
        """`tiling.placed`."""
        graph, corner = window.graph, window.slice(0, 2)
        moved = {"boxes": found.boxes + window.take([0, 1, 0, 1])}
        for field in self.fields:
            if field is CORNERS:
                moved[field.name] = found.columns[field.name] + corner
            elif isinstance(field, Points):
                places, weights = (found.columns[field.name].slice(*s, 2) for s in ((0, 2), (2, 3)))
                is_outside = ((places < 0) | (places > sizes(window))).any(2) & ~is_whole
                weights = (~is_outside).unsqueeze(2).where(weights, 0)
                moved[field.name] = graph.concat(places + corner, weights, axis=2)
        return found.having(**moved)
