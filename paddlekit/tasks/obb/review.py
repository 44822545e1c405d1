"""Hits and mistakes among rotated boxes."""

import functools
from collections.abc import Callable
from typing import ClassVar

from paddlekit.tasks.det.resampling import ResampledPrecision
from paddlekit.tasks.det.review import ObjectReview
from paddlekit.tasks.review import Scorer


class RotatedReview(ObjectReview):
    meanings: ClassVar = {
        "obb_map": "The average precision (AP) of rotated boxes, from 0 to 1. It is a mean over "
        "IoUs from 0.5 to 0.95, so it needs tight boxes at the right angle.",
        "obb_ap50": "The AP at an IoU of 0.5: whether objects are found at all.",
        **{column: ObjectReview.meanings[column] for column in ("ap50", "ap")},
    }

    def _precision(self, field: str) -> ResampledPrecision:
        return ResampledPrecision(self._scenes, len(self.labels), field, most_guesses=None)

    def scorers(self) -> dict[str, Callable[[], Scorer]]:
        return {"obb_map": functools.partial(self._precision, "bbox")}
