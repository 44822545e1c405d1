"""Trains and exports models on generated shapes, and keeps what each folder predicts.

The small models, which cover every task, are stored. The large ones are written for each test.
"""

import contextlib
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from PIL import Image

import paddlekit as pdx
from paddlekit.datasets import generated
from released import results

SMALL, IMAGE, SIDE = "models", "image.png", 64
_SLIM = "MobileNetV2_x0.25"


@contextlib.contextmanager
def tiny_dinov2():
    """Makes DINOv2_small 16 channels wide, with two heads. The real one is too large to store."""
    import dinov2_support

    with pytest.MonkeyPatch.context() as patch:
        dinov2_support.narrowed(patch, Path.cwd(), width=16)
        patch.setattr(dinov2_support.dinov2, "_HEAD_WIDTH", 8)
        yield


def _generate_parts(folder, train, val, side):
    """Striped plates in MVTec AD's layout. A defective one has a red patch."""
    rng, root = np.random.default_rng(0), Path(folder)
    for place, count in (("train/good", train), ("test/good", val), ("test/stain", val)):
        (root / place).mkdir(parents=True)
        for number in range(count):
            stripes = 128 + 40 * np.sin(np.arange(side) / 2 + rng.uniform(0, 6))
            image = (stripes[:, None, None] + rng.normal(0, 6, (side, side, 3))).astype(np.uint8)
            if place == "test/stain":
                image[16:40, 16 + number : 40 + number] = 220, 30, 30
            prefix = {"train/good": "train", "test/good": "good", "test/stain": "val"}[place]
            Image.fromarray(image).save(root / place / f"{prefix}_{number:03}.png")
    return root


def _generate_fish(folder, train, val, side):
    import pose_support

    return pose_support.generate_few_fish(folder, train, val)


class Task(NamedTuple):
    generate: Callable[..., Path]
    options: str  # for a light `paddlekit train`
    is_named: bool = False  # its data alone would be taken for another task's


TASKS = {
    "cls": Task(generated.generate_shapes, "--model ShuffleNetV2"),
    "det": Task(generated.generate_scenes, f"--model FCOS --backbone {_SLIM}"),
    "ins": Task(generated.generate_instances, f"--model SOLOv2 --backbone {_SLIM}"),
    "seg": Task(generated.generate_label_maps, "--model FastSCNN"),
    "multilabel": Task(generated.generate_scenes, f"--backbone {_SLIM}", True),
    "obb": Task(generated.generate_instances, f"--model RotatedFCOS --backbone {_SLIM}", True),
    "keypoints": Task(_generate_fish, f"--backbone {_SLIM}"),
    "anomaly": Task(_generate_parts, f"--backbone {_SLIM}"),
    "recognition": Task(generated.generate_shapes, f"--backbone {_SLIM}", True),
}


class Plan(NamedTuple):
    task: str
    build: Callable[[], object]  # gives the model, or None for the default one
    kinds: str  # the folders to write. Those after "pruned" are made from the pruned model
    epochs: int
    learning_rate: float = 4e-3
    val_images: int = 16
    on_dinov2: bool = False


class OwnClassifier(pdx.cls.BaseClassifier):
    """A user's class, as none of paddlekit's classifiers is small enough to store."""

    def build_net(self):
        from paddle import nn

        layers = []
        for sizes in ((3, 8), (8, 16), (16, 16), (16, 16)):
            layers += [nn.Conv2D(*sizes, 3, 2, 1), nn.BatchNorm2D(sizes[1]), nn.ReLU()]
        head = nn.AdaptiveAvgPool2D(1), nn.Flatten(), nn.Linear(16, self.num_classes)
        return nn.Sequential(*layers, *head)


def _small_mask_rcnn():
    heads = {"box_head_channels": 32, "mask_head_channels": 16, "mask_head_convs": 1}
    regions = {"regions_per_image": 32, "train_proposals": 50, "test_post_nms_top_n": 20}
    sizes = [12, 18, 26, 40, 60]
    return pdx.det.MaskRCNN(4, _SLIM, anchor_sizes=sizes, fpn_num_channels=16, **heads, **regions)


def _small_fcos():
    return pdx.det.FCOS(
        3,
        _SLIM,
        levels=3,
        fpn_channels=32,
        head_convs=1,
        assigner="aligned",
        nms_score_threshold=0.02,
    )


def _small_rotated_fcos():
    return pdx.det.RotatedFCOS(3, _SLIM, levels=3, fpn_channels=32, head_convs=1)


def _small_keypoint_fcos():
    shape = {"levels": 3, "fpn_channels": 32, "head_convs": 1}
    return pdx.det.KeypointFCOS(1, _SLIM, keypoints=5, **shape)


def _on_dinov2(task, build, kinds, epochs):
    return Plan(task, build, kinds, epochs, 1e-2, 60 if task == "multilabel" else 16, True)


def _unet(width):
    return pdx.seg.UNet(4, class_weight=[1, 3, 3, 3], width=width)


def _light_solov2():
    return pdx.det.SOLOv2(3, _SLIM, preset="light", num_grids=[8, 6, 4, 3, 2])


