"""Whichever library meets a full disk, the error names that disk, and the earlier export stays."""

import errno
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from damage_support import STORED
from support import script_environment, snapshot

import paddlekit as pdx
from paddlekit.errors import DiskFullError, ExportError


@pytest.mark.parametrize("is_silent", [False, True])
def test_the_quantizer_names_a_full_temporary_folder(is_silent, shapes, tmp_path, monkeypatch):
    from onnxruntime import quantization

    def fail(*arguments, **options):
        raise RuntimeError("Parsing failed") if is_silent else OSError(errno.ENOSPC, "No space")

    model, val = pdx.load_model(STORED / "cls/onnx"), pdx.datasets.load(shapes, "val")
    model.export_quant_model(val, "int8", 1, 2, max_drop=100)
    before, usage = snapshot("int8"), shutil.disk_usage(tmp_path)
    monkeypatch.setattr(quantization, "quantize_static", fail)
    if is_silent:  # with room to spare, the disk is not to blame
        with pytest.raises(ExportError, match="can't quantize"):
            model.export_quant_model(val, "int8", 1, 2, max_drop=100)
        monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=1000))
    with pytest.raises(DiskFullError, match="TMPDIR") as raised:
        model.export_quant_model(val, "int8", 1, 2, max_drop=100)
    assert tempfile.gettempdir() in str(raised.value) and snapshot("int8") == before


# It runs in a mount namespace of its own, where `small` is a real file system of a few megabytes.
ON_A_SMALL_DISK = """
import json, os, shutil, subprocess, sys, tempfile
from pathlib import Path
import paddlekit as pdx
from support import Smooth, fit, head, nn, shape_set, snapshot

class Heavy(Smooth):
    def build_net(self):
        layers = nn.Conv2D(3, 8, 3, 2), nn.Conv2D(8, 1024, 1), nn.ReLU(), nn.Conv2D(1024, 1024, 1)
        return nn.Sequential(*layers, nn.ReLU(), *head(1024, 3))

shapes, place = sys.argv[1:]
model, val = fit(Heavy, shapes, 1, learning_rate=1e-4), shape_set(shapes, "val")
model.export_onnx_model("float")
exported = pdx.load_model("float")
writers = {
    "paddle": model.export_inference_model,
    "onnx": model.export_onnx_model,
    "half": lambda target: exported.export_onnx_model(target, half=True),
    "int8": lambda target: exported.export_quant_model(val, target, 1, 2, max_drop=100),
}
for name, write in writers.items():
    write(name)
os.mkdir("small")
subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64m", "none", "small"], check=True)
if place == "temporary":
    tempfile.tempdir = os.environ["TMPDIR"] = os.path.abspath("small")
outcomes = []
for name, write in writers.items():
    for megabytes in (0.5, 3, 6, 10, 14) if place == "temporary" else (0.5, 3):
        subprocess.run(["mount", "-o", "remount,size=64m", "small"], check=True)
        target = name if place == "temporary" else shutil.copytree(name, "small/out")
        before, size = snapshot(target), shutil.disk_usage("small").used + int(megabytes * 2**20)
        subprocess.run(["mount", "-o", f"remount,size={size}", "small"], check=True)
        try:
            write(target)
            pdx.load_model(target).predict(val.image(0))
        except Exception as error:
            outcomes.append([name, megabytes, str(error), snapshot(target) == before])
        shutil.rmtree("small/out", ignore_errors=True)
Path("outcomes.json").write_text(json.dumps(outcomes))
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("place", "words", "writers"),
    [
        ("temporary", "TMPDIR", {"onnx", "half", "int8"}),
        ("target", "small/out: No space", {"paddle", "onnx", "half", "int8"}),
    ],
)
def test_every_export_on_a_disk_that_fills_up(place, words, writers, shapes):
    if not shutil.which("unshare") or subprocess.run(["unshare", "-m", "true"]).returncode:
        pytest.skip("Making a mount namespace takes root.")
    Path("script.py").write_text(ON_A_SMALL_DISK)
    command = ["unshare", "-m", sys.executable, "script.py", shapes, place]
    subprocess.run(command, env=script_environment(), check=True, timeout=600)
    failures = json.loads(Path("outcomes.json").read_bytes())
    assert {name for name, *_ in failures} == writers
    assert [row for row in failures if words not in row[2] or not row[3]] == []
