"""What a task must say to find the labels that are probably wrong."""

from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar, NamedTuple

import numpy as np

from paddlekit.data.labels.folder_data import FolderData
from paddlekit.inference.decoder import Decoder
from paddlekit.inference.result import Result
from paddlekit.viz.pages import FALSE_ALARM, MISS, PICTURE_SIDE, Swatch
from paddlekit.viz.predictions import thumbnail

LISTED, LIKELY = 0.2, 0.5  # scores: the least that is reported, and where most are real faults

GIVEN, SUGGESTED = Swatch("the label", MISS.bgr), Swatch("what the model sees", FALSE_ALARM.bgr)


class Suspect(NamedTuple):
    image_index: int
    given: str | None
    suggested: str | None
    score: float
    reason: str
    box: Sequence[float] = ()


class Auditor:
    """Finds doubtful labels. It is shown a model's result for each entry, and keeps little."""

    needs_model: ClassVar[bool] = True
    has_label_files: ClassVar[bool] = False
    """Whether `label_file` gives None only for an image that has none."""
    legend: ClassVar[Sequence[Swatch]] = ()

    def __init__(self, found: FolderData) -> None:
        self.found, self.labels, self.entries = found, found.labels, found.entries

    def judge(self, index: int, result: Result, decoder: Decoder) -> None:
        """Compare one entry's labels with the model's `result`, which has rows of any score."""
        raise NotImplementedError

    def cross_validate(self) -> np.ndarray:
        """Judge every image without a trained model, and return a row of features for each."""
        raise NotImplementedError

    def suspects(self) -> list[Suspect]:
        raise NotImplementedError

    def label_file(self, index: int) -> Path | None:
        """Return the file in which an entry's labels are written, if one is known."""
        return None

    def picture(self, suspect: Suspect) -> np.ndarray:
        return thumbnail(self.entries[suspect.image_index][0], PICTURE_SIDE // 2)
