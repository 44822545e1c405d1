"""Commands that are killed, or meet a full disk, leave nothing false and nothing in the way."""

import itertools
import os
import shutil
import tempfile
import time
from pathlib import Path

import pytest
from damage_support import STORED, all_below, files_limited_to, kill_at, write_clip

import paddlekit as pdx
from paddlekit.cli import main
from paddlekit.errors import PaddlekitError

CLASSIFIER, PHOTO = str(STORED / "cls/onnx"), str(STORED / "cls/image.png")


@pytest.fixture(autouse=True)
def _own_temporary_folder(tmp_path, monkeypatch):
    (tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temporary"))


def hidden():
    parts = {part for name in all_below(".") for part in name.split("/")}
    return sorted(
        part
        for part in parts - {".success", ".paddlekit_receipts"}
        if part.startswith((".", "paddlekit"))
    )


@pytest.mark.parametrize("exists", [False, True])
def test_a_killed_convert_is_simply_run_again(exists, scenes):
    pdx.tools.convert_folder(scenes, "whole", "yolo")
    if exists:
        Path("out").mkdir()
    assert kill_at("shutil.copyfile", 5, lambda: pdx.tools.convert_folder(scenes, "out", "yolo"))
    assert hidden() and not list(Path().glob("out/[!.]*"))
    pdx.tools.convert_folder(scenes, "out", "yolo")
    assert all_below("out") == all_below("whole") and not hidden()


def test_a_folder_that_an_earlier_release_left_is_never_deleted():
    (notes := Path(".saved.tmp-0123456789ab/notes.txt")).parent.mkdir()
    notes.write_text("mine")
    for path in (notes, notes.parent):
        os.utime(path, (0, 0))
    pdx.load_model(STORED / "cls/paddle").export_inference_model("saved")
    assert notes.read_text() == "mine"


def test_a_live_writer_keeps_its_work(scenes, monkeypatch):
    real, calls = shutil.copyfile, itertools.count()

    def copy_while_another_converts(*paths):
        if next(calls) == 3:
            pdx.tools.convert_folder(scenes, "second", "voc")
        return real(*paths)

    monkeypatch.setattr(shutil, "copyfile", copy_while_another_converts)
    pdx.tools.convert_folder(scenes, "first", "voc")
    assert all_below("first") == all_below("second")


def test_another_machines_work_is_left_for_a_day(scenes):
    from paddlekit.io import workspaces

    tag = f"{int(workspaces.new_name(None)[-12:-8], 16) ^ 1:04x}abcdef01"
    (theirs := Path(f".theirs.pdx.tmp-{tag}")).mkdir()
    pdx.tools.convert_folder(scenes, "first", "voc")
    assert theirs.exists()
    os.utime(theirs, (time.time() - 25 * 3600,) * 2)
    pdx.tools.convert_folder(scenes, "second", "voc")
    assert not theirs.exists()


def test_a_users_hidden_backups_are_never_taken_for_leftovers(scenes):
    mine = [".env.old-202401011230", ".notes.tmp-202401011230", ".tmp-0123456789ab"]
    for name in mine:
        Path(name).write_text("mine")
        os.utime(name, (0, 0))
    pdx.tools.convert_folder(scenes, "out", "voc")
    assert hidden() == mine


def test_a_killed_export_is_cleared_by_the_next():
    model = pdx.load_model(STORED / "cls/paddle")
    for name in ("a", "b"):
        assert kill_at("subprocess.run", 1, lambda: model.export_onnx_model(name))  # noqa: B023
    assert all_below("temporary")
    model.export_inference_model("c")
    assert kill_at("subprocess.run", 1, lambda: model.export_onnx_model("d"))
    # Only the last one's: its folder, and one for scratch files in each of its two stages.
    assert len(hidden()) == 3 and len(list(Path().glob(".*"))) == 1


@pytest.mark.parametrize("working_folder", [".", "saved"])
@pytest.mark.parametrize("can_exchange", [True, False])
def test_a_save_killed_at_any_move_loses_nothing(can_exchange, working_folder, monkeypatch):
    if not can_exchange:
        monkeypatch.setattr("paddlekit.io.atomic._exchange", lambda *_: False)
    model, root = pdx.load_model(STORED / "seg/checkpoint"), Path.cwd()
    model.save_model(target := root / "saved")
    (target / "notes.txt").write_text("mine")
    whole = all_below(root)
    monkeypatch.chdir(working_folder)
    for call in itertools.count(1):
        was_killed = kill_at("pathlib.Path.replace", call, lambda: model.save_model(target))
        model.save_model(target)
        assert all_below(root) == whole and (target / "notes.txt").read_text() == "mine"
        if not was_killed:
            break
    assert call > 2


def test_a_killed_prediction_is_cleared_by_the_next():
    command = ["predict", CLASSIFIER, str(write_clip("a.mp4", 3)), "--save-dir", "out"]
    assert kill_at("os.fsync", 1, lambda: main(command)) and hidden()
    assert main(command) == 0
    assert all_below("out") == [".paddlekit_receipts", "predictions.json", "visualize_a.mp4"]


def test_a_cut_off_video_never_gets_its_name(capsys):
    command = ["predict", CLASSIFIER, str(write_clip("a.mp4", 8, side=96)), "--save-dir"]
    assert main([*command, "whole"]) == 0
    size = Path("whole/visualize_a.mp4").stat().st_size
    for limit in (size // 4, size // 2, size - 300, size - 40, size - 1):
        with files_limited_to(limit):
            assert main([*command, "out"]) == 2
        assert "visualize_a.mp4: File too large. Free some space" in capsys.readouterr().err
        assert not all_below("out")


@pytest.mark.parametrize(
    "command",
    [
        f"predict {CLASSIFIER} {PHOTO} --save-dir out",
        f"evaluate {CLASSIFIER} SHAPES --save-dir out",
        "check SHAPES --report out/page.html",
        "convert SHAPES --to folders --save-dir out",
        f"export {STORED / 'seg/paddle'} --format paddle --save-dir out",
    ],
    ids=lambda command: command.split()[0],
)
def test_a_full_disk_is_named_and_nothing_stays(command, shapes, capsys):
    with files_limited_to(500):
        status = main([str(shapes) if word == "SHAPES" else word for word in command.split()])
    error = capsys.readouterr().err.splitlines()[-1]
    assert status == 2 and "Can't write" in error and "out" in error and "Free some space" in error
    assert not [name for name in all_below(".") if name not in ("out", "temporary")]


@pytest.mark.parametrize(
    "method", ["export_inference_model", pytest.param("export_onnx_model", marks=pytest.mark.slow)]
)
def test_an_export_that_paddle_cut_short_blames_the_disk(method):
    model = pdx.load_model(STORED / "seg/checkpoint")
    with files_limited_to(60_000), pytest.raises(PaddlekitError, match="Free some space"):
        getattr(model, method)("out")
    assert all_below(".") == ["temporary"]


def test_a_killed_unpacking_is_cleared_by_the_next(scenes):
    archive = shutil.make_archive("scenes", "zip", scenes)
    assert kill_at("shutil.copyfileobj", 3, lambda: pdx.utils.decompress(archive))
    assert hidden()
    pdx.utils.decompress(archive)
    assert not hidden() and Path("labels.txt").is_file()
