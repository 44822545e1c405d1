"""Run as a script beside the paddledet package: builds its networks, and saves weights and outputs.

The constructors' values are those of PaddleDetection's published configs.
"""

import sys
from unittest.mock import MagicMock

import numpy as np
from det_support import calibrate, paddle

for absent in ("pkg_resources", "pycocotools", "shapely", "terminaltables"):
    for part in ("", ".mask", ".coco", ".cocoeval", ".geometry"):
        sys.modules[absent + part] = MagicMock()

from ppdet import modeling as M  # noqa: E402
from ppdet.modeling.layers import YOLOBox  # noqa: E402
from ppdet.modeling.losses.varifocal_loss import VarifocalLoss  # noqa: E402

CLASSES = 5


def yolo(backbone, is_pp=False):
    channels = [shape.channels for shape in backbone.out_shape]
    extras = {"coord_conv": True, "drop_block": True, "spp": True}
    neck = M.PPYOLOFPN(channels, **extras) if is_pp else M.YOLOv3FPN(channels)
    head = M.YOLOv3Head(num_classes=CLASSES, iou_aware=is_pp)
    box = YOLOBox(CLASSES, 0.0, 32, False, 1.05 if is_pp else 1.0)

    def decode(outputs, size):
        boxes, scores = box(outputs, head.mask_anchors, size, paddle.ones_like(size))
        return boxes, scores.transpose([0, 2, 1])

    return {"backbone": backbone, "neck": neck, "yolo_head": head}, decode


def fcos():
    neck = M.FPN([512, 1024, 2048], 256, [1 / 8, 1 / 16, 1 / 32], True, 2, False)
    head = M.FCOSHead(CLASSES, M.FCOSFeat(norm_type="gn"), sqrt_score=True)

    def decode(outputs, size):
        levels = [head._post_process_by_level(*level, True) for level in zip(*outputs, strict=True)]
        return [paddle.concat([level[part] for level in levels], axis=1) for part in (1, 0)]

    return {"backbone": resnet(50), "neck": neck, "fcos_head": head}, decode


def picodet(scale, width, depth):
    backbone = M.LCNet(scale)
    channels = [shape.channels for shape in backbone.out_shape]
    neck = M.LCPAN(channels, width, num_features=4, spatial_scales=[1 / 8, 1 / 16, 1 / 32])
    tower = M.PicoFeat(width, width, 4, depth, share_cls_reg=True, use_se=True)
    head = M.PicoHeadV2(
        tower,
        None,
        CLASSES,
        [8, 16, 32, 64],
        loss_class=VarifocalLoss(use_sigmoid=False),
        reg_max=7,
        feat_in_chan=width,
        cell_offset=0.5,
    )
    parts = {"backbone": backbone, "neck": neck, "head": head}
    return parts, lambda outputs, size: (outputs[1], outputs[0].transpose([0, 2, 1]))


def resnet(depth, **options):
    return M.ResNet(depth, return_idx=[1, 2, 3], freeze_norm=False, **options)


BUILDERS = {
    "YOLOv3 MobileNetV1": lambda: yolo(M.MobileNet()),
    "YOLOv3 MobileNetV3_large": lambda: yolo(M.MobileNetV3(feature_maps=[7, 13, 16])),
    "YOLOv3 DarkNet53": lambda: yolo(M.DarkNet()),
    "YOLOv3 ResNet34": lambda: yolo(resnet(34)),
    "PPYOLO ResNet50_vd_ssld": lambda: yolo(resnet(50, variant="d", dcn_v2_stages=[3]), True),
    "FCOS ResNet50": fcos,
    "PicoDet S": lambda: picodet(0.75, 96, 2),
    "PicoDet M": lambda: picodet(1.5, 128, 4),
    "PicoDet L": lambda: picodet(2.0, 160, 4),
}


def record(name):
    paddle.seed(1)
    parts, decode = BUILDERS[name]()
    network = paddle.nn.LayerDict(parts)
    network.eval()
    backbone, neck, head = parts.values()
    rng = np.random.default_rng(0)
    for key, parameter in network.named_parameters():
        if parameter.ndim == 1 or "offset" in key:  # else swapping two of them would not show
            noise = rng.normal(0, 0.1 if parameter.ndim == 1 else 0.01, parameter.shape)
            parameter.set_value(parameter.numpy() + noise.astype("float32"))
    images = paddle.to_tensor(np.load("images.npy"))
    calibrate(network, lambda: head(neck(backbone({"image": images}))))
    size = paddle.to_tensor([images.shape[2:]] * len(images), "float32")
    with paddle.no_grad():
        boxes, scores = decode(head(neck(backbone({"image": images}))), size)
    paddle.save(network.state_dict(), f"{name}.pdparams")
    np.savez(f"{name}.npz", boxes=boxes.numpy(), scores=scores.numpy())


for name in sys.argv[1:]:
    record(name)
