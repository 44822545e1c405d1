"""PaddleX 2.1's own export and its Predictor, on Paddle 2.6, which still writes its format."""

import collections.abc
import importlib
import shutil
import sys
from pathlib import Path
from types import ModuleType

import numpy as np
import paddle
from common import LABELS, PHOTOS, allow_old_shapes, calibrate, do_without, names, record


def add_fluid():
    """Paddle 2.6 has what it needs of `paddle.fluid` under other names."""
    homes = {
        "": "base",
        ".framework": "base.framework",
        ".layer_helper": "base.layer_helper",
        ".data_feeder": "base.data_feeder",
        ".dataloader": "io.dataloader",
        ".dataloader.collate": "io.dataloader.collate",
    }
    for old, new in homes.items():
        module = sys.modules[f"paddle.fluid{old}"] = ModuleType(f"paddle.fluid{old}")
        vars(module).update(vars(importlib.import_module(f"paddle.{new}")))
    paddle.base.core.ops = paddle._legacy_C_ops


do_without(
    "paddleslim paddleslim.analysis motmetrics motmetrics.math_util lap colorama pkg_resources "
    "visualdl terminaltables sklearn sklearn.metrics sklearn.preprocessing pandas"
)
vars(np).update(int=int, float=float)
vars(collections).update(Sequence=collections.abc.Sequence, Iterable=collections.abc.Iterable)
add_fluid()
allow_old_shapes(in_program=True)
# Paddle 2.6 traces the R-CNNs' branch for no proposals too, whose boxes lack an axis.
zeros = paddle.zeros
paddle.zeros = lambda shape, **named: zeros(
    [0, len(LABELS), 4] if isinstance(shape, list) and repr(shape[0]) == "0" else shape, **named
)

import paddlex as pdx  # noqa: E402
from paddlex import transforms as T  # noqa: E402

pdx.log_level = 1
COUNT, FEW = len(LABELS), {"nms_keep_topk": 20}
RCNN_SPREADS = {"rois_score": 1, "rois_delta": 0.1, "bbox_score": 1, "bbox_delta": 0.5}
CASES = {  # the model, its steps before Normalize, and the spreads of its last layers
    "x2_clas": lambda: (
        pdx.cls.PPLCNet(COUNT, scale=0.25),
        [T.ResizeByShort(73), T.CenterCrop(64)],
        {"fc": 1.0},
    ),
    "x2_seg": lambda: (
        pdx.seg.FastSCNN(COUNT),
        [T.Resize([96, 160])],
        {"classifier.conv": 2.0},
    ),
    "x2_yolo": lambda: (
        pdx.det.PPYOLOTiny(COUNT, **FEW),
        [T.Resize([128, 160], interp="CUBIC")],
        {"yolo_output": 1.0},
    ),
    "x2_picodet": lambda: (
        pdx.det.PicoDet(COUNT, backbone="ESNet_s", **FEW),
        [T.Resize(128, interp="CUBIC")],
        {"head_cls": 1.0},
    ),
    "x2_mask_rcnn": lambda: (
        pdx.det.MaskRCNN(COUNT, "ResNet50", keep_top_k=20, test_post_nms_top_n=30),
        [T.ResizeByShort(128, 200, interp="CUBIC")],
        {**RCNN_SPREADS, "fcn_logits": 2},
    ),
}


def drop_placeholders(path):
    """Paddle 2.6 fills an R-CNN's unused lists with a number, which crashes any predictor."""
    program = paddle.base.proto.framework_pb2.ProgramDesc.FromString(path.read_bytes())
    block = program.blocks[0]
    lists = {own.name for own in block.vars if own.type.type == own.type.LOD_TENSOR_ARRAY}
    for operator in list(block.ops):
        if operator.type == "assign_value" and operator.outputs[0].arguments[0] in lists:
            block.ops.remove(operator)
    path.write_bytes(program.SerializeToString())


def export(name):
    model, steps, spreads = CASES[name]()
    model.labels, model.test_transforms = LABELS, T.Compose([*steps, T.Normalize()])
    photos = PHOTOS if model.model_type == "classifier" else PHOTOS[:1]
    batch = model._preprocess(photos, model.test_transforms)
    calibrate(model.net, lambda: model.net(batch if isinstance(batch, dict) else batch[0]), spreads)
    model._export_inference_model("exported")
    shutil.move("exported/inference_model", name)
    drop_placeholders(Path(name, "model.pdmodel"))


def arrays_of(found):
    if isinstance(found, dict):
        return found
    if "bbox" not in found[0]:
        return {"scores": [own["score"] for own in sorted(found, key=lambda o: o["category_id"])]}
    rows = np.array([[own["category_id"], own["score"], *own["bbox"]] for own in found])
    rows[:, 4:] += rows[:, 2:4]
    masks = np.array([own["mask"] == 1 for own in found if "mask" in own])
    return {"rows": rows, **({"masks": masks} if len(masks) else {})}


def predictor_for(name, onednn=False):
    predictor = pdx.deploy.Predictor(name, use_mkl=onednn, mkl_thread_num=1, memory_optimize=False)
    return lambda photo: arrays_of(predictor.predict(photo, topk=COUNT))


if __name__ == "__main__":
    for name in names():
        paddle.seed(1)
        with paddle.utils.unique_name.guard():
            export(name)
        record(name, predictor_for(name))
