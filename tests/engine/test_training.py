import csv
import itertools
import math
import shutil
from pathlib import Path

import numpy as np
import pytest
from support import Recorder, Smooth, Tiny, distance, fit, nn, paddle, shape_set, weights
from visualdl import LogReader

import paddlekit as pdx
from paddlekit.engine.early_stopping import EarlyStopping
from paddlekit.errors import DataError, TrainingError, UsageError
from paddlekit.io.imaging.images import read_image


def started(kind=Tiny):
    model = kind(3)
    model.net_initialize(seed=5)
    return model


def test_seed_decides_everything_and_models_share_a_process(shapes):
    threaded = shape_set(shapes, "train")
    threaded.num_workers = 3
    first, second = fit(Tiny, shapes), fit(Tiny, shapes, train_set=threaded)
    assert distance(first, second) == 0 < distance(first, fit(Tiny, shapes, seed=2))


def test_training_leaves_the_callers_transforms_alone(shapes):
    train_set = shape_set(shapes, "train")
    steps = list(train_set.transforms.transforms)
    fit(Tiny, shapes, 1, train_set)
    assert train_set.transforms.transforms == steps


def test_a_loaded_model_trains_on_from_its_weights(shapes):
    fit(Smooth, shapes)
    loaded = pdx.load_model("output/epoch_2")
    loaded.train(1, shape_set(shapes, "train"), 8, save_dir="more", learning_rate=1e-4)
    assert 0 < distance(loaded, "output/epoch_2") < 1e-3


@pytest.mark.parametrize("optimizer", ["momentum", "sgd", "adam", "adamw", "rmsprop"])
def test_each_optimizer_lowers_the_loss(optimizer, shapes):
    recorder, fixed = Recorder(), shape_set(shapes, "val")
    settings = {"train_batch_size": 15, "learning_rate": 0.003, "save_interval_epochs": 9}
    fit(Smooth, shapes, 6, fixed, optimizer=optimizer, callbacks=[recorder], **settings)
    assert recorder.column("loss")[-1] < recorder.column("loss")[0]


@pytest.mark.parametrize(
    ("settings", "factors"),
    [
        ({"lr_decay_epochs": [1]}, [1, 1, 1, 0.1, 0.1, 0.1]),
        ({"lr_schedule": "constant", "warmup_steps": 2}, [0, 0.5, 1, 1, 1, 1]),
        ({"warmup": "constant", "warmup_steps": 2, "warmup_start_lr": 0.02}, [0.2] * 2 + [1] * 4),
        ({"lr_schedule": "cosine"}, [(1 + math.cos(math.pi * i / 6)) / 2 for i in range(6)]),
        (
            {"lr_schedule": "polynomial", "lr_decay_power": 2},
            [(i / 6) ** 2 for i in range(6, 0, -1)],
        ),
        ({"lr_schedule": "exponential"}, [0.1 ** (i / 6) for i in range(6)]),
        ({"warmup_steps": 1000}, [1] * 6),
    ],
)
def test_schedules(settings, factors, shapes):
    recorder = Recorder()
    fit(Smooth, shapes, learning_rate=0.1, callbacks=[recorder], **settings)
    assert recorder.column("lr") == pytest.approx([0.1 * factor for factor in factors])


def test_users_optimizer_keeps_its_own_schedule(shapes):
    model, recorder = Smooth(3), Recorder()
    rate = paddle.optimizer.lr.StepDecay(0.1, 2, 0.5)
    optimizer = paddle.optimizer.Adagrad(rate, parameters=model.net.parameters())
    fit(model, shapes, optimizer=optimizer, callbacks=[recorder])
    assert recorder.column("lr") == pytest.approx([0.1, 0.1, 0.05, 0.05, 0.025, 0.025])
    with pytest.raises(UsageError, match="none of this model's parameters"):
        fit(Smooth, shapes, optimizer=optimizer)


def test_accumulating_equals_a_larger_batch(shapes):
    whole = fit(Smooth, shapes)
    assert distance(whole, fit(Smooth, shapes, train_batch_size=4, accumulate_steps=2)) < 1e-6


def one_plain_step(shapes, **settings):
    model = started(Smooth)
    before = weights(model)
    usual = {"optimizer": "sgd", "learning_rate": 1.0, "weight_decay": 0, "train_batch_size": 24}
    after = weights(fit(model, shapes, 1, **{**usual, **settings}))
    return [np.concatenate([array.ravel() for array in s.values()]) for s in (before, after)]


