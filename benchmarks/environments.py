"""Installs each peer in an environment of its own, once."""

import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

PYTORCH = [
    "torch==2.14.1",
    "torchvision==0.29.1",
    "segmentation-models-pytorch==0.6.0",
    "pycocotools",
    "safetensors",
    "scikit-learn",
    "scipy",
    "transformers",
]


def _installed(folder: Path, create: Callable[[], list], packages: list) -> Path:
    python, mark = folder / "bin/python", folder / "installed"
    if not mark.exists():
        print(f"Installing {folder}", file=sys.stderr)
        pip = [python, "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
        for command in [create()] * (not python.exists()) + [[*pip, *packages]]:
            subprocess.run(command, check=True, stdout=sys.stderr)
        mark.touch()
    return python


def pytorch(home: Path) -> Path:
    folder = home / "pytorch"
    return _installed(folder, lambda: [sys.executable, "-m", "venv", folder], PYTORCH)


def paddlex(home: Path, requirements: Path) -> Path:
    if given := os.environ.get("PADDLEX_PYTHON"):
        return Path(given)
    folder = home / "paddlex"

    def create() -> list:
        if tool := next(filter(shutil.which, ("micromamba", "mamba", "conda")), None):
            channel = ["--override-channels", "-c", "conda-forge"]
            return [tool, "create", "-q", "-y", "-p", folder, *channel, "python=3.7", "pip"]
        if shutil.which("python3.7"):
            return ["python3.7", "-m", "venv", folder]
        raise SystemExit("PaddleX 1.3 needs python3.7, or micromamba or conda to fetch it.")

    return _installed(folder, create, ["--no-deps", "-r", requirements])
