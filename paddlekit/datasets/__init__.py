"""Datasets: one reader per format, and the loader that they share."""

from paddlekit.datasets.base import Dataset
from paddlekit.datasets.imagenet import ImageNet

__all__ = ["Dataset", "ImageNet"]
