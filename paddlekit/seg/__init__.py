"""Semantic segmentation. Only the models load Paddle, on first use."""

from typing import TYPE_CHECKING

from paddlekit.paddlex.api.model_classes import segmenters
from paddlekit.paddlex.api.seg_pictures import visualize
from paddlekit.runtime.lazy import lazy_names
from paddlekit.seg import transforms

if TYPE_CHECKING:
    from paddlekit.tasks.seg.families.deeplab import DeepLabv3p
    from paddlekit.tasks.seg.families.dinov2 import DINOv2Seg
    from paddlekit.tasks.seg.families.fast_scnn import FastSCNN
    from paddlekit.tasks.seg.families.hrnet import HRNet
    from paddlekit.tasks.seg.families.liteseg import PPLiteSeg
    from paddlekit.tasks.seg.families.unet import UNet
    from paddlekit.tasks.seg.model import BaseSegmenter

    __all__ = [
        "BaseSegmenter",
        "DINOv2Seg",
        "DeepLabv3p",
        "FastSCNN",
        "HRNet",
        "PPLiteSeg",
        "UNet",
        "transforms",
        "visualize",
    ]


if not TYPE_CHECKING:  # which would take any misspelt name for one of these
    __getattr__, __dir__ = lazy_names(__name__, segmenters, [transforms, visualize])
