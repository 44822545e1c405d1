"""Folders with a box for each object."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from paddlekit.data.context import ReadContext
from paddlekit.data.discovery.layouts import read_folder
from paddlekit.data.formats.shapes import polygon
from paddlekit.data.generated import generate_scenes
from paddlekit.data.labels.annotations import Annotation, Object
from paddlekit.data.labels.folder_data import Entry, FolderData, LabelKind
from paddlekit.data.labels.instance_masks import mask_counts
from paddlekit.data.loading.dataset import Dataset
from paddlekit.inference.result import Result
from paddlekit.preprocessing.base import Chain
from paddlekit.runtime import logging
from paddlekit.runtime.names import Folders
from paddlekit.structures import boxes as box_ops
from paddlekit.structures.masks import Mask, mask_array
from paddlekit.structures.outlines import editable_outline
from paddlekit.structures.rle import RLE
from paddlekit.structures.sample import Instances
from paddlekit.tasks.data import TaskData
from paddlekit.tasks.det.auditing import ObjectAuditor
from paddlekit.tasks.det.datasets import DetectionDataset
from paddlekit.tasks.det.result import objects_of
from paddlekit.viz.detections import draw_objects
from paddlekit.viz.pages import PICTURE_SIDE


def labelled_objects(found: FolderData) -> list[Object]:
    """List the objects outside the test split, whose images often have fewer labels."""
    parts = [part for split, part in found.splits.items() if split != "test"] or [found.entries]
    return [item for part in parts for _, annotation in part for item in annotation.objects]


def _editable(annotation: Annotation) -> Annotation:
    objects = [
        polygon(item.name, editable_outline(item.segmentation.patch()))
        if item.segmentation
        else item._replace(box=tuple(round(side, 1) for side in item.box))
        for item in annotation.objects
    ]
    # A sliver at the image's edge can't be picked up in a tool, and VOC can't hold it.
    wide = [item for item in objects if box_ops.sizes(np.array(item.box)).min() > 1]
    ignored = tuple(tuple(round(side, 1) for side in box) for box in annotation.ignored)
    return Annotation(annotation.size, wide, ignored=ignored)


class DetectionData(TaskData):
    kind = LabelKind.OBJECTS
    auditor = ObjectAuditor

    def read_for_model(self, root: Folders, format: str | None, context: ReadContext) -> FolderData:
        return read_folder(root, None, format, context)

    def explain_claim(self, found: FolderData) -> None:
        masked, bare = mask_counts(labelled_objects(found))
        if masked:
            logging.warning(
                f"{bare} of {masked + bare} objects have no mask, so only boxes are learned."
            )

    def dataset(
        self,
        found: FolderData,
        entries: Sequence[Entry],
        transforms: Chain,
        *,
        split: str = "train",
        shuffle: bool = False,
    ) -> Dataset:
        ids = found.category_ids.get(split) or found.category_ids.get("train")
        return DetectionDataset(
            entries, found.labels, transforms, shuffle=shuffle, category_ids=ids
        ).under(found, found.context)

    def labels_from(self, result: Result, image: Path) -> Annotation:
        found, size = objects_of(result), result.size
        masks = [None] * len(found) if found.masks is None else [m.runs(size) for m in found.masks]
        boxes = found.boxes.clip(0, size * 2).tolist()  # which another tool's network may not do
        objects = [
            Object(name, tuple(box), area=mask and mask.area, segmentation=mask)
            for name, box, mask in zip(result.class_names, boxes, masks, strict=True)
            if mask is None or mask.area
        ]
        return Annotation(size, objects)

    def as_drafts(self, found: FolderData, wanted: LabelKind) -> FolderData:
        return found.with_targets(lambda _, target: _editable(target))

    def generate(self, folder: Path) -> Path:
        return generate_scenes(folder)

    def counted_classes(self, found: FolderData, target: Annotation) -> list[str]:
        return [item.name for item in target.objects]

    def sizes(self, found: FolderData) -> dict[str, np.ndarray]:
        boxes = [item.box for _, annotation in found.entries for item in annotation.objects]
        return {"object_size": np.sqrt(box_ops.areas(np.reshape(boxes, (-1, 4))))}

    def draw_truth(self, dataset: Dataset, index: int) -> np.ndarray:
        objects = dataset.file_list[index][1].objects  # with the crowds, which targets leave out
        masks = [Mask(o.segmentation) for o in objects if isinstance(o.segmentation, RLE)]
        truth = Instances(
            np.reshape([item.box for item in objects], (-1, 4)),
            np.array([dataset.labels.index(item.name) for item in objects], np.int64),
            mask_array(masks) if len(masks) == len(objects) else None,
        )
        return draw_objects(dataset.image(index), truth, dataset.labels, long_side=PICTURE_SIDE)
