"""When `paddlekit.train` trains a head on DINOv2, and when it fine-tunes."""

import shutil

import cv2
import pytest
from support import StopAt, distance

import paddlekit as pdx
from paddlekit.errors import DownloadError
from paddlekit.models.backbones import dinov2
from paddlekit.weights.pretrained import Weights
from paddlekit.workflows.plans.plan import FolderRequest
from paddlekit.workflows.plans.planning import make_plan

pytestmark = pytest.mark.usefixtures("narrow_dinov2")


def planned(data, settings=None, **choices):
    """The model, its backbone, and whether all of DINOv2 stays frozen."""
    fixed = {"save_dir": "output", "devices": "cpu"}
    plan = make_plan(FolderRequest(data=data, settings=settings or {}, **fixed, **choices))
    is_frozen = plan.start.choices.values["freeze"] == list(dinov2.PRETRAINED_PARTS)
    return plan.model.card.model, plan.model.backbone, is_frozen


@pytest.mark.parametrize(
    ("data", "choices", "expected"),
    [
        ("shapes", {}, ("DINOv2_small", "DINOv2_small", True)),
        ("shapes", {"settings": {"learning_rate": 1e-3}}, ("DINOv2_small", "DINOv2_small", True)),
        ("shapes", {"model": "ResNet18"}, ("ResNet18", "ResNet18", False)),
        ("shapes", {"settings": {"pretrain_weights": None}}, ("ResNet18", "ResNet18", False)),
        ("shapes", {"settings": {"mixup_alpha": 0.2}}, ("ResNet18", "ResNet18", False)),
        ("shapes", {"settings": {"freeze": ["backbone.stem"]}}, ("ResNet18", "ResNet18", False)),
        (
            "shapes",
            {"model": "DINOv2_small", "settings": {"freeze": ()}},
            ("DINOv2_small", "DINOv2_small", False),
        ),
        ("label_maps", {}, ("DINOv2Seg", "DINOv2_small", True)),
        ("label_maps", {"backbone": "ResNet18"}, ("DeepLabv3p", "ResNet18", False)),
        ("label_maps", {"tile": 32}, ("DINOv2Seg", "DINOv2_small", True)),
        ("scenes", {"task": "multilabel"}, ("MultiLabelClassifier", "DINOv2_small", True)),
        ("scenes", {}, ("FCOS", "ResNet18", False)),
        ("scenes", {"backbone": "DINOv2_small"}, ("FCOS", "DINOv2_small", True)),
    ],
)
def test_what_is_chosen(data, choices, expected, request, monkeypatch, narrow_dinov2):
    monkeypatch.setattr(Weights, "fetch", lambda w: narrow_dinov2 if "dino" in w.name else None)
    assert planned(request.getfixturevalue(data), **choices) == expected


def test_without_its_weights_a_resnet_is_fine_tuned(shapes, monkeypatch, caplog):
    def fetch(record):
        if "resnet18" not in record.repository:
            raise DownloadError("Downloads are switched off.")

    monkeypatch.setattr(Weights, "fetch", fetch)
    assert planned(shapes)[0] == "ResNet18" and "a ResNet is fine-tuned" in caplog.text


def test_a_segmenter_on_images_of_many_sizes_encodes_each_view_once(label_maps, monkeypatch):
    shutil.copytree(label_maps, "data")
    for number, line in enumerate((label_maps / "train_list.txt").read_text().splitlines()):
        for name in line.split():
            pixels = cv2.imread(f"data/{name}", cv2.IMREAD_UNCHANGED)
            cv2.imwrite(f"data/{name}", pixels[: 64 - 4 * number])
    calls, forward = [], dinov2._Stem.forward
    monkeypatch.setattr(dinov2._Stem, "forward", lambda s, x: calls.append(len(x)) or forward(s, x))
    pdx.train("data", epochs=6, image_size=64, batch_size=2, use_vdl=False)
    assert 8 + 5 < sum(calls) <= 2 * 8 + 2 * 5 + 3  # the report and the timing predict again


def test_a_run_resumes_and_is_fine_tuned_with_its_own_recipe(shapes):
    quick = {"epochs": 2, "image_size": 42, "use_vdl": False}
    pdx.train(shapes, save_dir="whole", **quick)
    pdx.train(shapes, callbacks=[StopAt(4)], **quick)
    pdx.train(shapes, resume=True)
    assert distance("whole/epoch_2", "output/epoch_2") == 0
    assert planned(shapes, {"pretrain_weights": "whole/best_model"})[2]


@pytest.mark.parametrize(
    ("data", "task", "cell", "usual"),
    [("shapes", "cls", 14, 140), ("label_maps", "seg", 16, 224), ("scenes", "multilabel", 16, 160)],
)
def test_a_time_limit_leaves_time_to_learn(data, task, cell, usual, request, monkeypatch, caplog):
    def plan_for(patch_seconds, **choices):
        monkeypatch.setattr(dinov2, "seconds_for_a_patch", lambda name: patch_seconds)
        fixed = {"save_dir": "output", "devices": "cpu", "task": task}
        limited = FolderRequest(data=folder, settings={"time_limit": 1000}, **fixed, **choices)
        return make_plan(limited)

    folder = request.getfixturevalue(data)
    plan = plan_for(1e-9)
    assert plan.model.card.recipe["image_size"] == usual and "To fit" not in caplog.text
    images = len(plan.train_set) + len(plan.val_set)
    slow = 1000 / images / (usual / cell) ** 2  # at which that size would take all of the time
    record = plan_for(slow).model.card.recipe
    assert 400 < images * (record["image_size"] / cell) ** 2 * slow <= 750
    assert not record["augment"] and "To fit the time limit" in caplog.text
    assert plan_for(slow, image_size=usual).model.card.recipe["image_size"] == usual
    assert plan_for(1e3).model.card.recipe["image_size"] == 6 * cell
