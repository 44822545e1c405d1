"""Frozen layers run once for each image and view, and training ends where it would without that."""

import numpy as np
import pytest
from support import StopAt, distance, fit, shape_set, weights

import paddlekit as pdx
from paddlekit.cls import transforms as T
from paddlekit.models.backbones import dinov2
from paddlekit.nn import feature_cache

pytestmark = pytest.mark.usefixtures("narrow_dinov2")

TRAIN, VAL = 24, 15
ALL, FIRST_HALF = (
    dinov2.PRETRAINED_PARTS,
    ["backbone.stem", "backbone.stages.0", "backbone.stages.1"],
)


@pytest.fixture
def encoded(monkeypatch):
    """The number of images in each call of the first layer."""
    counts, forward = [], dinov2._Stem.forward
    monkeypatch.setattr(
        dinov2._Stem, "forward", lambda s, x: counts.append(len(x)) or forward(s, x)
    )
    return counts


def train(shapes, *steps, epochs=3, **settings):
    sets = [shape_set(shapes, split) for split in ("train", "val")]
    for dataset, own in zip(sets, (steps, ()), strict=True):
        dataset.transforms = T.Compose([T.Resize(28), *own, T.Normalize()])
    usual = {"pretrain_weights": "IMAGENET", "freeze": ALL, "eval_dataset": sets[1]}
    return fit(pdx.cls.DINOv2_small, shapes, epochs, sets[0], **{**usual, **settings})


@pytest.mark.parametrize("freeze", [ALL, FIRST_HALF])
def test_each_image_is_encoded_once_to_the_same_end(shapes, encoded, freeze, monkeypatch):
    kept = train(shapes, freeze=freeze, optimizer="sgd", learning_rate=0.05)
    assert sum(encoded) == TRAIN + VAL
    monkeypatch.setattr(feature_cache, "is_on", lambda: False)
    plain = train(shapes, freeze=freeze, optimizer="sgd", learning_rate=0.05, save_dir="plain")
    assert sum(encoded) == 4 * (TRAIN + VAL) and distance(kept, plain) < 1e-5
    assert distance("output/epoch_1", "output/epoch_3") > 1e-3


def test_flips_are_two_views_and_crops_are_not_kept(shapes, encoded, caplog):
    train(shapes, T.RandomHorizontalFlip(), epochs=4)
    assert TRAIN + VAL < sum(encoded) <= 2 * TRAIN + VAL and "new views" not in caplog.text
    encoded.clear()
    train(shapes, T.RandomCrop(28), epochs=2, save_dir="crops")
    assert sum(encoded) == 2 * TRAIN + VAL and "new views" in caplog.text


def test_resuming_is_exact(shapes):
    settings = {"freeze": FIRST_HALF, "epochs": 2}
    train(shapes, T.RandomHorizontalFlip(), save_dir="whole", **settings)
    train(shapes, T.RandomHorizontalFlip(), callbacks=[StopAt(4)], **settings)
    train(shapes, T.RandomHorizontalFlip(), resume_checkpoint="latest", **settings)
    assert distance("whole/epoch_2", "output/epoch_2") == 0


def test_weights_that_a_hook_changes_are_noticed(shapes, encoded):
    class Change(pdx.Hook):
        def after_epoch(self, trainer):
            bias = trainer.model.net.backbone.stages[3][2].narrow.bias
            bias.set_value(bias + 1)

    train(shapes, epochs=2, callbacks=[Change()])
    assert sum(encoded) == 2 * (TRAIN + VAL)


def test_rates_fall_with_depth(shapes):
    start = pdx.cls.DINOv2_small(3)
    start.net_initialize("IMAGENET")
    model = train(shapes, epochs=1, freeze=(), train_batch_size=TRAIN, weight_decay=0)
    names = [f"backbone.stages.{place}.widen.bias" for place in ("3.2", "3.1", "0.0")]
    moves = [np.abs(weights(model)[n] - weights(start)[n]).max() for n in names]
    # Adam's first step is as long as its rate.
    assert moves == pytest.approx([1e-3 * 0.02 * 0.8**depth for depth in (0, 1, 11)], rel=0.05)


@pytest.mark.parametrize(("stages", "is_kept"), [("0", False), ("012", True)])
def test_a_convolutional_backbone_is_kept_when_frozen_deeply(shapes, stages, is_kept, monkeypatch):
    def run():
        model, seen = pdx.cls.ResNet18(3), []
        model.net.backbone.stem.register_forward_pre_hook(lambda _, x: seen.append(len(x[0])))
        sets = [shape_set(shapes, split) for split in ("train", "val")]
        for dataset in sets:
            dataset.transforms = T.Compose([T.Resize(40), T.Normalize()])
        frozen = ["backbone.stem", *(f"backbone.stages.{number}" for number in stages)]
        settings = {"optimizer": "sgd", "learning_rate": 1e-4, "save_optimizer": False}
        fit(model, shapes, 2, sets[0], eval_dataset=sets[1], freeze=frozen, **settings)
        return model, sum(seen)

    kept, count = run()
    assert count == (1 if is_kept else 2) * (TRAIN + VAL)
    if is_kept:
        monkeypatch.setattr(feature_cache, "is_on", lambda: False)
        assert distance(kept, run()[0]) < 1e-3
