"""Image classification. The transforms need no Paddle; the models load it on first use."""

from typing import TYPE_CHECKING

from paddlekit.cls import transforms as transforms
from paddlekit.paddlex.api.model_classes import classifiers
from paddlekit.runtime.lazy import lazy_names

if TYPE_CHECKING:
    from paddlekit.tasks.cls.families.alexnet import AlexNet as AlexNet
    from paddlekit.tasks.cls.families.darknet import DarkNet53 as DarkNet53
    from paddlekit.tasks.cls.families.densenet import DenseNet121 as DenseNet121
    from paddlekit.tasks.cls.families.densenet import DenseNet161 as DenseNet161
    from paddlekit.tasks.cls.families.densenet import DenseNet169 as DenseNet169
    from paddlekit.tasks.cls.families.densenet import DenseNet201 as DenseNet201
    from paddlekit.tasks.cls.families.densenet import DenseNet264 as DenseNet264
    from paddlekit.tasks.cls.families.dinov2 import DINOv2_base as DINOv2_base
    from paddlekit.tasks.cls.families.dinov2 import DINOv2_small as DINOv2_small
    from paddlekit.tasks.cls.families.hgnet import PPHGNetV2 as PPHGNetV2
    from paddlekit.tasks.cls.families.hrnet import HRNet_W18 as HRNet_W18
    from paddlekit.tasks.cls.families.hrnet import HRNet_W30 as HRNet_W30
    from paddlekit.tasks.cls.families.hrnet import HRNet_W32 as HRNet_W32
    from paddlekit.tasks.cls.families.hrnet import HRNet_W40 as HRNet_W40
    from paddlekit.tasks.cls.families.hrnet import HRNet_W44 as HRNet_W44
    from paddlekit.tasks.cls.families.hrnet import HRNet_W48 as HRNet_W48
    from paddlekit.tasks.cls.families.hrnet import HRNet_W64 as HRNet_W64
    from paddlekit.tasks.cls.families.lcnet import PPLCNet as PPLCNet
    from paddlekit.tasks.cls.families.lcnet import PPLCNet_ssld as PPLCNet_ssld
    from paddlekit.tasks.cls.families.mobilenet_v1 import MobileNetV1 as MobileNetV1
    from paddlekit.tasks.cls.families.mobilenet_v2 import MobileNetV2 as MobileNetV2
    from paddlekit.tasks.cls.families.mobilenet_v3 import MobileNetV3_large as MobileNetV3_large
    from paddlekit.tasks.cls.families.mobilenet_v3 import (
        MobileNetV3_large_ssld as MobileNetV3_large_ssld,
    )
    from paddlekit.tasks.cls.families.mobilenet_v3 import MobileNetV3_small as MobileNetV3_small
    from paddlekit.tasks.cls.families.mobilenet_v3 import (
        MobileNetV3_small_ssld as MobileNetV3_small_ssld,
    )
    from paddlekit.tasks.cls.families.plain_xception import PlainXception as PlainXception
    from paddlekit.tasks.cls.families.resnet import ResNet18 as ResNet18
    from paddlekit.tasks.cls.families.resnet import ResNet18_vd as ResNet18_vd
    from paddlekit.tasks.cls.families.resnet import ResNet34 as ResNet34
    from paddlekit.tasks.cls.families.resnet import ResNet34_vd as ResNet34_vd
    from paddlekit.tasks.cls.families.resnet import ResNet50 as ResNet50
    from paddlekit.tasks.cls.families.resnet import ResNet50_vd as ResNet50_vd
    from paddlekit.tasks.cls.families.resnet import ResNet50_vd_ssld as ResNet50_vd_ssld
    from paddlekit.tasks.cls.families.resnet import ResNet101 as ResNet101
    from paddlekit.tasks.cls.families.resnet import ResNet101_vd as ResNet101_vd
    from paddlekit.tasks.cls.families.resnet import ResNet101_vd_ssld as ResNet101_vd_ssld
    from paddlekit.tasks.cls.families.resnet import ResNet152 as ResNet152
    from paddlekit.tasks.cls.families.resnet import ResNet152_vd as ResNet152_vd
    from paddlekit.tasks.cls.families.resnet import ResNet200_vd as ResNet200_vd
    from paddlekit.tasks.cls.families.shufflenet import ShuffleNetV2 as ShuffleNetV2
    from paddlekit.tasks.cls.families.vit import ViT_B16 as ViT_B16
    from paddlekit.tasks.cls.families.xception import Xception41 as Xception41
    from paddlekit.tasks.cls.families.xception import Xception65 as Xception65
    from paddlekit.tasks.cls.model import BaseClassifier as BaseClassifier
else:  # A type checker would take any misspelt name for one of these.
    __getattr__, __dir__ = lazy_names(__name__, classifiers)
