"""Checks a detector's exports, and decodes its objects inside an end-to-end one."""

from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar

import numpy as np

from paddlekit.inference import graph_windows as layout
from paddlekit.inference.decoder import Decoder, Outputs
from paddlekit.inference.end_to_end import THRESHOLDS, UNLIMITED
from paddlekit.inference.export_graph import ExportGraph, score_mismatch
from paddlekit.inference.graph_windows import Look
from paddlekit.inference.result import Result
from paddlekit.onnx_builder import Graph, Value
from paddlekit.preprocessing.graph_picture import GraphPicture
from paddlekit.stored.card import ModelCard
from paddlekit.structures import boxes as box_ops
from paddlekit.structures.fields import Field
from paddlekit.structures.sample import Instances, Sample
from paddlekit.structures.standard_fields import Points
from paddlekit.tasks.det import graph_nms
from paddlekit.tasks.det.counting.graph_scale import ScaleChoice
from paddlekit.tasks.det.decoder import (
    Detection,
    EndToEndBoxes,
    EndToEndRegions,
    QueryDetection,
    RegionDetection,
)
from paddlekit.tasks.det.foreign import ForeignBoxes
from paddlekit.tasks.det.graph_looks import Looking, Sighting
from paddlekit.tasks.det.graph_rows import UPRIGHT, Outline, Rows
from paddlekit.tasks.det.graph_tiling import detect_in_tiles
from paddlekit.tasks.det.graph_windows import detect_in_windows
from paddlekit.tasks.det.nms import Suppression
from paddlekit.tasks.det.paddlex_exports import PaddlexBoxes
from paddlekit.tasks.det.result import ObjectResult
from paddlekit.tasks.det.tiling import WEAKER

_LEAST_MATCHED, _LEAST_RESULTS_ALIKE, _FAINT = 0.75, 0.85, 1e-4
_MOVED_BY_A_TIE, _MOST_TIES = 20, 0.1
_VAST = 2**14  # the side of an image that cuts no object off


