"""Installs as users do them, outside the checkout."""

import json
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
