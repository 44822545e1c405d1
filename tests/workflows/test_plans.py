"""Who chooses each setting of `pdx.train`, and that none is dropped in silence."""

import shutil
import signal
from pathlib import Path

import pytest
from support import Recorder, Smooth, StopAt, Tiny, distance, fit, head, nn, paddle

import paddlekit as pdx
from paddlekit.cli import main
from paddlekit.errors import UsageError
from paddlekit.options.choices import Choices, Chooser
from paddlekit.workflows.plans.plan import FolderRequest
from paddlekit.workflows.plans.planning import make_plan


class Roomy(pdx.cls.BaseClassifier):
    def build_net(self):
        layers = nn.Conv2D(3, 32, 3, 2), nn.ReLU(), nn.Conv2D(32, 32, 3, 2), nn.ReLU()
        return nn.Sequential(*layers, *head(32, self.num_classes))


def train(data, model=Smooth, **options):
    usual = {"epochs": 2, "image_size": 32, "pretrain_weights": None, "use_vdl": False}
    return pdx.train(data, model, **{**usual, **options})


def plan(data, model=None, resume=False, **settings):
    request = FolderRequest(
        data=data,
        model=model,
        save_dir="output",
        devices="cpu",
        resume=resume,
        settings=settings,
    )
    return make_plan(request)


def rates(data, **options):
    train(data, callbacks=[recorder := Recorder()], **options)
    return recorder.column("lr")


@pytest.mark.parametrize("rate", [1e-5, 0.1])
def test_the_warm_up_rises_to_the_users_rate(rate, shapes):
    found = rates(shapes, learning_rate=rate, warmup_steps=2)
    assert found[0] == pytest.approx(rate / 25) and max(found) == found[2] == pytest.approx(rate)


def test_no_inherited_warm_up_starts_above_the_users_rate():
    defaults, given = pdx.det.FasterRCNN.option_defaults(), {"learning_rate": 3e-5}
    assert Choices(given).settings(defaults).warmup_start_lr == pytest.approx(1e-5)
    assert Choices({"learning_rate": 0.01}).settings(defaults).warmup_start_lr == 1 / 1200
    stored = {"learning_rate": 1e-2, "warmup_start_lr": 4e-4}
    assert Choices(given, stored).settings(defaults).warmup_start_lr == pytest.approx(3e-5 / 25)


def test_decay_epochs_choose_their_schedule(shapes, capsys):
    found = rates(shapes, learning_rate=0.01, lr_decay_epochs=[1])
    assert found == pytest.approx([0.01] * 3 + [0.001] * 3)
    assert "WARNING" not in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "idle"),
    [
        ({"lr_schedule": "cosine", "lr_decay_epochs": [1]}, ["lr_decay_epochs"]),
        ({"lr_decay_epochs": [7]}, ["lr_decay_epochs"]),
        ({"lr_schedule": "piecewise"}, ["lr_schedule"]),
        ({"lr_schedule": "constant", "lr_decay_gamma": 0.5}, ["lr_decay_gamma"]),
        ({"lr_schedule": "cosine", "lr_decay_power": 2}, ["lr_decay_power"]),
        ({"warmup": "constant", "warmup_start_lr": 1e-4}, ["warmup", "warmup_start_lr"]),
        ({"ema_decay": 0.9, "early_stop_patience": 2}, ["ema_decay", "early_stop_patience"]),
        ({"eval_metric_loss": 0.1, "rank_timeout": 9}, ["eval_metric_loss", "rank_timeout"]),
        ({"freeze_bn": True}, ["freeze_bn"]),
        (
            {"optimizer": lambda p: paddle.optimizer.SGD(0.1, p), "learning_rate": 0.5},
            ["learning_rate"],
        ),
        ({"optimizer": "sgd", "lr_decay_power": 2, "use_ema": True, "ema_decay": 0.9}, []),
    ],
)
def test_an_option_without_effect_is_named(options, idle, shapes, caplog):
    train(shapes, epochs=2, batch_size=24, **options)
    assert [m.split()[0] for m in caplog.messages if "has no effect" in m] == idle


