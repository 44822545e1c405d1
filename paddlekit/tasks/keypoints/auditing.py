"""Finds keypoints that are probably labelled in the wrong place, besides doubtful objects."""

from typing import NamedTuple

import numpy as np

from paddlekit.data.labels.annotations import Annotation, Object
from paddlekit.data.labels.folder_data import FolderData
from paddlekit.inference.decoder import Decoder
from paddlekit.inference.result import Result
from paddlekit.structures import boxes as box_ops
from paddlekit.structures.sample import Instances
from paddlekit.tasks.auditing import GIVEN, LISTED, Suspect
from paddlekit.tasks.det.auditing import ObjectAuditor
from paddlekit.tasks.keypoints import names, pictures
from paddlekit.tasks.keypoints.datasets import whole_skeleton
from paddlekit.tasks.keypoints.field import VISIBLE
from paddlekit.tasks.keypoints.metrics import PCK_SHARE
from paddlekit.viz.detections import Mark
from paddlekit.viz.predictions import displayable

_SAME_OBJECT = 0.3  # the IoU. Swapped points would hide an object's identity, but its box does not.
_FAR = 4.0  # times the median error of a point of that name, from which a label is in doubt


class _Pose(NamedTuple):
    """A labelled object's [points, 3], and the model's."""

    image_index: int
    item: Object
    true: np.ndarray
    found: np.ndarray

    @property
    def errors(self) -> np.ndarray:
        """As shares of the object's long side, or NaN for a point without a label."""
        side = box_ops.sizes(np.array(self.item.box)).max()
        return np.linalg.norm(self.true[:, :2] - self.found[:, :2], axis=1) / side


class KeypointAuditor(ObjectAuditor):
    def __init__(self, found: FolderData) -> None:
        super().__init__(found)
        self._names: list[str] = []
        self._poses: list[_Pose] = []
        self._doubted: dict[Suspect, tuple[_Pose, np.ndarray]] = {}

    def judge(self, index: int, result: Result, decoder: Decoder) -> None:
        super().judge(index, result, decoder)
        result = decoder.select(result, 1, "model")
        assert result.keypoints is not None and result.boxes is not None
        self._names = result.keypoint_names or []
        own = whole_skeleton(self.found.skeletons).names
        known = names.namesakes(own, self._names, self.found.root)
        annotation: Annotation = self.entries[index][1]
        if annotation.size != result.size and annotation.as_stored:
            annotation = annotation.as_stored
        objects = [item for item in annotation.objects if item.keypoints and not item.crowd]
        boxes = np.reshape([item.box for item in objects], (-1, 4))
        overlaps = box_ops.iou(boxes[:, None], result.boxes)
        overlaps *= np.array([item.name for item in objects], object)[:, None] == result.class_names
        for row, item in enumerate(objects if len(result) else ()):
            best = int(overlaps[row].argmax())
            if overlaps[row, best] >= _SAME_OBJECT and overlaps[:, best].argmax() == row:
                true = np.full((len(self._names), 3), (np.nan, np.nan, 0))
                for name, x, y, _ in item.keypoints:
                    true[self._names.index(known[name])] = x, y, 1
                self._poses.append(_Pose(index, item, true, result.keypoints[best]))

    def _reason(self, pose: _Pose, wrong: np.ndarray) -> str:
        name, side = self._names[wrong[0]], box_ops.sizes(np.array(pose.item.box)).max()
        gaps = np.linalg.norm(pose.found[wrong, :2] - pose.true[wrong[0], :2], axis=1)
        if gaps.min() <= PCK_SHARE * side:
            return f"the point {name} is labelled where {self._names[wrong[gaps.argmin()]]} is seen"
        return f"the point {name} is labelled {gaps[0]:.0f} px from where it is seen"

    def _about_points(self) -> list[Suspect]:
        errors = np.reshape([pose.errors for pose in self._poses], (-1, len(self._names)))
        usual = np.ma.median(np.ma.masked_invalid(errors), axis=0).filled(0) if len(errors) else 0
        leeways = np.maximum(_FAR * usual, PCK_SHARE)
        for pose, own in zip(self._poses, np.nan_to_num(errors), strict=True):
            sureness = pose.found[:, 2] * (pose.found[:, 2] >= VISIBLE)
            scores = sureness * (1 - leeways / own.clip(1e-9))
            wrong = np.array([n for n in np.argsort(-scores) if scores[n] > LISTED], int)
            if len(wrong):
                box, name = tuple(round(side, 1) for side in pose.item.box), pose.item.name
                score, reason = float(scores[wrong[0]]), self._reason(pose, wrong)
                suspect = Suspect(pose.image_index, name, name, score, reason, box)
                self._doubted[suspect] = pose, scores > LISTED
        return list(self._doubted)

    def suspects(self) -> list[Suspect]:
        """A box that a reader has put around the points is no label, so it is not doubted."""
        made_up = {
            (pose.image_index, tuple(round(side, 1) for side in pose.item.box))
            for pose in self._poses
            if not pose.item.has_own_box
        }
        of_boxes = [s for s in super().suspects() if (s.image_index, tuple(s.box)) not in made_up]
        return [*of_boxes, *self._about_points()]

    def picture(self, suspect: Suspect) -> np.ndarray:
        if suspect not in self._doubted:
            return super().picture(suspect)
        pose, is_wrong = self._doubted[suspect]
        source, annotation = self.entries[pose.image_index]
        objects = Instances(np.array([pose.item.box], np.float32), np.zeros(1, np.int64))
        pairs = [pictures.Paired(pose.true, pose.found, is_wrong)]
        image = displayable(source, annotation.size[::-1])
        return pictures.close_up(image, objects, [Mark(GIVEN.bgr)], pairs, self._names)
