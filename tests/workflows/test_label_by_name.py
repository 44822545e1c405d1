"""`label --find`, and the comparison of a user's model with OWL-ViT."""

import json
import shutil
from pathlib import Path

import pytest
from finding_support import COLOURS, ColourFinder, shapes_in, use_colour_finder
from labelling_support import Colours, scatter
from sam_support import stand_in

import paddlekit as pdx
from paddlekit import tasks
from paddlekit.cli import main
from paddlekit.data.splits.drafts import with_drafts_marked
from paddlekit.data.splits.memory import digests_of, packed
from paddlekit.errors import DataError, DownloadError, UsageError
from paddlekit.workflows.finding import by_name
from paddlekit.workflows.finding.training_folders import remember_folders


@pytest.fixture(autouse=True)
def seen(monkeypatch, tmp_path):
    scatter("photos", 9)
    return use_colour_finder(monkeypatch, tmp_path)


def test_words_give_drafts_that_say_who_made_them_and_name_what_is_absent(capsys):
    assert main(["label", "photos", "--find", "red,giraffe", "--json"]) == 0
    out, log = capsys.readouterr()
    assert json.loads(out)["not_found"] == ["giraffe"] and "can't find 'giraffe'" in log
    (shape,) = shapes_in("drafts/0.json")
    assert (shape["label"], shape["description"]) == ("red", "Drafted by the model OWLViT")
    assert not shapes_in("drafts/1.json") and pdx.confirm("drafts") == 9


def test_nothing_is_written_if_nothing_is_found():
    with pytest.raises(DataError, match="can't find 'giraffe'"):
        pdx.label("OWLViT", "photos", find="giraffe")
    assert not Path("drafts").exists()


def test_a_new_word_is_not_passed_over_when_every_image_has_a_draft():
    pdx.label("photos", find="red,giraffe")
    assert pdx.label("photos", find="red,giraffe")["already_labelled"] == 9
    with pytest.raises(UsageError, match=r"no green.*new --save-dir"):
        pdx.label("photos", find="red,green")


def test_images_that_were_taken_for_the_words_get_a_hint(capsys):
    assert main(["predict", "--find", "photos"]) == 2
    assert "--find takes words" in capsys.readouterr().err


def test_it_goes_on_after_an_interruption_and_past_a_damaged_file(seen, monkeypatch):
    Path("photos/bad.png").write_bytes(b"no image")
    encode = ColourFinder.encode

    def interrupted(self, images):
        if len(seen) == 4:
            raise KeyboardInterrupt
        return encode(self, images)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(ColourFinder, "encode", interrupted)
        pdx.label("photos", find="red")
    report = pdx.label("photos", find="red", most=5)
    assert len(seen) == len(set(seen)) == 9 and len(report["skipped"]) == 1
    assert len(pdx.label("photos", find="red")["drafts"]) == 4 and len(seen) == 9


@pytest.mark.parametrize(("task", "to"), [("ins", "coco"), ("seg", "masks"), ("obb", "dota")])
def test_sam_outlines_what_was_found(task, to, monkeypatch):
    stand_in(monkeypatch)
    assert pdx.label("photos", find="red", task=task, to=to)["drafted_by"] == "OWLViT+SAM"
    found = with_drafts_marked(tasks.named(task).data.read("drafts", None))
    assert (
        len(found.drafts) == 9 and sum("red" in found.class_names(t) for _, t in found.entries) == 3
    )


def test_a_given_threshold_is_kept():
    report = pdx.label("photos", find="green", score_threshold=0.1)
    assert report["thresholds"] == {"green": 0.1} and len(shapes_in("drafts/0.json")) == 1


def test_a_model_or_words_are_needed():
    for arguments in (["photos"], ["OWLViT", "photos"]):
        with pytest.raises(UsageError, match="--find"):
            pdx.label(*arguments)


def true_labels(names=COLOURS, count=12):
    scatter("source", count, seed=1)
    pdx.label(Colours("det", names=names), "source", "labelled")
    pdx.confirm("labelled")


def test_labels_teach_a_word_that_finds_nothing_alone():
    true_labels(["thing", "green", "blue"], 24)
    with pytest.raises(DataError, match="can't find"):
        pdx.label("photos", find="thing")
    pdx.label("photos", find="thing", data="labelled")
    assert [len(shapes_in(f"drafts/{n}.json")) for n in (0, 1, 3, 4)] == [1, 0, 1, 0]


def trained_on_half(blind):
    true_labels()
    model = Colours("det", blind, COLOURS)
    model.card.trained_on = packed(digests_of([f"labelled/{n}.png" for n in range(6)]))
    remember_folders(model.card, "labelled")
    return model


def test_owlvit_drafts_where_it_is_better_on_images_that_did_not_train_the_model(capsys):
    report = pdx.label(model := trained_on_half(blind=0), "photos")
    assert report["drafted_by"] == "OWLViT" and report["tried"]["Colours"] == pytest.approx(0.8)
    assert "on 6 labelled images" in capsys.readouterr().err
    assert {shape["label"] for shape in shapes_in("drafts/0.json")} == {"red", "green"}
    assert pdx.label(model, "photos", "own", alone=True)["drafted_by"] == "Colours"


def test_both_draft_where_each_lacks_a_class(monkeypatch):
    encode = ColourFinder.encode

    def without_blue(self, images):
        for own in encode(self, images):
            rows = own.embeddings[:, 2] == 0
            yield type(own)(*(part[rows] for part in own[:4]), own.size)

    monkeypatch.setattr(ColourFinder, "encode", without_blue)
    report = pdx.label(trained_on_half(blind=0), "photos")
    assert report["drafted_by"] == "Colours+OWLViT"
    assert {shape["label"] for shape in shapes_in("drafts/2.json")} == {"red", "blue"}


def test_a_good_model_is_not_compared_and_a_winner_only_once(seen, monkeypatch):
    assert "tried" not in pdx.label(trained_on_half(blind=None), "photos", "first") and not seen
    shutil.rmtree("labelled")
    model, encode = trained_on_half(blind=0), ColourFinder.encode
    astray = lambda self, images: (e._replace(boxes=e.boxes + 50) for e in encode(self, images))  # noqa: E731
    monkeypatch.setattr(ColourFinder, "encode", astray)
    for folder in ("second", "third"):
        report = pdx.label(model, "photos", folder)
        assert report["drafted_by"] == "Colours" and report["tried"]["OWLViT"] == 0
        assert len(seen) == 12


def test_without_a_network_or_unseen_labels_the_model_drafts_alone(monkeypatch, capsys):
    def offline(classes):
        raise DownloadError("No network.")

    monkeypatch.setattr(by_name, "finder_for", offline)
    model = trained_on_half(blind=0)
    assert pdx.label(model, "photos")["drafted_by"] == "Colours"
    assert "WARNING" not in capsys.readouterr().err
    model.card.trained_on = packed(digests_of(list(Path("labelled").glob("*.png"))))
    with pytest.raises(DataError, match="too few labelled images that did not train"):
        pdx.label(model, "photos", "other", data="labelled")
