"""Pruned networks equal masked ones, and their folders do all that others do."""

import json
import operator
import pickle
from pathlib import Path

import det_support
import numpy as np
import pytest
import seg_support
from support import (
    Recorder,
    Smooth,
    StopAt,
    Tiny,
    distance,
    fit,
    head,
    nn,
    paddle,
    run_script,
    shape_set,
    weights,
)

import paddlekit as pdx
from paddlekit.cli import main
from paddlekit.errors import ModelError, UsageError
from paddlekit.inference.export_graph import graph_for
from paddlekit.pruning import ranking, sensitivity
from paddlekit.pruning.channels import Channels
from paddlekit.pruning.cutting import cut
from paddlekit.tasks.zoo import model_classes

QUICK = ["ResNet18", "PPLCNet", "FCOS", "UNet"]
OTHERS = [
    "ShuffleNetV2",
    "AlexNet",
    "DarkNet53",
    "DenseNet121",
    "HRNet_W18",
    "MobileNetV1",
    "MobileNetV2",
    "PPHGNetV2",
]
OTHERS += ["MobileNetV3_small", "ResNet50_vd", "ViT_B16", "Xception41"]
OTHERS += [name for name in (*det_support.SMALL, *seg_support.SMALL) if name not in QUICK]

RELOAD = """
import numpy as np, paddlekit as pdx
model = pdx.load_model("pruned")
model.export_onnx_model("onnx")
for kind in ("pruned", "onnx"):
    np.savez(kind, *pdx.load_model(kind).pipeline().runner(np.load("images.npy")))
"""


class Wide(pdx.cls.BaseClassifier):
    def build_net(self):
        layers = [
            part
            for shape in ((3, 32, 3, 2), (32, 64, 3, 2), (64, 32, 1))
            for part in (nn.Conv2D(*shape), nn.BatchNorm2D(shape[1]), nn.ReLU())
        ]
        return nn.Sequential(*layers, *head(32, self.num_classes))


def lively(name, request):
    kind = model_classes()[name].model_type
    if kind == "detector":
        return det_support.lively(name, request.getfixturevalue("scenes"))
    if kind == "segmenter":
        changes = {"width": 16} if name == "UNet" else {}
        return seg_support.lively(
            seg_support.small(name, **changes), request.getfixturevalue("label_maps")
        )
    model = pdx.cls.AlexNet(3, [96, 96]) if name == "AlexNet" else model_classes()[name](3)
    model.net_initialize(seed=1)
    model.test_transforms = pdx.cls.transforms.ComposedClsTransforms("test", 96)
    model.net.eval()
    det_support.roughen(model.net)
    det_support.calibrate(model.net, lambda: model.net(paddle.randn([4, 3, 96, 96])))
    return model


