"""int8 is really int8, is measured on other images than its calibration, and keeps its budget."""

import json
from pathlib import Path

import det_support
import numpy as np
import onnx
import pytest
import seg_support
from support import fit, head, nn, shape_set

import paddlekit as pdx
from paddlekit.cli import main
from paddlekit.errors import ExportError, UsageError
from paddlekit.export import int8


class Plain(pdx.cls.BaseClassifier):
    def build_net(self):
        shapes = (3, 16, 3, 2), (16, 32, 3), (32, 96, 3), (96, 96, 3)
        layers = [part for s in shapes for part in (nn.Conv2D(*s), nn.BatchNorm2D(s[1]), nn.ReLU())]
        return nn.Sequential(*layers, *head(96, self.num_classes))


@pytest.fixture(scope="module")
def trained(shapes, tmp_path_factory):
    folder = tmp_path_factory.mktemp("plain")
    fit(
        Plain,
        shapes,
        30,
        save_dir=folder,
        optimizer="adam",
        learning_rate=3e-3,
        save_interval_epochs=30,
    )
    return folder / "best_model"


def producers(folder):
    graph = onnx.load(Path(folder, "model.onnx")).graph
    return graph, {name: node for node in graph.node for name in node.output}


def test_the_report_is_true(trained, shapes, capsys):
    arguments = ["--format", "int8", "--data", str(shapes), "--max-drop", "7", "--json"]
    assert main(["export", str(trained), "--save-dir", "int8", *arguments]) == 0
    report, model = json.loads(capsys.readouterr().out), pdx.load_model("int8")
    val = shape_set(shapes, "val")
    assert report["metrics"]["acc1"] == [
        m.evaluate(val)["acc1"] for m in (pdx.load_model(trained), model)
    ]
    assert model.status == "Quant" and model.card.quantization.items() <= report.items()
    written = Path("int8/model.onnx").stat().st_size  # which holds the report too
    assert report["bytes"][1] <= written < min(report["bytes"][1] + 1000, report["bytes"][0] / 3)
    assert (report["calibration_images"], report["evaluation_images"]) == (24, 15)
    assert min(report["latency_ms"]) > 0
    stored = [t for t in producers("int8")[0].initializer if len(t.dims) == 4]
    assert len(stored) == 4 and all(t.data_type in (t.INT8, t.UINT8) for t in stored)
    with pytest.raises(UsageError, match="int8 already"):
        model.export_quant_model(val, "twice")


def test_calibration_and_measuring_share_no_image(shapes):
    dataset = shape_set(shapes, "train")
    for other in (None, dataset):
        chosen, rest = int8._apart(dataset, 20, other)
        used = {dataset.file_list[index][0] for index in chosen}
        assert len(used) == len(rest) == 12 and not used & {entry[0] for entry in rest.file_list}


def with_outlier(model, layer):
    """The same function, with one channel so large that rounding leaves nothing of the others."""
    norm, reader, scale = model.net[3 * layer + 1], model.net[3 * layer + 3], 1e4
    loud = np.where(np.arange(len(norm.bias)) == norm.bias.numpy().argmax(), scale, 1).astype("f4")
    for tensor in (norm.weight, norm.bias):
        tensor.set_value(tensor.numpy() * loud)
    reader.weight.set_value(reader.weight.numpy() / loud[:, None, None])
    return model


def test_sensitive_layers_return_to_float_or_the_export_fails(trained, shapes):
    train, val = shape_set(shapes, "train"), shape_set(shapes, "val")
    model = with_outlier(pdx.load_model(trained), 0)
    report = pdx.slim.export_quant_model(model, train, 4, 5, "int8", eval_dataset=val, max_drop=7)
    assert report["metrics"]["acc1"][0] > 0.6 and report["drop"] <= 7
    assert 0.5 < report["int8_share"] < 0.97
    with pytest.raises(ExportError, match=r"costs at least.*nothing was written"):
        with_outlier(model, 2).export_quant_model(train, "other", eval_dataset=val, max_drop=7)
    assert not Path("other").exists()


def test_a_loss_that_cannot_be_measured_is_refused(trained, shapes, monkeypatch):
    monkeypatch.setattr(int8._Search, "_scores", lambda *_: ({"acc1": 0.0}, {}))
    with pytest.raises(ExportError, match="scores 0 on these images"):
        pdx.load_model(trained).export_quant_model(shape_set(shapes, "val"), "int8")
    assert not Path("int8").exists()


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[] if name in ("YOLOv3", "UNet") else pytest.mark.slow)
        for name in (*det_support.SMALL, *seg_support.SMALL)
    ],
)
@pytest.mark.usefixtures("shallow_backbone")
def test_decoding_stays_in_float(name, instances, label_maps):
    if name in det_support.SMALL:
        # SOLOv2's random scores end near its usual threshold, where rounding decides.
        changes = {"nms_score_threshold": 0.01} if name == "SOLOv2" else {}
        model = det_support.lively(name, instances, **changes)
        dataset = det_support.scene_set(instances, "train")
    else:
        model = seg_support.lively(seg_support.small(name), label_maps)
        dataset = seg_support.map_set(label_maps, "train")
    model.export_quant_model(dataset, "int8", max_drop=100)
    graph, made_by = producers("int8")
    rounded = [
        made_by[n.input[0]].op_type
        for n in graph.node
        if n.op_type in ("QuantizeLinear", "DynamicQuantizeLinear") and n.input[0] in made_by
    ]
    assert len(rounded) > 5 and not {"Softmax", "Exp", "Sub", "Div"} & set(rounded)
    assert all(made_by[output.name].op_type != "DequantizeLinear" for output in graph.output)
    image = dataset.file_list[0][0]
    assert model.predict(image)
    assert pdx.deploy.Predictor("int8").predict(image)
