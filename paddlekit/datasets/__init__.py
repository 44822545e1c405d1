"""Datasets: one reader per format, and the loader that they share.

Names resolve on first use, so that a prediction loads no reader.
"""

import importlib
import importlib.util
from typing import TYPE_CHECKING, Any

from paddlekit.utils.checks import did_you_mean

if TYPE_CHECKING:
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

_MODULES = "base", "imagenet", "voc", "coco", "segmentation", "easydata", "analysis", "loading"


def __getattr__(name: str) -> Any:
    if name.isidentifier() and importlib.util.find_spec(f"{__name__}.{name}"):
        return importlib.import_module(f"{__name__}.{name}")
    for module in _MODULES if name in __all__ else ():
        if found := vars(importlib.import_module(f"{__name__}.{module}")).get(name):
            return found
    raise AttributeError(f"{__name__} has no {name!r}.{did_you_mean(name, __all__)}")


def __dir__() -> list[str]:
    return sorted(__all__)
