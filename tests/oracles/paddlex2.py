"""Run as a script beside PaddleX 2.1, whose own classes write checkpoints and what they give.

Each line of its input names a folder that holds photos.npy, a class and its arguments. It answers
with a line once the folder has the checkpoint, and the outputs in official.pickle.
"""

import json
import pickle
import sys
import traceback
from pathlib import Path

import numpy as np
from det_support import calibrate, roughen
from parity_support import tame, two_scenes
from support import paddle

# isort: split
import paddlex2_shim  # noqa: F401

# isort: split
import paddlex as pdx
from paddlex import transforms as T
from paddlex.ppdet.modeling import CSPPAN
from paddlex.utils import checkpoint

LABELS = ["ant", "bee", "cat", "dog", "eel"]
SPREADS = {"rpn_rois_score": 1.0, "rpn_rois_delta": 0.1, "bbox_score": 1.0, "bbox_delta": 0.5}
SPREADS |= {"mask_fcn_logits": 1.0, **{f"head_cls{level}": 1.0 for level in range(4)}}
SPREADS |= {f"yolo_output.{level}": 0.5 for level in range(3)}


def transforms_for(name):
    """As in 2.1's tutorials, but smaller. Normalize keeps its defaults."""
    if name.startswith("cls"):
        side = 224 if "AlexNet" in name else 96
        return [T.ResizeByShort(side + 16), T.CenterCrop(side), T.Normalize()]
    if name.endswith("RCNN"):  # It needs no padding, into which only our proposals may reach.
        return [T.ResizeByShort(192, 400, "CUBIC"), T.Normalize()]
    return [T.Resize([97, 122] if name.startswith("seg") else [128, 192], "CUBIC"), T.Normalize()]


def levels_of(model, images):
    return model.net.neck(model.net.backbone({"image": images}))


def yolo_outputs(model, images):
    net, size = model.net, paddle.to_tensor([images.shape[2:]] * len(images), "float32")
    decode = net.post_process.decode
    decode.conf_thresh, decode.clip_bbox = 0.0, False
    outputs = net.yolo_head(levels_of(model, images))
    boxes, scores = decode(outputs, net.yolo_head.mask_anchors, size, paddle.ones_like(size))
    return {"boxes": boxes, "scores": scores.transpose([0, 2, 1])}


def picodet_outputs(model, images):
    head, far = model.net.head, paddle.full([len(images), 2], 1e6)
    scores, sides = head(levels_of(model, images))
    boxes, scores = head.decode(scores, sides, far, paddle.ones_like(far), head.cell_offset)
    return {"boxes": boxes, "scores": scores.transpose([0, 2, 1])}


def detector_loss(model, images):
    """Only the head is in training mode, so that BatchNorm and DropBlock do as in prediction."""
    samples = [
        {
            "image": image.transpose(1, 2, 0),
            "gt_bbox": own.boxes.copy(),
            "gt_score": np.ones((len(own), 1), np.float32),
            "gt_class": own.classes[:, None].astype(np.int32),
        }
        for image, own in zip(images, two_scenes(), strict=True)
    ]
    levels = levels_of(model, paddle.to_tensor(images))
    if head := getattr(model.net, "yolo_head", None):
        batch = model._compose_batch_transform(model.test_transforms, "train")(samples)
        head.training = True
        return head(levels, {key: paddle.to_tensor(value) for key, value in batch.items()})
    truth = {key: [paddle.to_tensor(s[key]) for s in samples] for key in ("gt_bbox", "gt_class")}
    model.net.head.training = True
    return model.net.head.get_loss(model.net.head(levels), {**truth, "im_id": images})


def segmenter_loss(model, images, labels):
    """Only the network itself is in training mode, so that it runs its auxiliary heads."""
    model.net.training, model.losses = True, model.default_loss()
    return model.run(model.net, [images, paddle.to_tensor(labels, "int64")], "train")


def save(folder, name, arguments):
    paddle.seed(1)
    del CSPPAN.__init__.__defaults__[-1][3:]  # Each PicoDet lengthens this default list.
    task, _, family = name.partition(".")
    with paddle.utils.unique_name.guard():
        model = getattr(getattr(pdx, task), family)(num_classes=len(LABELS), **arguments)
    model.labels, model.test_transforms = LABELS, T.Compose(transforms_for(name))
    photos, net, inputs = list(np.load(folder / "photos.npy")), model.net, []
    net.eval()
    net.eval = lambda: None  # or `predict` would undo the calibration's mode
    roughen(net)
    for key, layer in net.named_sublayers():
        for spread in (spread for end, spread in SPREADS.items() if key.endswith(end)):
            tame(layer, spread)
    net.register_forward_pre_hook(lambda _, given: inputs.append(given[0]))
    calibrate(net, lambda: model.predict(photos[:1] if family.endswith("RCNN") else photos))
    images = inputs[0]["image"] if task == "det" else inputs[0]
    model.optimizer = paddle.optimizer.SGD(parameters=net.parameters())
    model.save_model(str(folder / "best_model"))

    options = {"topk": len(LABELS)} if task == "cls" else {}
    found, raw, loss = {"predicted": model.predict(photos[0], **options)}, {}, {}
    if task != "det":
        raw = {"logits": paddle.utils.flatten(net(images))[0]}
    elif not family.endswith("RCNN"):
        raw = (picodet_outputs if family == "PicoDet" else yolo_outputs)(model, images)
        found["scenes"] = np.tile(images.numpy()[:2], (1, 1, 2, 2))
        loss = detector_loss(model, found["scenes"])
    if task == "seg":
        found["labels"] = np.random.default_rng(0).integers(0, 5, (len(images), *images.shape[2:]))
        loss = segmenter_loss(model, images, found["labels"])
    found |= {key: value.numpy() for key, value in {"images": images, **raw}.items()}
    found["loss"] = {key: float(value) for key, value in loss.items()}
    (folder / "official.pickle").write_bytes(pickle.dumps(found))


pdx.log_level = 0
tables = "cityscapes", "imagenet", "pascalvoc", "coco"
print(json.dumps({k: v for t in tables for k, v in getattr(checkpoint, f"{t}_weights").items()}))
sys.stdout.flush()
answers, sys.stdout = sys.stdout, sys.stderr
for line in sys.stdin:
    folder, name, arguments = json.loads(line)
    try:
        with paddle.no_grad():
            save(Path(folder), name, arguments)
        print("saved", file=answers, flush=True)
    except Exception:  # noqa: BLE001 - the next test needs the process too
        traceback.print_exc()
        print("failed", file=answers, flush=True)
