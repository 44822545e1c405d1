"""A recipe's `best_model` is its last epoch, unless an earlier one beats that beyond chance."""

import json
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
from support import Smooth, distance, fit

import paddlekit as pdx
from paddlekit.engine.saving import CheckpointWriter
from paddlekit.tasks.cls.evaluator import ClassEvaluator
from paddlekit.tasks.cls.metrics import score_classes
from paddlekit.tasks.intervals import student_quantile
from paddlekit.tasks.paired_test import is_clear_lead


def mean_of(values):
    return lambda weights: (float(np.average(values, weights=weights)), np.zeros(1))


def leads(first, second, rivals=1, groups=None, units=None):
    groups = np.arange(len(first)) if groups is None else np.array(groups)
    return is_clear_lead(mean_of(first), mean_of(second), groups, units or len(first), rivals)


@pytest.mark.parametrize(
    ("tail", "freedom", "value"), [(0.05, 1, 6.314), (0.025, 4, 2.776), (0.005, 39, 2.708)]
)
def test_students_quantiles_are_those_of_the_tables(tail, freedom, value):
    assert student_quantile(tail, freedom) == pytest.approx(value, abs=2e-3)


def test_a_lead_needs_more_than_a_few_photos():
    assert not leads([1], [0]) and not leads([1, 1], [0, 0]) and not leads([1] * 3, [0] * 3)
    assert leads([1] * 20, [0] * 6 + [1] * 14)
    assert not leads([1] * 20, [0] * 6 + [1] * 14, rivals=9)
    assert not leads([0] * 6 + [1] * 14, [1] * 20)


def test_look_alikes_count_as_one_photo():
    later = [0] * 10 + [1] * 30
    assert leads([1] * 40, later)
    assert not leads([1] * 40, later, groups=[0] * 10 + list(range(1, 31)))


def test_a_few_label_maps_can_show_a_collapse():
    earlier = [0.8, 0.7, 0.85, 0.75]
    assert leads(earlier, [0.3, 0.25, 0.3, 0.2], rivals=9, units=10**6)
    assert not leads(earlier, [0.78, 0.72, 0.8, 0.74], rivals=9, units=10**6)


@pytest.mark.parametrize("images", [2, 10, 60])
def test_luck_seldom_beats_the_last_of_ten_equal_epochs(images):
    rng, beaten = np.random.default_rng(images), 0
    for _ in range(100):
        *earlier, last = rng.random((10, images)) < 0.6
        beaten += leads(max(earlier, key=sum), last, rivals=9)
    assert beaten <= 5


@pytest.fixture
def scripted(monkeypatch):
    """Makes each epoch's weights get that many of the 15 val images right."""
    rights = []

    def summarise(self, dataset, scored, metric=None):
        truths = np.array([truth for _, (truth, _) in scored])
        right = rights[known.setdefault(scored[0][1][1].tobytes(), len(known))]
        given = np.where(np.arange(len(truths)) * 7 % 15 < right, truths, (truths + 1) % 3)
        return score_classes(truths, np.eye(3)[given], dataset.labels)

    known = {}
    monkeypatch.setattr(ClassEvaluator, "summarise", summarise)
    return rights


def train(shapes, epochs, **settings):
    usual = {"image_size": 32, "pretrain_weights": None, "use_vdl": False, "augment": "none"}
    pdx.train(shapes, Smooth(3), epochs=epochs, save_interval_epochs=1, **usual, **settings)
    return pdx.load_model("output/best_model").completed_epochs


def folders():
    return sorted(path.name for path in Path("output").iterdir() if path.is_dir())


def test_a_lucky_epoch_gives_way_to_the_last(scripted, shapes, capsys):
    scripted += [14, 12, 13]
    assert train(shapes, 3) == 3 and folders() == ["best_model", "epoch_3"]
    assert distance("output/best_model", "output/epoch_3") == 0
    assert "No earlier epoch beats it" in capsys.readouterr().err


def test_two_val_photos_that_get_one_class_do_not_condemn_the_last_epoch(shapes, monkeypatch):
    answers = iter([[0, 1], [0, 0]])

    def summarise(self, dataset, scored, metric=None):
        return score_classes(np.arange(2), np.eye(3)[next(answers)], dataset.labels)

    monkeypatch.setattr(ClassEvaluator, "summarise", summarise)
    monkeypatch.setattr("paddlekit.workflows.training.judge", lambda *_: None)
    shutil.copytree(shapes, "photos")
    lines = Path("photos/val_list.txt").read_text("utf-8").splitlines(keepends=True)
    Path("photos/val_list.txt").write_text(lines[0] + lines[5], "utf-8")
    assert train("photos", 2) == 2


def test_a_models_own_train_keeps_the_highest(scripted, shapes):
    scripted += [14, 12, 13]
    fit(Smooth, shapes, 3, learning_rate=0.05)
    assert pdx.load_model("output/best_model").completed_epochs == 1


def test_a_slow_decline_adds_up(scripted, shapes, capsys):
    scripted += [15, 12, 9, 6]
    assert train(shapes, 4, keep_checkpoints=None) == 1
    assert distance("output/best_model", "output/epoch_1") == 0
    assert "highest_so_far" not in folders()
    assert "It beats the last epoch" in capsys.readouterr().err


class Interrupt(pdx.Hook):
    def after_step(self, trainer, values):
        if trainer.progress.epoch == 2:
            signal.raise_signal(signal.SIGINT)


def test_an_interrupted_run_holds_its_newest_epoch_and_remembers_its_highest(scripted, shapes):
    scripted += [15, 13, 6]
    with pytest.raises(KeyboardInterrupt):
        train(shapes, 3, callbacks=[Interrupt()])
    assert pdx.load_model("output/best_model").completed_epochs == 2
    assert train(shapes, 3, resume=True) == 1 and folders() == ["best_model", "epoch_3"]
    assert (
        json.loads(Path("output/epoch_3/train_state.json").read_text())["progress"]["evaluations"]
        == 3
    )


def test_a_run_that_died_before_going_back_does_so_on_resuming(scripted, shapes, monkeypatch):
    scripted += [15, 13, 6]
    write_best = CheckpointWriter._write_best

    def die(self):
        if Path("output/epoch_3").exists():
            raise SystemExit
        return write_best(self)

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(CheckpointWriter, "_write_best", die)
        train(shapes, 3)
    assert pdx.load_model("output/best_model").completed_epochs == 2
    assert train(shapes, 3, resume=True) == 1