def test_the_plan_knows_who_chose_what(shapes):
    first = plan(shapes, Smooth, learning_rate=0.5, pretrain_weights=None)
    assert first.settings_by(Chooser.USER) == {"learning_rate": 0.5, "pretrain_weights": None}
    assert first.settings_by(Chooser.RECIPE)["warmup_start_lr"] == 0.02
    train(shapes, epochs=3, callbacks=[StopAt(1)])
    again = plan(shapes, Smooth, "latest", weight_decay=0.2)
    assert again.settings_by(Chooser.RESUMED_RUN).items() >= {"epochs": 3, "seed": 0}.items()
    assert again.settings_by(Chooser.USER) == {"weight_decay": 0.2}
    assert not again.settings_by(Chooser.RECIPE)


def test_only_a_whole_detectors_weights_lower_the_rate(scenes):
    pdx.cls.MobileNetV3_small(3).save_model("classifier")
    pdx.det.FCOS(3, "MobileNetV3_small", fpn_channels=32, head_convs=1).save_model("detector")

    def rate(weights):
        return plan(scenes, "FCOS", pretrain_weights=weights).start.choices.values["learning_rate"]

    assert rate("classifier") == rate("classifier/model.pdparams") == rate(None)
    assert (
        rate("detector")
        == rate("detector/model.pdparams")
        == pytest.approx(rate(None) / 4, rel=0.05)
    )
    assert plan(scenes, pretrain_weights="classifier").model.backbone == "MobileNetV3_small"


def test_a_subclass_with_its_own_constructor_is_not_given_its_parents_arguments(scenes):
    class Narrow(pdx.det.FCOS):
        def __init__(self, num_classes):
            super().__init__(num_classes, "MobileNetV3_small", fpn_channels=32)

    assert plan(scenes, Narrow, pretrain_weights=None).model.card.init_params == {"num_classes": 3}


def test_resuming_finds_the_teacher_again(shapes, caplog):
    fit(Tiny, shapes, 1, save_dir="first")
    teacher = pdx.load_model("first/best_model")
    train(shapes, teacher=teacher, save_dir="whole")
    train(shapes, teacher=teacher, callbacks=[StopAt(2)])
    shutil.copytree("output", "copy")
    pdx.train(shapes, Smooth, resume=True)
    assert distance("whole/epoch_2", "output/epoch_2") == 0
    assert any("had the callbacks StopAt" in message for message in caplog.messages)

    fit(Tiny, shapes, 1, save_dir="first", seed=5)
    shutil.rmtree("first/previous_run_1")  # where the teacher would still be found
    with pytest.raises(UsageError, match=r"is there no more\. Pass it again with teacher="):
        pdx.train(shapes, Smooth, resume=True, save_dir="copy")
    pdx.train(shapes, Smooth, resume=True, save_dir="copy", teacher=None)
    assert distance("whole/epoch_2", "copy/epoch_2") > 0


def test_pruning_resumes(shapes, capsys):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's `&` turns it off
    train(shapes, Roomy)
    options = {"flops": 0.7, "epochs": 2, "use_vdl": False}
    pdx.prune("output/best_model", shapes, save_dir="whole", **options)
    with pytest.raises(KeyboardInterrupt):
        pdx.prune("output/best_model", shapes, callbacks=[Interrupt()], **options)
    assert "--resume" in capsys.readouterr().err and not Path("pruned/epoch_2").exists()
    command = ["prune", "output/best_model", str(shapes), "--resume"]
    assert main(command) == 2 and "was pruned to flops=0.7" in capsys.readouterr().err
    assert main([*command, "--flops", "0.7"]) == 0
    assert distance("whole/epoch_2", "pruned/epoch_2") == 0


class Interrupt(pdx.Hook):
    def after_step(self, trainer, values):
        if trainer.progress.step == 4:
            signal.raise_signal(signal.SIGINT)
