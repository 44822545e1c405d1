"""Transforms for classification."""

from paddlekit.tasks.cls.transforms import (
    ArrangeClassifier,
    CenterCrop,
    ClsTransform,
    Compose,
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
