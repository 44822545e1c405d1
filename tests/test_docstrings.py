"""Every public function explains its arguments and has an example, and the examples run."""

import doctest
import importlib
import inspect
import re
import runpy
import shutil

import pytest
from server_support import serving
from support import TESTS, head, nn

import paddlekit as pdx
from paddlekit.io.imaging.images import find_images, read_image, write_image
from paddlekit.paddlex.methods import ThresholdMethods

_PREDICTING = "predict batch_predict evaluate"
METHODS = {
    pdx.cls.BaseClassifier: f"{_PREDICTING} __call__ train save_model export_inference_model "
    "export_onnx_model export_quant_model",
    pdx.det.BaseDetector: f"{_PREDICTING} overlap_tile_predict",
    pdx.seg.BaseSegmenter: f"{_PREDICTING} overlap_tile_predict",
    ThresholdMethods: _PREDICTING,
    pdx.deploy.Predictor: "predict batch_predict overlap_tile_predict",
    pdx.Result: "counts crops plot save to_json to_rows to_supervision",
}
# Each of these exports a model or draws many plots, and has quick tests of its own.
SLOW = ("export_quant_model", "export_onnx_model", "Predictor.overlap", "coco_error_analysis")


class Prunable(pdx.cls.BaseClassifier):
    def build_net(self):
        layers = nn.Conv2D(3, 32, 3, 4), nn.ReLU(), nn.Conv2D(32, 32, 3), nn.ReLU()
        return nn.Sequential(*layers, *head(32, self.num_classes))


def public_functions():
    found = {}
    for suffix in runpy.run_path(str(TESTS.parent / "docs/write_reference.py"))["MODULES"]:
        module = importlib.import_module(f"paddlekit{suffix}")
        for name in getattr(module, "__all__", vars(module)):
            value = getattr(module, name)
            is_listed = hasattr(module, "__all__") or inspect.getmodule(value) is module
            if inspect.isfunction(value) and is_listed and not name.startswith("_"):
                found.setdefault(value, f"pdx{suffix}.{name}")
    for kind, names in METHODS.items():
        found.update({getattr(kind, name): f"{kind.__name__}.{name}" for name in names.split()})
    return {name: function for function, name in found.items()}


FUNCTIONS = public_functions()


@pytest.mark.parametrize("name", FUNCTIONS)
def test_the_docstring_has_each_argument_and_an_example(name):
    function = FUNCTIONS[name]
    wanted = set(inspect.signature(function).parameters) - {"self"}
    wanted -= set(getattr(function, "defaults", ())) - {"num_epochs"}  # the training options
    assert set(re.findall(r"^    \**(\w+): ", inspect.getdoc(function), re.M)) == wanted
    assert ">>> " in function.__doc__


@pytest.fixture(scope="module")
def readers_folder(tmp_path_factory, shapes, scenes, label_maps):
    """The files that the examples name."""
    folder = tmp_path_factory.mktemp("examples")
    data = {"my_photos": shapes, "my_boxes": scenes, "my_masks": label_maps}
    for name, source in {**data, "new_photos": shapes / "circle"}.items():
        shutil.copytree(source, folder / name, ignore=shutil.ignore_patterns("*_list.txt"))
    pdx.tools.convert_folder(folder / "my_boxes", folder / "my_coco", "coco")
    (folder / "my_coco/train.json").rename(folder / "my_coco/annotations.json")
    pdx.tools.convert_folder(folder / "my_boxes", folder / "drawn", "labelme")
    for name in ("photo.jpg", "aerial.jpg"):
        write_image(folder / name, read_image(find_images(scenes)[0]))
    shutil.make_archive(folder / "parts", "zip", shapes, "cross")

    def train(run, data, model, **options):
        options.update(epochs=1, image_size=64, pretrain_weights=None, use_vdl=False)
        return pdx.train(folder / data, model, save_dir=folder / run, **options)

    train("output", "my_photos", Prunable(3)).export_onnx_model(folder / "exported")
    train("detector", "my_boxes", "FCOS", backbone="MobileNetV1")
    train("segmenter", "my_masks", pdx.seg.UNet(4, width=4))
    train("tagger", "my_boxes", None, task="multilabel", backbone="MobileNetV1")
    with serving(folder) as server:
        yield folder, server.url


@pytest.mark.parametrize(
    "name",
    [pytest.param(n, marks=[pytest.mark.slow] * any(s in n for s in SLOW)) for n in FUNCTIONS],
)
def test_the_example_runs(name, readers_folder, monkeypatch, request):
    folder, address = readers_folder
    monkeypatch.chdir(folder)
    if name in ("pdx.train", "pdx.audit"):
        request.getfixturevalue("narrow_dinov2")
    text = inspect.getdoc(FUNCTIONS[name]).replace("https://example.com", address)
    example = doctest.DocTestParser().get_doctest(text, {"pdx": pdx}, name, None, 0)
    report = []
    outcome = doctest.DocTestRunner(verbose=False).run(example, out=report.append)
    assert outcome.attempted and not outcome.failed, "".join(report)
