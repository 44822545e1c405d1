"""Where we drew val from few images, the model that ships has learned from all of them."""

import shutil
import signal
from dataclasses import replace
from pathlib import Path

import pytest
from support import Smooth, distance

import paddlekit as pdx
from paddlekit import tasks
from paddlekit.data.discovery.layouts import read_folder
from paddlekit.data.splits.trained import trained_among
from paddlekit.datasets.generated import generate_shapes
from paddlekit.engine import running
from paddlekit.engine.trainer import Trainer
from paddlekit.inference.stored_details import load_details
from paddlekit.io.imaging.images import find_images
from paddlekit.tasks.recipe import Recipe
from paddlekit.workflows import refit
from paddlekit.workflows.plans.scarcity import is_scarce

USUAL = {"image_size": 32, "pretrain_weights": None, "use_vdl": False, "augment": "none"}


@pytest.fixture
def photos(shapes, monkeypatch):
    """A folder without splits, on which a recipe's run takes four epochs and is taken as sound."""
    monkeypatch.setattr(Recipe, "epochs", lambda *_: 4)
    monkeypatch.setattr(refit, "_has_failed", lambda details: False)
    monkeypatch.setattr(refit, "unfound_classes", lambda details: [])
    monkeypatch.setattr("paddlekit.workflows.training.judge", lambda *_: None)
    return shutil.copytree(shapes, Path("photos"), ignore=shutil.ignore_patterns("*_list.txt"))


def train(data, **options):
    return pdx.train(data, Smooth(3), **{**USUAL, **options})


def unseen(folder, data="photos"):
    images = find_images(Path(data))
    return len(images) - len(trained_among(images, pdx.load_model(folder).card))


def test_the_shipped_model_learns_every_image_and_keeps_the_held_out_scores(photos, capsys):
    model = train(photos)
    assert unseen("output/best_model") == 0 < unseen("output/epoch_4")
    assert distance(model, "output/best_model") == 0 < distance(model, "output/epoch_4")
    scored = pdx.evaluate("output/epoch_4", photos)
    assert model.card.eval_metrics == {"acc1": scored["acc1"]}
    for source in (model, "output/best_model"):
        found = pdx.evaluate(source, photos)
        assert found.details["pred_scores"] == scored.details["pred_scores"]
        assert "from before the model went on to learn these images" in found.verdict
    assert found.verdict in capsys.readouterr().err
    assert "from before the model went on" in Path("output/report.html").read_text("utf-8")
    assert pdx.compare(["output/best_model", "output/epoch_4"], photos)["differing_images"] == []


def test_without_its_earlier_form_it_is_not_scored_on_its_own_images(photos):
    train(photos)
    shutil.copytree("output/best_model", "elsewhere/best_model")
    with pytest.raises(pdx.errors.DataError, match=r"learned from val too, after scoring acc1="):
        pdx.evaluate("elsewhere/best_model", photos)
    train(photos, seed=1, save_dir="other")
    shutil.copytree("other/epoch_4", "elsewhere/epoch_4")
    with pytest.raises(pdx.errors.DataError, match="trained the model"):
        pdx.evaluate("elsewhere/best_model", photos)


@pytest.mark.parametrize("options", [{"epochs": 4}, {"callbacks": [pdx.Hook()]}])
def test_a_run_that_the_user_shapes_leaves_val_unseen(photos, options):
    train(photos, **options)
    assert unseen("output/best_model") > 0


@pytest.mark.parametrize("option", ["pretrain_weights", "teacher"])
def test_a_later_run_is_still_scored_on_the_earlier_classes(option, photos):
    train(photos)
    held_out = pdx.evaluate("output/epoch_4", photos).details["files"]
    generate_shapes(Path("more"), train=6, val=1, side=40)
    shutil.copytree("more/circle", photos / "circle/more")
    train(photos, save_dir="later", epochs=1, **{option: "output/best_model"})
    scored = load_details(Path("later/best_model"))["files"]
    assert set(held_out) <= set(scored) and unseen("later/best_model") == len(scored)


def test_a_val_split_of_the_users_is_never_learned(photos, shapes):
    train(shapes)
    assert unseen("output/best_model", shapes) == 15


def test_a_stretch_that_breaks_the_model_is_dropped(photos, monkeypatch):
    monkeypatch.setattr(refit, "_is_worse", lambda *_: True)
    assert distance(train(photos), "output/epoch_4") == 0
    assert distance("output/best_model", "output/epoch_4") == 0 < unseen("output/best_model")


