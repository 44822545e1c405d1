import threading
from pathlib import Path

import numpy as np
import onnx
import psutil
import pytest
from support import Smooth, Tiny, drop_checksums, fit, head, nn, paddle, run_script, shape_set

import paddlekit as pdx
from paddlekit.cls import transforms as T
from paddlekit.errors import ExportError, ModelError, UsageError
from paddlekit.inference import saved_programs

PHOTO = np.random.default_rng(0).integers(0, 256, (333, 517, 3), np.uint8)


@pytest.fixture(scope="module")
def exported(shapes, tmp_path_factory):
    folder, val = tmp_path_factory.mktemp("exports"), shape_set(shapes, "val")
    train, normalize = shape_set(shapes, "train"), T.Normalize([0.2] * 3, [0.7] * 3)
    train.transforms = T.Compose([T.RandomCrop(24, 0.5), normalize])
    val.transforms = T.Compose([T.ResizeByShort(37, 50), normalize])
    model = fit(Tiny, shapes, train_set=train, eval_dataset=val, save_dir=folder)
    model.export_inference_model(folder / "paddle")
    model.export_onnx_model(folder / "onnx")
    return model, folder


def assert_same(found, expected):
    assert len(found) == len(expected)
    for ours, theirs in zip(found, expected, strict=True):
        assert ours == pytest.approx(theirs, abs=1e-5)


@pytest.mark.parametrize("kind", ["epoch_2", "paddle", "onnx"])
def test_every_kind_of_folder_gives_the_same_result(kind, exported, shapes):
    model, folder = exported
    expected, loaded = model.predict(PHOTO, topk=3), pdx.load_model(folder / kind)
    predictor = pdx.deploy.Predictor(folder / kind)
    assert predictor.predict(PHOTO, 3, T.Compose([T.Normalize()])) != expected
    assert_same(predictor.predict(PHOTO, 3), expected)
    assert_same(loaded.predict(PHOTO, topk=3), expected)
    assert loaded.evaluate(shape_set(shapes, "val"), 4) == model.evaluate(shape_set(shapes, "val"))


