"""Datasets: one reader per format, and the loader that they share."""

from paddlekit.datasets import analysis
from paddlekit.datasets.analysis import Seg
from paddlekit.datasets.base import Dataset
from paddlekit.datasets.coco import CocoDetection
from paddlekit.datasets.easydata import EasyDataCls, EasyDataDet, EasyDataSeg
from paddlekit.datasets.imagenet import ImageNet
from paddlekit.datasets.loading import load
from paddlekit.datasets.segmentation import ChangeDetDataset, SegDataset
from paddlekit.datasets.voc import VOCDetection

__all__ = [
    "ChangeDetDataset",
    "CocoDetection",
    "Dataset",
    "EasyDataCls",
    "EasyDataDet",
    "EasyDataSeg",
    "ImageNet",
    "Seg",
    "SegDataset",
    "VOCDetection",
    "analysis",
    "load",
]
