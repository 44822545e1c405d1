"""Class folders as a gallery, from which no photo is held out."""

import dataclasses
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np

from paddlekit.data.context import ReadContext
from paddlekit.data.generated import ground, start_folder
from paddlekit.data.labels.folder_data import Entry, FolderData, LabelKind
from paddlekit.errors import DataError
from paddlekit.inference.result import Result
from paddlekit.io.imaging.images import write_image
from paddlekit.stored.card import ModelCard
from paddlekit.tasks.cls.auditing import ClassAuditor
from paddlekit.tasks.data import TaskData
from paddlekit.tasks.recognition.datasets import NO_CLASSES, RecognitionDataset
from paddlekit.tasks.recognition.gallery import UNKNOWN, means_unknown

_PRODUCTS = ("beans", "cocoa", "juice", "milk", "rice", "tea")
_PHOTOS, _STRANGERS, _SIDE = {"train": 3, "val": 3}, 6, 96


class _GalleryFolder(FolderData):
    @property
    def needs_val(self) -> bool:
        """A class may have one photo, and the threshold needs none to be held out."""
        return False

    @property
    def scored_split(self) -> str:
        return "test" if "test" in self.splits and "val" not in self.splits else "val"


class RecognitionData(TaskData):
    kind = LabelKind.CLASS
    auditor, dataset_class = ClassAuditor, RecognitionDataset

    def informed(self, context: ReadContext | None) -> ReadContext:
        context = super().informed(context)
        context.is_open_set = True
        return context

    def adapted(self, found: FolderData) -> FolderData:
        """The last label is "unknown", whether or not a folder has that name."""
        if found.kind is not self.kind:
            return found
        known = [name for name in found.labels if not means_unknown(name)]
        ids = {name: number for number, name in enumerate(known)}
        table = [ids.get(name, len(known)) for name in found.labels]
        found = found.with_targets(lambda _, number: table[number])
        values = {own.name: getattr(found, own.name) for own in dataclasses.fields(found)}
        return _GalleryFolder(**{**values, "labels": [*known, UNKNOWN]})

    def claims(self, found: FolderData) -> bool:
        return False

    def updates(self, card: ModelCard, read: Callable[[], FolderData]) -> bool:
        """It does if the folder or the model has half of its classes in the other too."""
        own, known = ({*labels} - {UNKNOWN} for labels in (read().labels, card.class_names))
        return 2 * len(own & known) >= max(1, min(len(own), len(known)))

    def check_splits(self, found: FolderData) -> None:
        if all(found.labels[number] == UNKNOWN for _, number in found.splits.get("train", ())):
            raise DataError(f"{found.root} {NO_CLASSES}")

    def entries_to_score(self, found: FolderData, card: ModelCard) -> list[Entry] | None:
        """A folder without val is scored whole, but for the photos that the model has stored."""
        return None if found.scored_split in found.splits else found.entries

    def labels_from(self, result: Result, image: Path) -> int:
        return int(result.class_ids[0])

    def caption(self, dataset: RecognitionDataset, index: int) -> str:
        return dataset.labels[dataset.file_list[index][1]]

    def generate(self, folder: Path) -> Path:
        """Packs of six products, and of unknown ones, half of which only val has."""
        root, rng = start_folder(folder, [*_PRODUCTS, UNKNOWN]), np.random.default_rng(0)
        for split, count in _PHOTOS.items():
            for design, name in enumerate(_PRODUCTS):
                for number in range(count):
                    write_image(root / split / name / f"{number}.png", draw_pack(design, rng))
        for design in range(len(_PRODUCTS), len(_PRODUCTS) + _STRANGERS):
            for split in ("train", "val") if design % 2 else ("val",):
                write_image(root / split / UNKNOWN / f"{design}.png", draw_pack(design, rng))
        return root


def draw_pack(design: int, rng: np.random.Generator) -> np.ndarray:
    """Draws the pack whose colours and print have that number, at a random angle and light."""
    own = np.random.default_rng(design)
    pack = np.full((_SIDE, _SIDE, 3), own.integers(0, 256, 3), np.uint8)
    for _ in range(4):
        (start, end), colour = own.integers(0, _SIDE, (2, 2)), own.integers(0, 256, 3).tolist()
        cv2.line(pack, start.tolist(), end.tolist(), colour, int(own.integers(3, 20)), cv2.LINE_AA)
    centre, image = (_SIDE * rng.uniform(0.3, 0.7, 2)).tolist(), ground(_SIDE, rng)
    placing = cv2.getRotationMatrix2D(centre, rng.uniform(-6, 6), rng.uniform(0.8, 0.9))
    cv2.warpAffine(pack, placing, (_SIDE, _SIDE), image, borderMode=cv2.BORDER_TRANSPARENT)
    return cv2.convertScaleAbs(image, alpha=rng.uniform(0.9, 1.1))
