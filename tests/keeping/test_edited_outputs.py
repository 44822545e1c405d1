"""An output that someone has edited is theirs, and a folder that can't be written stops early."""

import errno
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from damage_support import STORED, editing_card, write_clip
from PIL import Image

import paddlekit as pdx
from paddlekit.cli import main

CLASSIFIER, SEGMENTER = (str(STORED / f"{task}/onnx") for task in ("cls", "seg"))
PHOTO = str(STORED / "seg/image.png")

pytestmark = pytest.mark.usefixtures("narrow_dinov2")


def edit(path, seed=0):
    """One byte changes, past whatever marks the file as ours. Gives the new content."""
    content = bytearray(Path(path).read_bytes())
    content[np.random.default_rng(seed).integers(len(content) * 3 // 4, len(content))] ^= 1
    Path(path).write_bytes(content)
    return bytes(content)


def commands(shapes):
    data = str(shapes)
    return {
        "predict": ["predict", CLASSIFIER, PHOTO, "--to", "csv"],
        "evaluate": ["evaluate", CLASSIFIER, data, "--split", "all", "--report"],
        "audit": ["audit", data, "--model", CLASSIFIER],
        "compare": ["compare", CLASSIFIER, CLASSIFIER, data, "--split", "train"],
        "label": ["label", CLASSIFIER, data],
        "export": ["export", str(STORED / "cls/paddle")],
    }


@pytest.mark.parametrize("command", ["predict", "evaluate", "audit", "compare"])
def test_an_edited_sheet_page_or_record_stops_the_next_run(command, shapes, capsys):
    arguments = [*commands(shapes)[command], "--save-dir"]
    assert main([*arguments, "first"]) == 0
    assert main([*arguments, str(shutil.copytree("first", "copy"))]) == 0
    written = [path for path in Path("copy").iterdir() if path.suffix in (".csv", ".json", ".html")]
    assert written
    for path in written:
        before = path.read_bytes()
        path.write_bytes(before + b" ")
        assert main([*arguments, "copy"]) == 2
        assert f"{path} exists" in capsys.readouterr().err and path.read_bytes() == before + b" "
        path.write_bytes(before)


def test_a_sheet_with_an_added_column_is_kept_without_its_receipt():
    arguments = ["predict", CLASSIFIER, PHOTO, "--to", "csv", "--save-dir"]
    assert main([*arguments, "first"]) == 0
    Path("mine").mkdir()
    content = Path("first/predictions.csv").read_bytes().replace(b"\r\n", b",checked\r\n")
    Path("mine/predictions.csv").write_bytes(content)
    assert main([*arguments, "mine"]) == 2 and Path("mine/predictions.csv").read_bytes() == content


def test_edited_drawings_stay_and_the_new_ones_get_other_names():
    arguments = ["predict", SEGMENTER, PHOTO, str(write_clip("b.mp4", 1)), "--to", "geojson"]
    assert main([*arguments, "--save-dir", "out"]) == 0
    drawn = list(Path("out").glob("[vls]*_*"))
    assert {path.suffix for path in drawn} == {".jpg", ".png", ".mp4", ".geojson"}
    Image.open("out/labels_image.png").verify()
    for seed, path in enumerate(sorted(drawn)):
        shutil.copytree("out", folder := f"edited_{path.name}")
        content = edit(Path(folder, path.name), seed)
        assert main([*arguments, "--save-dir", folder]) == 0
        assert Path(folder, path.name).read_bytes() == content


def test_an_exports_edited_files_are_kept_beside_the_new_ones():
    model = pdx.load_model(STORED / "cls/paddle")
    for _ in range(2):
        model.export_inference_model("out")
    assert not list(Path("out").glob("edited*"))
    with editing_card("out") as card:
        del card["checksums"]["model.pdiparams"]
    weights = edit("out/model.pdiparams")
    mine = Path("out/model.yml").read_bytes()
    model.export_inference_model("out")
    assert Path("out/edited_model.yml").read_bytes() == mine != Path("out/model.yml").read_bytes()
    assert Path("out/edited_model.pdiparams").read_bytes() == weights


@pytest.mark.parametrize("command", ["predict", "evaluate", "audit", "compare", "label", "export"])
def test_a_read_only_folder_is_found_before_any_prediction(command, shapes, monkeypatch, capsys):
    """Permissions would not stop root, so the system's refusal is imitated."""
    (locked := Path("locked").absolute()).mkdir()
    make = Path.mkdir

    def refusing(path, *arguments, **keywords):
        if locked in path.absolute().parents:
            raise OSError(errno.EROFS, os.strerror(errno.EROFS))
        make(path, *arguments, **keywords)

    monkeypatch.setattr(Path, "mkdir", refusing)
    for runner in ("OnnxRunner", "PaddleRunner"):
        monkeypatch.setattr(f"paddlekit.inference.runners.{runner}.__call__", None)
    assert main([*commands(shapes)[command], "--save-dir", "locked/new"]) == 2
    assert "Read-only file system. Choose another folder" in capsys.readouterr().err
