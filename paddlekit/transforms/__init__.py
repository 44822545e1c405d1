"""Image transforms. Each task has its names in `paddlekit.<task>.transforms`."""

from typing import TYPE_CHECKING

from paddlekit.cls import transforms as cls_transforms
from paddlekit.det import transforms as det_transforms
from paddlekit.paddlex.api.transforms import arrange_transforms, build_transforms, visualize
from paddlekit.preprocessing.base import Transform
from paddlekit.runtime.lazy import forwarded_names
from paddlekit.seg import transforms as seg_transforms

__all__ = [
    "Transform",
    "arrange_transforms",
    "build_transforms",
    "cls_transforms",
    "det_transforms",
    "seg_transforms",
    "visualize",
]


if not TYPE_CHECKING:  # which would take any misspelt name for one of these
    __getattr__ = forwarded_names(__name__, __all__)  # it explains PaddleX 2's transforms
