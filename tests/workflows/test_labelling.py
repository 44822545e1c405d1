"""Drafts come back as they were written and replace nothing; audits and comparisons are right."""

import csv
import dataclasses
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from labelling_support import NAMES, TOOLS, WRITTEN, Colours, scatter
from support import snapshot

import paddlekit as pdx
from paddlekit import tasks
from paddlekit.cli import main
from paddlekit.data.labels.annotations import Repairs
from paddlekit.data.labels.instance_masks import with_read_masks
from paddlekit.errors import DataError, UsageError
from paddlekit.io.imaging.images import write_image
from paddlekit.tasks.det.resampling import ResampledPrecision
from paddlekit.tasks.seg.layers import layers_of
from paddlekit.workflows.labelling.order import worth_order
from paddlekit.workflows.labelling.outliers import outliers

pytestmark = pytest.mark.usefixtures("narrow_dinov2")


def labelled(task, to, count=30):
    scatter("photos", count)
    pdx.label(Colours(task), "photos", "data", to)
    pdx.confirm("data")


def sheet(path):
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def overlap(first, second):
    return (first & second).sum() / (first | second).sum()


@pytest.mark.parametrize(("task", "to"), [(t, to) for t, own in WRITTEN.items() for to in own])
def test_drafts_come_back(task, to):
    labelled(task, to, 6)
    model, read_as = Colours(task), "seg" if to == "masks" else task
    found = tasks.named(read_as).data.read("data", None)
    assert len(found.entries) == 6 and "A model made" in Path("data/README.md").read_text()
    for image, target in found.entries:
        result = model(Path("photos", image.name))
        if task in ("cls", "multilabel"):
            assert {found.labels[n] for n in found.classes_of(target)} == set(result.class_names)
        elif read_as == "seg":
            names = np.array(found.labels)[target.read(target.ids)]
            drawn = Colours("seg")(image)
            assert (names == drawn.names[drawn.label_map]).mean() > 0.98
        else:
            objects = sorted(target.objects, key=lambda item: item.box)
            result = result[np.argsort(result.boxes[:, 0])]
            assert [item.name for item in objects] == result.class_names.tolist()
            slack = 1.01 if task == "ins" else 1e-4
            np.testing.assert_allclose([item.box for item in objects], result.boxes, atol=slack)
            if task == "ins":
                assert all(len(item.segmentation[0]) < 80 for item in objects)
                alone = dataclasses.replace(target, objects=objects)
                read = with_read_masks(alone, "", Repairs()).objects
                for item, mask in zip(read, result.masks, strict=True):
                    assert overlap(item.segmentation.patch().dense(result.size) > 0, mask) > 0.9


@pytest.mark.parametrize(("task", "to"), [("cls", "coco"), ("det", "masks"), ("seg", "voc")])
def test_a_format_that_cannot_hold_the_drafts(task, to):
    with pytest.raises(UsageError, match=r"Choose from .*labelme"):
        pdx.label(Colours(task), "nothing", "data", to)


@pytest.mark.parametrize(("task", "to"), [("det", "labelme"), ("det", "yolo"), ("cls", "folders")])
def test_a_second_batch_replaces_nothing(task, to):
    scatter("photos")
    Path("photos/bad.jpg").write_text("no image")
    first = pdx.label(Colours(task), "photos", "data", to, most=4)
    assert [Path(row["file"]).name for row in first["skipped"]] == ["bad.jpg"]
    for path in [*Path("data").glob("*.json"), *Path("data").glob("labels/*")]:
        path.write_bytes(path.read_bytes() + b"\n")  # as a person's correction
    before = snapshot("data")
    scatter("more", 2, seed=1)  # with the same names
    assert pdx.label(Colours(task), "photos", "data", to)["already_labelled"] == 4
    assert len(pdx.label(Colours(task), "more", "data", to)["drafts"]) == 2
    assert before.items() <= snapshot("data").items()
    assert len(tasks.named(task).data.read("data", None).entries) == 8
    assert [row["rank"] for row in sheet("data/2_drafts.csv")] == ["1", "2"]


def test_drafts_beside_their_images():
    scatter("photos")
    Path("photos/1.json").write_text("mine")
    assert len(pdx.label(Colours("det"), "photos", "photos")["drafts"]) == 5
    assert Path("photos/1.json").read_text() == "mine" and len(list(Path().glob("**/*.png"))) == 6
    assert "Drafted by the model Colours" in Path("photos/0.json").read_text()
    with pytest.raises(UsageError, match="Only voc or labelme"):
        pdx.label(Colours("det"), "photos", "photos", "coco")


