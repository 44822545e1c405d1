"""Scores a detector, by way of COCO's records."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar

import numpy as np

from paddlekit.data.loading.dataset import Dataset
from paddlekit.inference.decoder import Outputs
from paddlekit.inference.evaluator import Evaluator, Metric, Scores
from paddlekit.inference.result import Entry, Result
from paddlekit.runtime import checks
from paddlekit.structures import boxes as box_ops
from paddlekit.structures.fields import Columns
from paddlekit.structures.sample import Instances, Sample
from paddlekit.tasks.det.counting.crowds import may_be_full
from paddlekit.tasks.det.datasets import DetectionDataset
from paddlekit.tasks.det.decoder import Detection
from paddlekit.tasks.det.matching import SECOND_CLASS
from paddlekit.tasks.det.metrics import METRIC_KEYS, score_detections

# An evaluation keeps this many rows for each true object, and any with this score. It can't go by
# the model's thresholds, since it is what chooses them.
_ROWS_FOR_AN_OBJECT, _SPARED_IN_EVALUATION = 2, 0.5
_MOST_ROWS_FOR_A_TILE = 1000

# An image's boxes, classes and scores, whether each row only gives a second class to a better
# row's object, and the rows' fields in the form of JSON.
Kept = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, Columns]


class BoxEvaluator(Evaluator[Detection, Kept], of=Detection):
    metrics: ClassVar[Sequence[Metric]] = (Metric("bbox_map", best=100), Metric("bbox_mmap"))

    def _generous_decoder(self, sample: Sample) -> Detection:
        """A decoder that keeps enough faint rows to score this image at any threshold."""
        card = replace(self.card, score_threshold=_SPARED_IN_EVALUATION, class_thresholds=None)
        own, count = self.decoder.with_card(card), _ROWS_FOR_AN_OBJECT * len(sample.objects)
        own.suppress = self.decoder.suppress.with_room_for(count)
        return own

    def tile_decoder(self, sample: Sample) -> Detection:
        own, count = copy.copy(self.decoder), _ROWS_FOR_AN_OBJECT * len(sample.objects)
        own.suppress = own.suppress.with_room_for(min(count, _MOST_ROWS_FOR_A_TILE))
        return own

    def score_outputs(self, outputs: Outputs, sample: Sample) -> Kept:
        found = self._generous_decoder(sample).detections(outputs, sample)
        if may_be_full(len(sample.objects), self.decoder.capacity):
            found = self.decoder.completed(found, sample)
        return self._kept(found, sample)

    def score_result(self, result: Result, sample: Sample) -> Kept:
        limits, found = self._generous_decoder(sample).suppress, self.decoder.unnumbered(result)
        return self._kept(limits.limited(found, self.decoder.spared), sample)

    def _kept(self, found: Instances, sample: Sample) -> Kept:
        """Nobody can say whether a row of an unannotated class is right, so it is left out."""
        is_judged = ~np.isin(found.classes, sample.unannotated)
        are_second, found = self.decoder.one_class.is_second(found)[is_judged], found[is_judged]
        written: Columns = {}
        for field in self.decoder.fields:
            written.update(field.to_json(found.fields[field], sample.source_size))
        return found.boxes, found.classes, found.confidence, are_second, written

    def as_coco(
        self, dataset: Dataset, scored: list[tuple[int, Kept]]
    ) -> tuple[Entry, list[Entry]]:
        """The dataset's truth as a COCO file, and the predictions as COCO's results."""
        assert isinstance(dataset, DetectionDataset)
        image_ids, category_ids = dataset.image_ids(), dataset.category_ids
        results = [
            {
                "image_id": image_ids[index],
                "category_id": category_ids[number],
                "bbox": box,
                "score": score,
                **({SECOND_CLASS: True} if is_second else {}),
            }
            for index, (boxes, classes, scores, are_second, _) in scored
            for box, number, score, is_second in zip(
                box_ops.to_xywh(boxes).tolist(), classes, scores.tolist(), are_second, strict=True
            )
        ]
        truth = dataset.to_coco(index for index, _ in scored)
        guesses = ((index, number) for index, found in scored for number in found[1])
        for record in dataset.crowds_for_ignored(guesses):
            truth["annotations"].append({**record, "id": len(truth["annotations"]) + 1})
        return truth, results

    @staticmethod
    def column(scored: list[tuple[int, Kept]], key: str) -> list[object]:
        """A field's value for each result of `as_coco`. `key` is one of its `to_json`."""
        return [value for _, kept in scored for value in kept[-1][key]]

    def summarise(
        self, dataset: Dataset, scored: list[tuple[int, Kept]], metric: str | None = None
    ) -> Scores:
        assert isinstance(dataset, DetectionDataset)
        metric = metric or self.card.metric or dataset.default_metric
        checked = checks.one_of("metric", metric, METRIC_KEYS)
        return score_detections(*self.as_coco(dataset, scored), checked)
