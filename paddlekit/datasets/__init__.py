"""Datasets: one reader per format, and the loader that they share."""

from paddlekit.datasets.base import Dataset
from paddlekit.datasets.coco import CocoDetection
from paddlekit.datasets.imagenet import ImageNet
from paddlekit.datasets.voc import VOCDetection

__all__ = ["CocoDetection", "Dataset", "ImageNet", "VOCDetection"]