def test_labels_that_would_clash_are_refused():
    labelled("det", "yolo", 3)
    scatter("more", 2, seed=1)
    before = snapshot("data")
    with pytest.raises(UsageError, match=r"its own data\.yaml"):
        pdx.label(Colours("det", names=NAMES[::-1]), "more", "data", "yolo")
    assert snapshot("data") == before
    pdx.label(Colours("det"), "more", "coco", "coco")
    with pytest.raises(UsageError, match=r"its own annotations\.json"):
        pdx.label(Colours("det"), "photos", "coco", "coco")
    Path("more/0.png").write_text("")
    with pytest.raises(DataError, match="No image of"):
        pdx.label(Colours("det"), "more/0.png", "none")


@pytest.mark.parametrize(
    ("task", "to"), [("det", "labelstudio"), ("ins", "masks"), ("seg", "cvat")]
)
def test_images_with_nothing_in_them(task, to):
    write_image(Path("photos/a.png"), np.zeros((40, 40, 3), np.uint8))
    assert len(pdx.label(Colours(task), "photos", "data", to)["drafts"]) == 1


def test_layers_need_no_holes_and_no_background():
    truth = np.ones((64, 64), np.uint8)
    truth[8:56, 8:56], truth[20:44, 20:44], truth[28:36, 28:36] = 0, 1, 2
    layers = layers_of(truth, ["road", "field", "tree"]).objects
    assert [(item.name, len(item.segmentation[0])) for item in layers] == [
        (name, 8) for name in ("field", "road", "field", "tree")
    ]
    model = Colours("seg")
    model.card.labels[0] = "soil"
    scatter("photos", 3)
    pdx.label(model, "photos", "data", "cvat")
    assert tasks.named("seg").data.read("data", None).labels == ["soil", *NAMES]


def test_the_order_is_unsure_and_unlike():
    looks = np.array([[0.0], [0.01], [1], [2], [2.01], [3]])
    doubts, is_known = np.array([9, 8, 5, 9, 7, 0.0]), np.arange(6) == 3
    assert worth_order(doubts, looks, is_known) == [0, 2, 5, 1, 4, 3]


def edit(name, change):
    content = json.loads((path := Path("data", name)).read_text())
    change(content["shapes"])
    path.write_text(json.dumps(content))


def test_an_audit_finds_missing_wrong_and_loose_boxes():
    labelled("det", "labelme")
    assert not pdx.audit("data", Colours("det"))["suspects"]
    edit("0.json", lambda shapes: shapes.pop(0))
    edit("1.json", lambda shapes: shapes[0].update(label="=red"))
    edit(
        "2.json",
        lambda shapes: shapes[0]["points"][0].__setitem__(0, shapes[0]["points"][0][0] - 18),
    )
    Path("data/5.png").write_bytes(Path("data/5.png").read_bytes()[:60])
    before = snapshot("data")
    found = pdx.audit("data", Colours("det"), save_dir="out")
    assert {(Path(s["file"]).name, s["given"], s["suggested"]) for s in found["suspects"]} == {
        ("0.png", None, "green leaf"),
        ("1.png", "=red", "蓝"),
        ("2.png", "=red", "=red"),
    }
    assert [Path(row["file"]).name for row in found["skipped"]] == ["5.png"]
    assert sheet("out/suspects.csv")[0]["given"] == "'=red" and snapshot("data") == before
    assert Path("out/audit.html").read_text("utf-8").count("<img") >= 3
    with pytest.raises(UsageError, match="only a model can judge"):
        pdx.audit("data")
    with pytest.raises(UsageError, match="inside data"):
        pdx.audit("data", Colours("det"), save_dir="data/audit")


def test_an_audit_finds_a_region_of_the_wrong_class():
    labelled("seg", "labelme", 12)
    edit("0.json", lambda shapes: shapes[0].update(label="蓝"))
    (suspect,) = pdx.audit("data", Colours("seg"), save_dir="out")["suspects"]
    assert (Path(suspect["file"]).name, suspect["given"], suspect["suggested"]) == (
        "0.png",
        "蓝",
        "=red",
    )


def test_an_audit_of_classes_needs_no_model(capsys):
    rng = np.random.default_rng(0)
    for number in range(36):
        image = rng.normal(np.eye(3)[number % 3] * 120 + 60, 9, (32, 32, 3)).astype(np.uint8)
        write_image(Path("data", "abc"[number % 3], f"{number}.png"), image)
    Path("data/a/0.png").rename("data/b/0.png")
    assert main(["audit", "data", "--json"]) == 0
    (first,) = json.loads(capsys.readouterr().out)["suspects"]
    assert (Path(first["file"]).name, first["given"], first["suggested"]) == ("0.png", "b", "a")
    assert first["score"] > 0.5 and Path("paddlekit_audit/audit.html").is_file()


