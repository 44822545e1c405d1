"""Image transforms. Each task has its names in `paddlekit.<task>.transforms`."""

from paddlekit.preprocessing.base import Transform
from paddlekit.transforms.preview import visualize
from paddlekit.transforms.registry import arrange_transforms, build_transforms

__all__ = ["Transform", "arrange_transforms", "build_transforms", "visualize"]
