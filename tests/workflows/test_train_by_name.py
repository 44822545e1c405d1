"""`train --find`: what is drafted, kept and learned, and what its scores are called."""

import json
import shutil
from pathlib import Path

import pytest
from finding_support import correct, shapes_in, use_colour_finder
from labelling_support import scatter
from sam_support import stand_in

import paddlekit as pdx
from paddlekit.cli import main
from paddlekit.data.labels.annotations import Annotation, Object
from paddlekit.errors import DataError, UsageError
from paddlekit.tasks.det.recipe import DetectionRecipe
from paddlekit.workflows.plans import student
from paddlekit.workflows.plans.plan import FolderRequest

WORDS = "red,green"


@pytest.fixture(autouse=True)
def seen(monkeypatch, tmp_path):
    scatter("photos", 12)
    return use_colour_finder(monkeypatch, tmp_path)


def lesson_and_data(find=WORDS, task=None, **settings):
    request = FolderRequest(data="photos", find=find, task=task, settings=settings)
    request, start = request.started(None)
    lesson = student.lesson_for(request, start, None)
    return lesson, student.with_students_splits(lesson, 0, start)


def by_name(found, split=None):
    return {image.stem: own for image, own in (found.splits[split] if split else found.entries)}


def files_in(folder):
    return {path: path.read_bytes() for path in Path(folder).iterdir()}


def test_a_doubtful_object_is_neither_learned_nor_background():
    lesson, found = lesson_and_data()
    first = by_name(found)["0"]
    assert [item.name for item in first.objects] == ["red"] and len(first.ignored) == 1
    assert lesson.agreement_with == "OWLViT" and found.splits["val"]


def test_masks_are_outlined_and_a_label_map_ignores_what_is_doubtful(monkeypatch):
    stand_in(monkeypatch)
    lesson, found = lesson_and_data(task="ins")
    (disc,) = by_name(found)["0"].objects
    assert lesson.agreement_with == "OWLViT+SAM" and len(disc.segmentation[0]) > 8
    lesson, found = lesson_and_data(task="seg")
    assert found.labels == ["background", "red", "green"] and lesson.agreement_with
    assert by_name(found)["0"].ids.tolist() == [0, 1, 255]


def test_a_second_run_learns_the_corrections_and_drafts_only_new_photos(seen):
    drafted_val = sorted(by_name(lesson_and_data()[1], "val"))
    correct(f"output/drafts/{drafted_val[0]}.json")
    Path("output/drafts/labels.txt").write_bytes(b"red\r\ngreen\r\nbolt\r\n")
    correct("output/drafts/9.json", "bolt")
    before = files_in("output/drafts")
    scatter("more", 1, seed=5)
    shutil.move("more/0.png", "photos/new.png")
    found = lesson_and_data()[1]
    assert set(seen[12:]) == {"new.png", "9.png", f"{drafted_val[0]}.png"}  # Two teach OWLViT.
    assert before.items() < files_in("output/drafts").items()
    assert by_name(found, "train")[drafted_val[0]].objects[0].box == (3, 4, 33, 44)
    assert found.labels == ["red", "green", "bolt"]
    assert found.unannotated[Path("output/drafts/new.png")] == {"bolt"}


def test_other_words_get_a_folder_of_their_own_and_keep_the_corrections():
    lesson_and_data("red")
    correct("output/drafts/1.json")
    before = files_in("output/drafts")
    found = lesson_and_data("green,red")[1]
    assert found.root == Path("output/drafts_2") and files_in("output/drafts") == before
    assert [shape["label"] for shape in shapes_in("output/drafts_2/1.json")] == ["red", "green"]
    assert lesson_and_data("red,green")[1].root == found.root
    assert lesson_and_data("red")[1].root == Path("output/drafts")


def test_the_drafts_of_other_photos_are_not_learned():
    lesson_and_data()
    shutil.rmtree("photos")
    scatter("photos", 9, seed=3)
    assert all(name.endswith("_2") for name in by_name(lesson_and_data()[1]))


