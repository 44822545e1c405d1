"""On a clock that the tests move, so that no result depends on the machine's speed."""

import json
import time
from pathlib import Path

import numpy as np
import pytest
from support import Recorder, Smooth, StopAt, fit

import paddlekit as pdx
from paddlekit.cli import main
from paddlekit.engine.timing.speed import Speed
from paddlekit.errors import UsageError

COSINE = {"lr_schedule": "cosine", "learning_rate": 0.1, "warmup_steps": 1}


class Machine(pdx.Hook):
    """Each step and each evaluation takes the time that the test says."""

    now = 0.0

    def __init__(self, step=lambda number: 10.0, evaluation=5.0):
        self.step, self.evaluation = step, evaluation

    def after_step(self, trainer, values):
        Machine.now += self.step(trainer.progress.step)

    def after_evaluation(self, trainer, metrics, details):
        Machine.now += self.evaluation


class Clock:
    monotonic = staticmethod(lambda: Machine.now)


@pytest.fixture(autouse=True)
def _own_clock(monkeypatch):
    Machine.now = 0.0
    for module in ("runtime.clock", "engine.timing.speed", "engine.timing.timetable"):
        monkeypatch.setattr(f"paddlekit.{module}.time", Clock)
    monkeypatch.setattr("paddlekit.engine.logs.console.time", Clock)


def limited(shapes, limit, machine=None, *hooks, epochs=4, **settings):
    recorder = Recorder()
    callbacks = [machine or Machine(), recorder, *hooks]
    fit(Smooth, shapes, epochs, time_limit=limit, callbacks=callbacks, **COSINE, **settings)
    return recorder.column("lr")


@pytest.mark.parametrize("epochs", [2, 200])
def test_a_schedule_is_stretched_or_shrunk_to_the_limit(shapes, epochs):
    rates = limited(shapes, 400, epochs=epochs)
    assert 360 <= Machine.now <= 440
    assert max(rates) > 0.09 and rates[-1] < 0.002
    peak = int(np.argmax(rates))
    assert rates[peak:] == sorted(rates[peak:], reverse=True)
    assert Path("output/best_model").is_dir()


@pytest.mark.parametrize("seed", range(3))
def test_it_ends_on_time_when_the_speed_changes(shapes, seed):
    rng = np.random.default_rng(seed)
    change, (before, after) = rng.integers(5, 20), rng.uniform(4, 16, 2)
    machine = Machine(lambda n: (before if n < change else after) * rng.uniform(0.7, 1.3))
    rates = limited(shapes, 500, machine)
    assert 450 <= Machine.now <= 550
    assert rates[-1] < 0.003


def test_a_slow_first_step_does_not_use_up_the_schedule(shapes):
    rates = limited(shapes, 400, Machine(lambda number: 100 if number == 1 else 5))
    assert np.count_nonzero(np.array(rates) > 0.05) > 15


def test_dear_evaluations_are_made_seldom(shapes):
    limited(shapes, 600, Machine(lambda number: 10, evaluation=25))
    rows = Path("output/metrics.csv").read_text("utf-8").splitlines()
    saved = list(Path("output").glob("epoch_*"))
    assert len(rows) > 15 and 2 <= len(saved) <= 4
    assert 540 <= Machine.now <= 660


def test_many_short_epochs_leave_few_checkpoints(shapes):
    limited(shapes, 150, Machine(lambda number: 1, evaluation=0))
    assert 10 <= len(list(Path("output").glob("epoch_*"))) <= 21


def test_a_limit_within_the_first_epoch_still_gives_a_model_and_says_so(shapes, caplog):
    limited(shapes, 25, train_batch_size=2)
    assert "of an epoch's 12 steps, so some images were never seen" in caplog.text
    assert pdx.load_model("output/best_model").completed_epochs == 1