_USUAL = "checkpoint paddle onnx"
# Even these detectors have nearly 1 MB, so they are stored pruned. Sixty val images give each
# class enough examples for a threshold of its own.
_SMALL_PLANS = {
    "cls": Plan("cls", lambda: OwnClassifier(3), f"{_USUAL} int8 onefile", 8, 1e-2),
    "det": Plan("det", _small_fcos, "pruned onnx int8 onefile", 12, val_images=60),
    "ins": Plan("ins", _small_mask_rcnn, "pruned onnx", 8),
    "obb": Plan("obb", _small_rotated_fcos, "pruned onnx", 10),
    "keypoints": Plan("keypoints", _small_keypoint_fcos, "pruned onnx onefile", 10),
    "seg": Plan("seg", lambda: _unet(3), "checkpoint onnx onefile", 24, 1e-2),
    "multilabel": _on_dinov2("multilabel", lambda: None, "checkpoint onnx", 20),
    "anomaly": _on_dinov2(
        "anomaly", lambda: pdx.anomaly.NearestPatch(store_size=128), "checkpoint onnx", 1
    ),
    "recognition": _on_dinov2("recognition", lambda: "DINOv2_small", "checkpoint onnx onefile", 1),
    "cls_dinov2": _on_dinov2("cls", lambda: pdx.cls.DINOv2_small(3), "checkpoint", 4),
    "seg_dinov2": _on_dinov2("seg", lambda: pdx.seg.DINOv2Seg(4), "checkpoint", 4),
}
LARGE_PLANS = {
    "PPLCNet": Plan("cls", lambda: pdx.cls.PPLCNet(3), f"{_USUAL} pruned", 4),
    "PicoDet": Plan("det", lambda: pdx.det.PicoDet(3), f"{_USUAL} pruned", 8),
    "MaskRCNN": Plan("ins", _small_mask_rcnn, _USUAL, 10),
    "SOLOv2": Plan("ins", _light_solov2, _USUAL, 10),
    "DeepLabv3p": Plan("seg", lambda: pdx.seg.DeepLabv3p(4, _SLIM), f"{_USUAL} int8", 8, 1e-2),
}


def generate(task, folder, train=8, val=3):
    return TASKS[task].generate(folder, train=train, val=val, side=SIDE)


def generate_as_trained(task, folder, val=3):
    """The stored model's training images, and so a val set that it has not learned."""
    return generate(task, folder, 48 if task in ("cls", "anomaly", "recognition") else 160, val)


def backbone_for(name):
    """The context in which the stored model of that name can be built."""
    plan = _SMALL_PLANS.get(name)
    return tiny_dinov2() if plan and plan.on_dinov2 else contextlib.nullcontext()


def _write_model(target, plan):
    # Relative paths, so that no file names the machine.
    work = Path(target.name)
    data = generate_as_trained(plan.task, work / "data", plan.val_images)
    settings = {"epochs": plan.epochs, "save_interval_epochs": plan.epochs, "save_optimizer": False}
    settings.update(learning_rate=plan.learning_rate, devices=1, batch_size=8, seed=1)
    start = {"image_size": SIDE, **({} if plan.on_dinov2 else {"pretrain_weights": None})}
    if TASKS[plan.task].is_named:
        start["task"] = plan.task
    model = pdx.train(data, plan.build(), save_dir=work / "first", **start, **settings)

    def prune(folder):
        nonlocal model
        pdx.prune(work / "first/best_model", data, 0.5, save_dir=work / "pruned", **settings)
        model = pdx.load_model(work / "pruned/best_model")
        model.save_model(folder)  # without the run's state, which has the teacher's absolute path

    def quantize(folder):
        calibration = pdx.datasets.load(data, "val", model.test_transforms)
        model.export_quant_model(calibration, folder, batch_num=8, max_drop=100)

    writers = {
        "checkpoint": lambda folder: shutil.copytree(work / "first/best_model", folder),
        "paddle": lambda folder: model.export_inference_model(folder),
        "onnx": lambda folder: model.export_onnx_model(folder),
        "onefile": lambda folder: model.export_onnx_model(folder, end_to_end=True),
        "pruned": prune,
        "int8": quantize,
    }
    target.mkdir(parents=True)
    shutil.copyfile(photo(data, "val_002.png"), target / IMAGE)
    for kind in plan.kinds.split():
        writers[kind](target / kind)
        results.write(target / kind, predict(pdx.load_model(target / kind), target / IMAGE))


def photo(data, name):
    """The generated image of that name, and not its mask."""
    return min(path for path in data.rglob(name) if path.parent.name != "Annotations")


def predict(model, image):
    """PaddleX's call, with the score of every class."""
    every_class = {"classifier": {"topk": 3}, "multilabel_classifier": {"score_threshold": 0}}
    return model.predict(image, **every_class.get(model.model_type, {}))


def _write_run(target):
    """Two epochs of three, and where the third leads without a stop."""
    data = generated.generate_label_maps("run/data", train=16, val=2, side=32)
    settings = {"epochs": 3, "image_size": 32, "save_interval_epochs": 1, "use_ema": True}
    settings.update(pretrain_weights=None, devices=1, batch_size=8, seed=1, keep_checkpoints=3)
    pdx.train(data, _unet(2), save_dir="run/output", **settings)
    shutil.copytree(data, target / "data")
    shutil.copytree("run/output/epoch_2", target / "unfinished/epoch_2")
    shutil.copytree("run/output/epoch_3", target / "finished", ignore=lambda *_: ["model.pdopt"])


def write_small(target):
    for name, plan in _SMALL_PLANS.items():
        with backbone_for(name):
            _write_model(target / SMALL / name, plan)
    _write_run(target / SMALL / "run")


def write_large(target):
    """The model that `target` is named after."""
    _write_model(target, LARGE_PLANS[target.name])
