"""The backbones that any detector or segmenter can take, by PaddleX's names."""

from collections.abc import Callable, Sequence
from functools import partial

from paddlekit.errors import UsageError
from paddlekit.models import resnet
from paddlekit.models.darknet import darknet_backbone
from paddlekit.models.hrnet import HRNetBackbone
from paddlekit.models.lcnet import lcnet_backbone
from paddlekit.models.mobilenet_v1 import mobilenet_v1_backbone
from paddlekit.models.mobilenet_v2 import mobilenet_v2_backbone
from paddlekit.models.mobilenet_v3 import mobilenet_v3_backbone
from paddlekit.models.stdc import stdc_backbone
from paddlekit.models.xception import xception_backbone
from paddlekit.nn.backbone import Backbone
from paddlekit.weights.pretrained import Weights

BACKBONES: dict[str, Callable[..., Backbone]] = {
    **{f"ResNet{depth}": partial(resnet.resnet_backbone, depth) for depth in (18, 34, 50, 101)},
    "ResNet50_vd": partial(resnet.resnet_backbone, 50, tweaked=True),
    "ResNet50_vd_ssld": partial(resnet.resnet_backbone, 50, tweaked=True),
    "ResNet101_vd": partial(resnet.resnet_backbone, 101, tweaked=True),
    "DarkNet53": darknet_backbone,
    "HRNet_W18": partial(HRNetBackbone, 18),
    "MobileNetV1": mobilenet_v1_backbone,
    "MobileNetV2": mobilenet_v2_backbone,
    **{
        f"MobileNetV2_x{scale}": partial(mobilenet_v2_backbone, scale=scale)
        for scale in (0.25, 0.5, 1.0, 1.5, 2.0)
    },
    "MobileNetV3_large_x1_0_ssld": partial(mobilenet_v3_backbone, "large"),
    "MobileNetV3_small": partial(mobilenet_v3_backbone, "small"),
    "MobileNetV3_large": partial(mobilenet_v3_backbone, "large"),
    **{f"PPLCNet_x{scale}": partial(lcnet_backbone, scale) for scale in (0.75, 1.0, 1.5, 2.0)},
    "STDC1": partial(stdc_backbone, (2, 2, 2)),
    "STDC2": partial(stdc_backbone, (4, 5, 3)),
    **{f"Xception{depth}": partial(xception_backbone, depth) for depth in (41, 65)},
}

IMAGENET_WEIGHTS: dict[str, Weights] = {
    f"IMAGENET for {model.__name__}": model.weights["IMAGENET"]
    for model in (resnet.ResNet18, resnet.ResNet50)
}


def build_backbone(name: str, input_channel: int, deformable: Sequence[int] = ()) -> Backbone:
    """A ResNet's `deformable` stages, counted from 0, learn where to sample."""
    if not deformable:
        return BACKBONES[name](input_channel)
    return BACKBONES[name](input_channel, deformable_stages=deformable)


def check_deformable(name: str, option: str = "with_dcn_v2") -> None:
    if not name.startswith("ResNet"):
        raise UsageError(f"Only ResNets have deformable layers. With {name}, set {option}=False.")
