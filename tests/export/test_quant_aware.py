"""A quantization-aware model computes what its int8 file does, and is a checkpoint like another."""

import collections
import json
import shutil
from pathlib import Path

import det_support
import numpy as np
import onnx
import onnxruntime
import pytest
import seg_support
from support import StopAt, Tiny, distance, fit, head, nn, paddle, shape_set, weights

import paddlekit as pdx
from paddlekit.cli import main
from paddlekit.errors import ModelError, UsageError
from paddlekit.export import int8
from paddlekit.inference.probes import probe_batch
from paddlekit.nn.layers import ConvNorm, InvertedResidual, Linear, Series
from paddlekit.nn.quantization import network
from paddlekit.nn.transformer import TransformerBlock
from paddlekit.workflows import quant_aware

ADAM = {"optimizer": "adam", "learning_rate": 5e-3}


class Mobile(pdx.cls.BaseClassifier):
    """It has a pool, a hard swish, a gate and a shortcut between its convolutions."""

    def build_net(self):
        relu, hardswish = nn.functional.relu, nn.functional.hardswish
        first, last = ConvNorm(3, 16, 3, activation=relu), ConvNorm(16, 32, 3, activation=relu)
        block = InvertedResidual(16, 32, 16, 3, 1, hardswish, squeeze=True)
        return Series(first, nn.MaxPool2D(2), block, last, *head(32, self.num_classes))


@pytest.fixture(scope="module")
def floating(shapes, tmp_path_factory):
    folder = tmp_path_factory.mktemp("mobile")
    fit(Mobile, shapes, 12, save_dir=folder, save_interval_epochs=12, **ADAM)
    return folder / "best_model"


def operators(folder):
    """What ONNX Runtime really runs."""
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = "optimised.onnx", 3
    onnxruntime.InferenceSession(str(Path(folder, "model.onnx")), options)
    return collections.Counter(node.op_type for node in onnx.load("optimised.onnx").graph.node)


def stored_grids(folder):
    graph = onnx.load(Path(folder, "model.onnx")).graph
    values = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    nodes = [node for node in graph.node if node.op_type == "QuantizeLinear"]
    return {(values[node.input[1]].item(), values[node.input[2]].item()) for node in nodes}


def learned_grids(model):
    grids = [rounding.grid(layer) for layer, rounding in network.ranged(model.net)]
    return {(float(np.float32(scale)), zero_point) for scale, zero_point in grids}


def test_the_file_has_the_learned_ranges_and_the_checkpoints_outputs(floating, shapes):
    fit(pdx.load_model(floating), shapes, 3, quant_aware=True)
    model, val = pdx.load_model("output/best_model"), shape_set(shapes, "val")
    assert (
        model.card.is_quant_aware and model.evaluate(val)["acc1"] == model.card.eval_metrics["acc1"]
    )
    assert main(["export", "output/best_model", "--format", "int8", "--save-dir", "int8"]) == 0
    exported, images = pdx.load_model("int8"), probe_batch(16, (24, 24), 3)
    assert exported.status == "Quant" and stored_grids("int8") == learned_grids(model)
    run = operators("int8")
    assert (run["QLinearConv"], run["QLinearAdd"], run["Conv"], run["Clip"]) == (7, 1, 0, 0)
    expected, found = (own.pipeline().runner(images)[0] for own in (model, exported))
    network.to_float_form(model.net)
    unrounded = model.pipeline().runner(images)[0]
    assert np.abs(found - expected).mean() < 0.5 * np.abs(unrounded - expected).mean()


def test_ranges_move_and_a_resumed_run_ends_like_an_unbroken_one(floating, shapes):
    def run(folder, **settings):
        return fit(pdx.load_model(floating), shapes, 4, save_dir=folder, **settings)

    usual = {"quant_aware": True, "use_ema": True, **ADAM}
    whole, stopped = run("whole", **usual), run("parts", callbacks=[StopAt(5)], **usual)
    assert learned_grids(stopped) != learned_grids(whole)
    resumed = fit(Mobile, shapes, 4, save_dir="parts", resume_checkpoint="latest")
    assert distance(resumed, whole) == 0


