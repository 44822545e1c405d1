"""A changed model file, or an absurd value in model.yml, is refused on every route."""

import hashlib
import re
import shutil
from pathlib import Path

import pytest
from damage_support import STORED, editing_card, stored_copy
from support import Tiny, fit, shape_set

import paddlekit as pdx
from paddlekit.cli import main
from paddlekit.errors import ModelError, PaddlekitError


@pytest.fixture(scope="module")
def originals(shapes, tmp_path_factory):
    root = tmp_path_factory.mktemp("originals")
    model = fit(Tiny, shapes, 1, save_dir=root / "run")
    model.save_model(root / "checkpoint")
    model.export_inference_model(root / "paddle")
    floating = pdx.load_model(stored_copy("cls/onnx", root / "float"))
    floating.export_quant_model(shape_set(shapes, "val"), root / "onnx", batch_num=2, max_drop=100)
    return root


def zero_a_number(path):
    """The file still parses: four bytes change within an array, or JSON gains a space."""
    content = path.read_bytes()
    if path.suffix == ".json":
        changed = content.replace(b":", b": ", 1)
    else:
        floats = re.compile(rb"(?:...[\x30-\x3f\xb0-\xbf]){8}", re.DOTALL)
        start = next(m.start() for m in floats.finditer(content) if m[0][3] > 127) + 8
        changed = content[:start] + bytes(4) + content[start + 4 :]
    assert changed != content
    path.write_bytes(changed)


ROUTES = {
    "load": lambda folder, shapes: pdx.load_model(folder),
    "predictor": lambda folder, shapes: pdx.deploy.Predictor(folder, use_gpu=False),
    "openvino": lambda folder, shapes: pdx.deploy.Predictor(folder, False, backend="openvino"),
    "evaluate": lambda folder, shapes: pdx.evaluate(folder, shapes),
    "resume": lambda folder, shapes: fit(Tiny, shapes, 2, resume_checkpoint=folder),
    "pretrain": lambda folder, shapes: Tiny(3).net_initialize(folder),
    "pretrain file": lambda folder, shapes: Tiny(3).net_initialize(folder / "model.pdparams"),
}
FILES = {
    "checkpoint/model.pdparams": list(ROUTES),
    "checkpoint/model.pdopt": ["resume"],
    "checkpoint/train_state.json": ["resume"],
    "paddle/model.pdiparams": ["load", "predictor", "openvino"],
    "paddle/model.json": ["load", "predictor"],
    "onnx/model.onnx": ["load", "predictor", "openvino", "evaluate"],
}


def damaged(originals, file):
    kind, name = file.split("/")
    folder = Path(shutil.copytree(originals / kind, "model"))
    zero_a_number(folder / name)
    return folder, name


@pytest.mark.parametrize(("file", "route"), [(f, r) for f, routes in FILES.items() for r in routes])
def test_a_changed_file_is_refused(file, route, originals, shapes):
    folder, name = damaged(originals, file)
    with pytest.raises(ModelError, match=rf"{name} is damaged.*checksum"):
        ROUTES[route](folder, shapes)


@pytest.mark.parametrize(
    "command",
    ["predict model DATA", "prune model DATA", "export model --save-dir out", "benchmark model"],
)
def test_commands_refuse_it_too(command, originals, shapes, capsys):
    damaged(originals, "checkpoint/model.pdparams")
    assert main([str(shapes) if word == "DATA" else word for word in command.split()]) == 2
    assert "checksum" in capsys.readouterr().err


def test_the_server_does_not_start(originals, monkeypatch, capsys):
    damaged(originals, "onnx/model.onnx")
    monkeypatch.setattr("uvicorn.Server.run", lambda *_, **__: pytest.fail("It started."))
    assert main(["serve", "model", "--port", "0"]) == 2
    assert "checksum" in capsys.readouterr().err


def test_a_resumed_runs_teacher_is_checked(originals, shapes):
    teacher = pdx.load_model(shutil.copytree(originals / "checkpoint", "teacher"))
    fit(Tiny, shapes, 1, teacher=teacher)
    zero_a_number(Path("teacher/model.pdparams"))
    with pytest.raises(PaddlekitError, match=r"teacher.*checksum"):
        fit(Tiny, shapes, 2, resume_checkpoint="latest")


def test_a_copy_never_vouches_for_a_file_that_changed_after_loading(originals):
    model = pdx.load_model(shutil.copytree(originals / "paddle", "model"))
    model.pipeline("cpu")
    zero_a_number(Path("model/model.pdiparams"))
    with pytest.raises(ModelError, match="checksum"):
        model.export_inference_model("again")
    assert not Path("again").exists()


