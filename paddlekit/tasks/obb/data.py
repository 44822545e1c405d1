"""Folders of rotated boxes. Any other outline gives the least rectangle around it."""

from pathlib import Path

import cv2
import numpy as np

from paddlekit.data.formats.dota import dota_lines
from paddlekit.data.formats.shapes import polygon
from paddlekit.data.generated import ground, start_folder
from paddlekit.data.labels.annotations import Annotation
from paddlekit.data.labels.folder_data import FolderData, LabelKind
from paddlekit.data.loading.dataset import Dataset
from paddlekit.errors import DataError
from paddlekit.inference.result import Result
from paddlekit.io import atomic
from paddlekit.io.imaging.images import write_image
from paddlekit.runtime import logging
from paddlekit.structures import rotated
from paddlekit.tasks.data import TaskData
from paddlekit.tasks.det.data import DetectionData, labelled_objects
from paddlekit.tasks.obb.auditing import RotatedAuditor
from paddlekit.tasks.obb.datasets import RotatedDataset
from paddlekit.viz.detections import draw_objects
from paddlekit.viz.pages import PICTURE_SIDE

_CAN_TURN_BOXES = "voc", "yolo", "cvat", "labelstudio"
_MOST = 0.75  # of the outlines; tools bend those that leave the image
_GENERATED, _SIDE, _SHAPES = {"train": 160, "val": 24}, 96, ("bar", "oval")


def _is_turned(corners: np.ndarray) -> bool:
    return bool(np.abs(corners[1] - corners[0]).min() > 1)


class RotatedData(DetectionData):
    checks_each_image = True
    outlines = "rotated boxes"
    auditor, dataset_class = RotatedAuditor, RotatedDataset
    dataset = TaskData.dataset  # without the category ids that detection keeps for COCO's tools

    def claims(self, found: FolderData) -> bool:
        if not super().claims(found) or found.format not in (*_CAN_TURN_BOXES, "dota"):
            return False
        if found.format == "dota":
            return True
        outlines = [item.segmentation for item in labelled_objects(found) if item.segmentation]
        if not outlines or found.has_polygons:
            return False
        if not all(isinstance(rings, list) and np.size(rings[0]) == 8 for rings in outlines):
            return False
        corners = [np.reshape(rings[0], (4, 2)) for rings in outlines]
        boxes = list(filter(rotated.is_parallelogram, corners))
        return len(boxes) >= _MOST * len(outlines) and any(map(_is_turned, boxes))

    def explain_claim(self, found: FolderData) -> None:
        logging.info(
            "The boxes are rotated, so their angles are learned. --task det learns upright boxes, "
            "and --task ins masks."
        )

    def check_classes(self, found: FolderData) -> None:
        super().check_classes(found)
        if not any(item.segmentation for item in labelled_objects(found)):
            raise DataError(
                f"{found.root} has only upright boxes, which show no angle. Use --task det, or "
                "label rotated boxes or polygons."
            )

    def labels_from(self, result: Result, image: Path) -> Annotation:
        assert result.corners is not None and result.boxes is not None
        rows = zip(result.class_names, result.corners, result.boxes.tolist(), strict=True)
        objects = [
            polygon(name, corners.astype(np.float64).round(2))._replace(box=tuple(box))
            for name, corners, box in rows
        ]
        return Annotation(result.size, objects)

    def as_drafts(self, found: FolderData, wanted: LabelKind) -> FolderData:
        return found

    def generate(self, folder: Path) -> Path:
        """Write bars and ovals at any angle, laid out as DOTA is."""
        root, rng = start_folder(folder, _SHAPES), np.random.default_rng(0)
        for split, count in _GENERATED.items():
            for number in range(count):
                image, objects = ground(_SIDE, rng), []
                for quarter in rng.permutation(4)[: (3, 2, 4, 0, 1, 3)[number % 6]]:
                    centre = (np.array(divmod(quarter, 2)) + rng.uniform(0.45, 0.55, 2)) * _SIDE / 2
                    name = _SHAPES[rng.integers(2)]
                    objects.append(polygon(name, _paint(image, name, centre, rng)))
                stem = f"{split}_{number:03}"
                write_image(root / split / "images" / f"{stem}.png", image)
                rows = dota_lines(objects, [np.array(item.segmentation) for item in objects])
                atomic.write_file(root / split / "labelTxt" / f"{stem}.txt", rows)
        return root

    def draw_truth(self, dataset: Dataset, index: int) -> np.ndarray:
        truth = dataset.targets(index)["instances"]
        return draw_objects(dataset.image(index), truth, dataset.labels, long_side=PICTURE_SIDE)


def _paint(
    image: np.ndarray, shape: str, centre: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    sides, degrees = rng.uniform((28, 11), (38, 16)), rng.uniform(-90, 90)
    corners = rotated.from_axes(
        centre[None], *rotated.half_axes(sides[None], np.radians([degrees]))
    )
    colour = rng.uniform(140, 255, 3).tolist()
    if shape == "bar":
        cv2.fillPoly(image, np.rint(corners - 0.5).astype(np.int32), colour, cv2.LINE_AA)
    else:
        cv2.ellipse(image, ((centre - 0.5).tolist(), sides.tolist(), degrees), colour, 2)
    return corners[0]
