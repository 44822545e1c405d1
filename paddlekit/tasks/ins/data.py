"""Folders with a mask for each object."""

import functools
from dataclasses import replace
from pathlib import Path

from paddlekit.data.formats.writing import Writer
from paddlekit.data.generated import generate_instances
from paddlekit.data.labels.folder_data import FolderData, LabelKind
from paddlekit.data.labels.instance_masks import mask_counts
from paddlekit.data.labels.rasterize import as_label_maps
from paddlekit.data.loading.dataset import Dataset
from paddlekit.runtime import logging
from paddlekit.tasks.det.data import DetectionData, labelled_objects
from paddlekit.tasks.det.datasets import DetectionDataset
from paddlekit.tasks.ins.auditing import MaskAuditor


class InstanceData(DetectionData):
    auditor, checks_each_image = MaskAuditor, True
    outlines = "masks"

    def claims(self, found: FolderData) -> bool:
        if not super().claims(found):
            return False
        masked, bare = mask_counts(labelled_objects(found))
        return masked > 0 and not bare

    def explain_claim(self, found: FolderData) -> None:
        logging.info(
            "The objects have masks, so those are learned. --task det learns boxes alone, "
            "and --task seg label maps."
        )

    def prepared(self, dataset: DetectionDataset) -> Dataset:
        return dataset.with_masks()

    def draft_kind(self, writer: Writer) -> LabelKind | None:
        return (
            LabelKind.LABEL_MAP
            if LabelKind.LABEL_MAP in writer.kinds
            else super().draft_kind(writer)
        )

    def as_drafts(self, found: FolderData, wanted: LabelKind) -> FolderData:
        found = super().as_drafts(found, self.kind)
        if wanted is self.kind:
            return found
        # The best objects come first, and must be painted last.
        found = found.with_targets(lambda _, target: replace(target, objects=target.objects[::-1]))
        painted = as_label_maps(found, may_be_empty=True)
        return painted.with_targets(lambda _, mask: functools.partial(mask.read, mask.ids))

    def generate(self, folder: Path) -> Path:
        return generate_instances(folder)
