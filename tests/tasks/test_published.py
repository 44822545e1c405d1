"""Published checkpoints by name, and fine-tuning from them."""

import json
from pathlib import Path

import numpy as np
import pytest
from det_support import small
from support import paddle, weights

import paddlekit as pdx
from paddlekit import tasks
from paddlekit.cli import main
from paddlekit.errors import DownloadError, ModelError
from paddlekit.options.choices import Chooser
from paddlekit.tasks.det.decoder import QueryDetection
from paddlekit.tasks.det.graph import QueryGraph
from paddlekit.tasks.published import checkpoints
from paddlekit.weights.pretrained import Weights
from paddlekit.weights.training_data import COCO
from paddlekit.workflows.plans import planning
from paddlekit.workflows.plans.plan import FolderRequest


def test_each_name_has_its_own_weights_classes_and_transforms():
    assert tasks.published_names() == list(checkpoints())
    assert len({name.casefold() for name in checkpoints()}) == len(checkpoints())
    photo = np.zeros((30, 40, 3), np.uint8)
    for entry in checkpoints().values():
        model = entry.untrained()
        assert model.published_weights(entry.key.partition(" for ")[0]) is entry.record
        assert len(set(model.labels)) == model.num_classes and not model.is_built
    for name, shape in (("ResNet50", (224, 224)), ("DETR", (800, 1066)), ("PPYOLOE", (640, 640))):
        chain = checkpoints()[name].untrained().test_transforms
        assert chain.load(photo, None).image.shape[:2] == shape


def test_a_name_goes_where_a_folder_does(reference, monkeypatch, tmp_path, capsys):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    photo = sorted((reference / "data/clothing_cls/shoes").iterdir())[1]
    assert main(["predict", "resnet18", str(photo), "--topk", "5", "--json"]) == 0
    printed = capsys.readouterr()
    names = [row["category"] for row in json.loads(printed.out)[0]["predictions"]]
    assert {"running shoe", "sandal", "Loafer", "clog"} & set(names)
    assert "non-commercial" in printed.err

    monkeypatch.setattr(Weights, "fetch", None)  # it is kept
    assert list(pdx.deploy.Predictor("ResNet18")(photo, topk=5).class_names) == names
    with pytest.raises(ModelError, match="Did you mean 'ResNet18'"):
        pdx.load_model("ResNet81")
    pdx.cls.MobileNetV3_small(2).save_model("ResNet18")
    assert pdx.load_model("ResNet18").num_classes == 2
    assert "Using the folder ResNet18" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["PPYOLO", "FasterRCNN", "PPYOLOE", "DETR", "DFINE"])
def test_classes_of_the_same_name_keep_their_scores(name, monkeypatch):
    first = name.endswith("RCNN")
    published, rng = (
        type(small(name))(**small(name).card.init_params | {"num_classes": 80 + first}),
        np.random.default_rng(0),
    )
    for key in published.head_names():
        tensor = published.net.state_dict()[key]
        tensor.set_value(rng.normal(size=tensor.shape).astype("float32"))
    paddle.save(published.net.state_dict(), "coco.pdparams")
    record = Weights("test", "", dict, "coco.pdparams", data=COCO)
    monkeypatch.setattr(Weights, "fetch", lambda record: Path("coco.pdparams"))
    model = small(name)
    monkeypatch.setattr(model, "published_weights", lambda _: record)
    model.net_initialize("COCO")
    fresh = weights(model)
    model.fit_classes("COCO", ["Dining_Table", "gasket", "person"])
    for key in model.head_names():
        theirs, ours = (np.array(model.head_rows(key, count)) for count in (80, 3))
        axis = weights(published)[key].shape.index(len(theirs))
        old, new, start = (
            np.moveaxis(w[key], axis, 0) for w in (weights(published), weights(model), fresh)
        )
        assert (new[ours == 0] == old[theirs == 60]).all() and (ours == 0).any()
        assert (new[ours == 2] == old[theirs == 0]).all()
        assert (new[ours == 1] == start[ours == 1]).all()


def planned(data, monkeypatch, kind, reachable, **choices):
    def fetch(record):
        if reachable not in record.address:
            raise DownloadError("Downloads are switched off.")

    monkeypatch.setattr(Weights, "fetch", fetch)
    monkeypatch.setattr(planning, "device_kind", lambda start: kind)
    fixed = {"save_dir": "output", "devices": "auto", "settings": {}}
    plan = planning.make_plan(FolderRequest(data=data, **fixed, **choices))
    return plan, plan.settings_by(Chooser.RECIPE)


@pytest.mark.parametrize(
    ("kind", "reachable", "choices", "expected"),
    [
        ("gpu", "", {}, ("DFINE", "PPHGNetV2_B0", "COCO")),
        ("gpu", "timm", {}, ("FCOS", "ResNet50", "IMAGENET")),
        ("cpu", "", {}, ("FCOS", "ResNet18", "IMAGENET")),
        ("cpu", "", {"model": "PPYOLOE"}, ("PPYOLOE", "CSPResNet_S", "COCO")),
        ("cpu", "timm", {"model": "PPYOLOE"}, ("PPYOLOE", "ResNet18", "IMAGENET")),
    ],
)
def test_what_a_detector_starts_from(kind, reachable, choices, expected, scenes, monkeypatch):
    plan, settings = planned(scenes, monkeypatch, kind, reachable, **choices)
    assert (
        plan.model.card.model,
        plan.model.backbone,
        settings["pretrain_weights"],
    ) == expected
    (normalise,) = (s for s in plan.val_set.transforms.transforms if hasattr(s, "std"))
    assert (normalise.std == [1, 1, 1]) == (expected[2] == "COCO")
    if expected[0] == "DFINE":
        assert settings["learning_rate"] == pytest.approx(2.5e-4 * (8 / 32) ** 0.5, rel=0.05)
        assert settings["clip_grad_norm"] == 0.1 and settings["use_ema"]


def test_an_export_may_order_queries_otherwise_but_not_change_them():
    rng, check = (
        np.random.default_rng(0),
        QueryGraph(QueryDetection(small("DFINE").card)).output_mismatch,
    )
    boxes, scores = rng.uniform(0, 99, (2, 40, 4)), rng.random((2, 40, 3))
    order = rng.permutation(40)
    assert check([boxes, scores], [boxes[:, order], scores[:, order]]) is None
    after_a_tie = boxes + 0.3
    assert "other boxes" in check([boxes, scores], [after_a_tie, scores])
    after_a_tie[:, 7] += 30
    assert check([boxes, scores], [after_a_tie, scores]) is None
    assert "other boxes" in check([boxes, scores], [boxes, scores[:, order]])


def test_detr_learns_the_same_from_an_image_however_it_is_padded():
    model, rng = small("DETR"), np.random.default_rng(0)
    level = rng.normal(size=(1, 32, 5, 6)).astype("float32")
    model.net.eval()
    alone = model.net.states(paddle.to_tensor(level[:, :, :3, :4]))[-1]
    padded = model.net.states(paddle.to_tensor(level), np.array([[4, 3]]))[-1]
    np.testing.assert_allclose(padded.numpy(), alone.numpy(), atol=1e-4)
