"""PaddleX 2's classifiers."""

from typing import TYPE_CHECKING

from paddlekit.paddlex.v2.classifiers import AlexNet as AlexNet
from paddlekit.paddlex.v2.classifiers import DarkNet53 as DarkNet53
from paddlekit.paddlex.v2.classifiers import DenseNet121 as DenseNet121
from paddlekit.paddlex.v2.classifiers import DenseNet161 as DenseNet161
from paddlekit.paddlex.v2.classifiers import DenseNet169 as DenseNet169
from paddlekit.paddlex.v2.classifiers import DenseNet201 as DenseNet201
from paddlekit.paddlex.v2.classifiers import DenseNet264 as DenseNet264
from paddlekit.paddlex.v2.classifiers import HRNet_W18_C as HRNet_W18_C
from paddlekit.paddlex.v2.classifiers import HRNet_W30_C as HRNet_W30_C
from paddlekit.paddlex.v2.classifiers import HRNet_W32_C as HRNet_W32_C
from paddlekit.paddlex.v2.classifiers import HRNet_W40_C as HRNet_W40_C
from paddlekit.paddlex.v2.classifiers import HRNet_W44_C as HRNet_W44_C
from paddlekit.paddlex.v2.classifiers import HRNet_W48_C as HRNet_W48_C
from paddlekit.paddlex.v2.classifiers import HRNet_W64_C as HRNet_W64_C
from paddlekit.paddlex.v2.classifiers import MobileNetV1 as MobileNetV1
from paddlekit.paddlex.v2.classifiers import MobileNetV2 as MobileNetV2
from paddlekit.paddlex.v2.classifiers import MobileNetV3_large as MobileNetV3_large
from paddlekit.paddlex.v2.classifiers import MobileNetV3_large_ssld as MobileNetV3_large_ssld
from paddlekit.paddlex.v2.classifiers import MobileNetV3_small as MobileNetV3_small
from paddlekit.paddlex.v2.classifiers import MobileNetV3_small_ssld as MobileNetV3_small_ssld
from paddlekit.paddlex.v2.classifiers import PPLCNet as PPLCNet
from paddlekit.paddlex.v2.classifiers import PPLCNet_ssld as PPLCNet_ssld
from paddlekit.paddlex.v2.classifiers import ResNet18 as ResNet18
from paddlekit.paddlex.v2.classifiers import ResNet18_vd as ResNet18_vd
from paddlekit.paddlex.v2.classifiers import ResNet34 as ResNet34
from paddlekit.paddlex.v2.classifiers import ResNet34_vd as ResNet34_vd
from paddlekit.paddlex.v2.classifiers import ResNet50 as ResNet50
from paddlekit.paddlex.v2.classifiers import ResNet50_vd as ResNet50_vd
from paddlekit.paddlex.v2.classifiers import ResNet50_vd_ssld as ResNet50_vd_ssld
from paddlekit.paddlex.v2.classifiers import ResNet101 as ResNet101
from paddlekit.paddlex.v2.classifiers import ResNet101_vd as ResNet101_vd
from paddlekit.paddlex.v2.classifiers import ResNet101_vd_ssld as ResNet101_vd_ssld
from paddlekit.paddlex.v2.classifiers import ResNet152 as ResNet152
from paddlekit.paddlex.v2.classifiers import ResNet152_vd as ResNet152_vd
from paddlekit.paddlex.v2.classifiers import ResNet200_vd as ResNet200_vd
from paddlekit.paddlex.v2.classifiers import ShuffleNetV2 as ShuffleNetV2
from paddlekit.paddlex.v2.classifiers import ShuffleNetV2_swish as ShuffleNetV2_swish
from paddlekit.paddlex.v2.classifiers import Xception41 as Xception41
from paddlekit.paddlex.v2.classifiers import Xception65 as Xception65
from paddlekit.paddlex.v2.classifiers import Xception71 as Xception71
from paddlekit.runtime.lazy import lazy_names

if not TYPE_CHECKING:  # which would take any misspelt name for one of these
    __getattr__, __dir__ = lazy_names(__name__)
