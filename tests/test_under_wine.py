"""Windows' Python with the Windows wheels, under Wine, for a user with a Chinese name."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import httpx
import psutil
import pytest
from support import TESTS

pytestmark = [pytest.mark.slow, pytest.mark.wine]

USER = "张伟"
# Wine's own OpenMP ignores the thread count. conda-forge's Python brings Microsoft's.
USE_MICROSOFTS_OPENMP = r"""
import winreg
key = winreg.CreateKey(winreg.HKEY_CURRENT_USER, r"Software\Wine\DllOverrides")
winreg.SetValueEx(key, "vcomp140", 0, winreg.REG_SZ, "native")
"""


class Windows:
    """Runs `paddlekit` from an install in that user's folder."""

    def __init__(self, script, home):
        self._start = ["sh", script, home]
        tools = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        self._environment = {**os.environ, "PATH": tools, "USER": USER, "LC_ALL": "C.UTF-8"}
        self._environment.pop("PADDLEKIT_MIRROR", None)

    def start(self, *arguments):
        # Wine's Python can't write to a plain file, so both streams are pipes.
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(
            [*self._start, *map(str, arguments)], env=self._environment, **pipes
        )

    def run(self, *arguments):
        process = self.start(*arguments)
        output, errors = process.communicate()
        assert process.returncode == 0, errors.decode(errors="replace")
        return output

    def __call__(self, *arguments):
        return json.loads(self.run("-m", "paddlekit", *arguments, "--json"))


@pytest.fixture(scope="module")
def windows(reference, tmp_path_factory):
    if not shutil.which("wine") or not shutil.which("micromamba"):
        pytest.skip("needs Debian's wine and wine64, and micromamba")
    home = tmp_path_factory.mktemp("wine") / USER
    packages = home / "py/Lib/site-packages"
    machine = Windows(reference / "probes/windows.sh", home)
    machine.run("install", TESTS.parent, "cpu,serve")
    # Later ones are built with a Rust that needs a system library which Wine 8 lacks.
    uv = [Path(sys.executable).with_name("uv"), "pip", "install", "--quiet", "--system-certs"]
    uv += ["--python-platform", "windows", "--python-version", "3.11", "--target", packages]
    subprocess.run([*uv, "pydantic==2.6.4", "fastapi==0.110.3"], check=True)
    machine.run("-c", USE_MICROSOFTS_OPENMP)
    installed = set(packages.iterdir())
    yield machine
    assert {path.name for path in set(packages.iterdir()) - installed} <= {"__pycache__"}
    shutil.rmtree(home)


def test_real_photos_train_export_and_predict(windows, reference):
    data = reference / "data/clothing_cls"
    trained = windows("train", data, "--model", "ResNet18", "--epochs", 1, "--image-size", 64)
    assert trained["acc1"] > 0.25  # chance is 0.1
    windows("export", "output/best_model", "--format", "onnx", "--save-dir", "导出")
    photo = shutil.copy(sorted(data.rglob("*.jpg"))[0], "照片.jpg")
    (live,), (exported,) = (windows("predict", m, photo) for m in ("output/best_model", "导出"))
    assert exported["image"] == "照片.jpg"
    assert exported["predictions"][0] == pytest.approx(live["predictions"][0], abs=1e-3)
    print(trained, exported)


def test_onednn_runs_on_every_core(windows):
    code = (
        "import os; os.environ.pop('OMP_NUM_THREADS', None); import ctypes, numpy, paddlekit;"
        "paddlekit.cls.MobileNetV1(2).pipeline().runner(numpy.zeros((1, 3, 32, 32), 'float32'));"
        "print(ctypes.CDLL('vcomp140.dll').omp_get_max_threads(), os.cpu_count())"
    )
    threads, cores = windows.run("-c", code).split()
    assert threads == cores


@pytest.mark.parametrize(
    ("task", "metric"),
    [("cls", "acc1"), ("det", "bbox_mmap"), ("ins", "bbox_mmap"), ("seg", "miou")],
)
def test_a_demo_with_every_export_and_the_server(task, metric, windows):
    score, data = (
        windows("demo", "--task", task, "--save-dir", "演示")[metric],
        f"演示/sample_{task}",
    )
    assert score > 0.6
    windows("export", "演示/best_model", "--format", "paddle", "--save-dir", "飞桨")
    int8 = ["--format", "int8", "--data", data, "--calibration-images", 16, "--max-drop", 5]
    windows("export", "演示/onnx", *int8, "--save-dir", "量化")
    scores = {
        name: windows("evaluate", name, data)[metric] for name in ("演示/onnx", "飞桨", "量化")
    }
    assert list(scores.values()) == pytest.approx([score] * 3, abs=0.05)
    assert served(windows, "演示/onnx", min(Path(data).rglob("*.[jp][pn]g"), key=_is_mask))
    print(score, scores)


def _is_mask(path):
    return "Annotations" in path.parts, path


def served(windows, model, image):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    server = windows.start("-m", "paddlekit", "serve", model, "--port", port)
    try:
        for _ in range(240):
            assert server.poll() is None, server.communicate()[1]
            try:
                answer = httpx.post(f"http://127.0.0.1:{port}/predict", content=image.read_bytes())
            except httpx.TransportError:
                time.sleep(0.5)
            else:
                return answer.raise_for_status().json()["predictions"]
        pytest.fail("The server never answered.")
    finally:
        for process in psutil.Process(server.pid).children(recursive=True):
            process.kill()
        server.kill()
