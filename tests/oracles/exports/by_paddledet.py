"""PaddleDetection's `Trainer`, which both exports and predicts. The networks are small ones.

Its wheel lacks the script that runs an export. That script gives the network the resized image's
own shape, where the `Trainer` gives it before rounding, so the same is done here.
"""

import functools
import json
import shutil
from pathlib import Path

import numpy as np
import paddle
import yaml
from common import IMAGENET, LABELS, PHOTOS, allow_old_shapes, calibrate, do_without, names, record

do_without("pkg_resources terminaltables sklearn sklearn.cluster visualdl pandas")

from ppdet.core import workspace  # noqa: E402
from ppdet.data.transform import Resize  # noqa: E402
from ppdet.engine import Trainer, trainer  # noqa: E402
from ppdet.modeling import ops  # noqa: E402

NMS = {"name": "MultiClassNMS", "nms_top_k": 200, "keep_top_k": 20, "score_threshold": 0.05}
NORMALIZE = {"NormalizeImage": {**IMAGENET, "is_scale": True}}
UNSHIFTED = {"NormalizeImage": {"mean": [0, 0, 0], "std": [1, 1, 1], "norm_type": "none"}}
RESNET = {"depth": 18, "norm_type": "bn", "freeze_norm": False, "freeze_at": -1}


def reader(*steps, shape=None, stride=None):
    settings = {"sample_transforms": [{"Decode": {}}, *steps, {"Permute": {}}], "batch_size": 1}
    settings.update({"inputs_def": {"image_shape": [3, *shape]}} if shape else {})
    if stride:
        settings["batch_transforms"] = [{"PadBatch": {"pad_to_stride": stride}}]
    return {"TestReader": settings}


def resize(size, keep_ratio, interp=2):
    return {"Resize": {"target_size": size, "keep_ratio": keep_ratio, "interp": interp}}


def ppyoloe():
    parts = {"backbone": "CSPResNet", "neck": "CustomCSPPAN", "yolo_head": "PPYOLOEHead"}
    return {
        "architecture": "YOLOv3",
        "YOLOv3": {**parts, "post_process": None},
        "depth_mult": 0.33,
        "width_mult": 0.25,
        "eval_size": [128, 160],
        "CSPResNet": {"act": "swish", "use_large_stem": True},
        "CustomCSPPAN": {"act": "swish", "out_channels": [768, 384, 192]},
        "PPYOLOEHead": {"nms": NMS},
        **reader(resize([128, 160], False), UNSHIFTED, shape=[128, 160]),
    }, {"pred_cls": 1.0, "pred_reg": 2.0}


def picodet():
    tower = {"name": "PicoFeat", "feat_in": 32, "feat_out": 32, "num_fpn_stride": 4}
    return {
        "architecture": "PicoDet",
        "PicoDet": {"backbone": "LCNet", "neck": "LCPAN", "head": "PicoHeadV2"},
        "LCNet": {"scale": 0.35, "feature_maps": [3, 4, 5]},
        "LCPAN": {"out_channels": 32, "num_features": 4},
        "PicoHeadV2": {
            "conv_feat": {**tower, "num_convs": 1, "share_cls_reg": True, "use_se": True},
            "fpn_stride": [8, 16, 32, 64],
            "feat_in_chan": 32,
            "reg_max": 7,
            "cell_offset": 0.5,
            "loss_class": {"name": "VarifocalLoss", "use_sigmoid": False},
            "dgqp_module": None,
            "static_assigner": {"name": "ATSSAssigner"},
            "assigner": {"name": "TaskAlignedAssigner"},
            "nms": dict(NMS),
        },
        **reader(resize([128, 128], False), NORMALIZE, shape=[128, 128]),
    }, {"head_cls": 1.0, "head_reg": 2.0}


