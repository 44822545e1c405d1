"""What the Paddle, converter and driver on this machine can do. docs/platforms.md has the table."""

import functools
import importlib.metadata
import os
import platform
import shutil
import subprocess
import sys

from paddlekit.runtime import stack

_LAST_PYTHON_WITH_CONVERTER = (3, 12)
_WINDOWS_PADDLE_WITH_CONVERTER = "3.1"  # later ones lack the symbols that paddle2onnx imports
_GPU_PROVIDERS = [f"{name}ExecutionProvider" for name in ("CUDA", "MIGraphX", "ROCM", "Dml")]
_DRIVER_SECONDS = 10


def has_onednn() -> bool:
    """Whether Paddle Inference can use oneDNN. The builds for macOS and ARM can't."""
    return hasattr(stack.import_paddle().inference.Config, "set_mkldnn_cache_capacity")


def has_collectives(device: str) -> bool:
    """Whether ranks on this kind of device can exchange gradients."""
    group = "ProcessGroupGloo" if device == "cpu" else "ProcessGroupNCCL"
    return hasattr(stack.import_paddle().base.core, group)


def has_tensorrt() -> bool:
    return any(stack.import_paddle().inference.get_trt_compile_version())


def onnx_export_obstacle() -> str | None:
    """Say why this machine can't convert to ONNX and what to do, or return None if it can."""
    cure = "The Paddle export works here, and so does int8 from an ONNX folder made elsewhere."
    if not stack.is_installed("paddle2onnx"):
        if sys.version_info[:2] > _LAST_PYTHON_WITH_CONVERTER:
            return f"ONNX export needs Python 3.12 or earlier, as paddle2onnx does. {cure}"
        if sys.platform == "linux" and platform.machine() == "aarch64":
            return f"ONNX export on ARM Linux needs paddle2onnx, and so Python 3.12. {cure}"
        return f"ONNX export needs paddle2onnx, which is not installed. {stack.INSTALL_ADVICE}"
    if sys.platform == "win32" and importlib.metadata.version("paddle2onnx") == "2.1.0":
        version = stack.import_paddle().__version__
        if not version.startswith(f"{_WINDOWS_PADDLE_WITH_CONVERTER}."):
            return (
                f"ONNX export on Windows needs Paddle 3.1.1, and {version} is installed. In a "
                f'paddlekit checkout, run: pip install ".[cpu]" (or ".[gpu]"). {cure}'
            )
    return None


@functools.cache
def nvidia_gpu_count() -> int:
    """Count the visible GPUs that the driver lists, whether or not any runtime can use them."""
    if (tool := shutil.which("nvidia-smi")) is None:
        return 0
    try:
        listed = subprocess.run(
            [tool, "-L"], capture_output=True, timeout=_DRIVER_SECONDS, check=True
        ).stdout
    except (OSError, subprocess.SubprocessError):
        return 0
    count = sum(line.startswith(b"GPU ") for line in listed.splitlines())
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is None:
        return count
    ids = [part for part in visible.split(",") if part.strip() not in ("", "-1")]
    return min(count, len(ids))


def why_paddle_has_no_gpu() -> str | None:
    """Say why Paddle can't use this machine's GPU, or return None if the machine has none."""
    if not nvidia_gpu_count():
        return None
    if stack.import_paddle().device.is_compiled_with_cuda():
        return "This machine has a GPU, but Paddle can't reach it. Update NVIDIA's driver."
    return (
        "This machine has a GPU, but this is Paddle's CPU build. The README has the command that "
        "installs paddlepaddle-gpu."
    )


def onnx_gpu_providers() -> list[str]:
    """List the GPU execution providers that this ONNX Runtime was built with, best first."""
    available = stack.import_onnxruntime().get_available_providers()
    return [name for name in _GPU_PROVIDERS if name in available]


def why_onnxruntime_has_no_gpu() -> str | None:
    """Say why ONNX Runtime can't use this machine's GPU, or return None if the machine has none."""
    if not nvidia_gpu_count() and not (sys.modules.get("paddle") and stack.gpu_count()):
        return None
    if onnx_gpu_providers():
        return (
            "onnxruntime-gpu can't load its CUDA libraries. Run: "
            'pip install "onnxruntime-gpu[cuda,cudnn]"'
        )
    return (
        "This machine has a GPU, but an ONNX export needs onnxruntime-gpu to use it. Run: "
        'pip uninstall onnxruntime, and then pip install "onnxruntime-gpu[cuda,cudnn]"'
    )