@pytest.mark.parametrize(
    "name", [*QUICK, *(pytest.param(n, marks=pytest.mark.slow) for n in OTHERS)]
)
def test_equals_a_masked_reference_reloads_and_exports(name, request):
    model, rng = lively(name, request), np.random.default_rng(0)
    channels = Channels.of(model, (96, 96))
    removed = np.concatenate(
        [rng.permutation(ids)[: len(ids) // 4] for ids in channels.groups.values()]
    )
    images, pipeline = rng.normal(size=(1, 3, 96, 96)).astype(np.float32), model.pipeline()
    whole = pipeline.runner(images)
    with channels.masked(model.net, removed):
        expected = pipeline.runner(images)
    assert graph_for(pipeline.decoder).output_mismatch(whole, expected)
    cut(model, channels, removed)
    print(f"{name}: {model.card.pruning}")
    before, after = model.card.pruning["flops"]
    assert after < 0.97 * before and model.status == "Prune"
    model.save_model("pruned")
    np.save("images.npy", images)
    if name == "UNet":  # One new process shows that the folder holds all that is needed.
        run_script(RELOAD)
    else:
        exec(RELOAD)
    for kind in ("pruned", "onnx"):
        assert (
            graph_for(pipeline.decoder).output_mismatch(
                expected, list(np.load(f"{kind}.npz").values())
            )
            is None
        )


def test_predicted_work_is_the_real_work(shapes):
    model = fit(Wide, shapes, 1)
    channels = model.channels()
    cut(model, channels, np.concatenate([ids[:8] for ids in channels.groups.values()]))
    assert sum(model.channels().work.values()) == model.card.pruning["flops"][1]


def test_the_channels_that_matter_stay(shapes):
    model = fit(Wide, shapes, 1)
    model.net[3].weight.set_value(
        model.net[3].weight.numpy() * (np.arange(32) % 4 == 0)[:, None, None].astype("f4")
    )
    channels = model.channels()
    batches = iter(list(model.build_train_data_loader(shape_set(shapes, "train"), 8)) * 9)
    first = channels.groups["0.weight"]
    removed = ranking.choose(model, channels, 0.5, batches)
    assert np.isin(first, removed).any() and not np.isin(first[::4], removed).any()


class Counting(nn.Layer):
    """Its forward takes a count from where pruning can't change it."""

    def __init__(self):
        super().__init__()
        self.first, self.last = nn.Conv2D(3, 32, 3), nn.Sequential(*head(32, 3))

    def forward(self, x):
        x = self.first(x)
        return self.last(x / x.shape[1])


class Counts(pdx.cls.BaseClassifier):
    def build_net(self):
        return Counting()


def test_a_wrong_cut_is_noticed_and_undone():
    model = Counts(3)
    channels, before = model.channels(), weights(model)
    with pytest.raises(ModelError, match="left as it was"):
        cut(model, channels, channels.groups["first.weight"][:16])
    np.testing.assert_equal(weights(model), before)
    assert model.status == "Normal"


def test_little_to_prune_is_said_at_once(shapes, capsys):
    fit(Smooth, shapes, 1)
    assert main(["prune", "output/best_model", "no such data"]) == 2
    assert "can't be pruned below 100%" in capsys.readouterr().err


def test_the_short_route_and_all_that_its_folder_does(shapes, capsys):
    pdx.train(shapes, Wide, epochs=3, image_size=32, pretrain_weights=None)
    capsys.readouterr()
    assert main(["prune", "output/best_model", str(shapes), "--flops", "0.6", "--json"]) == 0
    report, model = json.loads(capsys.readouterr().out), pdx.load_model("pruned/best_model")
    assert 0.4 < report["flops"][1] / report["flops"][0] <= 0.6 and len(report["acc1"]) == 2
    assert all(len(array) % 8 == 0 for name, array in weights(model).items() if name[0] in "036")
    assert "loss_teacher" in Path("pruned/metrics.csv").read_text("utf-8")

    assert pdx.train(shapes, Wide, epochs=4, resume=True, save_dir="pruned").status == "Prune"
    again = pdx.prune("pruned/epoch_4", shapes, 0.7, save_dir="again", epochs=1)
    assert again.card.pruning["flops"][0] == report["flops"][0]
    assert again.card.pruning["flops"][1] <= 0.7 * report["flops"][1]
    again.export_quant_model(shape_set(shapes, "train"), "int8", max_drop=100)
    assert pdx.load_model("int8").card.pruning == again.card.pruning
    other = Wide(5)
    other.net_initialize("again/best_model")
    assert (weights(other)["3.weight"] == weights(again)["3.weight"]).all()


def test_a_teacher_draws_the_student_to_it(shapes):
    teacher, recorder = fit(Wide, shapes, 4, save_dir="teacher"), Recorder()
    # It favours one class, so that following it is not the same as learning the labels.
    teacher.net[-1].bias.set_value(np.array([3, 0, 0], np.float32))
    before, by_id = weights(teacher), operator.itemgetter("category_id")
    student = fit(Smooth, shapes, 4, teacher=teacher, callbacks=[recorder], save_dir="taught")
    alone = fit(Smooth, shapes, 4, save_dir="alone")
    images = [path for path, _ in shape_set(shapes, "val").file_list]

    def scores(model):
        ranked = model.batch_predict(images, topk=3)
        return np.array([[r["score"] for r in sorted(row, key=by_id)] for row in ranked])

    taught, untaught = (np.abs(scores(m) - scores(teacher)).mean() for m in (student, alone))
    assert taught < untaught / 2, (taught, untaught)
    assert min(recorder.column("loss_teacher")) > 0
    np.testing.assert_equal(weights(teacher), before)
    with pytest.raises(UsageError, match="same task and labels"):
        fit(Tiny, shapes, teacher=Tiny(4))


def test_a_two_stage_detector_fine_tunes(instances, shallow_backbone):
    """The tasks' contract prunes the other kinds of network."""
    det_support.fit_detector(det_support.small("MaskRCNN"), instances)
    options = {"epochs": 1, "use_vdl": False, "save_optimizer": False}
    model = pdx.prune("output/best_model", instances, 0.9, **options)
    assert model.status == "Prune"
    assert model.card.transforms == pdx.load_model("output/best_model").card.transforms


def test_paddlexs_route(shapes, monkeypatch):
    model, val = fit(Wide, shapes, 6), shape_set(shapes, "val")
    before, calls, real = weights(model), [], sensitivity.run_evaluation

    def interrupted(*arguments):
        calls.append(1)
        if len(calls) == 5:
            raise KeyboardInterrupt
        return real(*arguments)

    whole = pdx.slim.cal_params_sensitivities(model, "whole.data", val)
    monkeypatch.setattr(sensitivity, "run_evaluation", interrupted)
    with pytest.raises(KeyboardInterrupt):
        pdx.slim.prune.analysis(model, val)
    np.testing.assert_equal(weights(model), before)
    assert 0 < sum(map(len, pickle.loads(Path("model.sensi.data").read_bytes()).values())) < 27
    assert pdx.slim.prune.analysis(model, val) == whole and len(calls) < 15
    assert {name: len(curve) for name, curve in whole.items()} == {
        f"{n}.weight": 9 for n in (0, 3, 6)
    }
    with pytest.raises(ModelError, match="other weights"):
        pdx.slim.prune.analysis(Wide(3), val)

    pdx.slim.visualize(model, "model.sensi.data")
    sizes, limits = pickle.loads(Path("sensitivities_xy.pkl").read_bytes())
    assert sizes == sorted(sizes) and sizes[-1] > 0.5 and len(limits) == 100

    curves = {"0.weight": {0.2: 0.01, 0.5: 0.02, 0.8: 0.5}, "3.weight": {0.5: 0.2, 0.8: 0.0}}
    Path("chosen.data").write_bytes(pickle.dumps(curves))
    settings = {"sensitivities_file": "chosen.data", "pretrain_weights": "output/best_model"}
    pruned = fit(Wide, shapes, save_dir="a", **settings)
    assert weights(pruned)["3.weight"].shape == (64, 16, 3, 3)
    fit(Wide, shapes, save_dir="b", callbacks=[StopAt(2)], **settings)
    assert (
        distance(pruned, fit(Wide, shapes, save_dir="b", resume_checkpoint="latest", **settings))
        == 0
    )


@pytest.mark.ranks
def test_paddlexs_route_on_two_ranks(shapes):
    on_ranks = fit(Wide, shapes, 1, save_dir="c", sensitivities_file="DEFAULT", devices=2)
    assert weights(on_ranks)["3.weight"].shape == (48, 24, 3, 3)
