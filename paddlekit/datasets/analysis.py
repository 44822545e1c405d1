"""Statistics of a segmentation dataset."""

from paddlekit.paddlex.api.seg_statistics import Seg

__all__ = ["Seg"]
