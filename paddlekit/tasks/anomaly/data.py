"""Folders of good images, perhaps with defective ones to test on."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from paddlekit.data.formats.good_parts import LABELS, Condition
from paddlekit.data.formats.writing import Writer
from paddlekit.data.generated import start_folder
from paddlekit.data.labels.folder_data import SPLIT_NAMES, Entry, FolderData, LabelKind
from paddlekit.data.splits.memory import digests_of, unpacked
from paddlekit.errors import DataError
from paddlekit.inference.result import Result
from paddlekit.io.imaging.images import write_image
from paddlekit.runtime import logging
from paddlekit.stored.card import ModelCard
from paddlekit.tasks.anomaly.auditing import AnomalyAuditor
from paddlekit.tasks.anomaly.datasets import AnomalyDataset, mask_of
from paddlekit.tasks.data import TaskData
from paddlekit.viz.label_maps import draw_label_map
from paddlekit.viz.pages import PICTURE_SIDE
from paddlekit.viz.predictions import thumbnail

_GENERATED = {"train/good": 24, "test/good": 6, "test/scratch": 3, "test/stain": 3}
_SIDE = 128


class AnomalyData(TaskData):
    kind = LabelKind.CONDITION
    auditor, dataset_class = AnomalyAuditor, AnomalyDataset

    def explain_claim(self, found: FolderData) -> None:
        logging.info("All the training images are good ones, so the task is anomaly.")

    def check_splits(self, found: FolderData) -> None:
        if "train" not in found.splits:
            raise DataError(f"{found.root} has no good images to learn. Put them in train/good.")
        for image, condition in found.entries:
            if condition.path:  # a faulty mask must not wait until the work is done
                with found.context.reading(condition.path):
                    mask_of(image, condition)

    def entries_to_score(self, found: FolderData, card: ModelCard) -> list[Entry]:
        """Without a `train` folder, good images count too, unless the model has stored them."""
        good, known = found.splits.get("train", []), unpacked(card.trained_on)
        is_said = any(
            "train" in map(SPLIT_NAMES.get, map(str.lower, image.parts[len(found.root.parts) :]))
            for image, _ in good
        )
        others = [] if is_said else good
        digests = digests_of([image for image, _ in others])
        unseen = [entry for entry, own in zip(others, digests, strict=True) if own not in known]
        if not (entries := [*found.splits.get(found.scored_split, []), *unseen]):
            raise DataError(
                f"{found.root} has only training images, which say nothing of this model. Put "
                "others in `test/good` and `test/defective`."
            )
        return entries

    def labels_from(self, result: Result, image: Path) -> Condition:
        return Condition(LABELS[1] if result.is_anomalous else None)

    def draft_kind(self, writer: Writer) -> LabelKind | None:
        return LabelKind.CLASS if LabelKind.CLASS in writer.kinds else None

    def as_drafts(self, found: FolderData, wanted: LabelKind) -> FolderData:
        return self.for_writer(found, LabelKind.CLASS)

    def for_writer(self, found: FolderData, wanted: LabelKind) -> FolderData:
        return replace(found.with_targets(lambda _, own: own.ids[0]), kind=LabelKind.CLASS)

    def generate(self, folder: Path) -> Path:
        """Woven cloth, some with a scratch or a stain, laid out as MVTec AD is."""
        root, rng = start_folder(folder, LABELS), np.random.default_rng(0)
        for place, count in _GENERATED.items():
            for number in range(count):
                image, mask = _cloth(rng), _flaw(kind := place.partition("/")[2], rng)
                image[mask > 0] = (235, 235, 235) if kind == "scratch" else (20, 30, 150)
                write_image(root / place / f"{number:03}.png", image)
                if mask.any():
                    write_image(root / "ground_truth" / kind / f"{number:03}_mask.png", mask)
        return root

    def draw_truth(self, dataset: Any, index: int) -> np.ndarray:
        image = thumbnail(dataset.image(index), PICTURE_SIDE)
        if dataset.file_list[index][1].path is None:
            return image
        mask = cv2.resize(dataset.mask(index).view(np.uint8), image.shape[1::-1])
        return draw_label_map(image, mask, dataset.labels)

    def caption(self, dataset: Any, index: int) -> str:
        return dataset.file_list[index][1].defect or LABELS[0]


def _cloth(rng: np.random.Generator) -> np.ndarray:
    across, down = (np.sin(np.arange(_SIDE) * 0.8 + rng.uniform(0, 7)) for _ in range(2))
    weave = 14 * (across + down[:, None])[..., None] + rng.normal(0, 4, (_SIDE, _SIDE, 3))
    return (weave + np.array([120, 105, 90]) + rng.uniform(-5, 5)).astype(np.uint8)


def _flaw(kind: str, rng: np.random.Generator) -> np.ndarray:
    mask, centre = np.zeros((_SIDE, _SIDE), np.uint8), rng.integers(24, _SIDE - 24, 2)
    if kind == "scratch":
        end = centre + rng.choice([-20, 20], 2)
        cv2.line(mask, centre.tolist(), end.tolist(), 255, 3)
    elif kind == "stain":
        cv2.circle(mask, centre.tolist(), int(rng.integers(7, 12)), 255, -1)
    return mask
