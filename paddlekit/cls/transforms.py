"""Transforms for classification."""

from paddlekit.transforms.classification import (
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
    ResizeByShort,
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
    "ResizeByShort",
]
