"""Transforms for detection."""

from paddlekit.paddlex.transforms.det import (
    ArrangeFasterRCNN,
    ArrangeMaskRCNN,
    ArrangeYOLOv3,
    Compose,
    DetTransform,
)
from paddlekit.tasks.det.transforms.batches import BatchRandomShape, GenerateYoloTarget
from paddlekit.tasks.det.transforms.mixing import Cutmix, MixupImage, Mosaic
from paddlekit.tasks.det.transforms.steps import (
    CLAHE,
    ComposedRCNNTransforms,
    ComposedYOLOv3Transforms,
    CubicResizeByShort,
    Normalize,
    Padding,
    RandomCrop,
    RandomDistort,
    RandomExpand,
    RandomHorizontalFlip,
    RandomVerticalFlip,
    Resize,
    ResizeByLong,
    ResizeByShort,
    SmoothResize,
)

__all__ = [
    "CLAHE",
    "ArrangeFasterRCNN",
    "ArrangeMaskRCNN",
    "ArrangeYOLOv3",
    "BatchRandomShape",
    "Compose",
    "ComposedRCNNTransforms",
    "ComposedYOLOv3Transforms",
    "CubicResizeByShort",
    "Cutmix",
    "DetTransform",
    "GenerateYoloTarget",
    "MixupImage",
    "Mosaic",
    "Normalize",
    "Padding",
    "RandomCrop",
    "RandomDistort",
    "RandomExpand",
    "RandomHorizontalFlip",
    "RandomVerticalFlip",
    "Resize",
    "ResizeByLong",
    "ResizeByShort",
    "SmoothResize",
]