@pytest.mark.parametrize("kind", ["epoch_2", "paddle", "onnx"])
def test_500_threads(kind, exported):
    predictor = pdx.deploy.Predictor(exported[1] / kind, use_gpu=False)
    small, results = PHOTO[:40, :40], []

    def run(count):
        for _ in range(count // 5):
            threads = [
                threading.Thread(target=lambda: results.append(predictor.predict(small)))
                for _ in range(5)
            ]
            for action in (threading.Thread.start, threading.Thread.join):
                for thread in threads:
                    action(thread)
        return psutil.Process().memory_info().rss

    warm = run(50)
    assert run(500) - warm < 20e6
    assert results == [predictor.predict(small)] * 550


def test_no_gpu_is_one_notice(exported, capsys):
    for _ in range(2):
        pdx.deploy.Predictor(exported[1] / "onnx", use_gpu=True)
    assert capsys.readouterr().err.count("No GPU") == 1


def test_onnx_predicts_without_paddle_and_training_says_what_to_install(exported, shapes):
    code = """
import sys
sys.modules["paddle"] = None
import paddlekit as pdx
print(pdx.deploy.Predictor(sys.argv[1]).predict(sys.argv[2])[0]["score"])
try:
    pdx.train("photos")
except ImportError as error:
    print(error)
"""
    image = shapes / "cross/val_000.png"
    score, advice = run_script(code, exported[1] / "onnx", image).splitlines()
    assert float(score) == pytest.approx(exported[0].predict(image)[0]["score"], abs=1e-5)
    assert "[cpu]" in advice


@pytest.mark.parametrize(("command", "said"), [("predict", "val_000.png"), ("evaluate", "acc1")])
def test_the_commands_take_an_onnx_export_without_paddle(command, said, exported, shapes):
    code = "import sys; sys.modules['paddle'] = None; from paddlekit.cli import main; main()"
    data = shapes / "cross" if command == "predict" else shapes
    assert said in run_script(code, command, exported[1] / "onnx", data)


def test_converter_takes_a_paddle_export(exported):
    pdx.converter.export_onnx_model(pdx.load_model(exported[1] / "paddle"), "one.onnx")
    assert onnx.load("one.onnx").opset_import[0].version == 17


def test_a_model_trains_on_after_an_export(shapes):
    plain, model = fit(Smooth, shapes, 1), fit(Smooth, shapes, 1)
    model.export_inference_model("paddle")
    assert fit(model, shapes, 1).predict(PHOTO) == fit(plain, shapes, 1).predict(PHOTO)


class Doubling(nn.Layer):
    def forward(self, x):
        return nn.functional.interpolate(x, scale_factor=2, mode="bilinear")


class Awkward(pdx.cls.BaseClassifier):
    """The layers that Paddle 3.3 and paddle2onnx get wrong when left alone."""

    def build_net(self):
        layers = [nn.Conv2D(3, 8, 3, 4), nn.LeakyReLU(0.2), nn.GroupNorm(2, 8, 0.1), Doubling()]
        return nn.Sequential(*layers, nn.ReLU(), *head(8, self.num_classes))


def test_awkward_layers_export_correctly():
    model, chain = Awkward(3), T.Compose([T.Normalize()])
    model.export_inference_model("paddle")
    model.export_onnx_model("onnx", "named")
    assert Path("onnx/named.onnx").is_file()
    for kind in ("paddle", "onnx"):
        assert_same(pdx.load_model(kind).predict(PHOTO, chain, 3), model.predict(PHOTO, chain, 3))


@pytest.mark.skipif(paddle.__version__ < "3.3", reason="Paddle 3.2 has no double attributes")
def test_a_converter_that_writes_wrong_numbers_leaves_nothing(monkeypatch):
    operators = saved_programs.DOUBLE_ATTRIBUTE_OPERATORS - {"leaky_relu"}
    monkeypatch.setattr(saved_programs, "DOUBLE_ATTRIBUTE_OPERATORS", operators)
    with pytest.raises(ExportError, match="off by"):
        Awkward(3).export_onnx_model("new/onnx")
    assert not list(Path().iterdir())


@pytest.mark.skipif(paddle.__version__ < "3.3", reason="Paddle 3.2 has no double attributes")
def test_a_paddle_export_opens_in_the_older_paddle_that_windows_gets(monkeypatch):
    model, chain = Awkward(3), T.Compose([T.ResizeByShort(32), T.Normalize()])
    model.export_inference_model("paddle")
    program = Path("paddle/model.json")
    written = program.read_bytes()
    with saved_programs.fitted(program, "3.1.1") as older:
        assert b"a_f64" in written and b'"version": 2' in older.read_bytes()
        assert older.read_bytes().count(b"a_f32") > written.count(b"a_f32")
    monkeypatch.setattr(paddle, "__version__", "3.1.1")  # this Paddle then upgrades the copy again
    assert_same(pdx.load_model("paddle").predict(PHOTO, chain, 3), model.predict(PHOTO, chain, 3))
    assert program.read_bytes() == written
    program.write_bytes(written.replace(b'"version":4', b'"version":9'))
    drop_checksums("paddle")
    with pytest.raises(ModelError, match="later Paddle"):
        pdx.load_model("paddle")


def test_a_converter_that_fails_leaves_nothing():
    class Unconvertible(Smooth):
        def build_net(self):
            return nn.Sequential(nn.Conv2D(3, 4, 1), nn.ChannelShuffle(2), *head(4, 3))

    with pytest.raises(ExportError, match="paddle2onnx"):
        Unconvertible(3).export_onnx_model("onnx")
    assert not list(Path().iterdir())


def test_a_published_network_exports_to_paddle(shapes):
    """The zoo's tests export each family to ONNX."""
    model = fit(pdx.cls.MobileNetV3_small, shapes, 1, learning_rate=1e-3, save_optimizer=False)
    model.export_inference_model("paddle")
    assert_same(pdx.load_model("paddle").predict(PHOTO), model.predict(PHOTO))


def test_fixed_input_shape(shapes):
    fit(Tiny, shapes, 1, eval_dataset=shape_set(shapes, "val", T.CenterCrop(20)))
    with pytest.raises(UsageError, match="Make them agree"):
        pdx.load_model("output/epoch_1", [64, 64]).export_inference_model("fixed")
    pdx.load_model("output/epoch_1", [20, 20]).export_inference_model("fixed")
    with pytest.raises(UsageError, match=r"takes \(20, 20, 3\)"):
        pdx.load_model("fixed").predict(PHOTO, T.Compose([T.Normalize()]))


@pytest.mark.parametrize(("kind", "file"), [("onnx", "model.onnx"), ("paddle", "model.json")])
def test_a_damaged_export_is_named(kind, file, exported):
    Path("copy").mkdir()
    for path in (exported[1] / kind).iterdir():
        Path("copy", path.name).write_bytes(path.read_bytes()[: 99 if path.name == file else None])
    with pytest.raises(ModelError, match="checksum"):
        pdx.load_model("copy")
    drop_checksums("copy")
    with pytest.raises(ModelError, match="can't be loaded"):
        pdx.load_model("copy")


def test_a_very_sure_classifier_exports(shapes):
    model = fit(Tiny, shapes, 1)
    model.net[7].bias.set_value(np.array([100, 0, -100], np.float32))
    model.export_onnx_model("onnx")
    assert pdx.load_model("onnx").predict(shapes / "cross/val_000.png")[0]["score"] == 1
