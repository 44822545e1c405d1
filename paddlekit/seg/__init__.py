"""Semantic segmentation. Only the models load Paddle, on first use."""

from typing import TYPE_CHECKING

from paddlekit.paddlex.api.model_classes import segmenters
from paddlekit.paddlex.api.seg_pictures import visualize as visualize
from paddlekit.runtime.lazy import lazy_names
from paddlekit.seg import transforms as transforms

if TYPE_CHECKING:
    from paddlekit.tasks.seg.families.bisenet import BiSeNetV2 as BiSeNetV2
    from paddlekit.tasks.seg.families.deeplab import DeepLabv3p as DeepLabv3p
    from paddlekit.tasks.seg.families.dinov2 import DINOv2Seg as DINOv2Seg
    from paddlekit.tasks.seg.families.fast_scnn import FastSCNN as FastSCNN
    from paddlekit.tasks.seg.families.hrnet import HRNet as HRNet
    from paddlekit.tasks.seg.families.liteseg import PPLiteSeg as PPLiteSeg
    from paddlekit.tasks.seg.families.unet import UNet as UNet
    from paddlekit.tasks.seg.model import BaseSegmenter as BaseSegmenter
else:  # A type checker would take any misspelt name for one of these.
    __getattr__, __dir__ = lazy_names(__name__, segmenters)
