"""A spreadsheet, a viewer or a virus scanner holds a file open, as Windows lets them."""

import csv
import os
import shutil
import time
from pathlib import Path

import numpy as np
import pytest
from support import Tiny, distance, fit, snapshot

import paddlekit as pdx
from paddlekit.cli import main
from paddlekit.errors import ModelError, TrainingError
from paddlekit.io import atomic
from paddlekit.io.video.videos import writing_video


@pytest.fixture
def held(monkeypatch):
    """Maps names to how many more tries fail, on that file and on the folder around it."""
    tries = {}

    def guard(real):
        def call(*paths, **keywords):
            for path in map(Path, paths):
                inside = [path, *(path.iterdir() if path.is_dir() else ())]
                for name in (n for n, left in tries.items() if left > 0):
                    if any(entry.match(name) and entry.exists() for entry in inside):
                        tries[name] -= 1
                        raise PermissionError(13, "It is being used by another process", str(path))
            return real(*paths, **keywords)

        return call

    for name in ("replace", "rename"):
        monkeypatch.setattr(Path, name, guard(getattr(Path, name)))
    unlink = Path.unlink
    monkeypatch.setattr(Path, "unlink", guard(unlink))
    monkeypatch.setattr(atomic, "_exchange", lambda *_: False)  # which only Linux has
    monkeypatch.setattr(time, "sleep", lambda _: None)
    return tries


class Holder(pdx.Hook):
    """Holds the names from the first epoch's end until the end of epoch `until`."""

    def __init__(self, held, names, until=np.inf):
        self.held, self.names, self.until = held, names, until

    def after_epoch(self, trainer):
        is_held = 1 < trainer.progress.epoch <= self.until
        self.held.update(dict.fromkeys(self.names, np.inf if is_held else 0))


class Improving(Tiny):
    """Each epoch is the best so far."""

    def train_loop(self, *arguments, **settings):
        class Forget(pdx.Hook):
            def after_step(self, trainer, values):
                trainer.progress.best_score = None

        settings["callbacks"] = [*settings["callbacks"], Forget()]
        super().train_loop(*arguments, **settings)


def test_an_open_table_costs_no_epoch_and_no_row(held, shapes, capsys):
    fit(Tiny, shapes, 3, callbacks=[Holder(held, ["metrics.csv"], until=2)])
    assert "metrics.csv is open in another program" in capsys.readouterr().err
    rows = csv.DictReader(Path("output/metrics.csv").read_text("utf-8").splitlines())
    assert [row["epoch"] for row in rows] == ["1", "2", "3"]
    assert not list(Path("output").glob(".*tmp*"))


def test_an_open_picture_does_not_stop_prediction(held, shapes, capsys):
    fit(Tiny, shapes, 1)
    images = sorted(shapes.rglob("*.*g"))[:2]
    command = ["predict", "output/best_model", *map(str, images), "--save-dir", "drawn"]
    assert main(command) == 0
    first, second = sorted(Path("drawn").glob("visualize*"))
    second.unlink()
    held[first.name] = np.inf
    assert main(command) == 0
    assert second.exists() and f"{first.name} is open" in capsys.readouterr().err


def test_a_brief_hold_is_waited_out(held, shapes, capsys):
    held.update({"model.pdparams": 3, "metrics.csv": 3})
    fit(Improving, shapes, 2, callbacks=[], keep_checkpoints=1)
    assert set(held.values()) == {0} and "WARNING" not in capsys.readouterr().err
    assert distance("output/best_model", "output/epoch_2") == 0


def test_a_held_best_model_catches_up(held, shapes, capsys):
    fit(Improving, shapes, 3, callbacks=[Holder(held, ["best_model/model.yml"], until=2)])
    assert "out of date until the next checkpoint" in capsys.readouterr().err
    assert distance("output/best_model", "output/epoch_3") == 0


def test_a_best_model_that_stays_held_is_never_passed_off_as_the_best(held, shapes):
    hooks = [Holder(held, ["best_model/model.yml"])]
    with pytest.raises(TrainingError, match=r"out of date: the best model is output.epoch_3"):
        fit(Improving, shapes, 3, callbacks=hooks, keep_checkpoints=1)
    assert [pdx.load_model(f"output/{n}").completed_epochs for n in ("best_model", "epoch_3")] == [
        1,
        3,
    ]


def test_resuming_brings_a_best_model_that_was_held_up_to_date(held, shapes):
    with pytest.raises(TrainingError, match="out of date"):
        fit(Improving, shapes, 3, callbacks=[Holder(held, ["best_model/model.yml"])])
    held.clear()
    fit(Improving, shapes, 3, callbacks=[], resume_checkpoint="latest")
    assert distance("output/best_model", "output/epoch_3") == 0


def test_a_file_that_stays_held_is_waited_for_once(held, monkeypatch):
    path, pauses = Path("metrics.csv"), []
    path.write_bytes(b"old")
    held[path.name] = np.inf
    monkeypatch.setattr(time, "sleep", pauses.append)
    for _ in range(5):
        atomic.write_unless_held(path, b"new")
    assert 2 < sum(pauses) < 3 and path.read_bytes() == b"old"


def test_split_replaces_all_its_lists_or_none(held, shapes):
    data = shutil.copytree(shapes, "data")
    before = snapshot(data)
    held["data/val_list.txt"] = np.inf
    assert main(["split", data, "--overwrite", "--seed", "5"]) == 2
    assert snapshot(data) == before
    held.clear()
    assert main(["split", data, "--overwrite", "--seed", "5"]) == 0
    assert snapshot(data).keys() == before.keys() and snapshot(data) != before


def test_an_open_video_is_only_a_warning(held, capsys):
    Path("drawn.mp4").write_bytes(b"old")
    held["drawn.mp4"] = np.inf
    with writing_video(Path("drawn.mp4"), 25) as add:
        add(np.zeros((32, 32, 3), np.uint8))
    assert "drawn.mp4 is open" in capsys.readouterr().err
    assert snapshot(".") == {Path("drawn.mp4"): b"old"}


@pytest.mark.parametrize("working_folder", [".", "saved"])
def test_a_model_that_cannot_be_replaced_stays_whole(working_folder, held, monkeypatch):
    target = Path("saved").absolute()
    Tiny(3).save_model(target)
    before = snapshot(target.parent)
    monkeypatch.chdir(working_folder)
    held["saved/model.yml"] = np.inf
    with pytest.raises(ModelError, match="open in another program"):
        Tiny(3).save_model(target)
    assert snapshot(target.parent) == before


@pytest.mark.skipif(os.name != "nt", reason="only Windows locks a file that is open")
def test_a_file_that_is_really_open(capsys):
    path = Path("metrics.csv")
    path.write_bytes(b"old")
    with path.open("rb"):
        atomic.write_unless_held(path, b"new")
    assert path.read_bytes() == b"old" and "is open in another" in capsys.readouterr().err
