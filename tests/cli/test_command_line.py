import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import TESTS, run_script, script_environment, snapshot

from paddlekit.cli import main
from paddlekit.runtime.tables import table


@pytest.fixture
def command(capsys):
    def run(*arguments):
        assert main([*map(str, arguments), "--json"]) == 0, capsys.readouterr().err
        return json.loads(capsys.readouterr().out)

    return run


def test_from_class_folders_to_predictions(command, shapes):
    data = shutil.copytree(shapes, Path("my 照片"), ignore=shutil.ignore_patterns("*.txt"))
    before = snapshot(data)
    options = ["--model", "mobilenetv3_small", "--pretrain-weights", "none", "--image-size", 32]
    command("train", data, *options, "--epochs", 1, "--seed", 3)
    trained = command("train", data, "--epochs", 2, "--resume")
    assert snapshot(data) == before and Path("output/epoch_2").is_dir()
    scores = command("evaluate", "output/best_model", data)
    assert (scores["acc1"], scores["acc3"]) == (trained["acc1"], 1.0)
    command("export", "output/best_model", "--format", "onnx", "--save-dir", "onnx")
    assert command("evaluate", "onnx", data) == scores
    records = command("predict", "onnx", data / "cross", "--save-dir", "drawn")
    assert len(records) == len(list(Path("drawn").glob("*.jpg"))) == 13
    sharded = command("predict", "onnx", data / "cross", "--devices", 2)
    for ours, theirs in zip(sharded, records, strict=True):
        assert ours["image"] == theirs["image"]
        assert ours["predictions"][0] == pytest.approx(theirs["predictions"][0], abs=1e-5)


def test_from_a_voc_folder_to_tiled_predictions(command, scenes):
    options = ["--model", "YOLOv3", "--backbone", "MobileNetV3_small", "--pretrain-weights", "none"]
    command("train", scenes, *options, "--epochs", 1, "--image-size", 64)
    trained = command("train", scenes, "--epochs", 2, "--resume")
    scores = command("evaluate", "output/best_model", scenes)
    metrics = ["bbox_mmap", "bbox_map", "bbox_ap50"]
    assert list(scores) == [*metrics, "classes", "rejections", "images", "left_out"]
    assert scores["bbox_mmap"] == pytest.approx(trained["bbox_mmap"], abs=1e-6)
    shared = command("evaluate", "output/best_model", scenes, "--devices", 2)
    assert shared["bbox_mmap"] == pytest.approx(scores["bbox_mmap"])
    assert shared["images"] == scores["images"]
    command(
        "train",
        scenes,
        "--model",
        "YOLOv3",
        "--pretrain-weights",
        "output/best_model",
        "--epochs",
        1,
        "--save-dir",
        "more",
    )
    image, card = scenes / "JPEGImages/val_000.png", Path("output/best_model/model.yml")
    card.write_text(
        card.read_text("utf-8").replace("score_threshold: 0.01", "score_threshold: 0.0")
    )
    every_box = "predict", "output/best_model", image, "--score-threshold", 0
    (whole,) = command(*every_box, "--tile", 0)
    (tiled,) = command(*every_box, "--tile", 40, "--save-dir", "drawn")
    assert tiled != whole and Path("drawn/visualize_val_000.jpg").is_file()


def test_models(command):
    listed = {record["name"]: record for record in command("models")}
    assert listed["ResNet18"]["weights"][0]["source"] == "timm/resnet18.a1_in1k"


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("train nowhere", "does not exist"),
        ("train {data} --model ResNet81", "Did you mean"),
        ("train {data} --epochs 0", "--epochs"),
        ("train {data} --save-dir {data}/out", "inside the dataset"),
        ("evaluate nowhere {data}", "not a model folder"),
        ("train {data} --model FCOS", "data for a classifier"),
        ("train {data} --task det", "no Pascal VOC or COCO"),
        ("trian", "No such command"),
    ],
)
def test_a_mistake_is_one_line_and_status_2(line, words, shapes, capsys):
    assert main(line.format(data=shapes).split()) == 2
    output = capsys.readouterr()
    assert not output.out and output.err.count("\n") == 1 and words in output.err


def test_tables_keep_text_as_text():
    assert table([["\x1b[2J猫", 0.5]]) == ["\\x1b[2J猫  0.5000"]


def test_help_loads_nothing_heavy():
    code = "import sys, paddlekit.cli\npaddlekit.cli.main(['--help'])\nprint(*sys.modules)"
    assert not {"paddle", "cv2", "numpy", "onnxruntime"} & set(run_script(code).split())


@pytest.mark.parametrize(
    ("task", "metric"),
    [
        ("cls", "acc1"),
        pytest.param("seg", "miou", marks=pytest.mark.slow),
        *(pytest.param(task, "bbox_mmap", marks=pytest.mark.slow) for task in ("det", "ins")),
    ],
)
def test_demo_needs_no_network(task, metric):
    done = subprocess.run(
        [sys.executable, "-m", "paddlekit", "demo", "--task", task, "--json"],
        env=script_environment(HF_HUB_OFFLINE="1", HF_HOME="empty"),
        capture_output=True,
        check=True,
    )
    report = json.loads(done.stdout)
    assert report[metric] > 0.6
    assert all(Path(report[key]).exists() for key in ("best_model", "onnx", "picture"))


@pytest.mark.parametrize(
    "name",
    [
        "own_network.py",
        *(
            pytest.param(path.name, marks=pytest.mark.slow)
            for path in sorted((TESTS.parent / "tutorials").glob("*.py"))
            if path.stem != "own_network"
        ),
    ],
)
def test_tutorials(name):
    output = run_script((TESTS.parent / "tutorials" / name).read_text("utf-8"))
    assert "'triangle'" in output


def test_the_table_keeps_its_columns_and_images_without_rows_are_named(capsys, caplog):
    stored = TESTS / "stored/release-3d08261/models/det"
    photos = [str(shutil.copy(stored / "image.png", n)) for n in ("a.png", "a_longer_name.png")]
    predict = ["predict", str(stored / "onnx"), *photos, "--score-threshold"]
    assert main([*predict, "0"]) == 0 and "Nothing reaches" not in caplog.text
    header, *rows = capsys.readouterr().out.splitlines()
    assert {row.split()[0] for row in rows} == set(photos)
    assert {row.index(" 0.") + 1 for row in rows} == {header.index("score")}
    assert main([*predict, "1"]) == 0 and not capsys.readouterr().out
    assert "Nothing reaches the score threshold in a.png, a_longer_name.png." in caplog.text
