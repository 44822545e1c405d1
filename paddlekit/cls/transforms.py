"""Transforms for classification."""

from paddlekit.paddlex.transforms.cls import ArrangeClassifier, ClsTransform, Compose
from paddlekit.tasks.cls.transforms import (
    CenterCrop,
    ComposedClsTransforms,
    Normalize,
    RandomCrop,
    RandomDistort,
    RandomHorizontalFlip,
    RandomRotate,
    RandomVerticalFlip,
    Resize,
    ResizeByShort,
    SmoothResize,
)

__all__ = [
    "ArrangeClassifier",
    "CenterCrop",
    "ClsTransform",
    "Compose",
    "ComposedClsTransforms",
    "Normalize",
    "RandomCrop",
    "RandomDistort",
    "RandomHorizontalFlip",
    "RandomRotate",
    "RandomVerticalFlip",
    "Resize",
    "ResizeByShort",
    "SmoothResize",
]
