"""Run by PaddleX 1.3, on Python 3.7: trains a model for a step, and saves what it gives."""

import copy
import json
import sys
from pathlib import Path

import numpy as np
import paddle.fluid as fluid
import paddlex as pdx

SHAPES, SCENES, INSTANCES, MAPS, IMAGE = sys.argv[1:6]
batch_norm = fluid.layers.batch_norm


def calibrated(*arguments, **named):
    """One step then gives the statistics. Raised shifts keep rounding errors from growing."""
    shift = named.get("bias_attr") or fluid.ParamAttr()
    shift.initializer = fluid.initializer.Normal(1.0, 0.1, seed=1)
    return batch_norm(*arguments, **{**named, "momentum": 0.0, "bias_attr": shift})


fluid.layers.batch_norm = calibrated


def listed(kind, root, chain):
    return kind(root, root + "/train_list.txt", root + "/labels.txt", chain, num_workers=1)


def build(name, form):
    if hasattr(pdx.cls, name):
        steps = pdx.cls.transforms
        side = 224 if name == "ShuffleNetV2" else 64  # it pools exactly 7x7 cells
        chain = steps.Compose(
            [steps.ResizeByShort(side), steps.CenterCrop(side), steps.Normalize()]
        )
        model = pdx.cls.AlexNet(3, [64, 64]) if name == "AlexNet" else getattr(pdx.cls, name)(3)
        return model, listed(pdx.datasets.ImageNet, SHAPES, chain)
    if hasattr(pdx.seg, name):
        chain = pdx.seg.transforms.Compose(
            [pdx.seg.transforms.Resize(64), pdx.seg.transforms.Normalize()]
        )
        return getattr(pdx.seg, name)(4), listed(pdx.datasets.SegDataset, MAPS, chain)
    steps = pdx.det.transforms
    if name.endswith("RCNN"):
        chain = steps.ComposedRCNNTransforms("test", [100, 160])
        options = {"with_fpn": form != "C4", "keep_top_k": 12, "test_post_nms_top_n": 20}
        model = getattr(pdx.det, name)(4, "ResNet18", **options)
        content = json.loads(Path(INSTANCES, "train.json").read_text())
        for record in content["annotations"]:  # it trains on polygons alone
            x, y, width, height = record["bbox"]
            record["segmentation"] = [[x, y, x + width, y, x, y + height]]
        Path("polygons.json").write_text(json.dumps(content))
        return model, pdx.datasets.CocoDetection(INSTANCES + "/JPEGImages", "polygons.json", chain)
    chain = steps.Compose([steps.Resize(96, "CUBIC"), steps.Normalize()])
    model = getattr(pdx.det, name)(3, form, nms_keep_topk=12, train_random_shapes=[96])
    return model, listed(pdx.datasets.VOCDetection, SCENES, chain)


def record(name, form=None):
    model, dataset = build(name, form)
    size = 1 if name.endswith("RCNN") else 4
    dataset.set_num_samples(size)
    warmup = {} if hasattr(pdx.seg, name) else {"warmup_steps": 1, "warmup_start_lr": 1e-12}
    settings = {"save_dir": "run", "pretrain_weights": None, "learning_rate": 1e-9, **warmup}
    model.train(1, dataset, size, copy.deepcopy(dataset), **settings)
    model = pdx.load_model("run/epoch_1")
    result = model.predict(IMAGE, **({"topk": 3} if hasattr(pdx.cls, name) else {}))
    Path("result.json").write_text(json.dumps(result, default=lambda a: np.asarray(a).tolist()))
    model.export_inference_model("exported")


record(*sys.argv[6:])
