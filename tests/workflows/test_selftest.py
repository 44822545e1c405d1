import json

import pytest
from support import Smooth

from paddlekit import tasks
from paddlekit.cli import main
from paddlekit.runtime import stack
from paddlekit.workflows import selftest


def test_a_missing_gpu_is_a_failure(monkeypatch, capsys):
    monkeypatch.setattr(stack, "gpu_count", lambda: 0)
    assert main(["selftest"]) == 2
    assert "sees no GPU" in capsys.readouterr().err


def results(capsys):
    return {row["step"]: row["result"] for row in json.loads(capsys.readouterr().out)}


def test_a_network_that_learns_nothing_fails_and_later_steps_still_run(monkeypatch, capsys):
    idle = {"model": Smooth, "epochs": 1, "image_size": 32, "learning_rate": 0.0}
    monkeypatch.setattr(tasks.named("cls").recipe, "demo_arguments", lambda: idle)
    steps = selftest._Steps.__iter__
    chosen = ("train", "mixed precision", "Paddle export")
    monkeypatch.setattr(
        selftest._Steps, "__iter__", lambda s: (p for p in steps(s) if p[0] in chosen)
    )
    assert main(["selftest", "--cpu", "--json"]) == 2
    assert results(capsys) == dict(zip(chosen, ("failed", "skipped", "passed"), strict=True))


def test_a_gpu_trains_predicts_and_exports_every_task(tmp_path):
    steps = dict(selftest._Steps(tmp_path, 1, tasks.every()))
    for prefix in ("", "det: ", "ins: ", "seg: "):
        assert all(callable(steps[prefix + name]) for name in ("train", "predict", "Paddle export"))


@pytest.mark.slow
def test_an_untrained_default_model_fails(monkeypatch, capsys):
    train = selftest.train
    idle = {"epochs": 1, "learning_rate": 0.0, "image_size": 32, "use_vdl": False}
    monkeypatch.setattr(selftest, "train", lambda data, **given: train(data, **{**given, **idle}))
    monkeypatch.setattr(selftest._Steps, "_predictions", lambda *_: ())
    assert main(["selftest", "--cpu", "--task", "seg"]) == 2
    assert "miou is 0." in capsys.readouterr().out


@pytest.mark.slow
def test_every_step_that_a_cpu_can_do(capsys):
    assert main(["selftest", "--cpu", "--json"]) == 0
    passed = [step for step, result in results(capsys).items() if result == "passed"]
    steps = ("train", "Paddle export", "ONNX export")
    others = [f"{task}: {step}" for task in tasks.NAMES[1:] for step in steps]
    assert passed == ["train", "compile", "Paddle export", "ONNX export", *others]