def test_an_audit_of_tags():
    labelled("multilabel", "labelme", 12)
    content = json.loads(Path("data/0.json").read_text())
    content["flags"].update({"=red": False, "蓝": True})
    Path("data/0.json").write_text(json.dumps(content))
    found = pdx.audit("data", Colours("multilabel"))["suspects"]
    assert {(s["given"], s["suggested"]) for s in found} == {(None, "=red"), ("蓝", None)}


def test_outliers_stand_out_from_any_cluster():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(300, 32)) + 20 * rng.normal(size=(3, 32)).repeat(100, axis=0)
    assert not outliers(features) and not outliers(np.ones((20, 4)))
    features[7] += 4
    assert [row for row, _ in outliers(features)] == [7]


@pytest.mark.parametrize(
    ("task", "to"), [("cls", "folders"), ("multilabel", "cvat"), ("det", "voc"), ("seg", "masks")]
)
def test_a_comparison_tells_a_loss_from_no_change(task, to):
    labelled(task, to)
    models = [Colours(task), Colours(task), Colours(task, blind=2)]
    found = pdx.compare(models, "data", split="all", save_dir="out")
    same, blind = found["differences"]
    assert (same["verdict"], same["interval"], same["significant"]) == ("equal", [0, 0], False)
    assert blind["verdict"] == "worse" and blind["interval"][0] <= blind["difference"] < 0
    scores = [model["by_class"]["蓝"] for model in found["models"]]
    assert scores[0] == scores[1] == pytest.approx(1) and scores[2] < 0.7
    with_blue = {p.name for p in Path("photos").iterdir() if "蓝" in models[0](p)}
    assert {Path(image["file"]).name for image in found["differing_images"]} == with_blue
    assert len(sheet("out/differences.csv")) == 3 * len(with_blue) and "is worse" in str(found)


def test_one_image_of_difference_is_noise():
    labelled("cls", "folders", 12)
    for path in sorted(Path("data/蓝").iterdir())[1:]:
        path.unlink()
    found = pdx.compare([Colours("cls"), Colours("cls", blind=2)], "data", split="all")
    assert found["differences"][0]["verdict"] == "unclear"
    with pytest.raises(UsageError, match="Only models of one kind"):
        pdx.compare([Colours("cls"), Colours("det")], "data")


def test_resampled_precision_is_cocos(scenes):
    from det_support import lively

    from paddlekit.tasks.det.matching import scenes_of

    found = pdx.evaluate(lively("FCOS", scenes), scenes, split="all")
    score, _ = ResampledPrecision(scenes_of(found.details), 3, "bbox")(np.ones(13, int))
    assert score == pytest.approx(found["bbox_mmap"], abs=1e-6) and score > 0


_OPENS = """
import json, glob, datumaro, label_studio_sdk.label_interface as studio
from unittest.mock import MagicMock
sys.modules["PyQt5"] = MagicMock()  # for its window, which reading a file does not need
from labelme._label_file import LabelFile
counts = {"labelme": sum(len(LabelFile(path).shapes) for path in glob.glob("labelme/*.json"))}
for name, path in (("cvat", "cvat/annotations.xml"), ("coco_instances", "coco")):
    counts[name] = sum(len(item.annotations) for item in datumaro.Dataset.import_from(path, name))
setup = studio.LabelInterface(open("labelstudio/interface.xml", encoding="utf-8").read())
drafts = [task["predictions"][0] for task in json.load(open("labelstudio/tasks.json"))]
counts["labelstudio"] = sum(len(d["result"]) for d in drafts if setup.validate_prediction(d))
print(json.dumps(counts))
"""


@pytest.mark.slow
@pytest.mark.parametrize("task", ["det", "ins", "seg"])
def test_the_tools_own_libraries_open_drafts(task, peer):
    folder = peer(
        "labelling",
        "datumaro==1.12.0 label-studio-sdk loguru",
        "--no-deps labelme==5.10.1 imgviz cmap",
    )
    scatter("photos")
    for to in (*TOOLS, "coco"):
        pdx.label(Colours(task), "photos", to, to)
    Path("coco/annotations").mkdir()  # the file is as it was, under the names that datumaro wants
    Path("coco/annotations.json").rename("coco/annotations/instances_default.json")
    Path("coco/JPEGImages").rename("coco/images")
    code = f"import sys; sys.path.insert(0, {str(folder)!r})\n{_OPENS}"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    counts = json.loads(done.stdout.splitlines()[-1])
    assert counts.pop("coco_instances") == (9 if task == "det" else 18)  # a box beside each polygon
    assert set(counts.values()) == {9}
