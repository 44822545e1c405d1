"""`--encoding` reaches every command that reads a dataset."""

import json
import shutil
from pathlib import Path

import pytest

import paddlekit as pdx
from paddlekit.cli import main
from paddlekit.errors import DataError
from paddlekit.tools import convert_folder, split_folder

NAMES = ["кот", "пёс", "ёж"]


@pytest.fixture
def russian(shapes):
    """Images and a table of their classes in Windows-1251, which is never guessed."""
    rows = ["file,label"]
    Path("data").mkdir()
    folders = sorted(path for path in shapes.iterdir() if path.is_dir())
    for name, folder in zip(NAMES, folders, strict=True):
        for image in folder.iterdir():
            shutil.copy(image, f"data/{name}{image.name}")
            rows.append(f"{name}{image.name},{name}")
    Path("data/labels.csv").write_text("\n".join(rows), "cp1251")
    return "data"


def test_check_load_and_convert(russian, capsys):
    assert main(["check", russian, "--encoding", "cp1251", "--json"]) == 0
    assert sorted(json.loads(capsys.readouterr().out)["labels"]) == sorted(NAMES)
    assert sorted(pdx.datasets.load(russian, encoding="cp1251").labels) == sorted(NAMES)
    convert_folder(russian, "copy", "folders", encoding="cp1251")
    assert sorted(pdx.datasets.load("copy").labels) == sorted(NAMES)


def test_without_it_the_cause_is_named(russian):
    (error,) = pdx.check(russian).problems
    assert "labels.csv" in error.message and "--encoding" in error.message


def test_split_writes_lists_that_read_alike(russian):
    counts = split_folder(russian, 0.25, encoding="cp1251")
    assert "кот" in Path("data/val_list.txt").read_text("cp1251")
    assert len(pdx.datasets.load(russian, "val", encoding="cp1251")) == counts["val"] > 0


def test_split_refuses_a_name_that_the_encoding_lacks(shapes):
    shutil.copytree(shapes, "data", ignore=shutil.ignore_patterns("*.txt"))
    next(Path("data").iterdir()).rename("data/猫")
    with pytest.raises(DataError, match=r"猫.*cp1251"):
        split_folder("data", encoding="cp1251")
    assert not list(Path("data").glob("*.txt"))


def test_a_model_remembers_it(russian):
    quick = {"epochs": 1, "image_size": 32, "pretrain_weights": None, "use_vdl": False}
    model = pdx.train(russian, "MobileNetV3_small", encoding="cp1251", **quick)
    assert sorted(model.labels) == sorted(NAMES)
    assert pdx.evaluate(model, russian)["acc1"] == pytest.approx(model.card.eval_metrics["acc1"])