def test_new_layers_get_their_statistics_before_their_ranges(shapes):
    model = Mobile(3)
    model.net[0].conv.weight.set_value(model.net[0].conv.weight * 1e3)
    fit(model, shapes, 1, quant_aware=True, learning_rate=1e-9, eval_dataset=None)
    assert 1 < weights(model)["0.int8_output"][1] < 20


def test_what_can_and_cannot_follow(floating, shapes):
    pruned = fit(
        pdx.load_model(floating), shapes, 1, sensitivities_file="DEFAULT", quant_aware=True
    )
    again = pdx.load_model("output/best_model")
    assert again.status == "Prune" and again.card.is_quant_aware and distance(again, pruned) == 0
    assert learned_grids(fit(again, shapes, 1, save_dir="longer")) != learned_grids(pruned)
    in_float = fit(Mobile, shapes, 1, pretrain_weights="output/best_model", save_dir="float")
    assert not in_float.card.is_quant_aware and not any("int8" in n for n in weights(in_float))
    with pytest.raises(UsageError, match="Prune its float original"):
        again.channels()
    with pytest.raises(ModelError, match="is in float"):
        again.net_initialize(floating)
    with pytest.raises(UsageError, match="That run was in float"):
        fit(Mobile, shapes, 2, save_dir="float", resume_checkpoint="latest", quant_aware=True)
    with pytest.raises(UsageError, match="needs images to calibrate on"):
        in_float.export_quant_model(None, "int8")


@pytest.fixture
def hopeless_calibration(monkeypatch):
    monkeypatch.setattr(int8._Search, "calibrated", lambda *_: int8._Trial(None, 1, None, {}, 99))
    monkeypatch.setattr(quant_aware, "_STEPS", 6)


def export(model, data, *options):
    command = ["export", str(model), "--format", "int8", "--data", str(data), "--save-dir", "int8"]
    return main([*command, "--json", *options])


@pytest.mark.usefixtures("hopeless_calibration")
def test_the_export_trains_on_the_train_split_alone(floating, shapes, capsys, monkeypatch):
    seen, collate = set(), Mobile.collate
    monkeypatch.setattr(
        Mobile,
        "collate",
        lambda m, s, *a, **k: seen.update(x.name for x in s) or collate(m, s, *a, **k),
    )
    before = weights(floating)
    assert export(floating, shapes, "--max-drop", "14") == 0
    said, val = capsys.readouterr(), shape_set(shapes, "val")
    assert seen == {entry[0] for entry in shape_set(shapes, "train").file_list}
    assert (
        "fine-tuned with int8's rounding: 2 epochs on the train split, which may take" in said.err
    )
    report, models = json.loads(said.out), map(pdx.load_model, (floating, "int8"))
    assert report["metrics"]["acc1"] == [model.evaluate(val)["acc1"] for model in models]
    assert report["scheme"].startswith("quantization-aware") and report["drop"] <= 14
    assert all(np.array_equal(array, before[name]) for name, array in weights(floating).items())


@pytest.mark.slow
@pytest.mark.usefixtures("hopeless_calibration")
def test_it_says_what_training_lacks_and_keeps_the_budget(floating, shapes, capsys, monkeypatch):
    pdx.load_model(floating).export_onnx_model("onnx")
    assert export("onnx", shapes) and "Give its checkpoint" in capsys.readouterr().err
    for name, label in shape_set(shapes, "val").file_list:
        (folder := Path("unsplit", Path(name).parent.name)).mkdir(parents=True, exist_ok=True)
        shutil.copy(name, folder / f"{label}-{Path(name).name}")
    assert export(floating, "unsplit") and "a train and a val split" in capsys.readouterr().err
    monkeypatch.setattr(quant_aware, "_LR_SCALE", 3000)  # which ruins the model
    assert export(floating, shapes) and "after quantization-aware" in capsys.readouterr().err
    assert not Path("int8").exists()


