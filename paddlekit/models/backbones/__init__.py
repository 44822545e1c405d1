"""The backbones that any detector or segmenter can take, by PaddleX's names."""

import inspect
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from paddlekit.errors import UsageError
from paddlekit.models.backbones import (
    alexnet,
    cspresnet,
    darknet,
    densenet,
    dinov2,
    esnet,
    hgnet,
    hrnet,
    lcnet,
    mobilenet_v1,
    mobilenet_v2,
    mobilenet_v3,
    resnet,
    shufflenet,
    stdc,
    xception,
)
from paddlekit.nn.backbone import Backbone
from paddlekit.weights.pretrained import Weights

BACKBONES: dict[str, Callable[..., Backbone]] = {
    **{name: partial(resnet.resnet_backbone, name) for name in resnet.WEIGHTS},
    "AlexNet": alexnet.alexnet_backbone,
    **{name: partial(cspresnet.cspresnet_backbone, name) for name in cspresnet.WEIGHTS},
    "DarkNet53": darknet.darknet_backbone,
    **{name: partial(densenet.densenet_backbone, name) for name in densenet.WEIGHTS},
    **{name: partial(dinov2.PyramidBackbone, name) for name in dinov2.WEIGHTS},
    **{name: partial(esnet.esnet_backbone, name) for name in esnet.WEIGHTS},
    "HRNet_W18": partial(hrnet.HRNetBackbone, 18),
    **{name: partial(mobilenet_v1.mobilenet_v1_backbone, name) for name in mobilenet_v1.WEIGHTS},
    **{name: partial(mobilenet_v2.mobilenet_v2_backbone, name) for name in mobilenet_v2.WEIGHTS},
    **{name: partial(mobilenet_v3.mobilenet_v3_backbone, name) for name in mobilenet_v3.WEIGHTS},
    **{name: partial(hgnet.hgnet_backbone, name) for name in hgnet.WEIGHTS},
    **{name: partial(lcnet.lcnet_backbone, name) for name in lcnet.WEIGHTS},
    **{name: partial(shufflenet.shufflenet_backbone, name) for name in shufflenet.WEIGHTS},
    "STDC1": partial(stdc.stdc_backbone, (2, 2, 2)),
    "STDC2": partial(stdc.stdc_backbone, (4, 5, 3)),
    **{name: partial(xception.xception_backbone, name) for name in xception.WEIGHTS},
}
# The module of each row, which has the records of its weights.
_FAMILIES: dict[Any, None] = dict.fromkeys(
    inspect.getmodule(getattr(build, "func", build)) for build in BACKBONES.values()
)
ALL_WEIGHTS: dict[str, Weights] = {
    **{
        f"IMAGENET for {name}": record
        for family in _FAMILIES
        for name, record in family.WEIGHTS.items()
    },
    **{
        f"PADDLECLAS for {name}": record
        for name, record in (resnet.SECOND_SOURCE | mobilenet_v3.SECOND_SOURCE).items()
    },
}
IMAGENET_WEIGHTS = {
    key: record for key, record in ALL_WEIGHTS.items() if key.split()[-1] in BACKBONES
}


def build_backbone(name: str, input_channel: int, deformable: Sequence[int] = ()) -> Backbone:
    """Build a backbone. A ResNet gets deformable convolutions in the stages `deformable`."""
    if not deformable:
        return BACKBONES[name](input_channel)
    return BACKBONES[name](input_channel, deformable_stages=deformable)


def check_deformable(name: str, option: str = "with_dcn_v2") -> None:
    if not name.startswith("ResNet"):
        raise UsageError(f"Only ResNets have deformable layers. With {name}, set {option}=False.")
