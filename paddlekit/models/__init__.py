"""The models. A new family takes one file, and one import line here."""

from paddlekit.utils.stack import import_paddle

import_paddle()

from paddlekit.models import (  # noqa: E402
    deeplab,
    fast_scnn,
    fcos,
    hrnet_segmenter,
    liteseg,
    mobilenet_v2,
    mobilenet_v3,
    picodet,
    rcnn,
    resnet,
    solov2,
    unet,
    yolo,
)

__all__ = [
    "deeplab",
    "fast_scnn",
    "fcos",
    "hrnet_segmenter",
    "liteseg",
    "mobilenet_v2",
    "mobilenet_v3",
    "picodet",
    "rcnn",
    "resnet",
    "solov2",
    "unet",
    "yolo",
]
