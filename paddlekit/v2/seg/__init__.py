"""PaddleX 2's segmenters, and the pictures of their results."""

from typing import TYPE_CHECKING

from paddlekit.paddlex.v2.segmenters import BiSeNetV2 as BiSeNetV2
from paddlekit.paddlex.v2.segmenters import DeepLabV3P as DeepLabV3P
from paddlekit.paddlex.v2.segmenters import FastSCNN as FastSCNN
from paddlekit.paddlex.v2.segmenters import HRNet as HRNet
from paddlekit.paddlex.v2.segmenters import UNet as UNet
from paddlekit.paddlex.v2.tools import visualize as visualize
from paddlekit.paddlex.v2.tools import visualize_segmentation as visualize_segmentation
from paddlekit.runtime.lazy import lazy_names

if not TYPE_CHECKING:  # which would take any misspelt name for one of these
    __getattr__, __dir__ = lazy_names(__name__)