def test_an_interrupted_or_resumed_stretch_ends_as_an_unbroken_one(photos, monkeypatch, request):
    # A shell's background job ignores Ctrl-C.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, handler))
    unbroken, make, run = train(photos, save_dir="unbroken"), running.last_stretch, Trainer.run

    def interrupted(self):
        signal.raise_signal(signal.SIGINT)
        return run(self)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(
            running,
            "last_stretch",
            lambda *a: patch.setattr(Trainer, "run", interrupted) or make(*a),
        )
        train(photos)
    assert unseen("output/best_model") > 0
    for _ in range(2):
        resumed = train(photos, resume=True)
        assert distance(unbroken, resumed) == 0
        assert resumed.card.eval_metrics == unbroken.card.eval_metrics


def test_a_later_run_says_that_its_val_is_no_longer_new(photos, capsys):
    train(photos)
    shutil.rmtree("output/epoch_4")  # which would stand in for it
    train(photos, pretrain_weights="output/best_model", epochs=1, save_dir="later")
    assert "of the scored images, which flatters it" in capsys.readouterr().err


def test_a_later_run_on_more_images_is_scored_on_new_ones_and_loses_none(photos):
    aside = {image: image.read_bytes() for image in find_images(photos)[::2]}
    for image in aside:
        image.unlink()
    train(photos)
    shutil.rmtree("output/epoch_4")
    for image, content in aside.items():
        image.write_bytes(content)
    train(photos, pretrain_weights="output/best_model", epochs=1, save_dir="later")
    scored = pdx.load_details("later/best_model")["files"]
    assert {photos / name for name in scored} <= set(aside)
    assert unseen("later/best_model") == len(scored)
    assert pdx.load_model("later/best_model").card.recipe.get("before_refit") is None


@pytest.mark.parametrize(("counts", "expected"), [((300, 300), False), ((300, 8), True)])
def test_a_rare_class_makes_data_scarce(photos, counts, expected):
    found = read_folder(photos).with_val_split(0)
    entries = [(Path(f"{c}_{n}"), c) for c, count in enumerate(counts) for n in range(count)]
    splits = {"train": entries, "val": [(Path("a"), 0), (Path("b"), 1)]}
    assert is_scarce(replace(found, splits=splits)) is expected


@pytest.mark.slow
@pytest.mark.ranks
def test_ranks_take_the_stretch_together(photos):
    model = train(photos, devices=2)
    assert unseen("output/best_model") == 0 < distance(model, "output/epoch_4")


def test_a_ridge_head_is_scored_by_folds_and_fitted_to_all_images(photos, narrow_dinov2, capsys):
    model = pdx.train(photos, use_vdl=False)
    said, stored = capsys.readouterr().err, pdx.load_details("output/best_model")
    assert unseen("output/best_model") == 0 and len(stored["files"]) == len(find_images(photos))
    shutil.copytree("output/best_model", "elsewhere")
    found = pdx.evaluate("elsewhere", photos)
    assert found["acc1"] == model.card.eval_metrics["acc1"] and found.verdict in said
    assert "each was judged by a fit without its fold" in found.verdict
    # The random features of this DINOv2 tell little, but a ridge head learns them by heart.
    learned = pdx.load_model("elsewhere").evaluate(pdx.datasets.load(photos, "val"))
    assert found["acc1"] < learned["acc1"] == 1


@pytest.mark.slow
@pytest.mark.parametrize("name", ["scenes", "label_maps"])
def test_the_recipes_for_objects_and_label_maps_take_the_stretch(
    name, request, photos, narrow_dinov2, monkeypatch
):
    kinds = [Recipe, *(task.recipe for task in tasks.every())]
    for kind in kinds:
        kinds += kind.__subclasses__()
        monkeypatch.setattr(kind, "epochs", lambda *_: 2)
    monkeypatch.setattr(refit, "_is_worse", lambda *_: False)
    source = request.getfixturevalue(name)
    shutil.copytree(source, "data", ignore=shutil.ignore_patterns("*_list.txt"))
    model = pdx.train("data", image_size=56, use_vdl=False)
    assert distance(model, f"output/epoch_{model.completed_epochs}") > 0
    assert unseen("output/best_model", "data/JPEGImages") == 0
    assert "from before the model went on" in pdx.evaluate(model, "data").verdict