def test_clipping_decay_and_the_average(shapes):
    before, plain = one_plain_step(shapes)
    clipped = one_plain_step(shapes, clip_grad_norm=0.01)[1]
    assert np.linalg.norm(clipped - before) == pytest.approx(0.01, rel=1e-3)
    decayed = one_plain_step(shapes, weight_decay=0.1)[1]
    np.testing.assert_allclose(decayed, plain - 0.1 * before, atol=1e-6)
    averaged = one_plain_step(shapes, use_ema=True, ema_decay=0.05)[1]
    np.testing.assert_allclose(averaged, 0.05 * before + 0.95 * plain, atol=1e-6)


@pytest.mark.parametrize("name", ["label_smoothing", "mixup_alpha", "cutmix_alpha"])
def test_regularisers_take_effect(name, shapes):
    assert distance(fit(Smooth, shapes, 1), fit(Smooth, shapes, 1, **{name: 0.5})) > 1e-5


@pytest.mark.parametrize(
    ("settings", "still"), [({"freeze": ["0", "1"]}, "01"), ({"freeze_bn": True}, "1"), ({}, "1")]
)
def test_freezing(settings, still, shapes):
    model = started()
    if not settings:
        model.net_initialize(fuse_bn=True)
    before = weights(model)
    after = weights(fit(model, shapes, 1, **settings))
    assert {name for name in before if (before[name] == after[name]).all()} == {
        name for name in before if name[0] in still
    }
    assert not model.net[0].weight.stop_gradient


def test_early_stopping(shapes):
    rule, counts = EarlyStopping(2, 0.05), []
    for score in (0.5, 0.52, 0.3, 0.4, 0.41, 0.6):
        rule.observe(score)
        counts.append(rule.stale)
    assert counts == [0, 1, 2, 0, 1, 0]
    model = fit(Smooth, shapes, 20, learning_rate=0, early_stop=True, early_stop_patience=2)
    assert model.completed_epochs == 3 and Path("output/epoch_3").is_dir()


def test_intervals_and_kept_checkpoints(shapes):
    fit(Smooth, shapes, 5, save_interval_epochs=2, keep_checkpoints=2, save_optimizer=False)
    assert sorted(path.name for path in Path("output").glob("epoch_*")) == ["epoch_4", "epoch_5"]
    assert not list(Path("output").rglob("*.pdopt"))


def test_records(shapes):
    recorder = Recorder()
    fit(Tiny, shapes, use_vdl=True, log_interval_steps=1, callbacks=[recorder])
    reader = LogReader(file_path=str(next(Path("output/vdl_log").iterdir())))

    def logged(tag):
        return [point.value for point in reader.get_data("scalar", tag.replace("/", "%"))]

    rows = list(csv.DictReader(Path("output/metrics.csv").read_text("utf-8").splitlines()))
    assert logged("-Metrics/Training(Step): loss") == pytest.approx(recorder.column("loss"))
    assert logged("-Metrics/Eval(Epoch): loss") == pytest.approx(
        [float(r["val_loss"]) for r in rows]
    )
    assert float(rows[1]["train_loss"]) == pytest.approx(np.mean(recorder.column("loss")[3:]))
    assert {"image", "hyper_parameters"} <= set(reader.get_tags())
    assert read_image("output/curves.png").std() > 10


def test_a_bar_on_a_terminal_and_lines_elsewhere(shapes, monkeypatch, capsys):
    fit(Smooth, shapes, 1)
    plain = capsys.readouterr()
    assert "[TRAIN] Epoch=1/1, Step=2/3" in plain.err and "\r" not in plain.err and not plain.out
    monkeypatch.setenv("PADDLEKIT_TERMINAL", "1")
    fit(Smooth, shapes, 1)
    assert "0/3 [" in capsys.readouterr().err


def poisoned(shapes, which):
    """A training set whose batches in `which` hold NaN."""
    calls = itertools.count()
    dataset = shape_set(
        shapes, "train", lambda im: im * np.nan if next(calls) // 8 in which else im
    )
    dataset.num_workers = 0
    return dataset


def test_a_nan_batch_is_skipped_and_named(shapes, capsys):
    recorder = Recorder()
    model = fit(Tiny, shapes, 1, poisoned(shapes, [1]), callbacks=[recorder])
    assert len(recorder.steps) == 2
    assert all(np.isfinite(array).all() for array in weights(model).values())
    assert "train_00" in capsys.readouterr().err.split("skipped")[1]


