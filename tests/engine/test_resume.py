import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import Recorder, Smooth, StopAt, Tiny, distance, fit, paddle, shape_set, snapshot

import paddlekit as pdx
from paddlekit.errors import ModelError, UsageError
from paddlekit.tasks.cls.evaluator import ClassEvaluator


def scheduled_adam(parameters):
    return paddle.optimizer.Adam(paddle.optimizer.lr.StepDecay(0.01, 2), parameters=parameters)


@pytest.mark.parametrize("step", [3, 4])
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"optimizer": "adamw", "use_ema": True, "lr_schedule": "cosine", "warmup_steps": 2},
        {"optimizer": "rmsprop", "mixup_alpha": 1, "accumulate_steps": 2, "train_batch_size": 4},
        {"optimizer": scheduled_adam},
    ],
)
def test_resumed_run_is_bit_identical(settings, step, shapes):
    whole, pieces = Recorder(), Recorder()
    fit(Tiny, shapes, 3, save_dir="whole", callbacks=[whole], **settings)
    fit(Tiny, shapes, 3, callbacks=[Recorder(), StopAt(step)], **settings)
    assert not Path("output/epoch_2").exists()
    fit(Tiny, shapes, 3, resume_checkpoint="latest", callbacks=[pieces], **settings)
    assert distance("whole/epoch_3", "output/epoch_3") == 0
    assert pieces.steps == whole.steps
    assert Path("output/metrics.csv").read_text("utf-8") == Path("whole/metrics.csv").read_text(
        "utf-8"
    )


def test_resume_with_every_other_argument_at_its_default(shapes):
    fit(Tiny, shapes, 3, save_dir="whole", optimizer="adam")
    model = Tiny(3)
    model.train(3, shape_set(shapes, "train"), resume_checkpoint="whole/epoch_1")
    assert distance(model, "whole/epoch_3") == 0


@pytest.fixture
def scores(monkeypatch):
    """The accuracies that the next evaluations report."""
    queue = []
    monkeypatch.setattr(
        ClassEvaluator, "summarise", lambda *_: ({"acc1": queue.pop(0)}, {"loss": 1.0})
    )
    return queue


@pytest.mark.parametrize("save_dir", ["output", "elsewhere"])
def test_best_model_survives_a_worse_resumed_run(save_dir, scores, shapes):
    scores += [0.9, 0.9, 0.5]  # resuming scores the best again
    fit(Tiny, shapes, 1)
    fit(Tiny, shapes, 2, resume_checkpoint="output/epoch_1", save_dir=save_dir)
    assert pdx.load_model(f"{save_dir}/best_model").card.eval_metrics == {"acc1": 0.9}
    assert distance(f"{save_dir}/best_model", "output/epoch_1") == 0


def test_early_stop_count_is_resumed(scores, shapes):
    scores += [0.9, 0.5, 0.9, 0.5, 0.5]  # the third is the best, scored again
    fit(Tiny, shapes, 2, early_stop=True, early_stop_patience=2)
    assert fit(Tiny, shapes, 9, resume_checkpoint="latest").completed_epochs == 3


def test_other_labels_or_another_model_are_refused_by_name(shapes):
    fit(Tiny, shapes, 1)
    with pytest.raises(ModelError, match="a Tiny, not a Smooth"):
        fit(Smooth, shapes, resume_checkpoint="latest")
    data = shutil.copytree(shapes, Path("data"))
    (data / "labels.txt").write_text("circle\nplus\ntriangle\n")
    with pytest.raises(ModelError, match="'cross', not 'plus'"):
        fit(Tiny, data, resume_checkpoint="latest")


def test_an_incomplete_checkpoint_is_passed_over(shapes):
    expected = fit(Tiny, shapes, 3)
    shutil.rmtree("output/epoch_3")
    Path("output/epoch_2/model.pdparams").unlink()
    assert distance(fit(Tiny, shapes, 3, resume_checkpoint="latest"), expected) == 0


def test_a_second_run_keeps_the_first_ones_results(shapes, capsys):
    fit(Tiny, shapes, 1)
    shutil.copytree("output/best_model", "first")
    fit(Tiny, shapes, 1, seed=2, keep_checkpoints=1)
    assert distance("output/previous_run_1/best_model", "first") == 0
    assert distance("output/best_model", "first") > 0
    assert "previous_run_1" in capsys.readouterr().err


def test_two_runs_at_once_cannot_share_a_folder(shapes):
    class Intruder(pdx.Hook):
        def after_epoch(self, trainer):
            fit(Tiny, shapes)

    with pytest.raises(UsageError, match="Another run"):
        fit(Tiny, shapes, 1, callbacks=[Intruder()])


@pytest.fixture
def small_disk(tmp_path):
    if sys.platform != "linux":
        pytest.skip("Mounts a small disk as Linux does")
    disk = tmp_path / "disk"
    disk.mkdir()
    mounted = subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1m", "none", disk], check=False)
    if mounted.returncode:
        pytest.skip("Mounting a small disk needs root")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


def test_a_full_disk_leaves_earlier_checkpoints_whole(small_disk, shapes):
    earlier, filler = {}, small_disk / "filler"

    class FillDisk(pdx.Hook):
        def after_step(self, trainer, values):
            if trainer.progress.step == 4:
                earlier.update(snapshot(small_disk / "epoch_1"))
                earlier.update(snapshot(small_disk / "best_model"))
                filler.write_bytes(bytes(shutil.disk_usage(small_disk).free - 8192))

    with pytest.raises(ModelError, match="No space left"):
        fit(Tiny, shapes, 3, save_dir=small_disk, callbacks=[FillDisk()])
    assert earlier and earlier.items() <= snapshot(small_disk).items()
    assert sorted(p.name for p in small_disk.iterdir() if p.is_dir()) == ["best_model", "epoch_1"]
    filler.unlink()
    resumed = fit(Tiny, shapes, 3, save_dir=small_disk, resume_checkpoint="latest")
    assert distance(resumed, fit(Tiny, shapes, 3)) == 0
