"""Keeps shrunken copies of large photos, which take longer to decode than to learn from."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from paddlekit.core.sample import Instances, Sample
from paddlekit.preprocessing import geometry

MEMORY_BOUND = 2**30


class SmallCopies:
    """For one run's images with boxes. Each is shrunk alike whether it is kept or not."""

    def __init__(self, long_side: int, bound: int = MEMORY_BOUND) -> None:
        self._long_side, self._room = long_side, bound
        self._kept: dict[tuple[str, bytes, bytes], Sample] = {}

    def of(self, path: str, objects: Instances, decode: Callable[[], Sample]) -> Sample:
        key = path, objects.boxes.tobytes(), objects.classes.tobytes()
        if key in self._kept:
            return self._kept[key]
        whole = decode()
        if max(whole.size) <= self._long_side:
            return whole
        small = geometry.scale(whole, self._long_side / max(whole.size))
        if whole.image.dtype.kind == "u":
            small = replace(small, image=np.rint(small.image).astype(whole.image.dtype, order="C"))
        if small.image.nbytes <= self._room:
            self._room -= small.image.nbytes
            self._kept[key] = small
        return small
