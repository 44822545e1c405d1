"""A tiny classifier behind PaddleX 2's interface, and shortcuts to its datasets."""

import numpy as np
import pytest
from support import head, nn

import paddlekit
import paddlekit.v2 as pdx
from paddlekit.engine import running
from paddlekit.v2 import transforms as T


class TwoConvolutions(paddlekit.cls.BaseClassifier):
    def build_net(self):
        layers = nn.Conv2D(3, 32, 3, 4), nn.ReLU(), nn.Conv2D(32, 32, 3), nn.ReLU()
        return nn.Sequential(*layers, *head(32, self.num_classes))


def Tiny(count):
    return pdx.models.BaseClassifier.around(TwoConvolutions(count))


def picture(height=40, width=60):
    return np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)


def quick_steps():
    return T.Compose([T.Resize(32), T.Normalize()])


def listed(kind, folder, steps, split="train", **options):
    return kind(folder, folder / f"{split}_list.txt", folder / "labels.txt", steps, 0, **options)


def untrained(folder):
    model = Tiny(3)
    model.native.net_initialize(seed=0)
    model.labels, model.test_transforms = paddlekit.datasets.generated.SHAPES, quick_steps()
    model.save_model(folder)
    return folder


def first_job(monkeypatch, model, *arguments, **keywords):
    """The settings that a call of `train` comes to. Nothing is trained."""

    class Stop(Exception):
        pass

    def stop(request):
        raise Stop(request.start.choices.settings(request.model.option_defaults()))

    with monkeypatch.context() as patch, pytest.raises(Stop) as caught:
        patch.setattr(running, "train", stop)
        model.train(*arguments, **keywords)
    return caught.value.args[0]
