"""Run as a script beside the paddledet package: builds its networks, and saves weights and outputs.

The constructors' values are those of PaddleDetection's published configs.
"""

import re
import sys
from pathlib import Path
from unittest.mock import MagicMock

import numpy as np
from parity_support import record, tame
from support import paddle

for absent in ("pkg_resources", "pycocotools", "shapely", "terminaltables"):
    for part in ("", ".mask", ".coco", ".cocoeval", ".geometry"):
        sys.modules[absent + part] = MagicMock()

from ppdet import modeling as M  # noqa: E402
from ppdet.modeling.assigners import ATSSAssigner, TaskAlignedAssigner  # noqa: E402
from ppdet.modeling.bbox_utils import batch_distance2bbox  # noqa: E402
from ppdet.modeling.heads.solov2_head import SOLOv2MaskHead  # noqa: E402
from ppdet.modeling.layers import MaskMatrixNMS, MultiClassNMS, RCNNBox, YOLOBox  # noqa: E402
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


def ppyoloe(depth, width):
    sizes = {"depth_mult": depth, "width_mult": width}
    backbone = M.CSPResNet(use_large_stem=True, use_alpha=True, **sizes)
    channels = [shape.channels for shape in backbone.out_shape]
    neck = M.CustomCSPPAN(channels, [768, 384, 192], act="swish", spp=True, **sizes)
    head = M.PPYOLOEHead(
        [shape.channels for shape in neck.out_shape],
        CLASSES,
        static_assigner_epoch=1,
        static_assigner=ATSSAssigner(num_classes=CLASSES),
        assigner=TaskAlignedAssigner(),
    )
    for layer in [*head.pred_cls, *head.pred_reg]:  # which start at zero
        layer.weight.set_value(paddle.randn(layer.weight.shape) * 0.01)

    def decode(outputs, size):
        scores, sides, points, strides = outputs
        return batch_distance2bbox(points, sides) * strides, scores.transpose([0, 2, 1])

    return {"backbone": backbone, "neck": neck, "yolo_head": head}, decode


def ppyoloe_r(depth, width):
    sizes = {"depth_mult": depth, "width_mult": width, "use_alpha": True}
    backbone = M.CSPResNet(use_large_stem=True, **sizes)
    channels = [shape.channels for shape in backbone.out_shape]
    neck = M.CustomCSPPAN(channels, [768, 384, 192], act="swish", spp=True, **sizes)
    head = M.PPYOLOERHead([shape.channels for shape in neck.out_shape], CLASSES)
    for layer in [*head.pred_cls, *head.pred_reg, *head.pred_angle]:  # which start at zero
        layer.weight.set_value(paddle.randn(layer.weight.shape) * 0.01)
        layer.bias.set_value(layer.bias * 0.2)
    parts = {"backbone": backbone, "neck": neck, "yolo_head": head}
    return parts, lambda outputs, size: (outputs[1], outputs[0].transpose([0, 2, 1]))


def ppyoloe_losses(parts):
    """With each assigner, for the objects in truth.npz."""
    backbone, neck, head = parts.values()
    truth = {key: paddle.to_tensor(value) for key, value in np.load("truth.npz").items()}
    levels = neck(backbone({"image": paddle.to_tensor(np.load("images.npy"))}))
    found = [head.forward_train(levels, {**truth, "epoch_id": epoch}) for epoch in (0, 1)]
    np.save("losses.npy", [float(values["loss"]) for values in found])


def resnet(depth, **options):
    return M.ResNet(depth, return_idx=[1, 2, 3], freeze_norm=False, **options)


BUILDERS = {
    "YOLOv3 MobileNetV1": lambda: yolo(M.MobileNet()),
    "YOLOv3 MobileNetV3_large": lambda: yolo(M.MobileNetV3(feature_maps=[7, 13, 16])),
    "YOLOv3 DarkNet53": lambda: yolo(M.DarkNet()),
    "YOLOv3 ResNet34": lambda: yolo(resnet(34)),
    "PPYOLO ResNet50_vd_ssld": lambda: yolo(resnet(50, variant="d", dcn_v2_stages=[3]), True),
    "FCOS ResNet50": fcos,
    "PPYOLOE CSPResNet_S": lambda: ppyoloe(0.33, 0.5),
    "PPYOLOE CSPResNet_M": lambda: ppyoloe(0.67, 0.75),
    "PPYOLOE CSPResNet_L": lambda: ppyoloe(1, 1),
    "PPYOLOE CSPResNet_X": lambda: ppyoloe(1.33, 1.25),
    "PPYOLOE_R CSPResNet_S": lambda: ppyoloe_r(0.33, 0.5),
    "PPYOLOE_R CSPResNet_M": lambda: ppyoloe_r(0.67, 0.75),
    "PPYOLOE_R CSPResNet_L": lambda: ppyoloe_r(1, 1),
    "PPYOLOE_R CSPResNet_X": lambda: ppyoloe_r(1.33, 1.25),
    "PicoDet PPLCNet_x0.75": lambda: picodet(0.75, 96, 2),
    "PicoDet PPLCNet_x1.5": lambda: picodet(1.5, 128, 4),
    "PicoDet PPLCNet_x2.0": lambda: picodet(2.0, 160, 4),
}


