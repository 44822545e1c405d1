"""Folders with a label map for each image."""

import functools
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from paddlekit.data.formats.writing import Writer, refuse_pairs
from paddlekit.data.generated import generate_label_maps
from paddlekit.data.labels.folder_data import Entry, FolderData, LabelKind
from paddlekit.data.labels.rasterize import PaintedMask, regions_of
from paddlekit.data.loading.dataset import Dataset
from paddlekit.inference.result import Result
from paddlekit.io.imaging.images import as_text
from paddlekit.preprocessing.base import Chain
from paddlekit.structures.sample import IGNORE_LABEL
from paddlekit.tasks.data import TaskData
from paddlekit.tasks.seg.auditing import MapAuditor
from paddlekit.tasks.seg.datasets import SegmentationDataset
from paddlekit.tasks.seg.layers import layers_of
from paddlekit.tasks.seg.transforms.steps import TRANSFORMS
from paddlekit.viz.label_maps import draw_label_map
from paddlekit.viz.pages import PICTURE_SIDE


class SegmentationData(TaskData):
    kind = LabelKind.LABEL_MAP
    auditor = MapAuditor
    checks_each_image = True
    outlines = "masks"

    def dataset(
        self,
        found: FolderData,
        entries: Sequence[Entry],
        transforms: Chain,
        *,
        split: str = "train",
        shuffle: bool = False,
    ) -> Dataset:
        return SegmentationDataset(
            entries, found.labels, transforms, shuffle=shuffle, context=found.context
        ).under(found)

    def prepared(self, dataset: SegmentationDataset) -> SegmentationDataset:
        return dataset.for_model(dataset.labels, IGNORE_LABEL)

    def labels_from(self, result: Result, image: Path) -> PaintedMask:
        assert result.label_map is not None
        return PaintedMask.of(result.label_map, image)

    def draft_kind(self, writer: Writer) -> LabelKind | None:
        takes_polygons = LabelKind.OBJECTS in writer.kinds and writer.holds_outlines
        return LabelKind.OBJECTS if takes_polygons else super().draft_kind(writer)

    def as_drafts(self, found: FolderData, wanted: LabelKind) -> FolderData:
        if wanted is self.kind:
            return found.with_targets(lambda _, mask: functools.partial(mask.read, mask.ids))
        layers = found.with_targets(lambda _, mask: layers_of(mask.read(mask.ids), found.labels))
        return replace(layers, kind=wanted)

    def generate(self, folder: Path) -> Path:
        return generate_label_maps(folder)

    def draw_truth(self, dataset: SegmentationDataset, index: int) -> np.ndarray:
        pixels, label_map = dataset.image(index), dataset.truth(index)
        return draw_label_map(pixels, label_map, dataset.labels, long_side=PICTURE_SIDE)

    def for_writer(self, found: FolderData, wanted: LabelKind) -> FolderData:
        maps = self.prepared(SegmentationDataset(found.entries, found.labels, TRANSFORMS.plain()))
        if wanted is not LabelKind.OBJECTS:
            return found.with_targets(
                lambda image, _: functools.partial(maps.label_map, as_text(image))
            )
        refuse_pairs(found)
        found.context.notice(
            f"Connected regions are objects, and {found.labels[0]!r} is background", [found.root]
        )
        regions = found.with_targets(
            lambda image, _: regions_of(maps.label_map(str(image)), found.labels)
        )
        return replace(regions, kind=wanted, labels=found.labels[1:])
