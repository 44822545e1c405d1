"""Every way of training goes through one resolver, and a method without gradients needs `fit`."""

import functools
import shutil
import signal
from pathlib import Path

import cv2
import numpy as np
import pytest
from support import Smooth, StopAt, Tiny, distance, fit, nn

import paddlekit as pdx
from paddlekit.engine import start
from paddlekit.engine.checkpoint import Checkpoint
from paddlekit.engine.gradient_free import GradientFree
from paddlekit.errors import UsageError
from paddlekit.weights.state import assign


def train(data, model=Smooth, **options):
    usual = {"epochs": 2, "image_size": 32, "pretrain_weights": None, "use_vdl": False}
    return pdx.train(data, model, **{**usual, **options})


def test_a_resumed_run_and_its_devices_are_found_once(shapes, monkeypatch):
    train(shapes, callbacks=[StopAt(1)])
    calls = []

    def counted(function):
        return lambda *arguments: calls.append(arguments[0]) or function(*arguments)

    monkeypatch.setattr(start, "training_devices", counted(start.training_devices))
    monkeypatch.setattr(Checkpoint, "read", counted(Checkpoint.read))
    pdx.train(shapes, Smooth, resume=True)
    assert calls == [Path("output/step_1"), "auto", Path("output/best_model")]


def test_a_resumed_student_is_still_not_scored_on_its_teachers_images(shapes):
    shutil.copytree(shapes, "seen")
    lists = [Path("seen", f"{split}_list.txt") for split in ("train", "val")]
    learned, scored = (path.read_text().splitlines() for path in lists)
    lists[0].write_text("\n".join([*learned, scored[0]]))
    lists[1].write_text("\n".join(scored[1:]))
    train("seen", epochs=1, save_dir="teacher")
    train(shapes, teacher="teacher/best_model", callbacks=[StopAt(4)])
    pdx.train(shapes, Smooth, resume=True)
    assert len(pdx.load_details("output/epoch_2")["files"]) == len(scored) - 1


class OwnTrain(Smooth):
    @functools.wraps(Smooth.train)
    def train(self, num_epochs, train_dataset, boost=1, **options):
        options["learning_rate"] *= boost
        super().train(num_epochs, train_dataset, **options)


class OwnLoop(Smooth):
    def train_loop(self, *arguments, **options):
        options["learning_rate"] *= 2
        super().train_loop(*arguments, **options)


@pytest.mark.parametrize(("model", "options"), [(OwnTrain, {"boost": 2}), (OwnLoop, {})])
def test_a_subclasss_override_takes_part_in_a_run_from_a_folder(model, options, shapes):
    train(shapes, learning_rate=0.02, save_dir="plain")
    train(shapes, model, learning_rate=0.01, callbacks=[StopAt(4)], **options)
    pdx.train(shapes, model, resume=True, learning_rate=0.01, **options)
    assert distance("plain/epoch_2", "output/epoch_2") == 0


def test_a_resumed_run_finds_the_users_own_class(shapes):
    train(shapes, save_dir="whole")
    train(shapes, callbacks=[StopAt(4)])
    pdx.train(shapes, resume=True)
    assert distance("whole/epoch_2", "output/epoch_2") == 0


def test_a_refused_request_leaves_no_folder(shapes):
    with pytest.raises(UsageError, match="no argument 'boost'"):
        train(shapes, boost=2, resume=True)
    with pytest.raises(UsageError, match="nothing"):
        fit(Tiny, shapes, freeze="nothing")
    assert not Path("output").exists()


class ClassMeans(pdx.cls.BaseClassifier, GradientFree):
    """Gives the class whose mean colour is the most alike."""

    def build_net(self):
        return nn.Sequential(nn.AdaptiveAvgPool2D(1), nn.Flatten(), nn.Linear(3, self.num_classes))

    def fit(self, run):
        self.net[2].bias.set_value(np.zeros(3, np.float32))
        assign(self.net[2].weight, np.eye(3, dtype=np.float32))
        sums, used = np.zeros((3, 3), np.float32), []
        for index, colour in run.features():
            sums[:, run.job.train_set.targets(index)["label"]] += colour
            used.append(index)
        sums -= sums.mean(axis=1, keepdims=True)
        assign(self.net[2].weight, sums / np.linalg.norm(sums, axis=0))
        return used


def test_a_method_without_gradients_gets_the_rest_of_a_run(caplog):
    rng = np.random.default_rng(0)
    for channel, name in enumerate(("blue", "green", "red")):
        Path("data", name).mkdir(parents=True)
        for number in range(5):
            image = rng.integers(0, 100, (32, 32, 3)) + 150 * np.eye(3)[channel]
            cv2.imwrite(f"data/{name}/{number}.png", image.astype(np.uint8))
    train("data", ClassMeans, epochs=1, learning_rate=0.1, augment="flip")
    assert "ClassMeans takes no steps, so learning_rate does nothing" in caplog.text
    card = pdx.load_model("output/best_model").card
    assert card.eval_metrics["acc1"] > 0.9 and card.trained_on
    assert not any("Random" in name for step in card.transforms for name in step)
    assert Path("output/report.html").is_file()


def test_an_interrupted_fit_leaves_the_earlier_model_in_place(shapes):
    class Interrupted(ClassMeans):
        def fit(self, run):
            signal.raise_signal(signal.SIGINT)

    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's `&` turns it off
    fit(Tiny, shapes, 1)
    with pytest.raises(KeyboardInterrupt):
        fit(Interrupted, shapes, 1)
    assert pdx.load_model("output/best_model").card.model == "Tiny"