def test_a_resumed_run_gets_only_the_time_that_is_left(shapes, caplog):
    first = limited(shapes, 400, None, StopAt(14))
    used = Machine.now
    Machine.now = resumed_at = 10_000
    recorder = Recorder()
    fit(Smooth, shapes, 4, resume_checkpoint="latest", callbacks=[Machine(), recorder])
    rates = recorder.column("lr")
    assert 360 <= used + Machine.now - resumed_at <= 440
    assert rates[:14] == first and 0.9 * first[-1] < rates[14] < first[-1] and rates[-1] < 0.002

    fit(Smooth, shapes, 4, resume_checkpoint="latest", callbacks=[Machine(), again := Recorder()])
    assert len(again.steps) == len(rates) and "has used its time already" in caplog.text
    before = Machine.now
    limited(shapes, 600, resume_checkpoint="latest")
    assert 150 <= Machine.now - before <= 250


def test_transforms_that_end_at_an_epoch_follow_the_fitted_schedule(shapes):
    seen = []

    class Watching(Smooth):
        def loss(self, outputs, batch):
            seen.extend([] if outputs.stop_gradient else [batch.epoch])
            return super().loss(outputs, batch)

    fit(Watching, shapes, 3, time_limit=300, callbacks=[Machine()], **COSINE)
    assert len(seen) > 20 and seen == sorted(seen) and set(seen) == {0, 1, 2}


def test_the_expected_time_is_said_at_the_start(shapes, caplog):
    fit(Smooth, shapes, 20, callbacks=[Machine()])
    assert Machine.now == 700
    (line,) = [text for text in caplog.messages if text.startswith("Expected time")]
    assert 10 <= int(line.split()[3]) <= 15
    assert caplog.text.index("Expected time") < caplog.text.index("Epoch=3/20")


class Features:
    seconds_spent_once, seconds_for_an_image = 0.0, 0.5

    def __init__(self, seconds_to_come):
        self.seconds_to_come = seconds_to_come


@pytest.mark.parametrize(("seconds", "steps"), [(25, 5), (100, 20), (200, 120)])
def test_frozen_layers_count_only_until_every_view_is_kept(seconds, steps):
    speed = Speed(Features(seconds_to_come=80), images_in_step=8, val_images=0)
    Machine.now += 1
    speed.end_step()
    assert speed.steps_within(seconds) == pytest.approx(steps)
    assert speed.of_steps(steps) == pytest.approx(seconds)


def test_the_limit_must_be_a_time(shapes):
    for wrong in (0, -5, "soon", float("nan")):
        with pytest.raises(UsageError, match="time_limit"):
            pdx.train(shapes, Smooth, time_limit=wrong, pretrain_weights=None)


def test_epochs_given_on_resuming_replace_the_limit(shapes, caplog):
    options = {"pretrain_weights": None, "image_size": 32, "use_vdl": False}
    pdx.train(shapes, Smooth, epochs=2, time_limit=100, callbacks=[Machine()], **options)
    assert "the time decides how many epochs" in caplog.text
    assert pdx.train(shapes, Smooth, epochs=6, resume=True).card.recipe["epochs"] <= 6
    state = json.loads(Path("output/epoch_6/train_state.json").read_text("utf-8"))
    assert state["settings"]["time_limit"] is None


@pytest.mark.ranks
def test_ranks_agree_on_when_to_end(shapes, monkeypatch, capsys):
    for module in ("runtime.clock", "engine.timing.speed", "engine.timing.timetable"):
        monkeypatch.setattr(f"paddlekit.{module}.time", time)
    arguments = "--model MobileNetV3_small --pretrain-weights none --image-size 32 --devices 2"
    assert main(["train", str(shapes), *arguments.split(), "--time-limit", "1"]) == 0
    state = json.loads(Path("output/best_model/train_state.json").read_text("utf-8"))
    assert state["progress"]["share_done"] == 1


def test_a_run_that_time_cuts_off_before_it_has_annealed_says_so(shapes, caplog):
    limited(shapes, 400)
    assert "The time ran out" not in caplog.text
    limited(shapes, 400, Machine(step=lambda number: 400 if number == 8 else 10), save_dir="cut")
    assert "before the learning rate had fallen" in caplog.text
