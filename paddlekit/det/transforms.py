"""Transforms for detection."""

from paddlekit.transforms.detection import (
    CLAHE,
    ComposedRCNNTransforms,
    ComposedYOLOv3Transforms,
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
)
from paddlekit.transforms.detection_batches import BatchRandomShape, GenerateYoloTarget
from paddlekit.transforms.detection_calls import (
    ArrangeFasterRCNN,
    ArrangeMaskRCNN,
    ArrangeYOLOv3,
    Compose,
    DetTransform,
)
from paddlekit.transforms.detection_mixing import Cutmix, MixupImage, Mosaic

__all__ = [
    "CLAHE",
    "ArrangeFasterRCNN",
    "ArrangeMaskRCNN",
    "ArrangeYOLOv3",
    "BatchRandomShape",
    "Compose",
    "ComposedRCNNTransforms",
    "ComposedYOLOv3Transforms",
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
]
