"""Runs imgaug's augmenters, known by their `augment` method, as steps."""

import inspect
from collections.abc import Callable
from dataclasses import replace
from typing import Protocol, TypeGuard

import numpy as np

from paddlekit.errors import UsageError
from paddlekit.structures.sample import Sample

_LARGEST_NORMALISED = 5


class Augmenter(Protocol):
    augment: Callable[..., np.ndarray | tuple[np.ndarray, np.ndarray]]


def is_augmenter(step: object) -> TypeGuard[Augmenter]:
    return callable(getattr(step, "augment", None))


def _accepts(step: Augmenter, name: str) -> bool:
    parameters = inspect.signature(step.augment).parameters
    return name in parameters or any(p.kind is p.VAR_KEYWORD for p in parameters.values())


def augment(step: Augmenter, sample: Sample) -> Sample:
    """Run an augmenter on the image and its labels. PaddleX left the labels where they were."""
    is_normalised = sample.image.min() < 0 and np.abs(sample.image).max() < _LARGEST_NORMALISED
    if is_normalised or sample.image.dtype == np.uint16:
        raise UsageError("An imgaug augmenter takes 8-bit pixels. Put it before Normalize.")
    image, targets = np.rint(sample.image).clip(0, 255).astype(np.uint8), {}
    before = np.concatenate([sample.objects.boxes, sample.ignored])
    if sample.label_map is not None:
        targets = {"segmentation_maps": sample.label_map[None, ..., None].astype(np.int32) + 1}
    elif len(before):
        targets = {"bounding_boxes": before[None].copy()}
    targets = {name: value for name, value in targets.items() if _accepts(step, name)}
    if hasattr(step, "seed_"):
        step.seed_(np.random.randint(2**31 - 1))
    result = step.augment(image=image, **targets)
    image, moved = result if targets and isinstance(result, tuple) else (result, None)
    changed = sample.with_image(np.asarray(image, np.float32).reshape(*np.shape(image)[:2], -1))
    has_moved = changed.size != sample.size
    if moved is not None and sample.label_map is not None:
        # Ids went in one higher, so the zeros that it fills with come out as 255.
        label_map = (np.asarray(moved[0])[..., 0] - 1).astype(np.uint8)
        has_moved = has_moved or bool((label_map != sample.label_map).any())
        changed = replace(changed, label_map=label_map)
    elif moved is not None:
        boxes = np.asarray(moved[0], np.float32).clip(0, changed.size * 2)
        if boxes.shape != before.shape or (
            (has_moved := has_moved or not np.allclose(boxes, before, atol=0.01))
            and any(field.has_place for field in sample.objects.fields)
        ):
            raise UsageError(
                "An imgaug augmenter may not drop boxes, or move those that have masks, angles "
                "or points."
            )
        boxes, ignored = np.split(boxes.astype(np.float32), [len(sample.objects)])
        instances = replace(sample.objects, boxes=boxes)[(boxes[:, 2:] > boxes[:, :2]).all(axis=1)]
        changed = replace(changed, instances=instances, ignored=ignored)
    elif has_moved and (sample.label_map is not None or len(sample.objects)):
        raise UsageError("This augmenter changes the image's size, and can't move the labels.")
    return replace(changed, from_source=np.full((3, 3), np.nan)) if has_moved else changed