class BoxGraph(ExportGraph[Detection], of=Detection):
    end_to_end_class: ClassVar[type[Decoder] | None] = EndToEndBoxes
    has_thresholds = finds_scale = True
    outline: ClassVar[Outline] = UPRIGHT
    box_leeway: ClassVar[float] = 0.05
    """The pixels by which an end-to-end graph's box may differ."""

    def metadata(self) -> dict[str, str]:
        facts, capacity = super().metadata(), self.decoder.capacity
        return facts if capacity is None else {**facts, "capacity": str(capacity)}

    def output_shapes(self) -> dict[str, tuple[int | str, ...]]:
        return {"boxes": ("count", 4), **super().output_shapes()}

    def export_notes(self) -> dict[str, bool]:
        return {UNLIMITED: True} if self.decoder.own_thresholds().any() else {}

    def output_mismatch(self, expected: Outputs, actual: Outputs) -> str | None:
        if difference := score_mismatch(expected[1], actual[1]):
            return difference
        shifts = np.abs(expected[0] - actual[0]).max(axis=-1)
        if not (shifts <= 0.05 + 1e-3 * box_ops.sizes(expected[0]).max(axis=-1)).all():
            return f"boxes that are off by up to {shifts.max():.2g} pixels"
        for field, wanted, got in zip(self.decoder.fields, expected[2:], actual[2:], strict=True):
            if not field.is_close(wanted, got, self.box_leeway):
                return f"other {field.name}"
        return None

    def thresholds(self, graph: Graph) -> Value:
        return graph.constant(self.decoder.own_thresholds(), np.float32, THRESHOLDS)

    def limits(self, scores: Value, least: Value) -> tuple[Value, Suppression]:
        """The [cells, classes] scores that can pass, and the settings to suppress them with.

        A graph gives only what passes the thresholds. It needs no limits once the rest is gone.
        """
        if self.decoder.spared is None:
            return scores, self.decoder.suppress
        # These ids depend on the scores only in form. Else a runtime would look up the thresholds
        # in advance, and miss that `EndToEndRunner` replaces them.
        ids = (scores.take(0) > 2).cast(np.int64) + np.arange(
            self.decoder.first_class, self.card.num_classes
        )
        passing = (scores >= least.take(ids)).where(scores, 0)
        return passing, replace(self.decoder.suppress, topk=-1, keep_topk=-1)

    def field_values(
        self, field: Field, values: Value, boxes: Value, picture: GraphPicture
    ) -> Value:
        """The decoder's `field_values` as operators. Override it where a field moves otherwise."""
        if isinstance(field, Points):
            return values * values.graph.concat(picture.to_source(), [1.0])
        return values

    def merged_fields(self, first: Rows, second: Rows) -> dict[str, Value]:
        """Each field's `merged` as operators, for one row each. By default the first one wins."""
        names = [field.name for field in self.decoder.fields if isinstance(field, Points)]
        pairs = {name: (first.columns[name], second.columns[name]) for name in names}
        return {
            n: (a.slice(2, 3, 2) >= b.slice(2, 3, 2)).where(a, b) for n, (a, b) in pairs.items()
        }

    def objects(self, outputs: list[Value], picture: GraphPicture, least: Value) -> Sighting:
        """The decoder's `detections` as operators, down to the `least` score of each class id."""
        rows, cells = self.suppressed(outputs, picture, least)
        fields = {
            field.name: self.field_values(
                field, values.take(cells), outputs[0].take(cells), picture
            )
            for field, values in zip(self.decoder.fields, outputs[2:], strict=True)
        }
        return Sighting.of(rows.having(**fields))

    def suppressed(
        self, outputs: list[Value], picture: GraphPicture, least: Value
    ) -> tuple[Rows, Value]:
        """The objects without their fields, and the cell from which each comes."""
        scores, settings = self.limits(outputs[1], least)
        found, boxes = graph_nms.detections(outputs[0], scores, picture, settings)
        found = found.above(least, self.decoder.first_class)
        return found.as_rows(boxes.take(found.rows), self.outline), found.rows

    def selected(self, seen: Sighting) -> Rows:
        """The decoder's `select` as operators."""
        found, least = seen.rows, self.thresholds(seen.runs.graph)
        found = found.only(found.scores >= least.take(found.classes))
        return graph_nms.first_classes(
            self.decoder.one_class, found, self.decoder.first_class, least
        )

    def final(self, seen: Sighting, size: Value, names: Sequence[str]) -> dict[str, Value]:
        """The outputs of those `names`, for a photo of that width and height."""
        columns = self.selected(seen).columns
        return {name: columns[name] for name in names}

    def results(self, outputs: list[Value], picture: GraphPicture) -> dict[str, Value]:
        graph = picture.pixels.graph
        seen = self.objects(outputs, picture, self.thresholds(graph))
        return self.final(
            seen, graph.vector(*picture.source), self.end_to_end_decoder().output_names
        )

    def photo_results(self, photo: Value, look: Look) -> dict[str, Value]:
        if self.tiling == "never":
            return super().photo_results(photo, look)
        none = Sighting.none(photo.graph, self.decoder.fields, self.outline)
        seen = self._in_windows(photo, look, none)
        return self.final(seen, layout.size_of(photo), self.end_to_end_names())

    def _in_windows(self, photo: Value, look: Look, none: Sighting) -> Sighting:
        graph, joining = photo.graph, (self.decoder.suppress.iou_threshold, self.merged_fields)

        def looking(share: Value, how: Look = look) -> Looking:
            return Looking(photo, self.decoder.fields, lambda part: self._in_tile(how(part), share))

        if own := self.card.windows:
            side, share = layout.own_side(photo, own), graph.constant(WEAKER)
            widening = looking(share, lambda part: look(layout.widened(part, side)))
            return detect_in_windows(widening, none, own)
        if tile := self.card.recipe.get("tile"):
            return detect_in_tiles(looking(graph.constant(WEAKER**2)), none, tile, *joining)
        tilings = layout.windows_to_try(photo, self.card)
        share = (tilings.dim(0) > 0).where(graph.constant(WEAKER**2), 1)
        return ScaleChoice(looking(share), tilings, self.thresholds(graph), *joining).chosen(none)

    def _in_tile(self, seen: tuple[list[Value], GraphPicture], share: Value) -> Sighting:
        """The objects down to a `share` of their thresholds. Faint ones may speak for a piece."""
        (outputs, picture), least = seen, self.thresholds(share.graph)
        # The picture's width counts only in form, as the scores do in `limits`.
        found = self.objects(outputs, picture, least * (picture.source[0] > 0).where(share, 1))
        rows, limit = found.rows, self.decoder.suppress.keep_topk
        if limit < 0:
            return found
        is_within = share.graph.arange(0, rows.count) < limit
        return found._replace(rows=rows.only(is_within | (rows.scores >= least.take(rows.classes))))

    def with_one_look(self) -> ModelCard:
        settings = {**self.card.postprocess, "topk": -1, "keep_topk": -1}
        return replace(self.card, init_params={}, postprocess=settings)

    def without_thresholds(self) -> ModelCard:
        settings = {**self.card.postprocess, "score_threshold": _FAINT}
        return replace(super().without_thresholds(), postprocess=settings)

    def result_mismatch(self, expected: Result, actual: Result) -> str | None:
        assert isinstance(expected, ObjectResult) and isinstance(actual, ObjectResult)
        # A pair whose overlap is just at the threshold may go either way, and take others along.
        for first, second in ((expected, actual), (actual, expected)):
            twins = [self._has_result_twin(row, second) for row in first]
            if twins and np.mean(twins) < _LEAST_RESULTS_ALIKE:
                return f"other objects for {1 - np.mean(twins):.0%} of its rows"
        return None

    def _has_result_twin(self, row: ObjectResult, others: ObjectResult) -> bool:
        is_alike = np.isclose(others.scores, row.scores, 1e-3, 0)
        is_alike &= others.class_ids == row.class_ids
        is_alike &= np.abs(others.boxes - row.boxes).max(axis=1, initial=0) <= self.box_leeway
        own, fields, leeway = row.fields, self.decoder.fields, self.box_leeway
        return any(
            all(field.is_close(own[field.name], theirs[field.name], leeway) for field in fields)
            for theirs in (other.fields for other in others[is_alike])
        )


