"""Images that are good or defective, the latter perhaps with a mask."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from paddlekit.data.formats.good_parts import Condition
from paddlekit.data.labels.folder_data import Entry
from paddlekit.data.loading.dataset import Dataset
from paddlekit.errors import DataError
from paddlekit.io.atomic import PathLike
from paddlekit.io.imaging.images import size_and_orientation
from paddlekit.io.imaging.label_maps import read_mask_file
from paddlekit.preprocessing.base import Chain
from paddlekit.runtime import checks

_SHAPE_LEEWAY = 0.03


def mask_of(image: PathLike, condition: Condition) -> np.ndarray | None:
    """Return the mask of an image's defects, or None if nobody has drawn them."""
    width, height = size_and_orientation(Path(image))[0]
    if condition.path is None:
        return None if condition.defect else np.zeros((height, width), bool)
    codes = read_mask_file(condition.path).codes
    if abs(codes.shape[1] / codes.shape[0] * height / width - 1) > _SHAPE_LEEWAY:
        raise DataError(
            f"{condition.path} is {codes.shape[1]}x{codes.shape[0]}, and its image {image} is "
            f"{width}x{height}. Draw the mask on that image."
        )
    if condition.path.suffix.lower() in (".jpg", ".jpeg"):  # whose black is not quite black
        return (codes & 0xFF) > 127
    return codes > 0


class AnomalyDataset(Dataset):
    """Each entry of `file_list` is an image and its `Condition`."""

    model_type = "anomaly_detector"
    has_names = False  # a model may call its two verdicts anything

    def __init__(
        self, entries: Sequence[Entry], labels: Sequence[str], transforms: Chain, shuffle: bool
    ) -> None:
        file_list = [[str(image), condition] for image, condition in entries]
        super().__init__(file_list, list(labels), transforms, "auto", 8, "thread", shuffle)

    def targets(self, index: int) -> dict[str, Any]:
        return {"label": self.file_list[index][1].ids[0]}

    def mask(self, index: int) -> np.ndarray | None:
        return mask_of(*self.file_list[index])

    def check_trainable(self) -> None:
        if defective := [image for image, condition in self.file_list if condition.defect]:
            raise DataError(
                "An anomaly detector learns from good images alone, and these are defective: "
                f"{checks.first_few(defective)}. Leave them out."
            )
        if len(self) < 2:
            raise DataError(
                "An anomaly detector needs at least 2 good images, and 20 or more for a sound "
                "threshold. Add some."
            )

    def without_classes(self, names: Collection[str]) -> Dataset:
        return self

    def with_labels(self, labels: Sequence[str]) -> Dataset:
        return self
