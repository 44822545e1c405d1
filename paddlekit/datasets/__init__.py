"""PaddleX's datasets, and `load` for any folder."""

from typing import TYPE_CHECKING

from paddlekit.data.loading.dataset import Dataset as Dataset
from paddlekit.dataset_tools.loading import load as load
from paddlekit.datasets import analysis as analysis
from paddlekit.datasets import generated as generated
from paddlekit.datasets.analysis import Seg as Seg
from paddlekit.paddlex.api.datasets import ChangeDetDataset as ChangeDetDataset
from paddlekit.paddlex.api.datasets import CocoDetection as CocoDetection
from paddlekit.paddlex.api.datasets import EasyDataCls as EasyDataCls
from paddlekit.paddlex.api.datasets import EasyDataDet as EasyDataDet
from paddlekit.paddlex.api.datasets import EasyDataSeg as EasyDataSeg
from paddlekit.paddlex.api.datasets import ImageNet as ImageNet
from paddlekit.paddlex.api.datasets import SegDataset as SegDataset
from paddlekit.paddlex.api.datasets import VOCDetection as VOCDetection
from paddlekit.runtime.lazy import lazy_names

if not TYPE_CHECKING:  # which would take any misspelt name for one of these
    __getattr__, __dir__ = lazy_names(__name__)