def rcnn(name):
    has_masks, has_fpn, backbone = "Mask" in name, "without FPN" not in name, name.split()[1]
    depth, strides = int(re.search(r"\d+", backbone)[0]), [4, 8, 16, 32, 64]
    options = {"variant": "d" if "_vd" in name else "b", "freeze_norm": False}
    options["dcn_v2_stages"] = [1, 2, 3] if "DCN" in name else [-1]
    sizes, scales = [32, 64, 128, 256, 512], [1 / stride for stride in strides[:4]]
    if backbone == "HRNet_W18":
        parts = {"backbone": M.HRNet(18, freeze_norm=False), "neck": M.HRFPN()}
    elif has_fpn:
        body = M.ResNet(depth, **options)
        parts = {"backbone": body, "neck": M.FPN([s.channels for s in body.out_shape], 256, scales)}
    else:
        parts = {"backbone": M.ResNet(depth, return_idx=[2], num_stages=3, **options)}
    anchors = {"anchor_sizes": [[size] for size in sizes], "strides": strides}
    proposals = {"min_size": 0.0, "nms_thresh": 0.7, "pre_nms_top_n": 1000, "post_nms_top_n": 30}
    pooling = {"aligned": True, "spatial_scale": scales if has_fpn else 1 / 16}
    parts["rpn_head"] = M.RPNHead(
        anchors if has_fpn else {"anchor_sizes": sizes, "strides": [16]},
        test_proposal={**proposals, "pre_nms_top_n": 1000 if has_fpn else 6000},
        in_channel=256 if has_fpn else 1024,
    )
    parts["bbox_head"] = M.BBoxHead(
        M.TwoFCHead() if has_fpn else M.Res5Head(),
        1024 if has_fpn else 2048,
        {**pooling, "resolution": 7 if has_fpn else 14},
        with_pool=not has_fpn,
        num_classes=CLASSES,
    )
    if has_masks:
        layers = M.MaskFeat() if has_fpn else M.MaskFeat(2048, num_convs=0)
        parts["mask_head"] = M.MaskHead(layers, pooling, None, CLASSES, not has_fpn)
        tame(parts["mask_head"].mask_fcn_logits, 1.0)
    tame(parts["rpn_head"].rpn_rois_score, 1.0)
    tame(parts["rpn_head"].rpn_rois_delta, 0.1)
    tame(parts["bbox_head"].bbox_score, 1.0)
    tame(parts["bbox_head"].bbox_delta, 0.5)

    def run(images):
        size = paddle.to_tensor([images.shape[2:]], "float32")
        maps = parts["backbone"]({"image": images})
        maps = parts["neck"](maps) if has_fpn else maps
        rois, counts, _ = parts["rpn_head"](maps, {"im_shape": size})
        predictions, shared = parts["bbox_head"](maps, rois, counts, None)
        nms = MultiClassNMS(keep_top_k=20, nms_threshold=0.5)
        finish = M.BBoxPostProcess(CLASSES, RCNNBox(num_classes=CLASSES), nms)
        found, count, _ = finish(predictions, (rois, counts), size, paddle.ones_like(size))
        if not has_masks:
            return {"found": found}
        masks = parts["mask_head"](maps, found, count, {"scale_factor": 1}, feat_func=shared)
        return {"found": found, "masks": masks}

    return parts, run


def solov2():
    parts = {
        "backbone": M.ResNet(50, freeze_norm=False),
        "neck": M.FPN([256, 512, 1024, 2048], 256),
        "solov2_head": M.SOLOv2Head(CLASSES, seg_feat_channels=512, mask_nms=MaskMatrixNMS()),
        "mask_head": SOLOv2MaskHead(),
    }

    def run(images):
        head, maps = parts["solov2_head"], parts["neck"](parts["backbone"]({"image": images}))
        peaks, kernels = head(maps)
        return {
            "peaks": paddle.concat([level.reshape([-1, CLASSES]) for level in peaks]),
            "kernels": paddle.concat([level[0].flatten(1).T for level in kernels]),
            "features": parts["mask_head"](maps)[0],
        }

    return parts, run


def one_stage(name):
    parts, decode = BUILDERS[name]()
    backbone, neck, head = parts.values()

    def run(images):
        size = paddle.to_tensor([images.shape[2:]] * len(images), "float32")
        outputs = decode(head(neck(backbone({"image": images}))), size)
        return dict(zip(("boxes", "scores"), outputs, strict=True))

    return parts, run


def allow_old_shapes():
    """The package predates tensors of no dimension."""
    concat = paddle.concat
    paddle.concat = lambda parts, *rest, **named: concat(
        [part.reshape([1]) if part.ndim == 0 else part for part in parts], *rest, **named
    )
    paddle.Tensor.__int__ = paddle.Tensor.__index__ = lambda tensor: int(tensor.item())


name = sys.argv[1]
if name not in BUILDERS or "_R " in name:
    allow_old_shapes()
paddle.seed(1)
parts, run = one_stage(name) if name in BUILDERS else solov2() if "SOLO" in name else rcnn(name)
record(paddle.nn.LayerDict(parts), run)
if Path("truth.npz").exists():
    ppyoloe_losses(parts)
