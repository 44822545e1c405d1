"""A run on several folders, and the commands that follow it."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from det_support import SMALL
from support import StopAt, distance, paddle

import paddlekit as pdx
from paddlekit import cli, tasks
from paddlekit.data.formats.voc import voc_xml
from paddlekit.data.generated import generate_scenes
from paddlekit.errors import UsageError
from paddlekit.io.imaging.images import read_image, write_image
from paddlekit.weights.state import state_of

pytestmark = pytest.mark.usefixtures("shallow_backbone")
QUICK = {"epochs": 1, "image_size": 64, "batch_size": 4, "augment": "flip,mosaic"}


@pytest.fixture(autouse=True)
def _any_score_will_do(monkeypatch):
    monkeypatch.setattr("paddlekit.workflows.outcome._was_cut_short", lambda plan: True)


@pytest.fixture
def labels():
    """Writes A, with splits and all classes but the last, and B, with only that and no splits."""
    dataset = pdx.datasets.load(generate_scenes("scenes", 32, 1, 64), "train", shuffle=False)
    *old, new = dataset.labels
    with_new = [row for row in dataset.file_list if new in {item.name for item in row[1].objects}]
    others = [row for row in dataset.file_list if row not in with_new[:10]]
    for folder, rows, names in (
        ("A/train", others[:8], old),
        ("A/val", others[8:12], old),
        ("B", with_new[:10], [new]),
    ):
        Path(folder).mkdir(parents=True)
        for number, (image, own) in enumerate(rows):
            name = Path(shutil.copy(image, f"{folder}/{number}{Path(image).suffix}"))
            objects = [item for item in own.objects if item.name in names]
            name.with_suffix(".xml").write_bytes(voc_xml(name.name, own.size, objects))
    return old, new


def detector(classes):
    return pdx.det.FCOS(classes, **SMALL["FCOS"])


def test_a_class_is_added_from_a_second_folder(labels, capsys):
    old, new = labels
    paddle.seed(1)
    first = detector(len(old))
    first.card.labels = old[::-1]
    first.save_model("first")
    options = ["--epochs", "1", "--image-size", "64", "--learning-rate", "1e-9"]
    assert cli.main(["train", "B", "A", "--pretrain-weights", "first", *options]) == 0
    said = capsys.readouterr().err
    assert f"gets new ones for {new!r}" in said and "--data B --data A" in said
    model = pdx.load_model("output/best_model")
    assert model.labels == [*old[::-1], new]
    before, after = (state_of(one.net)["head.classes.weight"] for one in (first, model))
    assert after[:-1] == pytest.approx(before, abs=1e-6)

    stored = json.loads(Path("output/best_model/eval_details.json").read_text())
    details = pdx.evaluate(model, ["A", "B"]).details
    assert sorted(details["files"]) == sorted(stored["files"])
    assert sorted(name.rpartition("/")[0] for name in stored["files"]) == ["A/val"] * 4 + ["B"] * 2
    folders = {image["id"]: image["file_name"][0] for image in details["gt"]["images"]}
    names = {row["id"]: row["name"] for row in details["gt"]["categories"]}
    found = {(folders[row["image_id"]], names[row["category_id"]]) for row in details["bbox"]}
    assert found and found <= {("B", new), *(("A", name) for name in old)}
    assert pdx.evaluate(model, "A").details["bbox"] == [
        row for row in details["bbox"] if folders[row["image_id"]] == "A"
    ]
    assert str(Path.cwd()) not in Path("output/report.html").read_text("utf-8")


def test_check_takes_several_folders_and_train_writes_into_none(labels, capsys):
    Path("B/0.xml").write_text("<annotation><object>")
    assert cli.main(["check", "A", "B", "--json"]) == 2
    facts = json.loads(capsys.readouterr().out)
    assert facts["labels"] == [*labels[0], labels[1]]
    errors = [Path(row["file"]) for row in facts["problems"] if row["severity"] == "error"]
    assert errors == [Path("B/0.xml")]
    with pytest.raises(UsageError, match="inside the dataset B"):
        pdx.train(["A", "B"], save_dir="B/run")


@pytest.mark.slow
def test_a_run_on_several_folders_is_resumed_pruned_and_quantised(labels):
    options, count = {**QUICK, "epochs": 2, "pretrain_weights": None}, len(labels[0]) + 1
    whole = pdx.train(["A", "B"], detector(count), save_dir="whole", **options)
    pdx.train(["A", "B"], detector(count), callbacks=[StopAt(5)], **options)
    resumed = pdx.train(["A", "B"], resume=True)
    assert distance(whole, resumed) == 0
    assert (
        cli.main(["prune", "output/best_model", "A", "B", "--flops", "0.8", "--epochs", "1"]) == 0
    )
    assert pdx.load_model("pruned/best_model").labels == whole.labels
    options = ["--format", "int8", "--data", "A", "--data", "B", "--max-drop", "100"]
    assert cli.main(["export", "output/best_model", *options, "--save-dir", "int8"]) == 0
    assert len(pdx.evaluate("int8", ["A", "B"]).details["files"]) == 6


@pytest.mark.slow
@pytest.mark.parametrize("name", [task.name for task in tasks.every()])
def test_every_task_trains_on_two_folders(name):
    task = tasks.named(name)
    old = task.data.read(task.data.generate(Path("A")), None).labels
    shutil.copytree("A", "B")
    options = {**task.recipe.demo_arguments(), "pretrain_weights": None, "task": name}
    options.update({"epochs": 1} if "epochs" in options else {})
    model = pdx.train(["A", "B"], **options)
    assert model.pipeline().decoder.dataset_labels == old
    alone, both = (pdx.evaluate(model, data) for data in ("A", ["A", "B"]))
    assert all(both[key] == pytest.approx(value) for key, value in alone.items())


@pytest.mark.slow
def test_a_segmenter_learns_each_class_from_the_folder_that_labels_it():
    task = tasks.named("seg")
    whole = task.data.read(task.data.generate(Path("whole")), None)
    background, *old, new = whole.labels
    for number, (image, mask) in enumerate(whole.splits["train"]):
        folder, names = ("A", old) if number % 2 else ("B", [new])
        ids = [names.index(n) + 1 if n in names else 0 for n in whole.labels]
        label_map = mask.read(np.array([ids[n] if n < len(ids) else n for n in mask.ids]))
        write_image(Path(folder, "masks", f"{image.stem}.png"), label_map.astype(np.uint8))
        write_image(Path(folder, "images", f"{image.stem}.png"), read_image(image))
        Path(folder, "labels.txt").write_text("\n".join([background, *names]))
    model = pdx.train(["A", "B"], **task.recipe.demo_arguments(), pretrain_weights=None)
    # As background, a class would be wrong on half of its pixels, and so about never be found.
    assert pdx.evaluate(model, "whole")["miou"] > 0.65
