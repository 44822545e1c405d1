"""PaddleX's calling convention for detection, `(im, im_info, label_info)`, to and from Samples.

Its boxes name the last pixel inside, where ours lie on the edge after it.
"""

import copy
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from paddlekit.errors import UsageError
from paddlekit.io.imaging.images import ImageSource
from paddlekit.paddlex.transforms.custom_steps import call_on_copy, takes_targets
from paddlekit.preprocessing import geometry
from paddlekit.preprocessing.base import (
    Arrange,
    Chain,
    Transform,
    global_rng,
)
from paddlekit.runtime import logging
from paddlekit.structures import boxes as box_ops
from paddlekit.structures.masks import Mask, compact, mask_array
from paddlekit.structures.rle import RLE
from paddlekit.structures.sample import Instances, Sample
from paddlekit.structures.standard_fields import MASKS, WEIGHTS

Info = dict[str, Any]

TO_EDGES = np.array([0, 0, 1, 1], np.float32)
YOLO_BOX_SLOTS = 50  # in the tuples of direct calls only; training has no limit


def _masks(outlines: Sequence[object] | None, count: int, boxes: np.ndarray) -> np.ndarray | None:
    """Draw the masks of `gt_poly`. Return None unless it has a list of polygons for each object."""
    lists = [] if outlines is None else [each for each in outlines if isinstance(each, list)]
    if outlines is None or not len(outlines) == len(lists) == count:
        return None
    width, height = (np.ceil(boxes[:, 2:].max(axis=0, initial=1)).astype(int) + 1).tolist()
    flat = ([np.ravel(p).astype(float).tolist() for p in o if np.size(p) >= 6] for o in lists)
    return mask_array(Mask(RLE.of_polygons(polygons, (width, height))) for polygons in flat)


def instances_of(label_info: Info | None) -> Instances | None:
    if label_info is None:
        return None
    boxes = np.array(label_info["gt_bbox"], np.float32).reshape(-1, 4) + TO_EDGES
    classes = np.array(label_info["gt_class"], np.int64).ravel()
    weights = np.array(label_info.get("gt_score", np.ones(len(classes))), np.float32).ravel()
    if not len(boxes) == len(classes) == len(weights):
        raise UsageError("label_info must have as many gt_class and gt_score as gt_bbox.")
    return Instances(boxes, classes, _masks(label_info.get("gt_poly"), len(boxes), boxes), weights)


def infos_of(sample: Sample, im_info: Info | None = None) -> tuple[Info, Info | None]:
    info = dict(im_info or {})
    info.setdefault("image_shape", np.array(sample.source_size[::-1], np.int32))
    factor = abs(sample.from_source[0, 0]) * info.get("im_resize_info", [0, 0, 1])[2]
    info["im_resize_info"] = np.array([*sample.size[::-1], factor], np.float32)
    if sample.instances is None:
        return info, None
    objects, outlines = sample.instances, {}
    if objects.masks is not None:
        outlines["gt_poly"] = [mask.polygons(sample.size) for mask in compact(objects.masks)]
    return info, {
        **outlines,
        "gt_bbox": objects.boxes - TO_EDGES,
        "gt_class": objects.classes.astype(np.int32)[:, None],
        "gt_score": objects.shares[:, None].copy(),
        "is_crowd": np.zeros((len(objects), 1), np.int32),
        "difficult": np.zeros((len(objects), 1), np.int32),
    }


def _as_tuple(sample: Sample, im_info: Info | None) -> tuple[Any, ...]:
    info, label_info = infos_of(sample, im_info)
    return geometry.as_float(sample.image), info, *([] if label_info is None else [label_info])


class DetTransform(Transform):
    """A step that can also be called as in PaddleX."""

    def __call__(
        self, im: np.ndarray, im_info: Info | None = None, label_info: Info | None = None
    ) -> tuple[Any, ...]:
        sample = Sample.of(im.reshape(*im.shape[:2], -1), instances=instances_of(label_info))
        return _as_tuple(self.apply(sample, global_rng()), im_info)