def test_repeated_nan_stops_and_the_good_checkpoint_stays(shapes):
    with pytest.raises(TrainingError, match="finite"):
        fit(Tiny, shapes, 9, poisoned(shapes, range(3, 99)))
    assert [path.name for path in Path("output").glob("epoch_*")] == ["epoch_1"]
    assert pdx.load_model("output/best_model").completed_epochs == 1


def test_a_batch_larger_than_the_data_shrinks(shapes, capsys):
    recorder = Recorder()
    fit(Smooth, shapes, 1, train_batch_size=64, callbacks=[recorder])
    assert len(recorder.steps) == 1 and "24 instead of 64" in capsys.readouterr().err


def test_a_transforms_exception_reaches_the_caller(shapes):
    def broken(image):
        raise ZeroDivisionError("mine")

    with pytest.raises(ZeroDivisionError, match=r"mine.*train_\d+\.png"):
        fit(Smooth, shapes, 1, shape_set(shapes, "train", broken))


def test_bad_images_are_named_before_the_first_step(shapes):
    data, recorder = shutil.copytree(shapes, Path("data")), Recorder()
    (data / "cross/val_004.png").write_bytes(b"")
    with pytest.raises(DataError, match=r"val_004\.png is empty"):
        fit(Smooth, data, callbacks=[recorder])
    assert not recorder.steps


def test_a_file_at_save_dir_stays(shapes):
    Path("output").write_text("mine")
    with pytest.raises(UsageError, match="is a file"):
        fit(Smooth, shapes)
    assert Path("output").read_text("utf-8") == "mine"


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"optimizer": "adamm"}, "Did you mean 'adam'"),
        ({"learning_rate": -1}, "learning_rate"),
        ({"freeze": "trunk"}, "matches no parameter"),
        ({"devices": [0]}, "GPU 0"),
        pytest.param({"devices": 3}, "divisible", marks=pytest.mark.ranks),
        ({"eval_dataset": None, "early_stop": True}, "needs an eval_dataset"),
        ({"learning_rat": 1}, "Did you mean 'learning_rate'"),
    ],
)
def test_wrong_arguments(settings, words, shapes):
    with pytest.raises((UsageError, TypeError), match=words):
        fit(Smooth, shapes, **settings)


def test_class_count_must_fit_the_labels(shapes):
    with pytest.raises(UsageError, match="num_classes=3"):
        fit(Smooth(1000), shapes)


def test_compiled_training_equals_eager(shapes):
    class Normalised(Smooth):
        def build_net(self):
            return nn.Sequential(nn.Conv2D(3, 3, 3), nn.BatchNorm2D(3), super().build_net())

    eager, compiled = Recorder(), Recorder()
    first = fit(Normalised, shapes, callbacks=[eager], compile=False)
    second = fit(Normalised, shapes, callbacks=[compiled], compile=True)
    assert compiled.column("loss") == pytest.approx(eager.column("loss"), abs=1e-5)
    assert distance(first, second) < 1e-5


def test_programs_are_traced_once_for_all_shapes():
    model = started()
    compiled, eager = model.build_program(), model.build_program(compile=False)
    for shape in ((1, 3, 24, 24), (5, 3, 31, 40), (2, 3, 64, 17)):
        images = np.random.default_rng(0).normal(size=shape).astype("f4")
        assert compiled.train(images).shape == [shape[0], 3]
        np.testing.assert_allclose(compiled.test.run(images), eager.test.run(images), atol=1e-6)
    assert [program.layer.forward.get_traced_count() for program in compiled] == [1, 1]


class ReadsItsInput(nn.Linear):
    def forward(self, image):
        return super().forward(paddle.to_tensor(np.median(image.numpy(), axis=(2, 3))))


class Untraceable(pdx.cls.BaseClassifier):
    def build_net(self):
        return ReadsItsInput(3, 3)


def test_a_failed_compile_falls_back_only_under_auto(shapes, monkeypatch, capsys):
    with pytest.raises(TrainingError, match="compile=False"):
        fit(Untraceable, shapes, 1, compile=True)
    monkeypatch.setattr("paddlekit.engine.compiling.compiles_by_default", lambda device: True)
    assert fit(Untraceable, shapes, 1).completed_epochs == 1
    assert "runs eagerly" in capsys.readouterr().err
