"""PaddleX's datasets, and `load` for any folder."""

from paddlekit.data.loading.dataset import Dataset
from paddlekit.dataset_tools.loading import load
from paddlekit.datasets import analysis, generated
from paddlekit.datasets.analysis import Seg
from paddlekit.paddlex.api.datasets import (
    ChangeDetDataset,
    CocoDetection,
    EasyDataCls,
    EasyDataDet,
    EasyDataSeg,
    ImageNet,
    SegDataset,
    VOCDetection,
)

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
