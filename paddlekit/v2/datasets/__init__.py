"""PaddleX 2's datasets."""

from typing import TYPE_CHECKING

from paddlekit.paddlex.v2.datasets import CocoDetection as CocoDetection
from paddlekit.paddlex.v2.datasets import ImageNet as ImageNet
from paddlekit.paddlex.v2.datasets import SegDataset as SegDataset
from paddlekit.paddlex.v2.datasets import VOCDetection as VOCDetection
from paddlekit.runtime.lazy import lazy_names

if not TYPE_CHECKING:  # which would take any misspelt name for one of these
    __getattr__, __dir__ = lazy_names(__name__)