class RegionGraph(BoxGraph, of=RegionDetection):
    end_to_end_class: ClassVar[type[Decoder] | None] = EndToEndRegions

    def comparable(self, expected: Outputs, actual: Outputs) -> tuple[Outputs, Outputs]:
        """The candidates differ, so only their scores compare."""
        best = [np.sort(outputs[1].max(axis=2).ravel())[::-1] for outputs in (expected, actual)]
        count = min(map(len, best))
        return [best[0][:count]], [best[1][:count]]

    def output_mismatch(self, expected: Outputs, actual: Outputs) -> str | None:
        # Rounding may swap near-equal candidates, or change a few. A faulty layer changes most.
        for first, second in ((expected, actual), (actual, expected)):
            share = np.mean(
                [self._has_twin(first, row, second) for row in range(first[0].shape[1])]
            )
            if share < _LEAST_MATCHED:
                return f"other boxes, scores or masks for {1 - share:.0%} of its candidates"
        return None

    @staticmethod
    def _has_twin(outputs: list[np.ndarray], row: int, others: list[np.ndarray]) -> bool:
        box, scores, *fields = (output[0, row] for output in outputs)
        reach = 0.05 + 1e-3 * box_ops.sizes(box).max()
        return any(
            np.allclose(others[1][0, twin], scores, rtol=2e-3, atol=1e-7)
            and all(np.allclose(others[n][0, twin], a, atol=5e-3) for n, a in enumerate(fields, 2))
            for twin in np.flatnonzero(np.abs(others[0][0] - box).max(axis=1) <= reach)
        )