def yolox():
    padding = {"Pad": {"size": [160, 160], "fill_value": [114.0, 114.0, 114.0]}}
    return {
        "architecture": "YOLOX",
        "YOLOX": {"backbone": "CSPDarkNet", "neck": "YOLOCSPPAN", "head": "YOLOXHead"},
        "depth_mult": 0.33,
        "width_mult": 0.125,
        "YOLOXHead": {"nms": NMS, "assigner": {"name": "SimOTAAssigner"}},
        **reader(resize([160, 160], True, 1), padding, shape=[160, 160]),
    }, {"conv_cls.0.2": 1.0, "conv_cls.1.2": 1.0, "conv_cls.2.2": 1.0, "conv_reg.0.2": 0.5}


def detr():
    parts = {"backbone": "ResNet", "transformer": "DETRTransformer", "detr_head": "DETRHead"}
    layers = {"num_encoder_layers": 1, "num_decoder_layers": 1, "dim_feedforward": 32}
    return {
        "architecture": "DETR",
        "DETR": {**parts, "post_process": "DETRBBoxPostProcess"},
        "hidden_dim": 32,
        "ResNet": {**RESNET, "return_idx": [3]},
        "DETRTransformer": {**layers, "num_queries": 20, "nhead": 2},
        "DETRBBoxPostProcess": {"num_top_queries": 20},
        **reader(resize([128, 200], True, 1), NORMALIZE),
    }, {"score_head": 2.0, "bbox_head.layers.2": 0.5}


def mask_rcnn():
    parts = {"backbone": "ResNet", "neck": "FPN", "rpn_head": "RPNHead", "bbox_head": "BBoxHead"}
    after = {"bbox_post_process": "BBoxPostProcess", "mask_post_process": "MaskPostProcess"}
    anchors = {"anchor_sizes": [[32], [64], [128], [256], [512]], "strides": [4, 8, 16, 32, 64]}
    pooling = {"sampling_ratio": 0, "aligned": True}
    return {
        "architecture": "MaskRCNN",
        "MaskRCNN": {**parts, "mask_head": "MaskHead", **after},
        "ResNet": {**RESNET, "return_idx": [0, 1, 2, 3]},
        "FPN": {"out_channel": 16},
        "RPNHead": {
            "anchor_generator": anchors,
            "test_proposal": {"pre_nms_top_n": 200, "post_nms_top_n": 30, "min_size": 0.0},
        },
        "BBoxHead": {
            "bbox_assigner": "BBoxAssigner",
            "head": "TwoFCHead",
            "roi_extractor": {**pooling, "resolution": 7},
        },
        "TwoFCHead": {"out_channel": 32},
        "BBoxPostProcess": {"decode": "RCNNBox", "nms": {**NMS, "nms_top_k": -1}},
        "MaskHead": {
            "mask_assigner": "MaskAssigner",
            "head": "MaskFeat",
            "roi_extractor": {**pooling, "resolution": 14},
        },
        "MaskFeat": {"num_convs": 1, "out_channel": 16},
        **reader(resize([128, 200], True), NORMALIZE, stride=32),
    }, {"rois_score": 1, "rois_delta": 0.1, "bbox_score": 1, "bbox_delta": 0.5, "fcn_logits": 2}


def plain_rcnn():
    """Without the loops over a batch, which Paddle 3 can't trace."""
    settings, spreads = mask_rcnn()
    return {**settings, "export_onnx": True}, spreads


def solov2():
    parts = {"backbone": "ResNet", "neck": "FPN", "solov2_head": "SOLOv2Head"}
    widths = {
        "seg_feat_channels": 32,
        "kernel_out_channels": 32,
        "stacked_convs": 1,
        "in_channels": 32,
    }
    return {
        "architecture": "SOLOv2",
        "SOLOv2": {**parts, "mask_head": "SOLOv2MaskHead"},
        "ResNet": {**RESNET, "return_idx": [0, 1, 2, 3]},
        "FPN": {"out_channel": 32},
        "SOLOv2Head": {
            **widths,
            "num_grids": [10, 8, 6, 4, 3],
            "score_threshold": 0.7,
            "solov2_loss": "SOLOv2Loss",
            "mask_nms": "MaskMatrixNMS",
        },
        "SOLOv2MaskHead": {"in_channels": 32, "mid_channels": 32, "out_channels": 32},
        "MaskMatrixNMS": {"post_nms_top_n": 20},
        **reader(resize([128, 200], True, 1), NORMALIZE, stride=32),
    }, {"solo_cate": 1.0, "solo_kernel": 1.0}


