"""The models. A new family takes one file, and one import line here."""

from paddlekit.utils.stack import import_paddle

import_paddle()

from paddlekit.models import (  # noqa: E402
    alexnet,
    darknet,
    deeplab,
    densenet,
    fast_scnn,
    fcos,
    hgnet,
    hrnet,
    hrnet_segmenter,
    lcnet,
    liteseg,
    mobilenet_v1,
    mobilenet_v2,
    mobilenet_v3,
    picodet,
    rcnn,
    resnet,
    shufflenet,
    solov2,
    unet,
    vit,
    xception,
    yolo,
)

__all__ = [
    "alexnet",
    "darknet",
    "deeplab",
    "densenet",
    "fast_scnn",
    "fcos",
    "hgnet",
    "hrnet",
    "hrnet_segmenter",
    "lcnet",
    "liteseg",
    "mobilenet_v1",
    "mobilenet_v2",
    "mobilenet_v3",
    "picodet",
    "rcnn",
    "resnet",
    "shufflenet",
    "solov2",
    "unet",
    "vit",
    "xception",
    "yolo",
]
