"""Semantic segmentation. Only the models load Paddle, on first use."""

from typing import TYPE_CHECKING, Any

from paddlekit.seg import transforms
from paddlekit.seg.pictures import visualize
from paddlekit.utils.lazy import lazy_names

if TYPE_CHECKING:
    from paddlekit.models.deeplab import DeepLabv3p
    from paddlekit.models.fast_scnn import FastSCNN
    from paddlekit.models.hrnet_segmenter import HRNet
    from paddlekit.models.liteseg import PPLiteSeg
    from paddlekit.models.segmenter import BaseSegmenter
    from paddlekit.models.unet import UNet

    __all__ = [
        "BaseSegmenter",
        "DeepLabv3p",
        "FastSCNN",
        "HRNet",
        "PPLiteSeg",
        "UNet",
        "transforms",
        "visualize",
    ]


def _classes() -> dict[str, Any]:
    from paddlekit.models.segmenter import BaseSegmenter
    from paddlekit.models.zoo import model_classes

    return {"BaseSegmenter": BaseSegmenter, **model_classes("segmenter")}


__getattr__, __dir__ = lazy_names(__name__, _classes, [transforms, visualize])
