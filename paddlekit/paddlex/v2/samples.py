"""PaddleX 2's calling convention, one dictionary for an image and its labels, to and from Samples.

Its boxes lie on pixel edges, as ours do, and its images keep their type.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from paddlekit.errors import UsageError
from paddlekit.paddlex.transforms import det, seg
from paddlekit.paddlex.transforms.cls import Compose as ClassifierCompose
from paddlekit.preprocessing.base import Chain, global_rng
from paddlekit.structures.sample import Sample

Record = dict[str, Any]


def checked_record(record: object) -> Record:
    if not isinstance(record, Mapping) or "image" not in record:
        raise UsageError(
            "PaddleX 2's transforms take and return a dictionary such as {'image': ...}, not "
            f"{type(record).__name__}."
        )
    return dict(record)


def _label_info(record: Record) -> det.Info | None:
    """The objects as PaddleX 1.3 lists them, which differs only in the boxes' far corners."""
    if "gt_bbox" not in record:
        return None
    boxes = np.reshape(record["gt_bbox"], (-1, 4))
    return {"gt_class": np.zeros(len(boxes)), **record, "gt_bbox": boxes - det.TO_EDGES}


def targets_of(record: Record) -> dict[str, Any]:
    """The fields of a Sample, other than its image."""
    return {
        "label": record.get("label"),
        "label_map": seg.label_map_of(record.get("mask")),
        "instances": det.instances_of(_label_info(record)),
    }


def sample_of(record: Record) -> Sample:
    """The Sample for a dictionary whose image is decoded already."""
    if not isinstance(image := checked_record(record)["image"], np.ndarray):
        raise UsageError("A single transform takes a decoded image. Call Decode() on it first.")
    return Sample.of(image.reshape(*image.shape[:2], -1), **targets_of(record))


def as_record(sample: Sample, earlier: Record | None = None) -> Record:
    """The sample's dictionary, with any other keys of the `earlier` one that it was made from."""
    factors = np.abs(sample.from_source.diagonal()[1::-1]).astype(np.float32)
    record = {
        **(earlier or {}),
        "image": np.array(sample.image, order="C"),
        "im_shape": np.array(sample.image.shape[:2], np.float32),
        "scale_factor": factors * (earlier or {}).get("scale_factor", 1),
    }
    if sample.label is not None:
        record["label"] = sample.label
    if sample.label_map is not None:
        record["mask"] = np.array(sample.label_map, order="C")
    if sample.instances is not None:
        record.update(det.infos_of(sample)[1] or {}, gt_bbox=sample.instances.boxes.copy())
    return record


class _TakesRecords(Chain):
    """A task's `Compose` that is called with a dictionary, and calls users' steps with one."""

    to_rgb = True

    def __call__(self, sample: Record) -> Record:
        record = checked_record(sample)
        return as_record(self.load(record["image"], global_rng(), **targets_of(record)), record)


def _answer(step: Callable[..., object], sample: Sample) -> Record:
    return checked_record(step(as_record(sample)))


class ClassifierChain(_TakesRecords, ClassifierCompose):  # type: ignore[misc]
    def _call_users_step(self, step: Callable[..., object], sample: Sample) -> Sample:
        new = _answer(step, sample)
        return super()._call_users_step(lambda im, label: (new["image"], new.get("label")), sample)


class DetectorChain(_TakesRecords, det.Compose):  # type: ignore[misc]
    def _call_users_step(self, step: Callable[..., object], sample: Sample) -> Sample:
        new = _answer(step, sample)
        return super()._call_users_step(
            lambda im, im_info, label_info: (new["image"], im_info, _label_info(new)), sample
        )


class SegmenterChain(_TakesRecords, seg.Compose):  # type: ignore[misc]
    def _call_users_step(self, step: Callable[..., object], sample: Sample) -> Sample:
        new = _answer(step, sample)
        return super()._call_users_step(
            lambda im, im_info, label: (new["image"], im_info, new.get("mask")), sample
        )
