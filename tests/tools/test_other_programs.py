"""What we write follows the rules of Ultralytics and of Label Studio."""

import json
import os
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
import yaml
from keypoint_support import coco

import paddlekit as pdx
from paddlekit.data.discovery.layouts import read_folder
from paddlekit.inference.pipeline import Pipeline
from paddlekit.stored.card import ModelCard
from paddlekit.tasks.det.decoder import Detection
from paddlekit.tasks.det.nms import Suppression
from paddlekit.tools import convert_folder, split_folder

NAMES = ["no", "猫"]
SHAPES = {  # each of the size 64x48; the second reaches past the image's edge
    "detect": [("rectangle", [[4, 4], [20, 30]]), ("rectangle", [[40, 20], [70, 40]])],
    "segment": [
        ("polygon", [[4, 4], [30, 8], [10, 30]]),
        ("polygon", [[40, 20], [70, 22], [66, 40], [50, 46], [38, 36]]),
        ("rectangle", [[30, 2], [44, 12]]),
    ],
    "obb": [
        ("polygon", [[14, 4], [30, 12], [26, 20], [10, 12]]),
        ("polygon", [[52, 20], [68, 28], [64, 36], [48, 28]]),
        ("rectangle", [[4, 30], [24, 42]]),
    ],
}


def write_photo(path, seed):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    cv2.imwrite(str(path), np.random.default_rng(seed).integers(0, 255, (48, 64, 3), np.uint8))


def converted(task, to="yolo"):
    """Ten images from LabelMe, of which one is in a format that Ultralytics does not read."""
    shapes = [
        {"label": NAMES[n % 2], "shape_type": kind, "points": points}
        for n, (kind, points) in enumerate(SHAPES[task])
    ]
    for number in range(10):
        write_photo(image := Path(f"drawn_{task}/a {number}.{'png' if number else 'ppm'}"), number)
        image.with_suffix(".json").write_text(
            json.dumps({"shapes": shapes, "imagePath": image.name})
        )
    convert_folder(f"drawn_{task}", task, to)
    return Path(task)


def settings(path):
    return yaml.safe_load(path.read_text("utf-8"))


@pytest.mark.parametrize("task", SHAPES)
def test_a_yolo_folder_has_a_val_and_one_kind_of_rows(task):
    folder = converted(task)
    assert settings(folder / "data.yaml")["val"] == "images"
    rows = [row for path in folder.glob("labels/*") for row in path.read_text().splitlines()]
    assert len(rows) == 10 * len(SHAPES[task])
    assert {len(row.split()) == 5 for row in rows} == {task == "detect"}
    assert {path.suffix for path in folder.glob("images/*")} == {".png"}
    found = read_folder(folder)
    assert (list(found.splits), found.labels) == (["train"], NAMES)


@pytest.mark.parametrize("is_edited", [False, True])
def test_a_split_reaches_ultralytics_and_takes_in_new_images(is_edited):
    folder = converted("detect")
    own = folder / "data.yaml"
    before = own.read_bytes() + b"# my note\n" * is_edited
    own.write_bytes(before)
    assert split_folder(folder) == {"train": 8, "val": 2, "test": 0}
    assert (own.read_bytes() == before) == is_edited
    for number in range(10, 15):
        write_photo(folder / f"images/{number}.png", number)
        (folder / f"labels/{number}.txt").write_text("0 0.5 0.5 0.2 0.2")
    assert split_folder(folder, overwrite=True) == {"train": 12, "val": 3, "test": 0}
    stated = settings(folder / "split.yaml" if is_edited else own)
    listed = (folder / stated["val"]).read_text().splitlines()
    assert all(line.startswith("./images/") for line in listed)
    report = pdx.check(folder)
    assert {folder / line for line in listed} == dict(read_folder(folder).splits["val"]).keys()
    assert not [problem for problem in report.problems if "yaml" in str(problem)]


def test_label_studios_steps_name_all_that_it_needs(caplog):
    caplog.set_level("INFO", "paddlekit")
    root = converted("detect", "labelstudio").absolute()
    for words in (
        "LABEL_STUDIO_LOCAL_FILES_SERVING_ENABLED=true",
        f"LABEL_STUDIO_LOCAL_FILES_DOCUMENT_ROOT={root},",
        *(str(root / name) for name in ("interface.xml", "images", "tasks.json")),
    ):
        assert words in caplog.text


class TwoBoxes:
    def __init__(self):
        steps = [{"Normalize": {"mean": [0] * 3, "std": [1] * 3}}]
        self.card = ModelCard("TwoBoxes", "detector", 2, {}, NAMES, steps, False)
        self.card.postprocess = vars(Suppression("greedy", 0.01, 100, 100, 0.5))

    def pipeline(self, device=None):
        rows = np.float32([[4, 4, 20, 30], [40, 20, 70, 40]]), np.eye(2, dtype=np.float32)
        return Pipeline(Detection(self.card), lambda x: [np.stack([a] * len(x)) for a in rows])


