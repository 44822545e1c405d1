"""Run as a script beside the paddleseg package. The values are those of its published configs."""

import sys
from unittest.mock import MagicMock

from parity_support import record
from support import paddle

for absent in ("pkg_resources", "pycocotools", "prettytable"):
    sys.modules[absent] = MagicMock()

from paddleseg import models as M  # noqa: E402

CLASSES, B = 5, M.backbones


def deeplab(backbone, aligned):
    body = backbone(output_stride=8, multi_grid=[1, 2, 4])
    return M.DeepLabV3P(CLASSES, body, aspp_ratios=[1, 12, 24, 36], align_corners=aligned)


BUILDERS = {
    "UNet": lambda: M.UNet(CLASSES),
    "BiSeNetV2": lambda: M.BiSeNetV2(CLASSES),
    "FastSCNN": lambda: M.FastSCNN(CLASSES),
    "DeepLabv3p ResNet50_vd": lambda: deeplab(B.ResNet50_vd, False),
    "DeepLabv3p ResNet101_vd": lambda: deeplab(B.ResNet101_vd, True),
    "HRNet HRNet_W18": lambda: M.FCN(CLASSES, B.HRNet_W18()),
    "HRNet HRNet_W48": lambda: M.FCN(CLASSES, B.HRNet_W48()),
    "PPLiteSeg STDC1": lambda: M.PPLiteSeg(
        CLASSES, B.STDC1(), arm_out_chs=[32, 64, 128], seg_head_inter_chs=[32, 64, 64]
    ),
    "PPLiteSeg STDC2": lambda: M.PPLiteSeg(CLASSES, B.STDC2()),
    "STDC1": B.STDC1,
    "STDC2": B.STDC2,
}

paddle.seed(1)
network = BUILDERS[sys.argv[1]]()
if sys.argv[1].startswith("STDC"):
    record(network, lambda images: {"features": network(images)[-1]})
else:
    record(network, lambda images: {"logits": network(images)[0]})