class QueryGraph(BoxGraph, of=QueryDetection):
    def comparable(self, expected: Outputs, actual: Outputs) -> tuple[Outputs, Outputs]:
        first, second = (np.sort(outputs[1], axis=1) for outputs in (expected, actual))
        return [first], [second]

    def output_mismatch(self, expected: Outputs, actual: Outputs) -> str | None:
        for image in range(len(expected[0])):
            gaps = self._gaps(*([output[image] for output in both] for both in (expected, actual)))
            # Where two cells tie for the last place, a runtime may take the other one. That query
            # then has no twin, and it moves the rest a little by their attention.
            strangers = np.mean(gaps > _MOVED_BY_A_TIE)
            if gaps.max() > 1 and not 0 < strangers <= _MOST_TIES:
                return f"other boxes or scores for {np.mean(gaps > 1):.0%} of its queries"
        return None

    @staticmethod
    def _gaps(expected: Outputs, actual: Outputs) -> np.ndarray:
        """How far each query is from the most similar one, in units of what rounding explains."""
        wanted, got = (np.log(outputs[1] + 1e-3) for outputs in (expected, actual))
        reach = 0.05 + 1e-3 * np.abs(box_ops.sizes(expected[0])).max(axis=1)
        leeway = 1e-3 * np.ptp(wanted) + 5e-4
        gaps = [
            np.maximum(
                np.abs(actual[0] - box).max(axis=1) / own, np.abs(got - scores).max(axis=1) / leeway
            ).min()
            for box, scores, own in zip(expected[0], wanted, reach, strict=True)
        ]
        return np.nan_to_num(gaps, nan=np.inf)


class PaddlexGraph(BoxGraph, of=PaddlexBoxes):
    end_to_end_class = None


class ForeignGraph(BoxGraph, of=ForeignBoxes):
    """The network suppresses by itself, so only its final objects can be compared."""

    end_to_end_class = None

    def _found(self, outputs: Outputs) -> Instances:
        return self.decoder.detections(outputs, Sample.of(np.broadcast_to(0, (_VAST, _VAST, 3))))

    def comparable(self, expected: Outputs, actual: Outputs) -> tuple[Outputs, Outputs]:
        first, second = (self._found(outputs).confidence for outputs in (expected, actual))
        count = min(len(first), len(second))
        return [np.append(first[:count], 1)], [np.append(second[:count], 1)]

    def output_mismatch(self, expected: Outputs, actual: Outputs) -> str | None:
        wanted, got = self._found(expected), self._found(actual)
        # The converter's NMS goes wrong without an error where the number of boxes varies.
        if not len(wanted) and not self.card.fixed_input_shape:
            return "no objects by which it could be checked"
        for first, second in ((wanted, got), (got, wanted)):
            twins = [self._has_twin(first[[row]], second) for row in range(len(first))]
            if twins and np.mean(twins) < _LEAST_RESULTS_ALIKE:
                return f"other objects for {1 - np.mean(twins):.0%} of its rows"
        return None

    def _has_twin(self, one: Instances, others: Instances) -> bool:
        reach = 0.05 + 1e-3 * box_ops.sizes(one.boxes).max()
        is_alike = np.isclose(others.confidence, one.confidence, 2e-3, 1e-6)
        is_alike &= others.classes == one.classes
        is_alike &= np.abs(others.boxes - one.boxes).max(axis=1, initial=0) <= reach
        if one.masks is None or others.masks is None:
            return bool(is_alike.any())
        own, *areas = (
            m.patch((_VAST, _VAST)).pixels.sum() for m in (*one.masks, *others.masks[is_alike])
        )
        return bool(np.isclose(areas, own, 0.01, 2).any())
