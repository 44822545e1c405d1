"""From a detector's outputs to its results and metrics."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from typing_extensions import Self

from paddlekit.errors import ModelError
from paddlekit.inference.decoder import (
    Decoder,
    LargeImage,
    Metric,
    Outputs,
    Scored,
    Scores,
    Threshold,
    Tiles,
    score_mismatch,
)
from paddlekit.inference.end_to_end import THRESHOLDS, EndToEnd
from paddlekit.inference.result import Result
from paddlekit.inference.scales import training_record
from paddlekit.io.maps.geo import Coverage
from paddlekit.onnx_builder import Value
from paddlekit.preprocessing.geometry import boxes_to_source
from paddlekit.preprocessing.graph_picture import GraphPicture
from paddlekit.runtime import checks
from paddlekit.stored.card import ModelCard
from paddlekit.structures import boxes as box_ops
from paddlekit.structures.sample import Instances, Sample
from paddlekit.tasks.det import graph
from paddlekit.tasks.det.counting import nodata
from paddlekit.tasks.det.counting.classes import OneClassRule, overlapping_classes
from paddlekit.tasks.det.counting.crowds import Crowd, capacity_of, may_be_full
from paddlekit.tasks.det.counting.scale import ScaleChoice
from paddlekit.tasks.det.matching import SECOND_CLASS
from paddlekit.tasks.det.metrics import METRIC_KEYS, score_detections
from paddlekit.tasks.det.nms import Suppression, reaches
from paddlekit.tasks.det.result import ObjectResult, as_dictionaries, objects_of
from paddlekit.tasks.det.tiling import WEAKER, detect_in_tiles
from paddlekit.tasks.det.transforms.steps import TRANSFORMS

_LEAST_MATCHED, _LEAST_FINISHED_ALIKE, _FAINT = 0.75, 0.85, 1e-4
_MOVED_BY_A_TIE, _MOST_TIES = 20, 0.1
# An evaluation keeps this many rows for each true object, and any with this score. It can't go by
# the model's thresholds, since it is what chooses them.
_ROWS_FOR_AN_OBJECT, _SPARED_IN_EVALUATION = 2, 0.5
_MOST_IMAGES_MEASURED = 20_000
_PADDLEX_NMS = {"score_threshold": 0.01, "topk": 1000, "keep_topk": 100, "iou_threshold": 0.45}


class Detection(Decoder):
    """The network gives a box and class scores for each cell."""

    model_type, task_name = "detector", "det"
    transforms = TRANSFORMS
    metrics: ClassVar[Sequence[Metric]] = (Metric("bbox_map", best=100), Metric("bbox_mmap"))
    output_names: ClassVar[Sequence[str]] = ("boxes", "scores")
    can_tile = outputs_differ_by_family = has_thresholds = finds_objects = True
    box_leeway: ClassVar[float] = 0.05
    """The pixels by which an end-to-end graph's box may differ."""
    gives_masks: ClassVar[bool] = False

    def __init__(self, card: ModelCard) -> None:
        super().__init__(card)
        self.suppress = self._suppression()

    def _suppression(self) -> Suppression:
        return Suppression.stored(self.card.postprocess)

    @classmethod
    def reads(cls, card: ModelCard) -> bool:
        return super().reads(card) and card.kind != "paddlex"

    @classmethod
    def complete_paddlex_card(cls, card: ModelCard) -> None:
        if card.eval_metrics:
            card.metric = "VOC" if METRIC_KEYS["VOC"] in card.eval_metrics else "COCO"
        if card.kind == "checkpoint":
            settings = {k: card.init_params.get(f"nms_{k}", v) for k, v in _PADDLEX_NMS.items()}
            card.postprocess = {"method": "greedy", **settings}

    def learn_data(self, dataset: Any) -> None:
        # A recipe may list an image several times.
        places = {entry[0]: index for index, entry in enumerate(dataset.file_list)}
        entries = list(places.values())[:: 1 + len(places) // _MOST_IMAGES_MEASURED]
        sizes = [dataset.file_list[index][1].size for index in entries]
        pairs = overlapping_classes(dataset.targets(index)["instances"] for index in entries)
        self.card.training_data = training_record(sizes, pairs)

    @property
    def class_thresholds(self) -> np.ndarray:
        """The model's own, without one for a background."""
        return self.own_thresholds()[self.first_class :]

    @property
    def spared(self) -> np.ndarray | None:
        """For each class, the score from which no limit cuts a row.

        Thresholds that are all 0 tell no object from noise, so the limits then hold for all rows.
        """
        if self._wanted is not None and self._wanted != "model":
            return np.minimum(self.class_thresholds, self._wanted)
        return thresholds if (thresholds := self.class_thresholds).any() else None

    @property
    def one_class(self) -> OneClassRule:
        return OneClassRule.of(self.card, self.card.num_classes - self.first_class)

    @property
    def capacity(self) -> int | None:
        return capacity_of(self.card, self.gives_masks)

    def check_outputs(self, outputs: list[np.ndarray], scores: np.ndarray) -> None:
        count = self.card.num_classes - self.first_class
        if len(outputs) != len(self.output_names) or scores.shape[1:] != (count,):
            raise ModelError(
                f"The network does not give {' and '.join(self.output_names)} for {count} classes. "
                "Its model.yml belongs to another model."
            )

    def candidates(
        self, outputs: list[np.ndarray], sample: Sample
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The likely rows of the outputs, their boxes on the decoded image, and their scores."""
        self.check_outputs(outputs, outputs[:2][-1])
        passing = np.flatnonzero(outputs[1] > self.suppress.score_threshold)
        rows = np.unique(passing // outputs[1].shape[1])
        boxes = boxes_to_source(sample, outputs[0][rows])
        has_area = (box_ops.sizes(boxes) > 0).all(axis=1)  # not those that lie in the padding
        return rows[has_area], boxes[has_area], outputs[1][rows[has_area]]

    def detections(self, outputs: list[np.ndarray], sample: Sample) -> Instances:
        """The objects that the outputs show, in the pixels of the decoded image."""
        return self.suppress(*self.candidates(outputs, sample)[1:], thresholds=self.spared)

    def objects(self, outputs: Outputs, sample: Sample) -> Instances:
        """The `detections`, with those that the graph had no room for if it can be run again."""
        return self._completed(self.detections(outputs, sample), sample)

    def _completed(self, found: Instances, sample: Sample) -> Instances:
        if (run := self._run) is None or self.capacity is None:
            return found
        crowd = Crowd(
            sample,
            lambda part: self.detections(run([part])[0], part),
            self.capacity,
            self.class_thresholds,
            self.suppress.iou_threshold,
        )
        return crowd.completed(found)

    def _trimmed(self, found: Instances) -> Instances:
        """Without the rows too faint to pass or to change one that does. Tiles have very many."""
        if self._wanted is None or (spared := self.spared) is None:
            return found
        return found[reaches(found.confidence, found.classes, spared * WEAKER**2)]

    def _result_of(self, found: Instances, size: tuple[int, int]) -> Result:
        numbered = replace(found, classes=found.classes + self.first_class)
        return ObjectResult(names=self.names, size=size, _objects=numbered)

    def result(self, outputs: Outputs, sample: Sample, score_map: bool = False) -> Result:
        return self._result_of(self.objects(outputs, sample), sample.source_size)

    def result_of_tiles(self, image: np.ndarray, tiles: Tiles, score_map: bool) -> Result:
        found = detect_in_tiles(
            image,
            tiles,
            lambda *seen: self._trimmed(self.objects(*seen)),
            self.suppress.iou_threshold,
        )
        return self._result_of(found, (image.shape[1], image.shape[0]))

    def result_at_own_scale(
        self, outputs: Outputs, sample: Sample, scene: LargeImage, score_map: bool
    ) -> tuple[Result, Tiles | None]:
        whole = self.objects(outputs, sample)
        choice = ScaleChoice(
            self.objects,
            self.class_thresholds,
            self.suppress.iou_threshold,
            self._trimmed,
        )
        found, tiles = choice.in_tiles(whole, scene) or (whole, None)
        return self._result_of(found, scene.size), tiles

    def within_data(self, result: Result, coverage: Coverage) -> Result:
        return self._result_of(nodata.within_data(self._unnumbered(result), coverage), result.size)

    def _unnumbered(self, result: Result) -> Instances:
        found = objects_of(result)
        return replace(found, classes=found.classes - self.first_class)

    def select(self, result: Result, topk: int, score_threshold: Threshold) -> Result:
        """An object keeps its best class. A threshold of 0 asks for all rows, and so gets them."""
        result = super().select(result, topk, score_threshold)
        if not score_threshold:
            return result
        found, is_kept = self._unnumbered(result), np.ones(len(result), bool)
        competes = is_kept.copy()
        if score_threshold == "model":
            competes = self.class_thresholds[found.classes] > 0
        is_kept[competes] = ~self.one_class.is_second(found[competes])
        return result[is_kept]

    def to_paddlex(self, result: Result) -> list[dict[str, Any]]:
        return as_dictionaries(result, lambda mask: mask.dense(result.size))

    def as_targets(self, outputs: Outputs, sample: Sample) -> dict[str, Any]:
        meant = self._unnumbered(self.select(self.result(outputs, sample), 1, "model"))
        return {"instances": replace(meant, scores=None)}

    def _for_evaluating(self, sample: Sample) -> Self:
        own = self.with_card(
            replace(self.card, score_threshold=_SPARED_IN_EVALUATION, class_thresholds=None)
        )
        own.suppress = self.suppress.with_room_for(_ROWS_FOR_AN_OBJECT * len(sample.objects))
        return own

    def to_score(self, outputs: Outputs, sample: Sample) -> list[Any]:
        found = self._for_evaluating(sample).detections(outputs, sample)
        if may_be_full(len(sample.objects), self.capacity):
            found = self._completed(found, sample)
        return self.scored_rows(found, sample)

    def result_to_score(self, result: Result, sample: Sample) -> list[Any]:
        limits = self._for_evaluating(sample).suppress
        return self.scored_rows(limits.limited(self._unnumbered(result), self.spared), sample)

    def scored_rows(self, found: Instances, sample: Sample) -> list[Any]:
        """A subclass adds its masks or corners at the end."""
        return [found.boxes, found.classes, found.scores, self.one_class.is_second(found)]

    def as_coco(
        self, dataset: Any, scored: list[Scored]
    ) -> tuple[dict[str, Any], list[dict[str, Any]]]:
        """The truth and the results."""
        image_ids, category_ids = dataset.image_ids(), dataset.category_ids
        results = [
            {
                "image_id": image_ids[index],
                "category_id": category_ids[number],
                "bbox": box,
                "score": score,
                **({SECOND_CLASS: True} if is_second else {}),
            }
            for index, (boxes, classes, scores, are_second, *_) in scored
            for box, number, score, is_second in zip(
                box_ops.to_xywh(boxes).tolist(), classes, scores.tolist(), are_second, strict=True
            )
        ]
        truth = dataset.to_coco(index for index, _ in scored)
        guesses = ((index, number) for index, found in scored for number in found[1])
        for record in dataset.crowds_for_ignored(guesses):
            truth["annotations"].append({**record, "id": len(truth["annotations"]) + 1})
        return truth, results

    def summarise(self, dataset: Any, scored: list[Scored], metric: str | None = None) -> Scores:
        metric = metric or self.card.metric or dataset.default_metric
        checked = checks.one_of("metric", metric, METRIC_KEYS)
        return score_detections(*self.as_coco(dataset, scored), checked)

    def mismatch(self, expected: list[np.ndarray], actual: list[np.ndarray]) -> str | None:
        if difference := score_mismatch(expected[1], actual[1]):
            return difference
        shifts = np.abs(expected[0] - actual[0]).max(axis=-1)
        if not (shifts <= 0.05 + 1e-3 * box_ops.sizes(expected[0]).max(axis=-1)).all():
            return f"boxes that are off by up to {shifts.max():.2g} pixels"
        return None

    def limits_in_graph(self, scores: Value) -> tuple[Value, Suppression]:
        """The [cells, classes] scores that can pass, and the settings to suppress them with.

        A graph gives only what passes the thresholds. It needs no limits once the rest is gone.
        """
        if self.spared is None:
            return scores, self.suppress
        least = scores.graph.constant(self.own_thresholds(), np.float32, THRESHOLDS)
        # These ids depend on the scores only in form. Else a runtime would look up the thresholds
        # in advance, and miss that `EndToEndRunner` replaces them.
        ids = (scores.take(0) > 2).astype(np.int64) + np.arange(
            self.first_class, self.card.num_classes
        )
        passing = (scores >= least.take(ids)).where(scores, 0)
        return passing, replace(self.suppress, topk=-1, keep_topk=-1)

    def first_classes_in_graph(self, rows: dict[str, Value], overlap: graph.Overlap) -> Value:
        """The positions of the `rows` that `select` would keep."""
        ids = rows["class_ids"]
        if self.one_class.class_count == 1:
            return ids.graph.arange(0, ids.side(0))
        least = ids.graph.constant(self.own_thresholds(), np.float32, THRESHOLDS).take(ids)
        return self.one_class.kept_in_graph(rows, ids - self.first_class, least > 0, overlap)

    def found_in_graph(
        self, outputs: list[Value], picture: GraphPicture
    ) -> tuple[graph.Found, dict[str, Value]]:
        scores, settings = self.limits_in_graph(outputs[1])
        found, boxes = graph.detections(outputs[0], scores, picture, settings)
        found = found.meant(self.own_thresholds(), self.first_class)
        rows = {"boxes": boxes.take(found.rows), "scores": found.scores, "class_ids": found.classes}
        kept = self.first_classes_in_graph(rows, graph.iou)
        return found.take(kept), {name: values.take(kept) for name, values in rows.items()}

    def finish(self, outputs: list[Value], picture: GraphPicture) -> dict[str, Value]:
        return self.found_in_graph(outputs, picture)[1]

    def finished(self) -> Decoder:
        if self.card.kind == "paddlex":
            return super().finished()
        return (EndToEndRegions if self.first_class else EndToEndBoxes)(self.card)

    def without_thresholds(self) -> ModelCard:
        settings = {**self.card.postprocess, "score_threshold": _FAINT}
        return replace(super().without_thresholds(), postprocess=settings)

    def differs_from(self, expected: Result, actual: Result) -> str | None:
        # A pair whose overlap is just at the threshold may go either way, and take others along.
        for first, second in ((expected, actual), (actual, expected)):
            twins = [self._has_result_twin(row, second) for row in first]
            if twins and np.mean(twins) < _LEAST_FINISHED_ALIKE:
                return f"other objects for {1 - np.mean(twins):.0%} of its rows"
        return None

    def _has_result_twin(self, row: Result, others: Result) -> bool:
        is_alike = (others.class_ids == row.class_ids) & np.isclose(
            others.scores, row.scores, 1e-3, 0
        )
        is_alike &= np.abs(others.boxes - row.boxes).max(axis=1, initial=0) <= self.box_leeway
        return any(self.covers_the_same(row, other) for other in others[is_alike])

    def covers_the_same(self, first: Result, second: Result) -> bool:
        """Of two rows with the same box."""
        return True


class EndToEndBoxes(EndToEnd, Detection):
    decoding: ClassVar[str | None] = "final_boxes"
    output_names: ClassVar[Sequence[str]] = ("boxes", "scores", "class_ids")

    def detections(self, outputs: list[np.ndarray], sample: Sample) -> Instances:
        return self.suppress.limited(self.rows_of(outputs), self.spared)

    def rows_of(self, outputs: list[np.ndarray]) -> Instances:
        return Instances(outputs[0], outputs[2] - self.first_class, scores=outputs[1])


class EndToEndRegions(EndToEndBoxes):
    decoding, first_class = "final_regions", 1


class RegionDetection(Detection):
    """The graph chooses its own candidates, so their number varies and it takes one image."""

    decoding: ClassVar[str | None] = "regions"
    first_class = 1
    takes_one_image = chooses_candidates = True

    def comparable(self, expected: Outputs, actual: Outputs) -> tuple[Outputs, Outputs]:
        """The candidates differ, so only their scores compare."""
        best = [np.sort(outputs[1].max(axis=2).ravel())[::-1] for outputs in (expected, actual)]
        count = min(map(len, best))
        return [best[0][:count]], [best[1][:count]]

    def mismatch(self, expected: list[np.ndarray], actual: list[np.ndarray]) -> str | None:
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
        box, scores, *mask = (output[0, row] for output in outputs)
        reach = 0.05 + 1e-3 * box_ops.sizes(box).max()
        return any(
            np.allclose(others[1][0, twin], scores, rtol=2e-3, atol=1e-7)
            and (not mask or np.allclose(others[2][0, twin], mask[0], atol=5e-3))
            for twin in np.flatnonzero(np.abs(others[0][0] - box).max(axis=1) <= reach)
        )


class QueryDetection(Detection):
    """The network gives a box and class scores for each query, in an order that means nothing."""

    decoding: ClassVar[str | None] = "queries"

    def comparable(self, expected: Outputs, actual: Outputs) -> tuple[Outputs, Outputs]:
        first, second = (np.sort(outputs[1], axis=1) for outputs in (expected, actual))
        return [first], [second]

    def mismatch(self, expected: list[np.ndarray], actual: list[np.ndarray]) -> str | None:
        for image in range(len(expected[0])):
            gaps = self._gaps(*([output[image] for output in both] for both in (expected, actual)))
            # Where two cells tie for the last place, a runtime may take the other one. That query
            # then has no twin, and it moves the rest a little by their attention.
            strangers = np.mean(gaps > _MOVED_BY_A_TIE)
            if gaps.max() > 1 and not 0 < strangers <= _MOST_TIES:
                return f"other boxes or scores for {np.mean(gaps > 1):.0%} of its queries"
        return None

    @staticmethod
    def _gaps(expected: list[np.ndarray], actual: list[np.ndarray]) -> np.ndarray:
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
