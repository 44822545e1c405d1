"""The contract that every model keeps, and the list of them."""

import json
import runpy
import shutil
from pathlib import Path

import det_support
import numpy as np
import pytest
import seg_support
from pose_support import generate_few_fish
from support import TESTS, Recorder, assert_finite, distance, fit, paddle, shape_set

import paddlekit as pdx
from paddlekit.cli import main
from paddlekit.cls import transforms as T
from paddlekit.inference.export_graph import graph_for
from paddlekit.tasks.zoo import model_classes, task_of
from paddlekit.workflows import catalogue

WRITER = runpy.run_path(str(TESTS.parent / "docs/write_models.py"))

# One of each family. The detectors and segmenters also keep it in their own tests.
QUICK = {
    "AlexNet",
    "MobileNetV1",
    "MobileNetV2",
    "PPLCNet",
}
QUICK |= {"MobileNetV3_small", "PPHGNetV2", "ResNet18", "ShuffleNetV2"}
# The tasks' contract saves, loads and exports the models that take no steps.
STEPPING = [name for name, kind in model_classes().items() if task_of(kind).learns_by_steps]


def trained_for_a_step(name, request, settings):
    kind = model_classes()[name]
    if kind.model_type == "classifier":
        root, side = request.getfixturevalue("shapes"), 64 if name == "AlexNet" else 32
        model = kind(3, [side, side]) if name == "AlexNet" else kind(3)
        dataset = shape_set(root, "val", T.ResizeByShort(side), T.CenterCrop(side))
    elif kind.model_type == "multilabel_classifier":
        root, model = request.getfixturevalue("scenes"), kind(3, "ResNet18")
        dataset = pdx.datasets.load(root, "val", task="multilabel")
    elif kind.model_type == "detector":
        root, model = request.getfixturevalue("instances"), det_support.small(name)
        dataset = det_support.scene_set(root, "val")
    elif kind.model_type == "rotated_detector":
        root, model = request.getfixturevalue("instances"), kind(3, backbone="ResNet18")
        chain = pdx.det.transforms.Compose([pdx.det.transforms.Normalize()])
        dataset = pdx.datasets.load(root, "val", chain, task="obb")
    elif kind.model_type == "keypoint_detector":
        root, model = generate_few_fish("fish", 4, 4), kind(1, "ResNet18", keypoints=5)
        dataset = pdx.datasets.load(
            root, "val", pdx.det.transforms.Compose([pdx.det.transforms.Normalize()])
        )
    else:
        root, model = request.getfixturevalue("label_maps"), seg_support.small(name)
        dataset = seg_support.map_set(root, "val")
    dataset.set_num_samples(4)
    fit(
        model,
        root,
        1,
        dataset,
        eval_dataset=dataset,
        train_batch_size=4,
        learning_rate=1e-4,
        **settings,
    )
    return model, dataset.file_list[0][0]


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[] if n in QUICK else pytest.mark.slow) for n in STEPPING]
)
def test_builds_steps_saves_loads_and_exports(name, request):
    recorder = Recorder()
    model, image = trained_for_a_step(
        name, request, {"callbacks": [recorder], "save_optimizer": False}
    )
    assert_finite(recorder, model, 1)
    loaded = pdx.load_model("output/best_model")
    assert distance(loaded, model) == 0
    np.testing.assert_equal(loaded.predict(image), model.predict(image))

    images = np.random.default_rng(0).normal(size=(24, *model.test_transforms(image)[0].shape))
    if model.model_type.endswith(
        "classifier"
    ):  # after one step, BatchNorm lets deep networks saturate
        model.net.eval()
        det_support.roughen(model.net)
        det_support.calibrate(model.net, lambda: model.net(paddle.to_tensor(images, "float32")))
    is_thorough = request.config.getoption("markexpr") != "not slow"
    model.export_onnx_model("onnx")
    if is_thorough:
        model.export_inference_model("paddle")
    batch, pipeline = images[:1].astype(np.float32), model.pipeline()
    for kind in ["onnx"] + ["paddle"] * is_thorough:
        outputs = pdx.load_model(kind).pipeline().runner(batch)
        assert graph_for(pipeline.decoder).output_mismatch(pipeline.runner(batch), outputs) is None
    for folder in ("output", "onnx", "paddle"):
        shutil.rmtree(folder, ignore_errors=True)


def test_the_list_has_every_model_and_the_page_is_current(capsys):
    assert main(["models", "--json"]) == 0
    records = {record["name"]: record for record in json.loads(capsys.readouterr().out)}
    assert records.keys() == model_classes().keys()
    assert all(r["flops"] > r["parameters"] > 0 and r["weights"] for r in records.values())
    assert Path(TESTS.parent, "docs/models.md").read_text("utf-8") == WRITER["page"]()
    # The paper's multiply-adds; and torchvision's parameters, with Paddle's projection.
    assert records["ResNet34"]["flops"] == pytest.approx(3.6e9, rel=0.03)
    assert records["ResNet34"]["parameters"] == 21_797_672 + 64 * 64 + 2 * 64


@pytest.mark.parametrize(
    "name",
    [pytest.param(n, marks=[] if n == "FastSCNN" else pytest.mark.slow) for n in model_classes()],
)
def test_stored_sizes_are_the_networks(name):
    assert WRITER["measure"](model_classes()[name]) == catalogue.stored_sizes()[name]


def test_alexnet_takes_its_weights_at_another_size():
    published, smaller = pdx.cls.AlexNet(3, [224, 224]), pdx.cls.AlexNet(3, [96, 128])
    published.save_model("saved")
    smaller.net_initialize("saved")
    sums = [model.net.hidden[0][1].weight.numpy().sum(axis=0) for model in (published, smaller)]
    np.testing.assert_allclose(*sums, atol=1e-3)
