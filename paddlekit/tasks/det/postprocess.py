"""From a detector's outputs to its results and metrics."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from paddlekit.core import boxes as box_ops
from paddlekit.core.card import ModelCard
from paddlekit.core.graphs import Value
from paddlekit.core.sample import Instances, Sample
from paddlekit.errors import ModelError
from paddlekit.inference.finished import Finished
from paddlekit.inference.postprocessor import (
    Metric,
    Outputs,
    Postprocessor,
    Scored,
    Scores,
    Tiles,
    score_mismatch,
)
from paddlekit.inference.result import Result
from paddlekit.preprocessing.geometry import boxes_to_source
from paddlekit.preprocessing.graph_picture import GraphPicture
from paddlekit.tasks.det import graph
from paddlekit.tasks.det.metrics import METRIC_KEYS, score_detections
from paddlekit.tasks.det.nms import Suppression
from paddlekit.tasks.det.result import ObjectResult, as_dictionaries
from paddlekit.tasks.det.tiling import detect_in_tiles
from paddlekit.tasks.det.transforms.steps import TRANSFORMS
from paddlekit.utils import checks

_LEAST_MATCHED, _LEAST_FINISHED_ALIKE, _FAINT = 0.75, 0.85, 1e-4
_MOVED_BY_A_TIE, _MOST_TIES = 20, 0.1
_PADDLEX_NMS = {"score_threshold": 0.01, "topk": 1000, "keep_topk": 100, "iou_threshold": 0.45}


class Detection(Postprocessor):
    """The network gives a box and class scores for each cell."""

    model_type, task_name = "detector", "det"
    transforms = TRANSFORMS
    metrics: ClassVar[Sequence[Metric]] = (Metric("bbox_map", best=100), Metric("bbox_mmap"))
    output_names: ClassVar[Sequence[str]] = ("boxes", "scores")
    can_tile = outputs_differ_by_family = has_thresholds = finds_objects = True
    box_leeway: ClassVar[float] = 0.05
    """The pixels by which an end-to-end graph's box may differ."""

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
        """One image's objects, in the pixels of the decoded image."""
        return self.suppress(*self.candidates(outputs, sample)[1:])

    def _result_of(self, found: Instances, size: tuple[int, int]) -> Result:
        numbered = replace(found, classes=found.classes + self.first_class)
        return ObjectResult(names=self.names, size=size, _objects=numbered)

    def result(self, outputs: Outputs, sample: Sample, score_map: bool = False) -> Result:
        return self._result_of(self.detections(outputs, sample), sample.source_size)

    def result_of_tiles(self, image: np.ndarray, tiles: Tiles, score_map: bool) -> Result:
        found = detect_in_tiles(image, tiles, self.detections, self.suppress.iou_threshold)
        return self._result_of(found, (image.shape[1], image.shape[0]))

    def to_paddlex(self, result: Result) -> list[dict[str, Any]]:
        return as_dictionaries(result, lambda mask: mask.dense(result.size))

    def as_targets(self, outputs: Outputs, sample: Sample) -> dict[str, Any]:
        found = self.detections(outputs, sample)
        is_meant = found.confidence >= self.own_thresholds()[found.classes + self.first_class]
        return {"instances": replace(found[is_meant], scores=None)}

    def to_score(self, outputs: Outputs, sample: Sample) -> list[Any]:
        found = self.detections(outputs, sample)
        return [found.boxes, found.classes, found.scores]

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
            }
            for index, (boxes, classes, scores, *_) in scored
            for box, number, score in zip(
                box_ops.to_xywh(boxes).tolist(), classes, scores.tolist(), strict=True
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

    def found_in_graph(
        self, outputs: list[Value], picture: GraphPicture
    ) -> tuple[graph.Found, dict[str, Value]]:
        found, boxes = graph.detections(outputs[0], outputs[1], picture, self.suppress)
        found = found.meant(self.own_thresholds(), self.first_class)
        rows = {"boxes": boxes.take(found.rows), "scores": found.scores, "class_ids": found.classes}
        return found, rows

    def finish(self, outputs: list[Value], picture: GraphPicture) -> dict[str, Value]:
        return self.found_in_graph(outputs, picture)[1]

    def finished(self) -> Postprocessor:
        if self.card.kind == "paddlex":
            return super().finished()
        return (FinishedRegions if self.first_class else FinishedBoxes)(self.card)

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


class FinishedBoxes(Finished, Detection):
    decoding: ClassVar[str | None] = "final_boxes"
    output_names: ClassVar[Sequence[str]] = ("boxes", "scores", "class_ids")

    def detections(self, outputs: list[np.ndarray], sample: Sample) -> Instances:
        return Instances(outputs[0], outputs[2] - self.first_class, scores=outputs[1])


class FinishedRegions(FinishedBoxes):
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