NAMES_IN_PADDLEX = {
    "ppyoloe": "PP-YOLOE_plus-S",
    "picodet": "PicoDet-S",
    "yolox": "YOLOX-N",
    "detr": "DETR-R50",
    "mask_rcnn": "MaskRCNN-ResNet50-FPN",
    "plain_rcnn": "MaskRCNN-ResNet50-FPN",
    "solov2": "SOLOv2",
}


def trainer_for(name):
    settings, spreads = globals()[name]()
    categories = [{"id": n + 1, "name": label} for n, label in enumerate(LABELS)]
    Path("classes.json").write_text(json.dumps({"categories": categories}))
    settings.update(metric="COCO", num_classes=len(LABELS), use_gpu=False, worker_num=0)
    settings.update(save_dir="output", export={"post_process": True, "nms": True})
    folder = "TestDataset: !ImageFolder {anno_path: classes.json}\n"
    Path(f"{name}.yml").write_text(yaml.dump(settings) + folder)
    own = Trainer(workspace.load_config(f"{name}.yml"), mode="test")
    own.dataset.set_images(PHOTOS)
    batch = next(iter(workspace.create("TestReader")(own.dataset, 0)))
    calibrate(own.model, lambda: own.model(batch), spreads)
    return own


def arrays_of(found):
    if "segm" in found:
        rows = np.stack([found["cate_label"], found["cate_score"]], axis=1)
        return {"rows": rows, "masks": found["segm"] > 0}
    return {"rows": found["bbox"], **({"masks": found["mask"] > 0} if "mask" in found else {})}


def for_paddlex(name):
    """Later versions of PaddleDetection give PaddleX 3 the same files, under these names."""
    (folder := Path(f"x3_{name}")).mkdir(exist_ok=True)
    for file in Path(name).glob("model.*"):
        shutil.copy(file, folder / file.name.replace("model", "inference", 1))
    text = Path(name, "infer_cfg.yml").read_text()
    (folder / "inference.yml").write_text(
        f"{text}Global:\n  model_name: {NAMES_IN_PADDLEX[name]}\n"
    )


def resized_as_deployed(step, sample, context=None, apply=Resize.apply):
    sample = apply(step, sample, context)
    return {**sample, "im_shape": np.float32(sample["image"].shape[:2])}


def fit_to_paddle_3(name):
    """There an operator has one form for running and for tracing, as its later versions know."""

    def nms(bboxes, scores, rois_num=None, normalized=True, nms_eta=1.0, **given):
        limits = (given[key] for key in ("score_threshold", "nms_top_k", "keep_top_k"))
        rest = given["nms_threshold"], normalized, nms_eta, given.get("background_label", -1)
        rows, places, counts = paddle._C_ops.multiclass_nms3(
            bboxes, scores, rois_num, *limits, *rest
        )
        return rows, counts, places

    ops.multiclass_nms = nms
    ops.distribute_fpn_proposals = paddle.vision.ops.distribute_fpn_proposals
    ops.generate_proposals = paddle.vision.ops.generate_proposals
    used = ("image", "scale_factor", *(["im_shape"] if "rcnn" in name else []))
    trainer._prune_input_spec = lambda spec, *_: [{key: spec[0][key] for key in used}]


if __name__ == "__main__":
    (name,) = names()  # Its configuration is global.
    allow_old_shapes(in_program=name == "mask_rcnn")
    Resize.apply = resized_as_deployed
    paddle.jit.to_static = functools.partial(paddle.jit.to_static, full_graph=True)  # as it was
    if paddle.__version__ >= "3":
        fit_to_paddle_3(name)
    paddle.seed(1)
    own = trainer_for(name)
    results = dict(zip(PHOTOS, own.predict(PHOTOS, visualize=False), strict=True))
    record(name, lambda photo: arrays_of(results[photo]))
    own.export(".")
    for_paddlex(name)