def test_drafting_goes_on_after_a_split_and_prints_its_steps():
    images = converted("detect") / "images"
    pdx.confirm(pdx.label(TwoBoxes(), images, "drafts", "yolo", most=6)["save_dir"])
    split_folder("drafts")
    assert len(pdx.label(TwoBoxes(), images, "drafts", "yolo")["drafts"]) == 4
    assert "DOCUMENT_ROOT" in str(pdx.label(TwoBoxes(), images, "studio", "labelstudio"))


_LOADS = """
import json, sys
from ultralytics.utils import SETTINGS
SETTINGS.update(sync=False)
from ultralytics.data import YOLODataset
from ultralytics.data.utils import check_det_dataset
found = {}
for name, (task, path) in json.loads(sys.argv[1]).items():
    data = check_det_dataset(path, autodownload=False)
    found[name] = {"names": list(data["names"].values())}
    for split in ("train", "val"):
        images = YOLODataset(data[split], data=data, task=task, imgsz=64, augment=False)
        items = [images[n] for n in range(len(images))]
        found[name][split] = [item["bboxes"].tolist() for item in items]
        if task == "pose":
            found[name]["points"] = items[0]["keypoints"].tolist()
        if task == "segment":
            found[name]["masks"] = [int(item["masks"].max()) for item in items]
print(json.dumps(found))
"""


def ultralytics_python(request):
    """`ULTRALYTICS_PYTHON`, or else that of a new environment, which takes several GB."""
    if given := os.environ.get("ULTRALYTICS_PYTHON"):
        return given
    folder = request.config.cache.mkdir("ultralytics")
    python = folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    subprocess.run([python, "-m", "pip", "install", "--quiet", "ultralytics==8.4.*"], check=True)
    return python


@pytest.mark.slow
def test_ultralytics_reads_every_object(request):
    jobs = {task: (task, str(converted(task) / "data.yaml")) for task in SHAPES}
    for name, file in (("split", "data.yaml"), ("users", "split.yaml")):
        convert_folder("drawn_detect", name, "yolo")
        if name == "users":
            Path(name, "data.yaml").write_text("names: ['no', 猫]", "utf-8")
        split_folder(name)
        jobs[name] = "detect", f"{name}/{file}"
    convert_folder("split", "parted", "yolo")
    pdx.label(TwoBoxes(), "detect/images", "drafts", "yolo")
    jobs.update({name: ("detect", f"{name}/data.yaml") for name in ("parted", "drafts")})

    record = {"bbox": [4, 4, 40, 40], "keypoints": [8, 16, 2, 100.5, 24, 1, 0, 0, 0]}
    coco(record, root="points", keypoints=["a", "b", "c"], flip_idx=[1, 0, 2], skeleton=[[1, 2]])
    convert_folder("points", "pose", "yolo")
    every = {**jobs, "pose": ("pose", "pose/data.yaml")}

    # It would otherwise look up hosts, send analytics, install packages and download two fonts.
    (home := Path("config/Ultralytics").absolute()).mkdir(parents=True)
    (home / "Arial.ttf").touch(), (home / "Arial.Unicode.ttf").touch()
    offline = {"YOLO_OFFLINE": "1", "YOLO_AUTOINSTALL": "0", "YOLO_CONFIG_DIR": str(home.parent)}
    done = subprocess.run(
        [ultralytics_python(request), "-I", "-c", _LOADS, json.dumps(every)],
        env={**os.environ, **offline},
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout.splitlines()[-1])
    for name, (task, _) in jobs.items():
        sizes = (8, 2) if name in ("split", "users", "parted") else (10, 10)
        counts = [list(map(len, found[name][split])) for split in ("train", "val")]
        assert counts == [[len(SHAPES[task])] * size for size in sizes], name
        assert found[name]["names"] == NAMES
    # Its loader pads the 48 rows to 64, and gives the centre and the size in shares of that.
    boxes = np.multiply(sorted(found["detect"]["val"][0]), 64)
    assert boxes == pytest.approx(np.array([[12, 25, 16, 26], [52, 38, 24, 20]]), abs=0.01)
    assert found["segment"]["masks"] == [3] * 10
    assert np.multiply(found["pose"]["points"][0][:2], [64, 64, 1]) == pytest.approx(
        np.array([[5.12, 16.4, 2], [64, 21.6, 1]]), abs=0.1
    )
    turned = min(found["obb"]["val"][0], key=lambda box: box[1])
    assert turned[4] % (np.pi / 2) == pytest.approx(np.arctan(1 / 2), abs=0.01)
