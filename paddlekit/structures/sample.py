"""One image with its targets, and a batch of them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from paddlekit.errors import DataError
from paddlekit.structures import boxes as box_ops
from paddlekit.structures import rotated
from paddlekit.structures.fields import Field, Fields, Geometry, Warp
from paddlekit.structures.standard_fields import CORNERS, MASKS, SCORES, WEIGHTS

IGNORE_LABEL = 255
UPRIGHT = Geometry(box_ops.iou, box_ops.intersections, box_ops.areas, lambda boxes: boxes)


@dataclass(frozen=True, init=False)
class Instances:
    """The objects in an image: a box, a class and a value of each field for every one of them.

    Boxes are float32 (x1, y1, x2, y2) on pixel edges, so a box around pixel 0 is (0, 0, 1, 1).
    Indexing selects objects, and an image without any is an ordinary value. The arguments from
    `masks` to `corners` are short for putting those standard fields into `fields`.
    """

    boxes: np.ndarray
    classes: np.ndarray
    fields: Fields

    def __init__(
        self,
        boxes: np.ndarray,
        classes: np.ndarray,
        masks: np.ndarray | None = None,
        weights: np.ndarray | None = None,
        scores: np.ndarray | None = None,
        corners: np.ndarray | None = None,
        *,
        fields: Mapping[Field, np.ndarray | None] | None = None,
    ) -> None:
        standard = (MASKS, masks), (WEIGHTS, weights), (SCORES, scores), (CORNERS, corners)
        given = {own: a for own, a in (*(fields or {}).items(), *standard) if a is not None}
        vars(self).update(boxes=boxes, classes=classes, fields=given)
        if boxes.shape != (count := len(classes), 4):
            raise ValueError(f"Instances needs one box for each of {count} classes")
        for own, values in given.items():
            if len(values) != count:
                raise ValueError(f"Instances has {len(values)} {own.name} for {count} classes")

    @classmethod
    def none(cls) -> "Instances":
        return cls(np.zeros((0, 4), np.float32), np.zeros(0, np.int64))

    @classmethod
    def joined(cls, parts: "list[Instances]") -> "Instances":
        """The objects of all parts. One that lacks a field must be empty, or have its `filler`."""
        fields = {}
        for own in dict.fromkeys(own for part in parts for own in part.fields):
            arrays = (p.fields[own] if own in p.fields else own.filler(len(p)) for p in parts)
            fields[own] = np.concatenate([array for array in arrays if array is not None])
        boxes, classes = zip(*((part.boxes, part.classes) for part in parts), strict=True)
        return cls(np.concatenate(boxes), np.concatenate(classes), fields=fields)

    @property
    def masks(self) -> np.ndarray | None:
        return self.fields.get(MASKS)

    @property
    def corners(self) -> np.ndarray | None:
        return self.fields.get(CORNERS)

    @property
    def scores(self) -> np.ndarray | None:
        return self.fields.get(SCORES)

    @property
    def shares(self) -> np.ndarray:
        """Each object's weight in a loss. It is 1 unless images were blended."""
        return self.fields[WEIGHTS] if WEIGHTS in self.fields else np.ones(len(self), np.float32)

    @property
    def confidence(self) -> np.ndarray:
        """The scores of predictions, or ones for labels."""
        return self.fields[SCORES] if SCORES in self.fields else np.ones(len(self), np.float32)

    def outlines(self) -> tuple[np.ndarray, Geometry]:
        """The shapes by which the objects overlap, and the functions that measure those."""
        exact = ((values, own.geometry) for own, values in self.fields.items() if own.geometry)
        return next(exact, (self.boxes, UPRIGHT))

    def __len__(self) -> int:
        return len(self.classes)

    def __getitem__(self, index: np.ndarray | np.bool_ | slice | list[int]) -> "Instances":
        fields = {own: values[index] for own, values in self.fields.items()}
        return Instances(self.boxes[index], self.classes[index], fields=fields)

    def best_first(self) -> "Instances":
        return self[np.argsort(-self.confidence, kind="stable")]

    def with_fields(self, changes: Mapping[Field, np.ndarray | None]) -> "Instances":
        """A copy in which these fields are added, replaced or, given None, removed."""
        return Instances(self.boxes, self.classes, fields={**self.fields, **changes})

    def moved(self, matrix: np.ndarray) -> "Instances":
        """The objects after a 3x3 affine `matrix` has moved their image, with nothing cut off."""
        fields = {own: own.moved(values, matrix) for own, values in self.fields.items()}
        boxes = rotated.extents(box_ops.corners(self.boxes, matrix))
        return Instances(boxes, self.classes, fields=fields)

    def cut(self, box: Sequence[float], keep_inside: bool) -> "Instances":
        """The objects after all that is outside `box`, or else inside it, was painted over."""
        return self.with_fields({f: f.cut(a, box, keep_inside) for f, a in self.fields.items()})

    def warped(self, warp: Warp) -> "Instances":
        """The objects that a transformed image still shows, cut to its edges."""
        boxes, fields = box_ops.map_boxes(self.boxes, warp.matrix, warp.size), {}
        for own, values in self.fields.items():
            fields[own], boxes = own.warped(values, warp, self.boxes, boxes)
        has_area = (boxes[:, 2:] > boxes[:, :2]).all(axis=1)
        return Instances(boxes, self.classes, fields=fields)[has_area]


