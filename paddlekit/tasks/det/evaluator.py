"""Scores a detector, by way of COCO's records."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar, cast

import numpy as np

from paddlekit.data.loading.dataset import Dataset
from paddlekit.inference.decoder import Outputs
from paddlekit.inference.evaluator import Details, Evaluator, Metric, Scores
from paddlekit.inference.result import Entry, Result
from paddlekit.runtime import checks
from paddlekit.stored.thresholds import Thresholds
from paddlekit.structures import boxes as box_ops
from paddlekit.structures.fields import Columns
from paddlekit.structures.operating_point import ClassScores
from paddlekit.structures.sample import Instances, Sample
from paddlekit.structures.standard_fields import MASKS
from paddlekit.tasks.det.counting.crowds import may_be_full
from paddlekit.tasks.det.datasets import DetectionDataset
from paddlekit.tasks.det.decoder import Detection
from paddlekit.tasks.det.matching import SECOND_CLASS, scenes_of
from paddlekit.tasks.det.metrics import METRIC_KEYS, best_thresholds, score_detections
from paddlekit.tasks.det.nms import reaches
from paddlekit.tasks.det.outcomes import HAS_UNJUDGED, scores_by_class

# An evaluation keeps this many rows for each true object, and any with this score. It can't go by
# the model's thresholds alone, since it may be what chooses them.
_ROWS_FOR_AN_OBJECT, _SPARED_IN_EVALUATION = 2, 0.5
_MOST_ROWS_FOR_A_TILE = 1000

# An image's boxes, classes and scores, whether each row only gives a second class to a better
# row's object, and the rows' fields in the form of JSON.
Kept = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, Columns]
_RIVALS = "rivals"  # a column with the better rows that give each row's object another class
_UNJUDGED = "unjudged"  # the classes of the rows that pass, but were left out as unannotated


class BoxEvaluator(Evaluator[Detection, Kept], of=Detection):
    metrics: ClassVar[Sequence[Metric]] = (Metric("bbox_map", best=100), Metric("bbox_mmap"))

    def _generous_decoder(self, sample: Sample) -> Detection:
        """A decoder that keeps enough faint rows to score this image at any threshold."""
        least = np.minimum(self.decoder.class_thresholds, _SPARED_IN_EVALUATION).tolist()
        card = replace(self.card, class_thresholds=least)
        own, count = self.decoder.with_card(card), _ROWS_FOR_AN_OBJECT * len(sample.objects)
        own.suppress = self.decoder.suppress.with_room_for(count)
        return own

    def tile_decoder(self, sample: Sample) -> Detection:
        own, count = copy.copy(self.decoder), _ROWS_FOR_AN_OBJECT * len(sample.objects)
        own.suppress = own.suppress.with_room_for(min(count, _MOST_ROWS_FOR_A_TILE))
        return own

    def score_outputs(self, outputs: Outputs, sample: Sample) -> Kept:
        found = self._generous_decoder(sample).detections(outputs, sample)
        if self.card.has_thresholds or may_be_full(len(sample.objects), self.decoder.capacity):
            found = self.decoder.completed(found, sample)
        return self._kept(found, sample)

    def score_result(self, result: Result, sample: Sample) -> Kept:
        limits, found = self._generous_decoder(sample).suppress, self.decoder.unnumbered(result)
        return self._kept(limits.limited(found, self.decoder.spared), sample)

    def _kept(self, found: Instances, sample: Sample) -> Kept:
        """Nobody can say whether a row of an unannotated class is right, so it is left out."""
        is_judged = ~np.isin(found.classes, sample.unannotated)
        passes = reaches(found.confidence, found.classes, self.decoder.class_thresholds)
        places, rivals = is_judged.cumsum() - 1, [list[int]() for _ in range(is_judged.sum())]
        for better, worse in np.transpose(self.decoder.one_class.rivals(found)).tolist():
            if is_judged[worse] and (is_judged[better] or passes[better]):
                # A rival that is left out has won for good, which the row's own place stands for.
                rivals[places[worse]].append(int(places[better if is_judged[better] else worse]))
        unjudged = found.classes[passes & ~is_judged].tolist()
        are_second, found = np.array([bool(own) for own in rivals], bool), found[is_judged]
        written: Columns = {_RIVALS: list(rivals), _UNJUDGED: unjudged}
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
        for image, (_, kept) in zip(truth["images"], scored, strict=True):
            if kept[-1].get(_UNJUDGED) and self.card.has_thresholds:
                image[HAS_UNJUDGED] = True
        guesses = ((index, number) for index, found in scored for number in found[1])
        for record in dataset.crowds_for_ignored(guesses):
            truth["annotations"].append({**record, "id": len(truth["annotations"]) + 1})
        return truth, results

    def as_shipped(
        self, dataset: Dataset, scored: list[tuple[int, Kept]]
    ) -> tuple[Entry, list[Entry], Thresholds]:
        """The truth, the results and their thresholds, with second classes as prediction has them.

        Prediction gives an object its best class among those that pass. So a row is no second
        class if all its rivals fall short of their own thresholds.
        """
        truth, results = self.as_coco(dataset, scored)
        if self.card.has_thresholds:
            own = self.decoder.class_thresholds.tolist()
            never = [1.0] * (len(dataset.labels) - len(own))
            common = min(own) if self.card.score_threshold is None else self.card.score_threshold
            chosen = Thresholds(common, own + never)
        else:
            chosen = best_thresholds(truth, results)
        start = 0
        for _, (_, classes, scores, are_second, columns) in scored:
            least = np.array(chosen.by_class)[classes]
            passes = scores >= least
            competes = passes & (least > 0)
            for row in np.flatnonzero(are_second & passes).tolist():
                if not (competes[row] and competes[cast(list[int], columns[_RIVALS][row])].any()):
                    del results[start + row][SECOND_CLASS]
            start += len(classes)
        return truth, results, chosen

    def may_give(self, name: str) -> bool:
        return MASKS in self.decoder.fields or not name.startswith("segm")

    def class_scores(self, details: Details) -> dict[int, ClassScores]:
        count = len(details["labels"])
        return scores_by_class(scenes_of(details), count, self.decoder.least_score)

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
        truth, results, thresholds = self.as_shipped(dataset, scored)
        return score_detections(truth, results, checked, thresholds)
