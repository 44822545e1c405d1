"""A draft that nobody has changed or confirmed is in no val split and in no score."""

import json
import shutil
from pathlib import Path

import pytest
from labelling_support import NAMES, WRITTEN, Colours, scatter

import paddlekit as pdx
from paddlekit import tasks
from paddlekit.cli import main
from paddlekit.data.discovery.layouts import read_folder
from paddlekit.data.splits.drafts import with_drafts_marked
from paddlekit.errors import DataError


def draft(task="det", to="labelme", count=6):
    scatter("photos", count)
    pdx.label(Colours(task), "photos", "data", to)


def drafts_in(folder, task="det"):
    found = with_drafts_marked(tasks.named(task).data.read(folder, None))
    return {image.stem for image in found.drafts}


def edit(number, change):
    path = Path(f"data/{number}.json")
    content = json.loads(path.read_bytes())
    change(content["shapes"])
    path.write_text(json.dumps(content, indent=4))


def moved(shapes):
    min(shapes[0]["points"])[0] -= 3


@pytest.mark.parametrize(("task", "to"), [(t, to) for t, own in WRITTEN.items() for to in own])
def test_drafts_are_known_in_every_format_after_a_move_until_confirmed(task, to):
    draft(task, to)
    shutil.move("data", "elsewhere")
    read_as = "seg" if to == "masks" else task
    assert len(drafts_in("elsewhere", read_as)) == 6
    assert pdx.confirm("elsewhere") == 6 and not drafts_in("elsewhere", read_as)


@pytest.mark.parametrize("task", ["det", "ins", "seg"])
def test_saving_again_changes_nothing_and_an_edit_does(task):
    def rewritten(shapes):
        for shape in shapes:
            shape["description"] = ""
            shape["points"] = [[round(value) for value in point] for point in shape["points"]]
        shapes.reverse()

    def renamed(shapes):
        shapes[0]["label"] = NAMES[shapes[0]["label"] == NAMES[0]]

    draft(task)
    for number, change in enumerate([rewritten, moved, renamed, list.pop]):
        edit(number, change)
    assert drafts_in("data", task) == {"0", "4", "5"}


def test_a_class_is_corrected_by_moving_its_image():
    draft("cls", "folders")
    source = next(Path("data").glob("*/0.png"))
    source.rename(next(Path("data").glob("*/1.png")).with_name("0.png"))
    assert drafts_in("data", "cls") == set("12345")


def test_drafts_beside_their_images_are_known():
    scatter("photos")
    pdx.label(Colours("det"), "photos", "photos", "voc")
    assert len(drafts_in("photos")) == 6


@pytest.mark.parametrize(
    "use",
    [
        lambda: pdx.evaluate(Colours("det"), "data"),
        lambda: pdx.evaluate(Colours("det"), pdx.datasets.load("data")),
        lambda: pdx.compare([Colours("det"), Colours("det")], "data"),
        lambda: pdx.audit("data", Colours("det")),
        lambda: pdx.tools.split_folder("data"),
        lambda: pdx.train("data"),
    ],
)
def test_nothing_is_scored_on_drafts_alone(use):
    draft()
    with pytest.raises(DataError, match="paddlekit confirm data"):
        use()


def test_only_changed_and_confirmed_labels_are_scored_or_held_out(capsys):
    draft(count=30)
    for number in range(5):
        edit(number, moved)
    assert main(["confirm", *(f"data/{number}.png" for number in range(5, 12))]) == 0
    assert "Confirmed the labels of 7 images" in capsys.readouterr().out
    details = pdx.evaluate(Colours("det"), "data").details
    assert {int(Path(file).stem) for file in details["files"]} == set(range(12))
    assert details["left_out"]["drafts"] == 18
    for seed in range(3):
        train, val = (pdx.datasets.load("data", split, seed=seed) for split in ("train", "val"))
        assert len(train) + len(val) == 30
        assert max(int(Path(image).stem) for image, _ in val.file_list) < 12
    pdx.tools.split_folder("data", 0.3, 0.2)
    splits = read_folder("data").splits
    assert max(int(image.stem) for image, _ in splits["val"] + splits["test"]) < 12


def test_drafts_stay_drafts_in_another_format_and_check_says_that_training_would_stop():
    draft()
    assert "paddlekit confirm data" in pdx.check("data").errors[0].message
    edit(0, moved)
    pdx.tools.convert_folder("data", "converted", "yolo")
    assert drafts_in("converted") == set("12345")


def test_a_damaged_record_is_named():
    draft()
    next(Path("data").glob("*.drafts")).write_text("{")
    with pytest.raises(DataError, match=r"\.drafts, which says what a model drafted"):
        pdx.evaluate(Colours("det"), "data")