class Scene(NamedTuple):
    """The image from which a training crop was cut. Frozen layers see it in place of the crop."""

    key: str
    """Equal keys stand for equal pixels, so that those need not be made to be recognised."""
    pixels: Callable[[], np.ndarray]
    """Gives the whole HWC image as a network takes it."""
    corner: tuple[int, int]
    """The crop's left and top in that image."""


@dataclass(frozen=True)
class Sample:
    """An HWC image and its targets. Transforms return a new one and never write to its arrays.

    `source_size` is the decoded (width, height). `from_source` is the 3x3 matrix that takes a
    point of that image to this one, which is all that is needed to undo the geometry.
    """

    image: np.ndarray
    name: str
    source_size: tuple[int, int]
    label: Any = None  # of the whole image: a class id, or whatever else its task's dataset gives
    instances: Instances | None = None
    label_map: np.ndarray | None = None
    from_source: np.ndarray = field(default_factory=lambda: np.eye(3))
    scale: float = 1.0  # the factor that resizing was asked for, before sides were rounded
    source_label_map: np.ndarray | None = None  # what a segmenter is scored against
    ignored: np.ndarray = field(default_factory=lambda: np.zeros((0, 4), np.float32))
    """Boxes around what was left unlabelled, such as crowds. It is not background."""
    unannotated: tuple[int, ...] = ()
    """The ids of the classes that nobody labelled in this image, so that it may show them."""
    scene: Scene | None = None

    @classmethod
    def of(cls, image: np.ndarray, name: str = "an array", **targets: Any) -> "Sample":
        size, label_map = (image.shape[1], image.shape[0]), targets.get("label_map")
        if label_map is not None and label_map.shape != image.shape[:2]:
            raise DataError(
                f"{name} has shape {image.shape[:2]}, but its mask {label_map.shape}. "
                "Give them one size."
            )
        return cls(image, name, size, source_label_map=label_map, **targets)

    @property
    def size(self) -> tuple[int, int]:
        return self.image.shape[1], self.image.shape[0]

    @property
    def objects(self) -> Instances:
        return Instances.none() if self.instances is None else self.instances

    def __repr__(self) -> str:
        facts = [f"image {self.image.shape} {self.image.dtype}"]
        facts += [] if self.label is None else [f"label {self.label}"]
        facts += [] if self.instances is None else [f"{len(self.instances)} instances"]
        facts += [] if self.label_map is None else [f"label_map {self.label_map.shape}"]
        return f"<Sample of {self.name}: {', '.join(facts)}>"

    def with_image(self, image: np.ndarray) -> "Sample":
        return replace(self, image=image)


@dataclass(frozen=True)
class Batch:
    """Float32 NCHW images, the samples that they came from, and the arrays that a loss needs."""

    images: np.ndarray
    samples: list[Sample]
    targets: dict[str, np.ndarray] = field(default_factory=dict)
    epoch: int = 0  # completed epochs; 0 outside training


def stack_images(samples: list[Sample]) -> np.ndarray:
    """NCHW, with smaller images padded right and bottom with zeros."""
    height, width, channels = np.max([sample.image.shape for sample in samples], axis=0)
    images = np.zeros((len(samples), channels, height, width), np.float32)
    for slot, sample in zip(images, samples, strict=True):
        slot[:, : sample.size[1], : sample.size[0]] = sample.image.transpose(2, 0, 1)
    return images
