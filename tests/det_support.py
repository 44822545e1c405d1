"""What the tests of detectors share."""

import re
from pathlib import Path

import numpy as np
from support import fit, nn, paddle

import paddlekit as pdx
from paddlekit.det import transforms as T
from paddlekit.models.backbones import BACKBONES

# The others are these under another name, or deeper, or of another width.
_ALIKE = r"ssld|[126]01|16[19]|65|152|200|264|(18|34)_vd|B[24]|_base|(CSPResNet|ESNet)_[MLX]"
_ALIKE += r"|(V1|small|large|ShuffleNetV2)_x|V2_x0.75|LCNet_x(0.[235]|2.5)"
UNLIKE_BACKBONES = [name for name in BACKBONES if not re.search(_ALIKE, name)]
ANCHORS = [[6, 6], [9, 9], [12, 12], [15, 15], [18, 18], [21, 21], [26, 26], [32, 32], [48, 48]]
_YOLO = {"anchors": ANCHORS, "neck_channels": 32, "train_random_shapes": [64, 96]}
_RCNN = {
    "backbone": "PPLCNet_x0.75",
    "anchor_sizes": [12, 18, 26, 40, 60],
    "fpn_num_channels": 16,
    "box_head_channels": 32,
    "regions_per_image": 16,
    "train_proposals": 50,
    "test_post_nms_top_n": 40,
}
SMALL = {
    "FasterRCNN": _RCNN,
    "MaskRCNN": {**_RCNN, "mask_head_channels": 8, "mask_head_convs": 1},
    "SOLOv2": {
        "backbone": "PPLCNet_x0.75",
        "preset": "light",
        "num_grids": [8, 6, 4, 3, 2],
        "scale_ranges": [[1, 20], [14, 30], [24, 50], [40, 80], [60, 200]],
    },
    "YOLOv3": {"backbone": "PPLCNet_x0.75", **_YOLO},
    "PPYOLO": {"backbone": "ResNet18", **_YOLO},
    "PPYOLOv2": {"backbone": "PPLCNet_x0.75", "with_dcn_v2": False, **_YOLO},
    "PPYOLOTiny": {"backbone": "PPLCNet_x0.75", **_YOLO},
    "PicoDetV1": {"backbone": "PPLCNet_x0.75", "nms_score_threshold": 0.005},
    "FCOS": {
        "backbone": "PPLCNet_x0.75",
        "fpn_channels": 32,
        "head_convs": 1,
        "nms_score_threshold": 0.05,
    },
    "PicoDet": {"static_assigner_epoch": 1},
    "PPYOLOE": {"backbone": "PPLCNet_x0.75", "neck_channels": 16, "static_assigner_epoch": 1},
    "DETR": {"backbone": "PPLCNet_x0.75", "width": 32, "layers": 2},
    "DFINE": {"size": "N", "backbone": "PPLCNet_x0.75", "num_queries": 30},
}


def small(name, **changes):
    return getattr(pdx.det, name)(3 + name.endswith("RCNN"), **{**SMALL[name], **changes})


def scene_set(root, split, *steps):
    chain = T.Compose([*steps, T.Normalize()])
    if Path(root, f"{split}.json").exists():
        files = Path(root, "JPEGImages"), Path(root, f"{split}.json")
        return pdx.datasets.CocoDetection(*files, chain, shuffle=split == "train")
    lists = Path(root, f"{split}_list.txt"), Path(root, "labels.txt")
    return pdx.datasets.VOCDetection(root, *lists, chain, shuffle=split == "train")


def fit_detector(model, root, epochs=1, train_set=None, **settings):
    usual = {"train_batch_size": 4, "warmup_steps": 0, "save_optimizer": False}
    usual["eval_dataset"] = scene_set(root, "val")
    return fit(model, root, epochs, train_set or scene_set(root, "train"), **{**usual, **settings})


def calibrate(network, run):
    """Give BatchNorm the statistics of one batch, so that random weights give outputs near 1."""
    norms = [
        layer for layer in network.sublayers() if isinstance(layer, nn.BatchNorm | nn.BatchNorm2D)
    ]
    for layer in norms:
        layer._momentum, layer._use_global_stats, layer.training = 0.0, False, True
    with paddle.no_grad():
        run()
    for layer in norms:
        usual = False if isinstance(layer, nn.BatchNorm) else None
        layer._momentum, layer._use_global_stats, layer.training = 0.9, usual, False


def roughen(network):
    """Random weights fit for comparing two implementations.

    Vectors get noise, or else swapping two would not show. BatchNorm's shifts are raised, as a deep
    random network that is centred on its ReLUs' kinks multiplies rounding errors by thousands.
    """
    rng, kinds = np.random.default_rng(0), (nn.BatchNorm, nn.BatchNorm2D)
    shifts = {id(layer.bias) for layer in network.sublayers() if isinstance(layer, kinds)}
    for key, parameter in network.named_parameters():
        if (parameter.ndim == 1 or "offset" in key) and not key.endswith("._scale"):  # a constant
            spread = 0.1 if parameter.ndim == 1 else 0.003
            noise = rng.normal(1.0 * (id(parameter) in shifts), spread, parameter.shape)
            parameter.set_value(parameter.numpy() + noise.astype("float32"))


def assert_same_objects(found, expected):
    """Near-equal scores may swap places, so each object is looked for among all."""
    assert len(found) == len(expected)
    table = np.array([[e["category_id"], e["score"] * 100, *e["bbox"]] for e in found])
    for entry in expected:
        row = [entry["category_id"], entry["score"] * 100, *entry["bbox"]]
        gaps = np.abs(table - row).max(axis=1)
        assert gaps.min() < 0.05, (row, table)
        if "mask" in entry:
            pair = entry["mask"], found[gaps.argmin()]["mask"]
            # In a mask of under 100 pixels, one that rounds the other way is over 1%.
            assert mask_iou(*pair) >= 0.99 or np.not_equal(*pair).sum() == 1


def mask_iou(first, second):
    either = np.logical_or(first, second).sum()
    return np.logical_and(first, second).sum() / either if either else 1.0


def lively(name, root, **changes):
    """Random weights whose scores differ from cell to cell."""
    model, rng = small(name, **changes), np.random.default_rng(0)
    model.net_initialize(seed=1)
    heads = "head.", "proposer.", "box_head.classes", "mask_head.logits"
    for key, tensor in model.net.state_dict().items():
        if ".offsets." in key or (key.startswith(heads) and tensor.ndim > 1):
            inputs = np.prod(tensor.shape[1:]) if tensor.ndim == 4 else tensor.shape[0]
            spread = (0.3 if ".offsets." in key or ".deltas." in key else 1) / np.sqrt(inputs)
            tensor.set_value(rng.normal(0, spread, tensor.shape).astype(np.float32))
    model.net.eval()
    model.test_transforms = T.Compose([T.ResizeByLong(131), T.Normalize()])
    images = [model.test_transforms(path)[0] for path in sorted((root / "JPEGImages").iterdir())]

    def run():
        size, *maps = model.net(paddle.to_tensor(np.stack(images)))
        if (
            model.decoder_class.takes_one_image
        ):  # whose heads may hold BatchNorm, and take one image
            model.decode([size, *(level[:1] for level in maps)])

    calibrate(model.net, run)
    return model
