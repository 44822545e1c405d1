"""A run keeps few checkpoints, and loses neither its teacher nor a person's notes."""

import errno
import shutil
from pathlib import Path

import pytest
from damage_support import editing_card, files_limited_to
from support import Smooth, StopAt, Tiny, distance, fit

import paddlekit as pdx
from paddlekit.engine.checkpoint import Checkpoint


def train(data, model=Smooth, **options):
    usual = {"epochs": 2, "image_size": 32, "pretrain_weights": None, "use_vdl": False}
    return pdx.train(data, model, **{**usual, **options})


def folders_in(run):
    return sorted(path.name for path in Path(run).iterdir() if path.is_dir())


@pytest.fixture(scope="module")
def whole(shapes, tmp_path_factory):
    train(shapes, save_dir=(folder := tmp_path_factory.mktemp("whole")))
    return folder


def test_a_default_run_keeps_the_best_and_the_newest(whole, shapes):
    assert folders_in(whole) == ["best_model", "epoch_2"]
    assert [path.parent.name for path in whole.glob("*/model.pdopt")] == ["epoch_2"]
    fit(Tiny, shapes, 2)
    assert len(list(Path("output").glob("*/model.pdopt"))) == 3


def test_a_run_that_dies_before_its_first_best_model_resumes_exactly(whole, shapes, monkeypatch):
    write = Checkpoint.write

    def dying(checkpoint, target, *more):
        if target.name == "best_model":
            raise OSError(errno.EIO, "gone")
        write(checkpoint, target, *more)

    with monkeypatch.context() as patch, pytest.raises(OSError, match="gone"):
        patch.setattr(Checkpoint, "write", dying)
        train(shapes)
    pdx.train(shapes, Smooth, resume=True)
    for name in ("epoch_2", "best_model"):
        assert distance(whole / name, Path("output", name)) == 0


def test_resuming_keeps_what_was_edited(whole, shapes):
    shutil.copytree(whole, "output")
    notes = Path("output/metrics.csv").read_bytes() + b"my note"
    Path("output/metrics.csv").write_bytes(notes)
    with editing_card("output/epoch_2") as card:
        card["note"] = "mine"
    pdx.train(shapes, Smooth, resume=True, epochs=4)
    assert [path.read_bytes() for path in Path("output").glob("edited*")] == [notes]
    assert folders_in("output") == ["best_model", "epoch_2", "epoch_4"]


@pytest.mark.parametrize("option", ["teacher", "pretrain_weights"])
def test_a_run_may_start_from_the_best_model_in_its_own_folder(option, whole, shapes):
    train(shapes, save_dir="apart", **{option: whole / "best_model"})
    for run, stop, is_named_again in (("a", 1, True), ("b", 2, True), ("c", 2, False)):
        shutil.copytree(whole, run)
        source = {option: f"{run}/best_model"}
        train(shapes, save_dir=run, callbacks=[StopAt(stop)], **source)
        pdx.train(shapes, Smooth, save_dir=run, resume=True, **(source if is_named_again else {}))
        assert distance("apart/epoch_2", f"{run}/epoch_2") == 0
        assert distance(whole / "best_model", f"{run}/previous_run_1/best_model") == 0


def test_a_run_that_failed_before_any_checkpoint_finds_its_teacher_again(whole, shapes):
    class Failing(pdx.Hook):
        def before_train(self, trainer):
            raise KeyboardInterrupt

    shutil.copytree(whole, "output")
    with pytest.raises(KeyboardInterrupt):
        train(shapes, teacher="output/best_model", callbacks=[Failing()])
    train(shapes, teacher="output/best_model", epochs=1)
    assert "train_loss_teacher" in Path("output/metrics.csv").read_text()


def test_a_resumed_run_keeps_a_copy_of_the_checkpoint_that_teaches_it(whole, shapes):
    shutil.copytree(whole, "output")
    pdx.train(shapes, Smooth, resume=True, epochs=3, teacher="output/epoch_2")
    pdx.train(shapes, Smooth, resume=True, epochs=4)
    assert distance(whole / "epoch_2", "output/previous_run_1/epoch_2") == 0


def test_the_visual_log_stays_readable_after_the_disk_was_full(shapes, caplog):
    from visualdl import LogReader

    log = Path("output/vdl_log/vdlrecords.paddlekit.log")

    class FullForOneStep(pdx.Hook):
        def after_step(self, trainer, values):
            if trainer.progress.step == 1:
                self.limit = files_limited_to(log.stat().st_size + 10)
                self.limit.__enter__()
            elif trainer.progress.step == 2:
                self.limit.__exit__(None, None, None)

    fit(Tiny, shapes, 1, use_vdl=True, log_interval_steps=1, callbacks=[FullForOneStep()])
    losses = LogReader(file_path=str(log)).get_data("scalar", "-Metrics/Training(Step): loss")
    assert [record.id for record in losses] == [2, 3] and "misses some records" in caplog.text
