"""The first import of Paddle and of ONNX Runtime, each after the settings that must precede it."""

import functools
import importlib.util
import logging
import os
import platform
import sys
import warnings
from types import ModuleType

from paddlekit.errors import MissingDependencyError
from paddlekit.runtime import cpu, memory, signals

INSTALL_ADVICE = (
    'In a paddlekit checkout, run: pip install ".[cpu]" (the README has the command for GPUs). '
    "An ONNX export predicts without it."
)
_LAST_PYTHON_WITH_PADDLE = (3, 13)
_NOISE = (
    "No ccache found",
    "When training, we now always track",
    "(Tensor|Value) do not have 'place'",
    r"\s*Non compatible API",
)


def is_installed(package: str) -> bool:
    return importlib.util.find_spec(package) is not None


def require(package: str) -> None:
    """Say what to install if `package`, a part of the training extras, is absent."""
    if not is_installed(package):
        raise MissingDependencyError(
            f"This needs {package}, which is not installed. {INSTALL_ADVICE}"
        )


def require_extra(extra: str, *packages: str) -> None:
    if missing := [package for package in packages if not is_installed(package)]:
        raise MissingDependencyError(
            f'This needs {missing[0]}. In a paddlekit checkout, run: pip install ".[{extra}]"'
        )


def _require_paddle() -> None:
    """Raise if Paddle is absent, with other advice on platforms for which it has no wheel."""
    if is_installed("paddle"):
        return
    if sys.version_info[:2] > _LAST_PYTHON_WITH_PADDLE:
        where, cure = f"Python {sys.version_info[0]}.{sys.version_info[1]}", "Use Python 3.12"
    elif (sys.platform, platform.machine()) == ("darwin", "x86_64"):
        where, cure = "Intel Macs", "Use another machine, or on Apple silicon an arm64 Python"
    else:
        return require("paddle")
    raise MissingDependencyError(
        f"This needs Paddle, which has no recent wheel for {where}. {cure}. "
        "An ONNX export predicts here without it."
    )


@functools.cache
def import_paddle() -> ModuleType:
    _require_paddle()
    os.environ.setdefault("GLOG_minloglevel", "2")
    cpu.choose_mkl_kernel()
    for noise in _NOISE:
        warnings.filterwarnings("ignore", message=noise)
    # Paddle sets this variable for every child process too, and scolds anyone who set it above 1.
    users_setting = cpu.users_omp_setting()
    os.environ[cpu.OMP] = "1"
    # It also turns on INFO messages from every library, and so disables the user's basicConfig.
    level, handlers = logging.root.level, list(logging.root.handlers)
    try:
        # Interrupted, its native code aborts or reports a broken installation.
        with signals.uninterrupted(), memory.uncollected():
            import paddle
    finally:
        logging.root.setLevel(level)
        logging.root.handlers[:] = handlers
        del os.environ[cpu.OMP]
        os.environ.update({cpu.OMP: users_setting} if users_setting else {})

    if int(paddle.__version__.split(".")[0]) in (1, 2):
        raise MissingDependencyError(
            f"This needs Paddle 3.1.1 or later, and {paddle.__version__} is installed. "
            f"{INSTALL_ADVICE}"
        )
    return paddle


def import_onnxruntime() -> ModuleType:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    return onnxruntime


def import_openvino() -> ModuleType:
    require_extra("openvino", "openvino")
    os.environ.setdefault("OPENVINO_TELEMETRY_OPTOUT", "1")
    import openvino

    return openvino


def gpu_count() -> int:
    """The GPUs that Paddle can use."""
    paddle = import_paddle()
    return paddle.device.cuda.device_count() if paddle.device.is_compiled_with_cuda() else 0


@functools.cache
def env_info() -> dict[str, str | int]:
    gpus = gpu_count() if is_installed("paddle") else 0
    return {"place": "cuda" if gpus else "cpu", "num": gpus or 1}
