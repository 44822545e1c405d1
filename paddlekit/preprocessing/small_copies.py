"""Keeps decoded images for a run, since many take longer to decode than to learn from."""

import copy
from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace

import cv2
import numpy as np

from paddlekit.preprocessing import geometry
from paddlekit.structures.sample import Instances, Sample

MEMORY_BOUND = 2**30


class _SampleCache:
    """Keeps samples up to a bound in bytes. It assumes that no image changes during a run."""

    def __init__(self, bound: int = MEMORY_BOUND) -> None:
        self._bound = self._room = bound
        self._kept: dict[Hashable, Sample] = {}
        self._transformed: dict[Hashable, tuple[Sample, int]] = {}
        self._untouched: dict[Hashable, Sample] = {}  # those of them that no step has changed

    def __getstate__(self) -> dict[str, object]:
        emptied: dict[str, object] = {name: {} for name in ("_kept", "_transformed", "_untouched")}
        return {**vars(self), "_room": self._bound, **emptied}

    @property
    def is_used(self) -> bool:
        return bool(self._kept)

    @property
    def has_room(self) -> bool:
        return self._room > self._bound // 100

    def _takes_room_for(self, sample: Sample) -> bool:
        if fits := sample.image.nbytes <= self._room:
            self._room -= sample.image.nbytes
        return fits

    def _keep(self, key: Hashable, sample: Sample) -> None:
        if self._takes_room_for(sample):
            self._kept[key] = sample


def _key(path: str, targets: Mapping[str, object]) -> Hashable:
    objects = targets.get("instances")
    own = (
        (objects.boxes, objects.classes, targets.get("ignored"))
        if isinstance(objects, Instances)
        else ()
    )
    parts = targets.get("label", 0), targets.get("unannotated"), *own
    return path, *(np.asarray(part).tobytes() for part in parts if part is not None)


def with_planar_image(sample: Sample) -> Sample:
    """Lay the same values out in memory channel by channel, so that a batch is quick to fill."""
    planes = np.ascontiguousarray(sample.image.transpose(2, 0, 1))
    return sample.with_image(planes.transpose(1, 2, 0))


class SmallCopies(_SampleCache):
    """Caches shrunken training images. An image is shrunk alike whether or not it is kept.

    `is_smooth` averages pixels, which lets a JPEG be decoded at a fraction of its size. It is for
    models whose predictions average too, since others would then meet noise that they never saw.
    """

    def __init__(self, long_side: int, bound: int = MEMORY_BOUND, is_smooth: bool = False) -> None:
        super().__init__(bound)
        self.long_side, self.is_smooth, self.keeps_transformed = long_side, is_smooth, False

    def share_of_one_in(self, count: int) -> "SmallCopies":
        """Return an empty cache for one of `count` processes, which together keep to the bound."""
        share = copy.copy(self)
        share._bound = share._room = self._bound // count
        return share

    def transformed(
        self,
        path: str,
        targets: Mapping[str, object],
        chain: Hashable,
        load: Callable[[], tuple[Sample, int]],
    ) -> tuple[Sample, int]:
        """Keep what `load` gives: the sample before the first random step, and that step's number.

        `chain` stands for all else that decides the sample.
        """
        if (key := (_key(path, targets), chain)) in self._transformed:
            return self._transformed[key]
        sample, steps_done = loaded = load()
        if sample is self._kept.get(key[0]) or self._takes_room_for(sample):
            self._transformed[key] = loaded
            if not steps_done:  # A mosaic draws it again.
                self._untouched[key[0]] = sample
        return loaded

    def of(self, path: str, targets: Mapping[str, object], decode: Callable[[], Sample]) -> Sample:
        if (key := _key(path, targets)) in self._kept:
            return self._kept[key]
        if self.keeps_transformed and key in self._untouched:
            return self._untouched[key]
        whole = decode()
        if max(whole.source_size) <= self.long_side:
            return whole
        method = cv2.INTER_AREA if self.is_smooth else cv2.INTER_LINEAR
        small = geometry.scale(whole, self.long_side / max(whole.size), method)
        if whole.image.dtype.kind == "u":
            small = replace(small, image=np.rint(small.image).astype(whole.image.dtype, order="C"))
        self._keep(key, small)
        return small


class PreparedImages(_SampleCache):
    """Caches transformed validation images exactly."""

    def of(self, path: str, targets: Mapping[str, object], load: Callable[[], Sample]) -> Sample:
        if (key := _key(path, targets)) in self._kept:
            return self._kept[key]
        self._keep(key, sample := with_planar_image(load()))
        return sample

    def with_any_targets(self, path: object) -> Sample | None:
        return next((sample for sample in self._kept.values() if sample.name == path), None)
