"""The attributes that the docs promise on every Result, although only some tasks fill them."""

from pathlib import Path
from typing import Generic, TypeVar

import numpy as np

from paddlekit.errors import UsageError
from paddlekit.io.atomic import PathLike

AnyResult = TypeVar("AnyResult")


class TaskAttributes(Generic[AnyResult]):
    """Each is None here, and a task's own result overrides it. Editors complete them from here.

    A new task needs no entry, because `Result.fields` has whatever it declares.
    """

    @property
    def corners(self) -> np.ndarray | None:
        """[rows, 4, 2] of rotated boxes, clockwise on the screen. `boxes` are then around them."""
        return None

    @property
    def rotated_boxes(self) -> np.ndarray | None:
        """[rows, 5]: the centre's x and y, the long and the short side, and the angle."""
        return None

    @property
    def masks(self) -> np.ndarray | None:
        """Boolean [rows, height, width]. They are made on each use, so filter large ones first."""
        return None

    @property
    def keypoints(self) -> np.ndarray | None:
        """[rows, points, 3]: each point's x, y and score. Under 0.5, it is hidden or absent."""
        return None

    @property
    def keypoint_names(self) -> list[str] | None:
        """The name of each point of `keypoints`."""
        return None

    @property
    def label_map(self) -> np.ndarray | None:
        """A class id for each pixel, as uint8 [height, width]."""
        return None

    @property
    def heat_map(self) -> np.ndarray | None:
        """An anomaly detector's score for each pixel, as float32 [height, width]."""
        return None

    @property
    def score(self) -> float | None:
        """How anomalous the image is, from 0 to 1."""
        return None

    @property
    def is_anomalous(self) -> bool | None:
        """Whether `score` is above the threshold."""
        return None

    @property
    def verdict(self) -> str | None:
        """'good' or 'anomaly'."""
        return None

    @property
    def regions(self) -> AnyResult | None:
        """Where an anomalous image is so, as a Result with `boxes`, `masks` and `scores`."""
        return None

    def save_label_map(self, path: PathLike) -> Path:
        """Write the class ids as a PNG, or as a TIFF that lies on the map where its source does."""
        raise UsageError("Only a segmenter's result has a label map.")
