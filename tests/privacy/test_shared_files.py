"""No file that is meant for sharing names a folder that lies around the user's data."""

import csv
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from data_support import photo
from support import TESTS, Smooth, fit

import paddlekit as pdx
from paddlekit import tasks
from paddlekit.stored.card import ModelCard
from paddlekit.stored.paths import Shortener, names_within
from paddlekit.workflows.reports.model_page import review_of

MARK = "Qzx7Client"


def marked_files(folder):
    """A checkpoint's model.yml and train_state.json are for resuming, and may name its inputs."""
    files = [path for path in Path(folder).rglob("*") if path.is_file()]
    return sorted(
        path.relative_to(folder).as_posix()
        for path in files
        for content in [path.read_bytes()]
        if any(MARK.encode(form) in content for form in ("utf-8", "utf-16-le"))
        and not (
            path.name in ("model.yml", "train_state.json")
            and path.with_name("model.pdparams").exists()
        )
    )


def listed_files(sheet):
    with sheet.open(encoding="utf-8-sig", newline="") as file:
        return [row[0] for row in list(csv.reader(file))[1:]]


@pytest.mark.parametrize(
    "name", [n if n == "cls" else pytest.param(n, marks=pytest.mark.slow) for n in tasks.NAMES]
)
def test_the_marked_name_is_in_no_shared_file(name, tmp_path, monkeypatch, narrow_dinov2):
    task, top = tasks.named(name), tmp_path / MARK
    monkeypatch.setenv("PADDLEKIT_HOME", str(tmp_path / "home"))
    data, run = task.data.generate(top / f"{MARK}_data"), top / "output"
    quick = {"epochs": 1, "batch_size": 16, "image_size": 64, "devices": "cpu"}
    options = {**task.recipe.demo_arguments(), **quick, "pretrain_weights": None}
    if name == "cls":
        options.update(model=Smooth(3), backbone=None)
    model = pdx.train(data, save_dir=run, **options)
    model.export_inference_model(top / "paddle")
    if name != "cls":  # whose test is the quick one
        pdx.load_model(top / "paddle").export_onnx_model(top / "onnx")
        pdx.load_model(top / "onnx").export_onnx_model(top / "one", end_to_end=True, half=True)
        val = pdx.datasets.load(data, "val", task=name)
        pdx.load_model(top / "onnx").export_quant_model(val, top / "int8", 1, 2, max_drop=100)

    best, export = run / "best_model", top / "paddle"
    few = top / "new_photos"
    few.mkdir()
    for image in pdx.datasets.load(data, "val").used_images()[:2]:
        shutil.copy(image, few)
    pdx.label(export, few, top / "drafts")
    details = pdx.evaluate(export, data, report=top / "scores/report.html").details
    pdx.workflows.evaluation.save_details(details, top / "scores")
    pdx.audit(data, export, save_dir=top / "audit")
    pdx.compare([best, export], data, save_dir=top / "compare")
    pdx.check(data, report=top / "check.html")

    shutil.move(data, data := tmp_path / "moved")
    assert marked_files(top) == []
    stored = pdx.load_details(best)
    names = [
        *stored["files"],
        *json.loads((top / "scores/eval_details.json").read_bytes())["files"],
    ]
    names += [image["file_name"] for image in stored.get("gt", {}).get("images", [])]
    names += [
        name
        for sheet in top.rglob("*.csv")
        if sheet.name != "metrics.csv" and "drafts" not in sheet.parts
        for name in listed_files(sheet)
    ]
    assert names and all((data / name).is_file() for name in names)


def test_nor_is_it_in_the_logs_of_a_run_with_a_teacher(shapes, tmp_path):
    top = tmp_path / MARK
    data = shutil.copytree(shapes, top / "data")
    fit(Smooth, data, 1, save_dir=top / "teacher")
    fit(Smooth, data, 1, save_dir=top / "student", teacher=top / "teacher/best_model", use_vdl=True)
    assert list(top.glob("student/vdl_log/*")) and marked_files(top) == []
    assert all(
        (data / name).is_file() for name in pdx.load_details(top / "student/best_model")["files"]
    )


@pytest.mark.parametrize("form", ["absolute", "relative", "archive"])
def test_a_page_of_problems_names_files_from_the_dataset(form, tmp_path, monkeypatch):
    monkeypatch.setenv("PADDLEKIT_HOME", str(tmp_path / MARK / "home"))
    data = Path(MARK, f"{MARK}_data")
    for number in range(22):
        photo(f"{data}/common/{number}.png", (8, 8))
    photo(f"{data}/rare/0.png", (8, 8))
    (data / "common/cut.png").write_bytes(b"\x89PNG")
    given = {"absolute": data.absolute(), "relative": data}.get(form)
    pdx.check(given or shutil.make_archive(str(data), "zip", data), report="page.html")
    page = Path("page.html").read_text("utf-8")
    assert "common/cut.png" in page and MARK not in page


def test_names_start_at_the_dataset_and_stay_distinct():
    rng, root = np.random.default_rng(0), Path(MARK, "data")
    for _ in range(100):
        count = int(rng.integers(1, 6))
        tails = {
            "/".join(rng.choice(list("abc"), rng.integers(1, 4))) + ".png" for _ in range(count)
        }
        inside = [str(root / tail) for tail in tails]
        outside = [str(Path(MARK, "data_2", tail).absolute()) for tail in tails]
        for given in (root, root.absolute(), root / "x/.."):
            names = names_within(given, inside + outside)
            assert names[: len(tails)] == list(tails) and len(set(names)) == len(names)
            assert MARK not in "".join(names + names_within(None, inside))


@pytest.mark.parametrize(
    ("message", "shown"),
    [
        ("/home/ann/data/a/1.png is cut.", "a/1.png is cut."),
        ("In /home/ann/data, see '/home/ann/data/b.txt'.", "In the dataset, see 'b.txt'."),
        ("No image of /home/ann/data.", "No image of the dataset."),
        ("It lists /home/ann/data_2/1.png.", "It lists .../data_2/1.png."),
        ("The data is in train/data/ and data.", "The data is in train/data/ and data."),
    ],
)
@pytest.mark.skipif(os.name == "nt", reason="The messages have POSIX paths.")
def test_messages_lose_the_folders_around_the_dataset(message, shown):
    assert Shortener([Path("/home/ann/data"), Path("data")])(message) == shown


def test_a_releases_details_with_absolute_paths_still_open():
    checkpoint = TESTS / "stored/release-6d41a4e/models/cls/checkpoint"
    details = json.loads((checkpoint / "eval_details.json").read_bytes())
    details["files"] = [f"/home/ann/data/{Path(file).name}" for file in details["files"]]
    Path("eval_details.json").write_text(json.dumps(details))
    review = review_of(ModelCard.read(checkpoint), pdx.load_details("eval_details.json"))
    assert review.files == details["files"] and f"of {len(review.files)} images" in review.verdict()