@pytest.mark.slow
def test_a_float_export_keeps_the_ranges_for_int8(floating, shapes):
    model = fit(pdx.load_model(floating), shapes, 1, quant_aware=True)
    model.export_inference_model("paddle")
    report = pdx.load_model("paddle").export_quant_model(
        shape_set(shapes, "train"), "int8", max_drop=10
    )
    assert stored_grids("int8") == learned_grids(model) and report["int8_share"] > 0.9


@pytest.mark.slow
def test_two_ranks(shapes):
    model = fit(Tiny, shapes, 1, quant_aware=True, devices=2)
    assert learned_grids(model) and distance(model, "output/epoch_1") == 0


def test_mixed_precision(floating, shapes, bfloat16_cpu):
    models = [
        fit(pdx.load_model(floating), shapes, 1, quant_aware=True, amp=amp) for amp in (False, True)
    ]
    assert 0 < distance(*models) < 0.3


class Attending(nn.Layer):
    def __init__(self):
        super().__init__()
        self.patches, self.block = nn.Conv2D(3, 32, 4, 4), TransformerBlock(32, 2, 1e-6)
        self.head = Linear(32, 3)

    def forward(self, image):
        return self.head(self.block(self.patches(image).flatten(2).transpose([0, 2, 1])).mean(1))


class Transformer(pdx.cls.BaseClassifier):
    def build_net(self):
        return Attending()


@pytest.mark.slow
def test_a_transformer_learns_with_each_inputs_own_range(shapes):
    paddle.seed(1)
    model = fit(Transformer, shapes, 3, quant_aware=True, **ADAM)
    assert "each input's own" in model.export_quant_model(None, "int8")["scheme"]
    image = probe_batch(1, (24, 24), 3)
    expected, found = (own.pipeline().runner(image)[0] for own in (model, pdx.load_model("int8")))
    np.testing.assert_allclose(found, expected, atol=2e-3)
    assert (
        sum(
            count
            for kind, count in operators("int8").items()
            if "MatMulInteger" in kind or "DynamicQuantizeMatMul" in kind
        )
        == 6
    )


def trained_small(name, instances, label_maps):
    settings = {"quant_aware": True, "learning_rate": 1e-5, "train_batch_size": 8}
    if name in det_support.SMALL:
        return det_support.fit_detector(det_support.lively(name, instances), instances, **settings)
    model = seg_support.lively(seg_support.small(name), label_maps)
    return seg_support.fit_segmenter(model, label_maps, **settings)


@pytest.mark.parametrize("name", ["PPYOLOE", "UNet"])  # The first has branches to merge.
@pytest.mark.usefixtures("shallow_backbone")
def test_other_tasks_train_and_load(name, instances, label_maps):
    model, image = trained_small(name, instances, label_maps), probe_batch(1, (64, 64), 3)
    loaded = pdx.load_model("output/epoch_1")
    assert len(learned_grids(loaded)) > 10
    for found, expected in zip(*(m.pipeline().runner(image) for m in (loaded, model)), strict=True):
        np.testing.assert_array_equal(found, expected)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", [*det_support.SMALL, *sorted(seg_support.SMALL.keys() - {"DINOv2Seg"})]
)
def test_every_small_network_exports_its_ranges(name, instances, label_maps):
    model = trained_small(name, instances, label_maps)
    assert model.export_quant_model(None, "int8")["int8_share"] > 0.5
    run = operators("int8")
    assert stored_grids("int8") <= learned_grids(model)
    assert run["QLinearConv"] + run["DynamicQuantizeMatMul"] > 5  # the second is a transformer's


@pytest.mark.slow
@pytest.mark.parametrize("data", ["shapes", "label_maps"])
@pytest.mark.usefixtures("hopeless_calibration", "narrow_dinov2")
def test_the_default_models_head_learns_on_rounded_features(data, request, capsys):
    pdx.train(folder := request.getfixturevalue(data), epochs=1, image_size=64, use_vdl=False)
    assert export("output/best_model", folder, "--max-drop", "50") == 0
    assert pdx.load_model("int8").card.quantization["scheme"].startswith("quantization-aware")
