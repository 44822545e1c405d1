"""From a keypoint model's outputs to its results."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from paddlekit.data.labels.keypoints import LEAST_MARGIN, MARGIN
from paddlekit.data.loading.dataset import Dataset
from paddlekit.errors import ModelError, UsageError
from paddlekit.inference.decoder import Decoder, Outputs, Tiles
from paddlekit.inference.result import Result
from paddlekit.preprocessing.geometry import to_source
from paddlekit.stored.card import ModelCard
from paddlekit.structures.sample import Instances, Sample
from paddlekit.tasks.det.decoder import Detection, EndToEndBoxes
from paddlekit.tasks.det.nms import Suppression
from paddlekit.tasks.det.result import ObjectResult
from paddlekit.tasks.keypoints.datasets import KeypointDataset
from paddlekit.tasks.keypoints.duplicates import without_duplicates
from paddlekit.tasks.keypoints.field import FOUND, Keypoints, field_in, point_colour
from paddlekit.tasks.keypoints.locating import located
from paddlekit.tasks.keypoints.stored_points import KEY, StoredPoints
from paddlekit.viz.legends import Entry, Legend, Plot

_MOST_IN_A_LEGEND = 40


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class KeypointResult(ObjectResult):
    _points: StoredPoints
    _has_boxes: bool  # if not, the boxes only lie around the points

    @property
    def keypoints(self) -> np.ndarray:
        field = field_in(self._objects)
        shape = 0, len(self._points.names), 3
        return np.zeros(shape, np.float32) if field is None else self._objects.fields[field]

    @property
    def keypoint_names(self) -> list[str]:
        return list(self._points.names)

    def _drawing(self, long_side: int | None, has_legend: bool) -> Plot:
        """The legend also names the colours of the points, unless there are very many."""
        picture, (entries, heading, room_for) = super()._drawing(long_side, has_legend)
        names = self.keypoint_names if len(self._points.names) <= _MOST_IN_A_LEGEND else []
        own = [Entry(point_colour(n), name, "", f"point {n}") for n, name in enumerate(names)]
        return Plot(picture, Legend([*entries, *own], heading, room_for and [*room_for, *own]))


class KeypointDetection(Detection):
    """The network guesses each cell's points, and gives the heat maps on which they are found."""

    model_type, task_name = "keypoint_detector", "keypoints"
    output_names: ClassVar[Sequence[str]] = ("boxes", "scores", "rough_keypoints", "heat_maps")

    def __init__(self, card: ModelCard) -> None:
        super().__init__(card)
        self.points = StoredPoints.of(card)

    def _suppression(self) -> Suppression:
        return Suppression.stored({k: v for k, v in self.card.postprocess.items() if k != KEY})

    @functools.cached_property
    def field(self) -> Keypoints:
        return Keypoints.of(self.points.as_skeleton())

    @property
    def fields(self) -> Sequence[Keypoints]:
        return (self.field,)

    def detections(self, outputs: Outputs, sample: Sample) -> Instances:
        rows, boxes, scores = self.candidates(outputs, sample)
        if len(outputs[3]) != 2 * len(self.points.names):
            raise ModelError(
                f"The network does not give {len(self.points.names)} keypoints. Its model.yml "
                "belongs to another model."
            )
        # Until suppression has left few objects, the field holds only each one's cell.
        found = self.suppress(boxes, scores, {self.field: rows}, self.spared)
        cells = found.fields[self.field]
        points = located(outputs[3], outputs[0][cells], outputs[2][cells])
        points = self.field.moved(points, to_source(sample))
        points[..., :2] = points[..., :2].clip(0, sample.source_size)
        points[..., 2] *= self.points.owned(self.card.num_classes)[found.classes]
        return self.finished(found.with_fields({self.field: points}), sample.source_size)

    def finished(self, found: Instances, size: tuple[int, int]) -> Instances:
        """The last step for the objects of an image of that size, once they have their points."""
        return without_duplicates(found, found.fields[self.field])

    def _result_of(self, found: Instances, size: tuple[int, int]) -> Result:
        return KeypointResult(
            names=self.names,
            size=size,
            _objects=found,
            _points=self.points,
            _has_boxes=not isinstance(self, OnePose),
        )

    def prepared(self, dataset: Dataset) -> Dataset:
        if isinstance(dataset, KeypointDataset):
            return dataset.with_points(self.points.names)
        return dataset

    @classmethod
    def lacking_in(cls, other: type[Decoder]) -> str | None:
        return None if issubclass(other, KeypointDetection) else "keypoints"


class OnePose(KeypointDetection):
    """The whole image is the one cell, so the model gives at most one object."""

    decoding: ClassVar[str | None] = "one_pose"

    @property
    def takes_tiles(self) -> bool:
        return False

    def result_of_tiles(self, image: np.ndarray, tiles: Tiles, score_map: bool) -> Result:
        raise UsageError(
            f"{self.card.model} finds one object in a whole image, so each tile would give one. "
            "Leave the tiles out, or train with --model KeypointFCOS."
        )

    def finished(self, found: Instances, size: tuple[int, int]) -> Instances:
        """The network's box is rough, so it gives way to one around the points that were found."""
        points = found.fields[self.field]
        is_used = points[..., 2:] >= np.minimum(points[..., 2:].max(axis=1, keepdims=True), FOUND)
        low = np.where(is_used, points[..., :2], np.inf).min(axis=1)
        high = np.where(is_used, points[..., :2], -np.inf).max(axis=1)
        margin = np.maximum(MARGIN * (high - low).max(axis=1), LEAST_MARGIN * max(size))[:, None]
        boxes = np.hstack([low - margin, high + margin]).clip(0, size * 2)
        return replace(found, boxes=boxes.astype(np.float32))


class EndToEndKeypoints(EndToEndBoxes, KeypointDetection):
    decoding: ClassVar[str | None] = "final_keypoints"
    output_names: ClassVar[Sequence[str]] = ("boxes", "scores", "class_ids", "keypoints")


class EndToEndOnePose(EndToEndKeypoints, OnePose):
    decoding: ClassVar[str | None] = "final_pose"
