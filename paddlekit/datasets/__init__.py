"""PaddleX's datasets, and `load` for any folder."""

from paddlekit.data.loading.dataset import Dataset
from paddlekit.dataset_tools.loading import load
from paddlekit.datasets import analysis, generated
from paddlekit.datasets.analysis import Seg
from paddlekit.tasks.cls.datasets import EasyDataCls, ImageNet
from paddlekit.tasks.det.datasets import CocoDetection, EasyDataDet, VOCDetection
from paddlekit.tasks.seg.datasets import ChangeDetDataset, EasyDataSeg, SegDataset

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
    "generated",
    "load",
]
