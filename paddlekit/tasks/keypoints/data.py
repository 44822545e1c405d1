"""Folders with named points on their objects."""

import collections
import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from paddlekit.data.labels.annotations import Annotation, Object
from paddlekit.data.labels.folder_data import Entry, FolderData, LabelKind
from paddlekit.data.labels.keypoints import Keypoint
from paddlekit.data.loading.dataset import Dataset
from paddlekit.errors import DataError
from paddlekit.inference.result import Result
from paddlekit.preprocessing.base import Chain
from paddlekit.runtime import logging
from paddlekit.runtime.checks import first_few
from paddlekit.structures.skeleton import Skeleton
from paddlekit.tasks.det.data import DetectionData
from paddlekit.tasks.keypoints import names
from paddlekit.tasks.keypoints.auditing import KeypointAuditor
from paddlekit.tasks.keypoints.datasets import KeypointDataset, whole_skeleton
from paddlekit.tasks.keypoints.decoder import KeypointResult
from paddlekit.tasks.keypoints.field import FOUND, VISIBLE
from paddlekit.tasks.keypoints.generated import generate_fish
from paddlekit.viz.detections import draw_objects
from paddlekit.viz.pages import PICTURE_SIDE


@dataclasses.dataclass(frozen=True)
class _Draft(Annotation):
    """A model's labels for one image. A writer also needs all of the points that it knows."""

    skeletons: Mapping[str, Skeleton] = dataclasses.field(default_factory=dict)


class KeypointData(DetectionData):
    auditor, learns_keypoints = KeypointAuditor, True

    def claims(self, found: FolderData) -> bool:
        return super().claims(found) and bool(found.skeletons)

    def explain_claim(self, found: FolderData) -> None:
        logging.info("The objects have keypoints, which are learned. --task det learns only boxes.")

    def check_classes(self, found: FolderData) -> None:
        super().check_classes(found)
        _refuse_no_points(found)
        objects = (item for _, annotation in found.entries for item in annotation.objects)
        counts = collections.Counter(point.name for item in objects for point in item.keypoints)
        listed = [f"{name} {counts[name]:,}" for name in whole_skeleton(found.skeletons).names]
        logging.info(f"Labels for each keypoint: {first_few(listed, 40)}.")

    def dataset(
        self,
        found: FolderData,
        entries: Sequence[Entry],
        transforms: Chain,
        *,
        split: str = "train",
        shuffle: bool = False,
    ) -> Dataset:
        _refuse_no_points(found)
        ids = found.category_ids.get(split) or found.category_ids.get("train")
        dataset = KeypointDataset(entries, found.labels, transforms, found.skeletons, shuffle, ids)
        return dataset.under(found, found.context)

    def labels_from(self, result: Result, image: Path) -> Annotation:
        assert isinstance(result, KeypointResult)
        known, objects = result.keypoint_names, []
        rows = zip(
            result.class_names, result.boxes.tolist(), result.keypoints.tolist(), strict=True
        )
        for name, box, points in rows:
            placed = tuple(
                Keypoint(point, round(x, 2), round(y, 2), score < VISIBLE)
                for point, (x, y, score) in zip(known, points, strict=True)
                if score >= FOUND
            )
            if placed or result._has_boxes:
                sides = tuple(round(side, 1) for side in box)
                objects.append(Object(name, sides, keypoints=placed, has_own_box=result._has_boxes))
        skeletons = {
            name: names.completed(own)
            for number, name in enumerate(result.names.tolist())
            if (own := result._points.as_skeleton(number)).names
        }
        return _Draft(result.size, objects, skeletons=skeletons)

    def as_drafts(self, found: FolderData, wanted: LabelKind) -> FolderData:
        known = next((own.skeletons for _, own in found.entries if isinstance(own, _Draft)), {})
        return dataclasses.replace(super().as_drafts(found, wanted), skeletons=known)

    def generate(self, folder: Path) -> Path:
        return generate_fish(folder)

    def draw_truth(self, dataset: Dataset, index: int) -> np.ndarray:
        truth = dataset.targets(index)["instances"]
        return draw_objects(dataset.image(index), truth, dataset.labels, long_side=PICTURE_SIDE)


def _refuse_no_points(found: FolderData) -> None:
    if not found.skeletons:
        raise DataError(
            f"{found.root} has no keypoints ({found.layout}). Label some points, as "
            "docs/keypoints.md describes, or use --task det for its boxes."
        )