def test_labels_beside_the_photos_are_true_ones_even_after_drafting():
    lesson_and_data()
    shutil.copy("output/drafts/4.json", "photos")
    correct("photos/4.json")
    shutil.copy("output/drafts/7.json", "photos")
    correct("photos/7.json", "green")
    lesson, found = lesson_and_data()
    assert [item.box for item in by_name(found, "train")["4"].objects] == [(3, 4, 33, 44)]
    assert len(lesson.found.drafts) == 10 and len(found.entries) == 12


def test_enough_true_labels_make_a_true_val(monkeypatch):
    monkeypatch.setattr(student, "ENOUGH_TO_SCORE", 6)
    monkeypatch.setattr(student, "_FIRST_IN_VAL", 2)
    lesson_and_data()
    pdx.confirm(*(f"output/drafts/{number}.png" for number in range(6)))
    lesson, found = lesson_and_data()
    assert lesson.agreement_with is None and {*by_name(found, "val")} < set("012345")


def test_a_large_folder_is_drafted_as_far_as_the_budget_goes(seen, monkeypatch, capsys):
    scatter("photos", 40)
    monkeypatch.setattr(student, "_FINDING_GFLOP", 10**6)
    lesson = lesson_and_data()[0]
    assert len(seen) == 16 and lesson.gflop == 16e6
    assert "no time for 24 other photos" in capsys.readouterr().err
    monkeypatch.setattr(student.clock, "started", lambda: -1e9)
    lesson_and_data(time_limit=60)
    assert len(seen) == len(set(seen)) == 32


def test_too_little_to_learn_is_an_error():
    with pytest.raises(DataError, match="can't find 'giraffe'"):
        lesson_and_data("giraffe")
    assert not Path("output/drafts").exists()
    for number in (0, 3):
        Path(f"photos/{number}.png").unlink()
    with pytest.raises(DataError, match="only 2 photos"):
        lesson_and_data("red")
    with pytest.raises(UsageError, match="'cls'"):
        lesson_and_data(task="cls")


@pytest.mark.parametrize(("side", "size"), [(400, 256), (30, 448)])
def test_a_student_is_small_unless_it_would_lose_its_objects(side, size):
    labels = Annotation((1600, 1200), [Object("red", (0, 0, side, side))])
    found = lesson_and_data()[1].with_targets(lambda *_: labels)
    recipe = DetectionRecipe(found, "cpu").student_variant()
    assert recipe.image_size() == size


@pytest.mark.parametrize(("side", "size"), [(800, 128), (260, 160), (100, 192)])
def test_a_student_on_dinov2_sees_few_patches(side, size):
    labels = Annotation((1600, 1200), [Object("red", (0, 0, side, side))])
    found = lesson_and_data()[1].with_targets(lambda *_: labels)
    recipe = DetectionRecipe(found, "cpu").student_variant().frozen_variant()
    assert recipe.image_size() == size
    assert recipe._shape(size, "DINOv2_small")["second_look"] == (size > 128)


def test_scores_on_drafts_are_called_agreement_until_they_are_confirmed(
    seen, shallow_backbone, capsys
):
    run = ["train", "photos", "--backbone", "PPLCNet_x0.75", "--pretrain-weights", "none"]
    run += ["--image-size", "64", "--no-vdl"]
    assert main([*run, "--find", WORDS, "--epochs", "1"]) == 0
    assert main([*run, "--resume", "--epochs", "2"]) == 0 and len(seen) == 12
    assert main(["evaluate", "output/best_model", "output/drafts"]) == 0
    texts = [
        Path("output", name).read_text("utf-8") for name in ("report.html", "best_model/model.yml")
    ]
    for text in (*capsys.readouterr(), *texts):
        assert "agreement" in text.lower() and "accura" not in text.lower()
    with pytest.raises(DataError, match="nobody has changed or confirmed"):
        pdx.evaluate("output/best_model", "output/drafts", require="recall>=0")
    with pytest.raises(UsageError, match="no such --find"):
        pdx.train("photos", find="blue", resume=True)
    pdx.confirm("output/drafts")
    assert main(["evaluate", "output/best_model", "output/drafts", "--json"]) == 0
    assert "agreement_with" not in json.loads(capsys.readouterr().out)
