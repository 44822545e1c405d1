"""One image with its targets, and a batch of them."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from paddlekit.errors import DataError

IGNORE_LABEL = 255


@dataclass(frozen=True)
class Instances:
    """The objects in an image. All fields index together; no objects is an ordinary value.

    Boxes are float32 (x1, y1, x2, y2) on pixel edges, so a box around pixel 0 is (0, 0, 1, 1).
    Masks are an array of compact `Mask`s, as datasets give them, or uint8 [N, H, W].
    `weights` are each object's share in a blend; None means all 1. Only predictions have `scores`.
    Rotated boxes have [N, 4, 2] `corners`, and their `boxes` are upright around what is visible.
    """

    boxes: np.ndarray
    classes: np.ndarray
    masks: np.ndarray | None = None
    weights: np.ndarray | None = None
    scores: np.ndarray | None = None
    corners: np.ndarray | None = None

    @classmethod
    def none(cls) -> "Instances":
        return cls(np.zeros((0, 4), np.float32), np.zeros(0, np.int64))

    @classmethod
    def joined(cls, parts: "list[Instances]") -> "Instances":
        rows = [{**vars(part), "weights": part.shares} for part in parts]
        columns = {name: [r[name] for r in rows if r[name] is not None] for name in rows[0]}
        return cls(**{name: np.concatenate(arrays) for name, arrays in columns.items() if arrays})

    @property
    def shares(self) -> np.ndarray:
        return np.ones(len(self), np.float32) if self.weights is None else self.weights

    @property
    def confidence(self) -> np.ndarray:
        """The `scores`. The truth is certain."""
        return np.ones(len(self), np.float32) if self.scores is None else self.scores

    def __post_init__(self) -> None:
        count = len(self.classes)
        has_rows = all(len(array) == count for array in vars(self).values() if array is not None)
        if self.boxes.shape != (count, 4) or not has_rows:
            raise ValueError(f"Instances needs one box, and one mask if any, for {count} classes")

    def __len__(self) -> int:
        return len(self.classes)

    def __getitem__(self, index: Any) -> "Instances":
        return Instances(**{name: a[index] for name, a in vars(self).items() if a is not None})

    def best_first(self) -> "Instances":
        return self[np.argsort(-self.confidence, kind="stable")]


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
