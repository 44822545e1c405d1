"""From a detector's outputs to its results."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar

import numpy as np
from typing_extensions import Self

from paddlekit.data.loading.dataset import Dataset
from paddlekit.errors import ModelError
from paddlekit.inference.decoder import (
    Decoder,
    LargeImage,
    ObjectDecoding,
    Outputs,
    Threshold,
    Tiles,
)
from paddlekit.inference.end_to_end import EndToEnd
from paddlekit.inference.result import Result
from paddlekit.inference.scales import training_record
from paddlekit.io.maps.geo import Coverage
from paddlekit.preprocessing.geometry import boxes_to_source, to_source
from paddlekit.stored.card import ModelCard
from paddlekit.structures import boxes as box_ops
from paddlekit.structures.fields import Field
from paddlekit.structures.sample import Instances, Sample
from paddlekit.structures.standard_fields import MASKS, SCORES
from paddlekit.tasks.det.counting import nodata
from paddlekit.tasks.det.counting.classes import OneClassRule, overlapping_classes
from paddlekit.tasks.det.counting.crowds import Crowd, capacity_of
from paddlekit.tasks.det.counting.scale import ScaleChoice
from paddlekit.tasks.det.metrics import METRIC_KEYS
from paddlekit.tasks.det.nms import Suppression, reaches
from paddlekit.tasks.det.result import ObjectResult, objects_of
from paddlekit.tasks.det.tiling import WEAKER, detect_in_tiles
from paddlekit.tasks.det.transforms.steps import TRANSFORMS
from paddlekit.tasks.det.windows import detect_in_windows

_MOST_IMAGES_MEASURED = 20_000
_JUST_UNDER = 0.999  # a score passes when it equals a threshold, also after rounding
_LOWEST_FLOOR = 1e-4  # for a threshold that is edited to 0, which would take in every cell
_PADDLEX_NMS = {"score_threshold": 0.01, "topk": 1000, "keep_topk": 100, "iou_threshold": 0.45}


class Detection(Decoder, ObjectDecoding):
    """The network gives a box and class scores for each cell, and then an output for each field."""

    model_type, task_name = "detector", "det"
    transforms = TRANSFORMS
    output_names: ClassVar[Sequence[str]] = ("boxes", "scores")

    def __init__(self, card: ModelCard) -> None:
        super().__init__(card)
        self.suppress = self._suppression()
        if card.operating_point:  # A recall may need fainter boxes than suppression looks at.
            least = max(float(self.class_thresholds.min()) * _JUST_UNDER, _LOWEST_FLOOR)
            if least < self.least_score:
                self.suppress = replace(self.suppress, score_threshold=least)

    @property
    def least_score(self) -> float:
        return self.suppress.score_threshold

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

    def learn_data(self, dataset: Dataset) -> None:
        # A recipe may list an image several times.
        places = {entry[0]: index for index, entry in enumerate(dataset.file_list)}
        entries = list(places.values())[:: 1 + len(places) // _MOST_IMAGES_MEASURED]
        sizes = [dataset.file_list[index][1].size for index in entries]
        pairs = overlapping_classes(dataset.targets(index)["instances"] for index in entries)
        self.card.training_data = training_record(sizes, pairs)

    @property
    def class_thresholds(self) -> np.ndarray:
        """The model's own threshold for each class, without one for a background."""
        return self.own_thresholds()[self.first_class :]

    @property
    def spared(self) -> np.ndarray | None:
        """The score from which a row is exempt from `topk` and `keep_topk`, for each class.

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
        """About how many objects one run of the network can give, if there is a limit."""
        return capacity_of(self.card, MASKS in self.fields)

    def check_outputs(self, outputs: Outputs, scores: np.ndarray) -> None:
        count = self.card.num_classes - self.first_class
        if len(outputs) != len(self.output_names) or scores.shape[1:] != (count,):
            raise ModelError(
                f"The network does not give {' and '.join(self.output_names)} for {count} classes. "
                "Its model.yml belongs to another model."
            )

    def likely_rows(self, scores: np.ndarray) -> np.ndarray:
        """The rows of [cells, classes] scores in which any class is worth suppressing."""
        return np.unique(np.flatnonzero(scores > self.suppress.score_threshold) // scores.shape[1])

    def candidates(
        self, outputs: Outputs, sample: Sample
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The likely rows of the outputs, their boxes on the decoded image, and their scores."""
        self.check_outputs(outputs, outputs[:2][-1])
        rows = self.likely_rows(outputs[1])
        boxes = boxes_to_source(sample, outputs[0][rows])
        has_area = (box_ops.sizes(boxes) > 0).all(axis=1)  # not those that lie in the padding
        return rows[has_area], boxes[has_area], outputs[1][rows[has_area]]

    def detections(self, outputs: Outputs, sample: Sample) -> Instances:
        """The objects that the outputs show, in the pixels of the decoded image."""
        rows, boxes, scores = self.candidates(outputs, sample)
        fields = {
            field: self.field_values(field, values[rows], outputs[0][rows], sample)
            for field, values in zip(self.fields, outputs[2:], strict=True)
        }
        return self.suppress(boxes, scores, fields, self.spared)

    def field_values(
        self, field: Field, values: np.ndarray, boxes: np.ndarray, sample: Sample
    ) -> np.ndarray:
        """Moves what the network gave for a field, beside those `boxes`, onto the decoded image."""
        return field.moved(values, to_source(sample))

    def objects(self, outputs: Outputs, sample: Sample) -> Instances:
        """The `detections`, with those that the graph had no room for if it can be run again."""
        return self.completed(self.detections(outputs, sample), sample)

    def completed(self, found: Instances, sample: Sample) -> Instances:
        """Adds the objects of a crowd that one run of the network had no room for."""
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

    def _skipping_faint(self, share: float = 1.0) -> Self:
        """A copy that spends no work on rows under this share of the least score that can pass.

        Suppression only ever lowers or drops the worse of two rows, so the others stay as they are.
        """
        if self._wanted is None or (spared := self.spared) is None:
            return self
        own, least = copy.copy(self), float(spared.min()) * share * _JUST_UNDER
        if least > self.suppress.score_threshold:
            own.suppress = replace(self.suppress, score_threshold=least)
        return own

    def _in_tile(self, outputs: Outputs, sample: Sample) -> Instances:
        """The objects of a tile, without those too faint to pass or to change one that does."""
        found = self._skipping_faint(WEAKER**2).objects(outputs, sample)
        if self._wanted is None or (spared := self.spared) is None:
            return found
        return found[reaches(found.confidence, found.classes, spared * WEAKER**2)]

    def _result_of(self, found: Instances, size: tuple[int, int]) -> Result:
        numbered = replace(found, classes=found.classes + self.first_class)
        return ObjectResult(names=self.names, size=size, _objects=numbered)

    def result(self, outputs: Outputs, sample: Sample, score_map: bool = False) -> Result:
        return self._result_of(self._skipping_faint().objects(outputs, sample), sample.source_size)

    def result_of_tiles(self, image: np.ndarray, tiles: Tiles, score_map: bool) -> Result:
        if tiles.windows:
            found = detect_in_windows(image, tiles, self._in_tile)
        else:
            found = detect_in_tiles(image, tiles, self._in_tile, self.suppress.iou_threshold)
        return self._result_of(found, (image.shape[1], image.shape[0]))

    def result_at_own_scale(
        self, outputs: Outputs, sample: Sample, scene: LargeImage, score_map: bool
    ) -> tuple[Result, Tiles | None]:
        whole = self.objects(outputs, sample)
        choice = ScaleChoice(self._in_tile, self.class_thresholds, self.suppress.iou_threshold)
        found, tiles = choice.in_tiles(whole, scene) or (whole, None)
        return self._result_of(found, scene.size), tiles

    def within_data(self, result: Result, coverage: Coverage) -> Result:
        return self._result_of(nodata.within_data(self.unnumbered(result), coverage), result.size)

    def unnumbered(self, result: Result) -> Instances:
        """A result's objects with a dataset's class ids, which count no background."""
        found = objects_of(result)
        return replace(found, classes=found.classes - self.first_class)

    def select(self, result: Result, topk: int, score_threshold: Threshold) -> Result:
        """An object keeps its best class. A threshold of 0 asks for all rows, and so gets them."""
        if not score_threshold:
            return result
        found, is_own = self.unnumbered(result), score_threshold == "model"
        least = self.class_thresholds[found.classes] if is_own else np.float64(score_threshold)
        is_kept = found.confidence >= least
        competes = is_kept & (least > 0)
        rule = self.one_class
        if not is_own and self.card.class_thresholds:
            rule = rule._replace(replaced=self.class_thresholds.tolist())
        is_kept[competes] = ~rule.is_second(found[competes])
        return result if is_kept.all() else result[is_kept]

    def as_labels(self, outputs: Outputs, sample: Sample) -> Instances:
        found = self.unnumbered(self.select(self.result(outputs, sample), 1, "model"))
        return found.with_fields({SCORES: None})


class EndToEndBoxes(EndToEnd, Detection):
    """The graph gives the final boxes, scores and class ids, and then an output for each field."""

    decoding: ClassVar[str | None] = "final_boxes"
    output_names: ClassVar[Sequence[str]] = ("boxes", "scores", "class_ids")

    def detections(self, outputs: Outputs, sample: Sample) -> Instances:
        boxes, scores, ids, *rest = outputs
        fields = {own: own.from_output(a) for own, a in zip(self.fields, rest, strict=True)}
        found = Instances(boxes, ids - self.first_class, scores=scores, fields=fields)
        return self.suppress.limited(found, self.spared)


class EndToEndRegions(EndToEndBoxes):
    decoding, first_class = "final_regions", 1


class RegionDetection(Detection):
    """The graph chooses its own candidates, so their number varies and it takes one image."""

    decoding: ClassVar[str | None] = "regions"
    first_class = 1
    takes_one_image = chooses_candidates = True


class QueryDetection(Detection):
    """The network gives a box and class scores for each query, in an order that means nothing."""

    decoding: ClassVar[str | None] = "queries"
