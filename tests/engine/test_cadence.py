"""A recipe's run is scored as often as its work allows, and a user's interval is kept."""

import csv
from pathlib import Path

import pytest
from support import StopAt, Tiny, distance

import paddlekit as pdx
from paddlekit.engine import rebalancing
from paddlekit.engine.timing import cadence
from paddlekit.engine.timing.cadence import cadence_for_work


def scored(*arguments):
    chosen = cadence_for_work(*arguments)
    return [epoch for epoch in range(1, chosen.epochs + 1) if chosen.is_scored(epoch)]


@pytest.mark.parametrize("epochs", [8, 25, 100, 300])
@pytest.mark.parametrize(("train", "val"), [(225, 66), (280, 120), (100_000, 25_000)])
def test_scoring_is_within_a_tenth_and_denser_late(epochs, train, val):
    found = scored(epochs, train, val, 0, False)
    assert len(found) * val / 2 <= epochs * train / 10
    assert found[-1] == epochs and 0.2 <= found[0] / epochs <= 0.4
    assert found[-1] - found[-2] <= found[1] - found[0]


def test_a_large_val_set_is_scored_less_and_kept_features_count_as_work():
    assert scored(2, 225, 66, 0, False) == [2] and scored(12, 100, 1500, 0, False) == [3, 12]
    assert len(scored(10, 400, 100, 800, False)) > len(scored(10, 400, 100, 0, False))


def test_early_stopping_gets_evenly_spaced_scores():
    assert scored(40, 100, 5000, 0, True) == list(range(2, 41, 2))


def train(shapes, **settings):
    usual = {"epochs": 12, "image_size": 32, "pretrain_weights": None, "use_vdl": False}
    pdx.train(shapes, Tiny, devices=1, **{**usual, **settings})
    with Path(settings.get("save_dir", "output"), "metrics.csv").open() as file:
        return [int(row["epoch"]) for row in csv.DictReader(file) if row["val_acc1"]]


def test_a_resumed_run_is_scored_and_saved_like_an_unbroken_one(shapes, monkeypatch):
    monkeypatch.setattr(cadence, "_WORK_BETWEEN_SAVES", 5 * 24)
    whole = train(shapes, save_dir="whole", keep_checkpoints=None)
    assert whole == [3, 12]
    saved = {int(folder.name[6:]) for folder in Path("whole").glob("epoch_*")}
    assert saved == {3, 5, 10, 12}
    train(shapes, callbacks=[StopAt(14)])
    assert train(shapes, resume=True) == whole
    assert distance("whole/epoch_12", "output/epoch_12") == 0


def test_whole_val_images_count_for_more_than_small_training_crops(shapes):
    steps, counts = pdx.cls.transforms, []
    for side in (64, 16):
        chains = (steps.Compose([steps.RandomCrop(side)]), steps.Compose([steps.CenterCrop(32)]))
        sets = [
            pdx.datasets.load(shapes, split, own)
            for split, own in zip(("train", "val"), chains, strict=True)
        ]
        loader = Tiny(3).build_train_data_loader(sets[0], 4)
        counts.append(cadence.in_training_images(sets[1], chains[1], loader) / len(sets[1]))
    assert counts == [1, 4]


def test_the_users_interval_wins(shapes):
    assert train(shapes, epochs=5, save_interval_epochs=2) == [2, 4, 5]


def test_a_class_that_is_missed_is_watched_at_every_epoch(shapes, monkeypatch):
    monkeypatch.setattr(rebalancing, "unfound_classes", lambda details: [0])
    monkeypatch.setattr(rebalancing.Rebalancing, "_can_help", lambda *_: True)
    assert train(shapes, epochs=8) == [2, 3, 4, 5, 6, 8]
