"""PaddleX 1.3's longer paths to the same names. `paddlex.imports.PATHS` has the deepest of them."""

from typing import TYPE_CHECKING

from paddlekit import datasets, transforms
from paddlekit.cv import models
from paddlekit.runtime.lazy import forwarded_names
from paddlekit.transforms import cls_transforms, det_transforms, seg_transforms

if TYPE_CHECKING:
    from paddlekit.cls import DarkNet53, ResNet50
    from paddlekit.det import PPYOLO, FasterRCNN, MaskRCNN, YOLOv3
    from paddlekit.seg import DeepLabv3p, UNet

__all__ = [
    "PPYOLO",
    "DarkNet53",
    "DeepLabv3p",
    "FasterRCNN",
    "MaskRCNN",
    "ResNet50",
    "UNet",
    "YOLOv3",
    "cls_transforms",
    "datasets",
    "det_transforms",
    "models",
    "seg_transforms",
    "transforms",
]


if not TYPE_CHECKING:  # which would take any misspelt name for one of these
    __getattr__ = forwarded_names(__name__, __all__, models)
