"""What the tests of detectors share."""

from pathlib import Path

import numpy as np
from support import fit, nn, paddle

import paddlekit as pdx
from paddlekit.det import transforms as T

ANCHORS = [[6, 6], [9, 9], [12, 12], [15, 15], [18, 18], [21, 21], [26, 26], [32, 32], [48, 48]]
_YOLO = {"anchors": ANCHORS, "neck_channels": 32, "train_random_shapes": [64, 96]}
SMALL = {
    "YOLOv3": {"backbone": "PPLCNet_x0.75", **_YOLO},
    "PPYOLO": {"backbone": "ResNet18", **_YOLO},
    "FCOS": {
        "backbone": "PPLCNet_x0.75",
        "fpn_channels": 32,
        "head_convs": 1,
        "nms_score_threshold": 0.05,
    },
    "PicoDet": {"static_assigner_epoch": 1},
}


def small(name, **changes):
    return getattr(pdx.det, name)(3, **{**SMALL[name], **changes})


def voc_set(root, split, *steps):
    chain = T.Compose([*steps, T.Normalize()])
    lists = Path(root, f"{split}_list.txt"), Path(root, "labels.txt")
    return pdx.datasets.VOCDetection(root, *lists, chain, shuffle=split == "train")


def fit_detector(model, root, epochs=1, train_set=None, **settings):
    usual = {"train_batch_size": 4, "warmup_steps": 0, "save_optimizer": False}
    usual["eval_dataset"] = voc_set(root, "val")
    return fit(model, root, epochs, train_set or voc_set(root, "train"), **{**usual, **settings})


def calibrate(network, run):
    """Give BatchNorm the statistics of one batch, so that random weights give outputs near 1."""
    norms = [layer for layer in network.sublayers() if isinstance(layer, nn.BatchNorm2D)]
    for layer in norms:
        layer._momentum, layer._use_global_stats, layer.training = 0.0, False, True
    with paddle.no_grad():
        run()
    for layer in norms:
        layer._momentum, layer._use_global_stats, layer.training = 0.9, None, False


def assert_same_objects(found, expected):
    """Near-equal scores may swap places, so each object is looked for among all."""
    assert len(found) == len(expected)
    table = np.array([[e["category_id"], e["score"] * 100, *e["bbox"]] for e in found])
    for entry in expected:
        row = [entry["category_id"], entry["score"] * 100, *entry["bbox"]]
        assert np.abs(table - row).max(axis=1).min() < 0.05, (row, table)
