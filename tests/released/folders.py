"""Trains and exports models on generated shapes, and keeps what each folder predicts.

The small models, one for each task, are stored. The large ones are written for each test.
"""

import shutil
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import paddlekit as pdx
from paddlekit.datasets import generated
from released import results

SMALL, IMAGE, SIDE = "models", "image.png", 64
_SLIM = "MobileNetV2_x0.25"


class Task(NamedTuple):
    generate: Callable[..., Path]
    options: str  # for a light `paddlekit train`


TASKS = {
    "cls": Task(generated.generate_shapes, "--model ShuffleNetV2"),
    "det": Task(generated.generate_scenes, f"--model FCOS --backbone {_SLIM}"),
    "ins": Task(generated.generate_instances, f"--model SOLOv2 --backbone {_SLIM}"),
    "seg": Task(generated.generate_label_maps, "--model FastSCNN"),
}


class Plan(NamedTuple):
    task: str
    build: Callable[[], object]
    kinds: str  # the folders to write
    epochs: int
    learning_rate: float = 4e-3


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
    return pdx.det.FCOS(3, _SLIM, levels=3, fpn_channels=32, head_convs=1)


def _unet(width):
    return pdx.seg.UNet(4, class_weight=[1, 3, 3, 3], width=width)


def _light_solov2():
    return pdx.det.SOLOv2(3, _SLIM, preset="light", num_grids=[8, 6, 4, 3, 2])


_USUAL = "checkpoint paddle onnx"
# Each folder of even these detectors has nearly 1 MB.
_SMALL_PLANS = {
    "cls": Plan("cls", lambda: OwnClassifier(3), f"{_USUAL} int8", 8, 1e-2),
    "det": Plan("det", _small_fcos, "checkpoint onnx pruned", 12),
    "ins": Plan("ins", _small_mask_rcnn, "onnx", 10),
    "seg": Plan("seg", lambda: _unet(3), _USUAL, 24, 1e-2),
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


def _write_model(target, plan):
    # Relative paths, so that no file names the machine.
    work = Path(target.name)
    data = generate(plan.task, work / "data", 48 if plan.task == "cls" else 160, 16)
    settings = {"epochs": plan.epochs, "save_interval_epochs": plan.epochs, "save_optimizer": False}
    settings.update(learning_rate=plan.learning_rate, devices=1, batch_size=8, seed=1)
    start = {"image_size": SIDE, "pretrain_weights": None}
    model = pdx.train(data, plan.build(), save_dir=work / "first", **start, **settings)

    def prune(folder):
        pdx.prune(work / "first/best_model", data, 0.5, save_dir=work / "pruned", **settings)
        shutil.copytree(work / "pruned/best_model", folder)

    def quantize(folder):
        calibration = pdx.datasets.load(data, "val", model.test_transforms)
        model.export_quant_model(calibration, folder, batch_num=8, max_drop=100)

    writers = {
        "checkpoint": lambda folder: shutil.copytree(work / "first/best_model", folder),
        "paddle": model.export_inference_model,
        "onnx": model.export_onnx_model,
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
    return model.predict(image, **({"topk": 3} if model.model_type == "classifier" else {}))


def _write_run(target):
    """Two epochs of three, and where the third leads without a stop."""
    data = generated.generate_label_maps("run/data", train=16, val=2, side=32)
    settings = {"epochs": 3, "image_size": 32, "save_interval_epochs": 1, "use_ema": True}
    settings.update(pretrain_weights=None, devices=1, batch_size=8, seed=1)
    pdx.train(data, _unet(2), save_dir="run/output", **settings)
    shutil.copytree(data, target / "data")
    shutil.copytree("run/output/epoch_2", target / "unfinished/epoch_2")
    shutil.copytree("run/output/epoch_3", target / "finished", ignore=lambda *_: ["model.pdopt"])


def write_small(target):
    for name, plan in _SMALL_PLANS.items():
        _write_model(target / SMALL / name, plan)
    _write_run(target / SMALL / "run")


def write_large(target):
    """The model that `target` is named after."""
    _write_model(target, LARGE_PLANS[target.name])
