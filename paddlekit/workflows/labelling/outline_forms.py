"""Objects' masks as a task learns them and a format holds them: polygons, maps or rotated boxes."""

import functools
from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np

from paddlekit import tasks
from paddlekit.data.formats.registry import WRITERS
from paddlekit.data.labels.annotations import Annotation, Object, box_outline
from paddlekit.data.labels.folder_data import FolderData, LabelKind
from paddlekit.data.labels.rasterize import IGNORED, as_label_maps
from paddlekit.errors import UsageError
from paddlekit.runtime import checks
from paddlekit.structures import rotated
from paddlekit.structures.outlines import editable_outline, outline
from paddlekit.structures.rle import RLE, Size
from paddlekit.tasks import TaskName

_ONLY_ROTATED_BOXES, _KEEPS_BOXES = "dota", "coco"
_LEAST_FAITHFUL = 0.97  # the IoU of a polygon of few corners with its mask


class Drawn(RLE):
    """A mask that SAM made. It may be simplified, which a person's own is not."""

    __slots__ = ()


class OutlineForm(NamedTuple):
    to: str
    is_rotated: bool
    is_layered: bool
    """Whether each pixel gets one class, so that the objects must be painted in some order."""

    @classmethod
    def of(cls, task: str | None, to: str) -> "OutlineForm":
        """Raises UsageError unless they suit each other. With no task, the format decides."""
        checks.one_of("to", to, WRITERS)
        data = tasks.named(task).data if task else None
        if data and not data.outlines:
            able = ", ".join(spec.name for spec in tasks.every() if spec.data.outlines)
            raise UsageError(
                f"SAM draws outlines, which {task} does not learn. Choose from {able}."
            )
        is_rotated = data.outlines == "rotated boxes" if data else to == _ONLY_ROTATED_BOXES
        if to not in (able_formats := _formats_for(is_rotated)):
            raise UsageError(
                f"{to} can't hold {'rotated boxes' if is_rotated else 'masks'}. Choose --to from "
                f"{', '.join(able_formats)}."
            )
        kinds = [*WRITERS[to].kinds, *([data.kind] if data else [])]
        return cls(to, is_rotated, LabelKind.LABEL_MAP in kinds)

    def written(self, found: FolderData) -> FolderData:
        """Takes objects with masks, and gives the labels that the format's writer takes."""
        if self.is_layered:
            found = found.with_targets(lambda _, annotation: _small_on_top(annotation))
        if LabelKind.LABEL_MAP not in WRITERS[self.to].kinds:
            return found.with_targets(
                lambda _, own: replace(own, objects=[self._shape(o, own.size) for o in own.objects])
            )
        painted = as_label_maps(
            found.with_targets(lambda _, own: with_regions_beneath(own)), may_be_empty=True
        )
        return painted.with_targets(lambda _, mask: functools.partial(mask.read, mask.ids))

    def _shape(self, item: Object, size: Size) -> Object:
        mask = item.segmentation
        if item.crowd or not mask:
            return item
        if not (self.is_rotated or isinstance(mask, Drawn)):
            # The record of drafts must have the box that a reader will find.
            return item if self.to == _KEEPS_BOXES else item._replace(box=_extent(_corners(mask)))
        points = _corners(mask) if self.is_rotated else self._polygon(mask, size)
        if self.is_rotated and not rotated.is_parallelogram(points):
            points = rotated.least_rectangle(points).astype(np.float64).round(2)
        box = _extent(points.clip(0, size))
        return item._replace(box=box, area=None, segmentation=[points.ravel().tolist()])

    def _polygon(self, mask: RLE, size: Size) -> np.ndarray:
        """A person wants few corners to move, while a model needs each pixel of a small object."""
        simple = editable_outline(patch := mask.patch()).astype(np.float64)
        filled = RLE.of_polygons([simple.ravel().tolist()], size)
        union = RLE.union([filled, mask], size).area
        least = 0.5 if WRITERS[self.to].is_for_a_tool else _LEAST_FAITHFUL
        is_faithful = filled.area + mask.area - union >= least * union
        return simple if is_faithful else outline(patch).astype(np.float64)


def task_of_masks() -> TaskName:
    """The task that learns a mask for each object."""
    able = (spec for spec in tasks.every() if spec.data.outlines == "masks")
    return cast(TaskName, next(s.name for s in able if s.data.kind is LabelKind.OBJECTS))


def _formats_for(is_rotated: bool) -> list[str]:
    def suits(name: str) -> bool:
        if LabelKind.LABEL_MAP in WRITERS[name].kinds:
            return not is_rotated
        holds_polygons = LabelKind.OBJECTS in WRITERS[name].kinds and WRITERS[name].holds_outlines
        return holds_polygons and (is_rotated or name != _ONLY_ROTATED_BOXES)

    return list(filter(suits, WRITERS))


def _corners(mask: RLE | list[list[float]]) -> np.ndarray:
    points = outline(mask.patch()) if isinstance(mask, RLE) else np.concatenate(mask)
    return np.reshape(points, (-1, 2)).astype(np.float64)


def _extent(points: np.ndarray) -> tuple[float, ...]:
    return *points.min(axis=0).tolist(), *points.max(axis=0).tolist()


def _small_on_top(annotation: Annotation) -> Annotation:
    """Later objects cover earlier ones. A large one on top could hide a small one altogether."""

    def area(item: Object) -> float:
        if isinstance(mask := item.segmentation, list):
            mask = RLE.of_polygons(mask, annotation.size)
        return mask.area if mask else np.inf

    return replace(annotation, objects=sorted(annotation.objects, key=area, reverse=True))


def with_regions_beneath(annotation: Annotation) -> Annotation:
    """Ignored regions, and crowds that have only a box, are neither a class nor background."""
    boxes = [*annotation.ignored, *(o.box for o in annotation.objects if not o.segmentation)]
    regions = [Object(IGNORED, box, segmentation=box_outline(box)) for box in boxes]
    objects = [*regions, *(item for item in annotation.objects if item.segmentation)]
    return replace(annotation, objects=objects, ignored=())
