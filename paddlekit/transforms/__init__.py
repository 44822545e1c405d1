"""Image transforms. `paddlekit.cls.transforms` has the names for classification."""

from paddlekit.transforms.base import Transform
from paddlekit.transforms.registry import arrange_transforms, build_transforms

__all__ = ["Transform", "arrange_transforms", "build_transforms"]