def test_resuming_elsewhere_does_not_adopt_a_damaged_best_model(originals, shapes):
    shutil.copytree(originals / "run", "run")
    zero_a_number(Path("run/best_model/model.pdparams"))
    with pytest.raises(ModelError, match="checksum"):
        fit(Tiny, shapes, 2, resume_checkpoint="run/epoch_1")


@pytest.mark.parametrize("file", ["checkpoint/model.pdparams", "paddle/model.pdiparams"])
def test_deleting_its_line_lets_an_edited_file_in(file, originals, shapes):
    folder, name = damaged(originals, file)
    with editing_card(folder) as card:
        stored = card["checksums"].pop(name)
    assert stored == hashlib.sha256((originals / file).read_bytes()).hexdigest()
    assert pdx.load_model(folder).predict(shapes / "cross/val_000.png")


def test_the_card_itself_may_be_edited(originals):
    with editing_card(shutil.copytree(originals / "onnx", "model")) as card:
        card["_Attributes"]["labels"] = ["a", "b", "c"]
    assert pdx.load_model("model").labels == ["a", "b", "c"]


@pytest.mark.parametrize("route", ["load", "predictor", "evaluate", "resume", "pretrain"])
def test_each_file_is_hashed_once_and_only_if_it_is_read(route, originals, shapes, monkeypatch):
    from paddlekit.stored import checksums

    hashed, real = [], checksums.checksum
    monkeypatch.setattr(checksums, "checksum", lambda path: hashed.append(path) or real(path))
    ROUTES[route](folder := originals / "checkpoint", shapes)
    others = ["model.pdopt", "train_state.json"] if route == "resume" else []
    assert sorted(p.name for p in hashed if p.parent == folder) == sorted(
        ["model.pdparams", *others]
    )


BILLION = 10**9


@pytest.mark.parametrize("folder", ["det/checkpoint", "det/onnx"])
@pytest.mark.parametrize(
    ("place", "value"),
    [
        ("_init_params.num_classes", BILLION),
        ("_init_params.input_channel", BILLION),
        ("_init_params.fpn_channels", 32 * BILLION),
        ("_init_params.head_convs", BILLION),
        ("_init_params.nms_iou_threshold", float("nan")),
        ("_Attributes.input_channel", -3),
        ("_Attributes.fixed_input_shape", [0, 64]),
        ("_Attributes.fixed_input_shape", [60000, 60000]),
        ("_Attributes.pixel_range", [255, 0]),
        ("completed_epochs", -1),
        ("Transforms.0.ResizeByLong.long_size", BILLION),
        ("Transforms.1.Normalize.std", [1, float("inf"), 1]),
        ("recipe.image_size", BILLION),
        ("recipe.tile", 1),
        ("recipe.tile", "large"),
        ("recipe.epochs", 10**400),
    ],
    ids=lambda value: str(value)[:40],
)
def test_an_absurd_value_is_refused_at_once(folder, place, value):
    *way, name = place.split(".")
    with editing_card(stored_copy(folder)) as part:
        for key in way:
            part = part[int(key) if key.isdecimal() else key]
        part[name] = value
    with pytest.raises(ModelError, match=rf"model\.yml is damaged: {name}"):
        pdx.load_model("model")


@pytest.mark.parametrize("count", [0, -1, BILLION])
def test_an_absurd_class_count_without_labels(count):
    with editing_card(stored_copy("cls/onnx")) as card:
        card["_Attributes"].update(labels=None, num_classes=count)
    with pytest.raises(ModelError, match="num_classes"):
        pdx.load_model("model")


@pytest.mark.parametrize(("name", "size"), [("num_classes", 900_000), ("fpn_channels", 8192)])
def test_a_network_larger_than_its_weights_is_never_built(name, size, monkeypatch):
    with editing_card(stored_copy("det/checkpoint")) as card:
        card["_init_params"][name] = size
        card["_Attributes"].update(labels=None, num_classes=card["_init_params"]["num_classes"])
    monkeypatch.setattr(pdx.det.FCOS, "build_net", lambda _: pytest.fail("It was built."))
    with pytest.raises(ModelError, match=f"no layer as wide as the {name}"):
        pdx.load_model("model")


def test_large_values_that_mean_no_limit_are_kept():
    with editing_card(stored_copy("det/onnx")) as card:
        card["Transforms"][0] = {"ResizeByShort": {"short_size": 64, "max_size": 10**12}}
        card["postprocess"]["keep_topk"] = BILLION
    assert pdx.load_model("model").predict(STORED / "det/image.png")
