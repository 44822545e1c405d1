"""A run writes its frozen weights once, and each of its checkpoints is still whole."""

import os
import shutil
from pathlib import Path

import paddle
import pytest
from support import distance, fit, shape_set

import paddlekit as pdx
from paddlekit.cls import transforms as T
from paddlekit.errors import ModelError
from paddlekit.io import pickles
from paddlekit.models.backbones import dinov2

pytestmark = pytest.mark.usefixtures("narrow_dinov2")

FROZEN = "frozen.pdparams"


class At(pdx.Hook):
    """Acts when the checkpoints before that epoch's have been written."""

    def __init__(self, epoch, action):
        self.epoch, self.action = epoch, action

    def after_epoch(self, trainer):
        if trainer.progress.epoch == self.epoch:
            self.action(trainer)


def train(shapes, *hooks, **settings):
    sets = [shape_set(shapes, split) for split in ("train", "val")]
    for dataset in sets:
        dataset.transforms = T.Compose([T.Resize(28), T.Normalize()])
    usual = {"pretrain_weights": "IMAGENET", "freeze": dinov2.PRETRAINED_PARTS}
    usual |= {"eval_dataset": sets[1], "keep_checkpoints": 1, "callbacks": hooks}
    return fit(pdx.cls.DINOv2_small, shapes, 4, sets[0], **{**usual, **settings})


@pytest.fixture
def written(monkeypatch):
    names, write = [], pickles.write
    monkeypatch.setattr(pickles, "write", lambda p, v: names.append(p.name) or write(p, v))
    return names


def test_they_are_written_once_and_the_run_ends_with_plain_files(shapes, written):
    model = train(shapes, learning_rate=0.0)  # so that the first epoch stays the best
    assert written.count(FROZEN) == 1 and not list(Path("output").rglob(FROZEN))
    for folder in ("best_model", "epoch_4"):
        assert (
            paddle.load(f"output/{folder}/model.pdparams").keys() == model.net.state_dict().keys()
        )
        assert pdx.load_details(f"output/{folder}") and pdx.load_model(f"output/{folder}")
    assert pdx.load_model("output/best_model").card.completed_epochs == 1


@pytest.mark.parametrize("copy", [shutil.copy, os.link])
def test_a_copy_from_a_live_run_stays_whole_and_resumes_exactly(shapes, copy):
    held = {}

    def take(trainer):
        shutil.copytree("output/epoch_2", "mine", copy_function=copy)
        held.update({file: file.read_bytes() for file in Path("mine").iterdir()})

    train(shapes, At(3, take))
    assert Path("mine", FROZEN) in held and all(f.read_bytes() == b for f, b in held.items())
    train(shapes, resume_checkpoint="mine", save_dir="resumed")
    assert distance("output/epoch_4", "resumed/epoch_4") == 0
    shutil.rmtree("output")
    started = pdx.cls.DINOv2_small(3)
    started.net_initialize("mine/model.pdparams")
    assert distance(started, pdx.load_model("mine")) == 0
    Path("mine", FROZEN).write_bytes(held[Path("mine", FROZEN)][:-9])
    with pytest.raises(ModelError, match=f"{FROZEN} is damaged"):
        pdx.load_model("mine")
    Path("mine", FROZEN).unlink()
    with pytest.raises(ModelError, match=f"{FROZEN} is missing"):
        pdx.load_model("mine")


@pytest.mark.parametrize("event", ["deleted", "damaged", "changed by a hook", "no links"])
def test_they_are_written_again_where_a_link_would_be_wrong(shapes, event, monkeypatch):
    def refuse(source, target):
        raise PermissionError

    def disturb(trainer):
        if event == "deleted":
            for folder in ("best_model", "epoch_1"):
                shutil.rmtree(f"output/{folder}")
        elif event == "damaged":
            Path("output/epoch_1", FROZEN).write_bytes(b"mine")
        elif event == "no links":
            monkeypatch.setattr(os, "link", refuse)
        else:
            bias = trainer.model.net.backbone.norm.bias
            bias.set_value(bias + 1)

    model = train(
        shapes, At(2, disturb), At(3, lambda _: shutil.copytree("output/epoch_2", "mine"))
    )
    stored = pdx.load_model("mine").net.backbone
    assert (stored.norm.bias == model.net.backbone.norm.bias).all()


def test_a_run_that_broke_off_is_joined_when_it_is_finished(shapes):
    with pytest.raises(ZeroDivisionError):
        train(shapes, At(3, lambda _: 1 / 0), learning_rate=0.0)
    assert Path("output/best_model", FROZEN).exists()
    train(shapes, resume_checkpoint="latest", learning_rate=0.0)
    assert not list(Path("output").rglob(FROZEN)) and pdx.load_model("output/best_model")
