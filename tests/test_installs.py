"""Installs as users do them, outside the checkout."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import TESTS

pytestmark = pytest.mark.slow


def run(*command):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout


def install(name, requirement):
    run(sys.executable, "-m", "venv", name)
    run(f"{name}/bin/python", "-m", "pip", "install", "--quiet", requirement)
    return f"{name}/bin/paddlekit"


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_demo_runs_and_its_export_needs_no_paddle(source, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)  # which could lead back to the checkout
    address = f"git+file://localhost{TESTS.parent}"  # older pip wants the host
    if source == "wheel":
        run("git", "clone", "--quiet", TESTS.parent, "clone")
        run(sys.executable, "-m", "build", "--outdir", "dist", "clone")
        address = next(Path("dist").glob("*.whl")).absolute().as_uri()
    report = json.loads(run(install("full", f"paddlekit[cpu] @ {address}"), "demo", "--json"))
    bare = install("bare", f"paddlekit @ {address}")
    assert not list(Path("bare").glob("lib/*/site-packages/paddle"))
    data = Path(report["onnx"]).with_name("sample_cls")
    scores = json.loads(run(bare, "evaluate", report["onnx"], data, "--json"))
    assert scores["acc1"] == report["acc1"] > 0.7


# Between them, these call every library that has a lower bound.
BOUNDED_LIBRARIES_TESTS = (
    "io/test_heif.py",
    "io/test_images.py",
    "io/test_rasters.py",
    "defaults/test_label_tables.py",
    "defaults/test_video.py",
    "deploy/test_runners.py",
    "deploy/test_server.py",
    "inference/test_tracking.py",
    "io/test_text.py",
    "weights/test_downloads.py",
)


def test_the_lowest_allowed_versions_work(monkeypatch):
    uv = shutil.which("uv", path=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    add = [uv or pytest.skip("uv is not installed"), "pip", "install", "--quiet", "--system-certs"]
    run(sys.executable, "-m", "venv", "--without-pip", "lowest")
    add += ["--python", python := Path("lowest/bin/python").absolute(), "--only-binary", ":all:"]
    extras = [f"--extra={name}" for name in ("cpu", "heic", "openvino", "serve")]
    run(*add, "--resolution", "lowest-direct", "-r", TESTS.parent / "pyproject.toml", *extras)
    # The tests' own tools must not raise any of those versions. The test client of an old FastAPI
    # needs an old httpx, which the product itself does not call.
    frozen = run(uv, "pip", "freeze", "--python", python).decode().splitlines()
    Path("lowest.txt").write_text("\n".join(line for line in frozen if "httpx" not in line))
    run(*add, "--constraint", "lowest.txt", "httpx<0.28", "openpyxl", "psutil", "pytest", "shapely")
    # As in an editable install, so that the scripts which tests start find the package too.
    (next(Path("lowest").glob("lib/*/site-packages")) / "checkout.pth").write_text(
        str(TESTS.parent)
    )
    monkeypatch.delenv("PYTHONPATH", raising=False)
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    report = json.loads(run(python, "-m", "paddlekit", "demo", "--json"))
    assert report["acc1"] > 0.7
    files = [TESTS / name for name in BOUNDED_LIBRARIES_TESTS]
    subprocess.run([python, "-m", "pytest", "-q", "-p", "no:cacheprovider", *files], check=True)