class Compose(Chain):
    """Decode an image to RGB and run `transforms` on it and its boxes, in order.

    A step may also be your own function of a float32 HWC image, which must leave the objects where
    they are, or one that takes and returns `(im, im_info, label_info)`.
    """

    def __call__(
        self, im: ImageSource, im_info: Info | None = None, label_info: Info | None = None
    ) -> tuple[Any, ...]:
        return self.as_tuple(
            self.load(im, global_rng(), instances=instances_of(label_info)), im_info
        )

    def as_tuple(self, sample: Sample, im_info: Info | None = None) -> tuple[object, ...]:
        last, values = self.transforms[-1], _as_tuple(sample, im_info)
        return last(*values) if isinstance(last, _ArrangeDetector) else values

    def _call_users_step(self, step: Callable[..., object], sample: Sample) -> Sample:
        with_targets = takes_targets(step, "im_info")
        infos = infos_of(sample) if with_targets else ({}, None)
        outlines = copy.deepcopy((infos[1] or {}).get("gt_poly"))
        image, rest = call_on_copy(step, sample, *(infos if with_targets else ()))
        instances = instances_of(rest[1]) if len(rest) > 1 else None
        is_resized = image.shape[:2] != sample.image.shape[:2]
        if instances is None:
            if is_resized and sample.instances is not None:
                raise UsageError(
                    "A step that changes the image's size must move the boxes too. Take and "
                    "return (im, im_info, label_info)."
                )
            instances, has_moved = sample.instances, is_resized
        else:
            before = sample.objects.boxes
            same_count = len(before) == len(instances)
            has_moved = is_resized or (same_count and not np.allclose(before, instances.boxes))
            if outlines is not None:
                is_same = repr(rest[1].get("gt_poly")) == repr(outlines)
                if instances.masks is None or (is_same and has_moved and len(instances)):
                    raise UsageError(
                        "A step that moves or drops boxes must do the same to their masks, which "
                        "are in label_info['gt_poly']."
                    )
                if is_same:  # polygons would lose the holes
                    instances = instances.with_fields({MASKS: sample.objects.masks})
            if same_count:  # the step never saw the other fields, and a task refuses their lack
                unseen = sample.objects.with_fields({MASKS: None, WEIGHTS: None}).fields.items()
                kept = {own: values for own, values in unseen if not (has_moved and own.has_place)}
                instances = instances.with_fields(kept)
            instances = instances[(box_ops.sizes(instances.boxes) > 0).all(axis=1)]
        if has_moved and len(sample.ignored):
            logging.warning_once(
                "A step of your own moves the image, and crowds and ignored regions can't follow "
                "it. They are learned as background."
            )
            sample = replace(sample, ignored=sample.ignored[:0])
        matrix = np.full((3, 3), np.nan) if has_moved else sample.from_source
        return replace(sample, image=image, instances=instances, from_source=matrix)


class _ArrangeDetector(Arrange, DetTransform):
    def __call__(
        self, im: np.ndarray, im_info: Info | None = None, label_info: Info | None = None
    ) -> tuple[Any, ...]:
        sample = Sample.of(im, instances=instances_of(label_info) or Instances.none())
        info, labels = infos_of(sample, im_info)
        info.setdefault("im_id", np.zeros(1, np.int32))
        image = np.ascontiguousarray(im.transpose(2, 0, 1), np.float32)
        return image, *self._arranged_labels(sample, info, labels or {})

    def _arranged_labels(self, sample: Sample, info: Info, labels: Info) -> tuple[object, ...]:
        raise NotImplementedError


class ArrangeYOLOv3(_ArrangeDetector):
    """Returns the CHW image, followed by the values that a YOLO takes in this mode.

    For 'train' those are the boxes (centre and size, as shares of the image), classes, scores and
    the source's shape. For 'eval' they are that shape, the id, boxes, classes and difficult.
    """

    def _arranged_labels(self, sample: Sample, info: Info, labels: Info) -> tuple[object, ...]:
        def slots(values: np.ndarray) -> np.ndarray:
            filled = np.zeros((YOLO_BOX_SLOTS, *values.shape[1:]), values.dtype)
            filled[: len(values)] = values[:YOLO_BOX_SLOTS]
            return filled

        boxes, shape = sample.objects.boxes, info["image_shape"]
        classes, scores, difficult = (
            slots(labels[key][:, 0]) for key in ("gt_class", "gt_score", "difficult")
        )
        if self.mode == "train":
            shares = np.hstack([box_ops.centres(boxes), box_ops.sizes(boxes)]) / (sample.size * 2)
            return slots(shares.astype(np.float32)), classes, scores, shape
        if self.mode == "eval":
            return shape, info["im_id"], slots(labels["gt_bbox"]), classes, difficult
        return (shape,)


class ArrangeFasterRCNN(_ArrangeDetector):
    """Returns the CHW image and `im_resize_info`, followed by the values for this mode.

    For 'train' those are the boxes, classes and is_crowd. For 'eval' they are the id, the source's
    shape, boxes, classes and difficult. The other modes add only that shape.
    """

    def _arranged_labels(self, sample: Sample, info: Info, labels: Info) -> tuple[object, ...]:
        resized, shape = info["im_resize_info"], np.array([*info["image_shape"], 1], np.float32)
        truth = labels["gt_bbox"], labels["gt_class"]
        if self.mode == "train":
            return resized, *truth, labels["is_crowd"]
        if self.mode == "eval":
            return resized, info["im_id"], shape, *truth, labels["difficult"]
        return resized, shape


class ArrangeMaskRCNN(ArrangeFasterRCNN):
    """Works as ArrangeFasterRCNN, but adds polygons for 'train' and drops the truth for 'eval'."""

    def _arranged_labels(self, sample: Sample, info: Info, labels: Info) -> tuple[object, ...]:
        rest = super()._arranged_labels(sample, info, labels)
        if self.mode != "train":
            return rest[:3]
        if len(sample.objects) and "gt_poly" not in labels:
            raise UsageError("ArrangeMaskRCNN needs label_info['gt_poly'] for 'train'.")
        outlines = labels.get("gt_poly", [])
        return *rest, [[np.reshape(polygon, (-1, 2)) for polygon in each] for each in outlines]


def arrange_step(class_name: str, mode: str) -> Arrange:
    by_model = {
        "FasterRCNN": ArrangeFasterRCNN,
        "MaskRCNN": ArrangeMaskRCNN,
        "SOLOv2": ArrangeMaskRCNN,
    }
    return by_model.get(class_name, ArrangeYOLOv3)(mode)
