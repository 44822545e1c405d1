"""Small models and helpers that the tests share. Ranks and scripts import them too."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import yaml

import paddlekit as pdx
from paddlekit.cls import transforms as T
from paddlekit.runtime.stack import import_paddle
from paddlekit.weights.state import read_state, state_of

paddle = import_paddle()
nn = paddle.nn

TESTS = Path(__file__).parent


def head(width, classes):
    return [nn.AdaptiveAvgPool2D(1), nn.Flatten(), nn.Linear(width, classes)]


class Tiny(pdx.cls.BaseClassifier):
    """With BatchNorm and dropout, so that statistics and random state matter."""

    def build_net(self):
        return nn.Sequential(
            nn.Conv2D(self.card.input_channel, 8, 3, 2),
            nn.BatchNorm2D(8),
            nn.ReLU(),
            nn.Conv2D(8, 8, 3, groups=8),
            nn.Dropout(0.1),
            *head(8, self.num_classes),
        )


class Smooth(pdx.cls.BaseClassifier):
    """An image's gradient depends on that image alone."""

    def build_net(self):
        return nn.Sequential(nn.Conv2D(3, 8, 3, 2), nn.Tanh(), *head(8, self.num_classes))


def shape_set(root, split, *steps):
    training = split == "train"
    usual = [T.RandomCrop(24, 0.5), T.RandomHorizontalFlip()] if training else [T.ResizeByShort(24)]
    return pdx.datasets.ImageNet(
        root,
        Path(root, f"{split}_list.txt"),
        Path(root, "labels.txt"),
        T.Compose([*usual, *steps, T.Normalize()]),
        shuffle=training,
    )


def fit(model, root, epochs=2, train_set=None, **settings):
    """Train on the generated shapes, three steps to an epoch."""
    if isinstance(model, type):
        model = model(3)
    usual = {"train_batch_size": 8, "seed": 1}
    if "eval_dataset" not in settings:
        usual["eval_dataset"] = shape_set(root, "val")
    if not model.has_weights:
        usual["pretrain_weights"] = None
    model.train(epochs, train_set or shape_set(root, "train"), **{**usual, **settings})
    return model


def weights(source):
    if isinstance(source, str | Path):
        return read_state(Path(source, "model.pdparams"))
    return state_of(source.net)


def distance(first, second):
    """The largest difference between the weights of two models or checkpoint folders."""
    first, second = weights(first), weights(second)
    assert first.keys() == second.keys()
    return max(float(np.abs(first[name] - second[name]).max()) for name in first)


class Recorder(pdx.Hook):
    def __init__(self):
        self.steps = []

    def after_step(self, trainer, values):
        self.steps.append(values)

    def column(self, name):
        return [values[name] for values in self.steps]

    def state_dict(self):
        return {"steps": self.steps}

    def load_state_dict(self, state):
        self.steps = state["steps"]


class StopAt(pdx.Hook):
    def __init__(self, step):
        self.step = step

    def after_step(self, trainer, values):
        if trainer.progress.step == self.step:
            trainer.request_stop()


def script_environment(**changes):
    merged = {**os.environ, "PYTHONPATH": str(TESTS), **changes}
    return {name: value for name, value in merged.items() if value is not None}


def start_script(code, *arguments, **environment):
    """Run `code` as a plain script with no main guard."""
    Path("script.py").write_text(code, "utf-8")
    return subprocess.Popen(
        [sys.executable, "script.py", *map(str, arguments)],
        env=script_environment(**environment),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def run_script(code, *arguments, **environment):
    process = start_script(code, *arguments, **environment)
    output, errors = process.communicate(timeout=600)
    assert process.returncode == 0, errors
    return output


def snapshot(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def drop_checksums(folder):
    """Makes a model's folder like one that was saved without them."""
    path = Path(folder, "model.yml")
    card = yaml.safe_load(path.read_text("utf-8"))
    del card["checksums"]
    path.write_text(yaml.safe_dump(card), "utf-8")


def plant_change(network):
    """A fault that a comparison must notice."""
    layers = network.sublayers()
    norms = [layer for layer in layers if isinstance(layer, nn.BatchNorm2D | nn.LayerNorm)]
    norm = (norms or [layer for layer in layers if isinstance(layer, nn.Conv2D)])[3]
    norm.bias.set_value(norm.bias.numpy()[::-1].copy())


class KeepWeights(Recorder):
    every_rank = True

    def after_train(self, trainer):
        parameters = [
            p.numpy().ravel() for p in trainer.model.net.parameters() if not p.stop_gradient
        ]
        np.save(f"rank_{trainer.rank}.npy", np.concatenate(parameters))


def assert_finite(recorder, model, steps):
    assert len(recorder.steps) == steps
    assert all(np.isfinite(list(values.values())).all() for values in recorder.steps)
    assert all(np.isfinite(array).all() for array in weights(model).values())
