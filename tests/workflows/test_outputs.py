"""What commands write never replaces a user's file, and is never taken for data."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from damage_support import STORED, all_below, write_clip
from PIL import Image

import paddlekit as pdx
from paddlekit.cli import main

CLASSIFIER, DETECTOR, SEGMENTER = (str(STORED / f"{task}/onnx") for task in ("cls", "det", "seg"))
PHOTO = STORED / "seg/image.png"


@pytest.fixture
def predict(capsys):
    """Gives the records."""

    def run(*arguments):
        capsys.readouterr()
        assert main(["predict", *map(str, arguments), "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    return run


@pytest.fixture
def check(capsys):
    """Gives the facts of a dataset without errors."""

    def run(data, report="check.html"):
        capsys.readouterr()
        assert main(["check", data, "--report", str(report), "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    return run


def photos(*names):
    Path("photos").mkdir()
    return [Path(shutil.copyfile(PHOTO, Path("photos", name))) for name in names]


@pytest.mark.parametrize("place", ["drawn", "runs/first", "cross", "."])
def test_outputs_inside_a_dataset_do_not_change_it(place, shapes, predict, check):
    shutil.copytree(shapes, "data", ignore=shutil.ignore_patterns("*.txt", "*.md", "train_*"))
    before, save_dir = check("data"), str(Path("data", place))
    predict(SEGMENTER, "data/circle", "--save-dir", save_dir)
    evaluating = ["evaluate", CLASSIFIER, "data", "--split", "all", "--report"]
    assert main([*evaluating, "--save-dir", save_dir]) == 0
    check("data", Path(save_dir, "check.html"))
    pdx.load_model(STORED / "cls/paddle").export_inference_model(Path(save_dir, "export"))
    after = check("data")
    for fact in ("task", "format", "labels", "splits"):
        assert after[fact] == before[fact]


@pytest.mark.parametrize("place", ["drawn", "IMAGES"])
@pytest.mark.parametrize(
    ("format", "images"),
    [("voc", "JPEGImages"), ("coco", "JPEGImages"), ("yolo", "images"), ("masks", "JPEGImages")],
)
def test_drawings_are_neither_background_nor_masks(
    format, images, place, instances, predict, check
):
    pdx.tools.convert_folder(instances, "data", format)
    for listing in Path("data").glob("*_list.txt"):
        listing.unlink()
    before, photo = check("data"), next(Path("data", images).rglob("val_000.png"))
    predict(SEGMENTER, photo, "--save-dir", photo.parent if place == "IMAGES" else "data/drawn")
    after = check("data")
    for fact in ("task", "format", "labels", "splits"):
        assert after[fact] == before[fact]


@pytest.mark.parametrize("save_dir", ["photos", "photos/drawn"])
def test_a_second_run_does_the_same(save_dir, predict):
    photos("a.png", "b.png")
    write_clip("photos/c.mp4", 2)
    first, written = predict(SEGMENTER, "photos", "--save-dir", save_dir), all_below("photos")
    assert predict(SEGMENTER, "photos", "--save-dir", save_dir) == first
    assert [Path(record["image"]).name for record in first] == ["a.png", "b.png", "c.mp4", "c.mp4"]
    Path(save_dir, "predictions.json").unlink()  # as after a kill
    named = sorted(path for path in Path("photos").iterdir() if path.is_file())
    assert predict(SEGMENTER, *named, "--save-dir", save_dir) == first
    assert all_below("photos") == written
    assert len(list(pdx.predict(SEGMENTER, "photos"))) == len(first)


@pytest.mark.parametrize(
    ("name", "codec"),
    [("b.MTS", "mp4v"), ("b.ts", "mp4v"), ("b.flv", "FLV1"), ("b.3gp", "mp4v"), ("b.AVI", "MJPG")],
)
def test_a_cameras_video_in_a_folder_is_predicted(name, codec, predict):
    photos("a.png")
    write_clip(f"photos/{name}", 3, codec=codec)
    assert [record.get("frame") for record in predict(CLASSIFIER, "photos")] == [None, 0, 1, 2]


def test_drawings_are_predicted_when_they_alone_are_given(predict):
    predict(CLASSIFIER, PHOTO, "--save-dir", "drawn")
    (record,) = predict(CLASSIFIER, "drawn", "--save-dir", "drawn")
    assert Path(record["image"]).name == "visualize_image.jpg"


def test_a_drawing_without_our_mark_is_the_users(predict):
    photos("a.jpg", "visualize_a.jpg", "labels_a.png")
    before = {path: path.read_bytes() for path in Path("photos").iterdir()}
    record = {"image": "photos/a.jpg", "predictions": [], "label_map": "photos/labels_a.png"}
    Path("photos/predictions.json").write_text(f"[\n{json.dumps(record)}\n]\n")
    assert len(predict(SEGMENTER, "photos", "--save-dir", "photos")) == 3
    assert all(path.read_bytes() == content for path, content in before.items())


@pytest.mark.parametrize(
    "content", ["", "[]", '{"mine": 1}', json.dumps([{"image": "a", "predictions": []}], indent=1)]
)
def test_a_users_predictions_are_kept(content, capsys):
    Path("predictions.json").write_text(content)
    assert main(["predict", CLASSIFIER, str(PHOTO), "--save-dir", "."]) == 2
    assert "predictions.json exists" in capsys.readouterr().err
    assert all_below(".") == ["predictions.json"]
    assert Path("predictions.json").read_text() == content


def test_a_users_files_with_a_drawings_name_are_kept(predict):
    (photo,), clip = photos("a.png"), write_clip("b.mp4", 2)
    mine = [Path(name) for name in ("labels_a.png", "visualize_a_2.jpg", "labels_b_000001.png")]
    for path in mine:
        path.write_bytes(b"mine")
    runs = [predict(SEGMENTER, photo, clip, "--save-dir", ".") for _ in range(2)]
    assert [path.read_bytes() for path in mine] == [b"mine"] * 3
    assert runs[0] == runs[1] and runs[0][0]["label_map"] == "labels_a_3.png"


def test_a_still_keeps_its_label_map_beside_its_videos(predict):
    photos("clip_000001.png")
    write_clip("photos/clip.mp4", 2)
    maps = [record["label_map"] for record in predict(SEGMENTER, "photos", "--save-dir", "drawn")]
    assert len(set(maps)) == 3


def test_the_mark_leaves_a_drawing_readable(predict):
    (record,) = predict(SEGMENTER, PHOTO, "--save-dir", "drawn")
    expected = pdx.load_model(SEGMENTER).predict(PHOTO)["label_map"]
    with Image.open(record["label_map"]) as label_map:
        assert label_map.mode == "P" and np.array_equal(label_map, expected)
    with Image.open("drawn/visualize_image.jpg") as picture:
        assert np.asarray(picture).std() > 0


@pytest.mark.parametrize("name", ["eval_details.json", "bbox.json"])
def test_evaluate_replaces_only_its_own_files(name, scenes, capsys):
    command = ["evaluate", DETECTOR, str(scenes), "--save-dir"]
    assert main([*command, "ours"]) == 0 and main([*command, "ours"]) == 0
    Path("theirs").mkdir()
    Path("theirs", name).write_text(mine := '[{"image_id": 1}]')
    assert main([*command, "theirs"]) == 2
    assert f"{name} exists" in capsys.readouterr().err
    assert all_below("theirs") == [name] and Path("theirs", name).read_text() == mine


NAMES = {"not UTF-8": "caf\udce9", "75 characters": "图" * 75, "longest": "图" * 83}


@pytest.fixture(params=NAMES)
def stem(request):
    try:
        Path(f"{NAMES[request.param]}.png").touch()
    except (OSError, UnicodeError):
        pytest.skip("this file system can't hold such a name")
    return NAMES[request.param]


def test_odd_names_go_through_predict(stem, predict, capsys):
    (photo,), clip = photos(f"{stem}.png"), write_clip(f"{stem}.mp4", 2)
    model = shutil.copytree(SEGMENTER, Path("models", stem))
    records = predict(model, "photos", clip, "--save-dir", stem)
    assert [record["image"] for record in records] == [str(photo), str(clip), str(clip)]
    assert json.loads(Path(stem, "predictions.json").read_bytes()) == records
    assert all(Path(record["label_map"]).is_file() for record in records)
    suffixes = sorted(path.suffix for path in Path(stem).iterdir())
    assert suffixes == ["", ".jpg", ".json", ".mp4", ".png", ".png", ".png"]
    assert main(["predict", SEGMENTER, "photos", str(clip), "--save-dir", stem]) == 0
    assert stem[:3] in capsys.readouterr().out and len(os.listdir(stem)) == 7  # noqa: PTH208


@pytest.mark.parametrize("to", ["voc", "coco", "yolo", "masks"])
def test_odd_names_go_through_convert(stem, to, check):
    for folder in ("data/one", "data/two"):
        Path(folder).mkdir(parents=True)
        shutil.copyfile(PHOTO, f"{folder}/{stem}.png")
        shape = {"label": folder[5:], "shape_type": "polygon", "points": [[2, 2], [30, 2], [9, 40]]}
        labels = {"imagePath": f"{stem}.png", "imageHeight": 64, "imageWidth": 64}
        Path(f"{folder}/{stem}.json").write_text(json.dumps({**labels, "shapes": [shape]}))
    pdx.tools.convert_folder("data", stem, to, format="labelme")
    checked = check(stem)
    assert sum(split["images"] for split in checked["splits"].values()) == 2
    assert {"one", "two"} <= set(checked["labels"])
    assert all(name.encode() for name in all_below(stem))
