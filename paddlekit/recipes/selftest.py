"""Proves an install from end to end, on generated data and with no network."""

import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from paddlekit.core.folder import BEST_MODEL
from paddlekit.core.images import find_images
from paddlekit.datasets.generated import generate_shapes
from paddlekit.deploy import Predictor
from paddlekit.errors import MissingDependencyError, ModelError, TrainingError
from paddlekit.loading import load_model
from paddlekit.nn.programs import device_of
from paddlekit.recipes.demo import SETTINGS
from paddlekit.recipes.training import train
from paddlekit.utils import logging, stack

PASSED, FAILED, SKIPPED = "passed", "failed", "skipped"

_LEAST_ACCURACY = 0.8  # chance is a third
_SCORE_TOLERANCE = 0.02  # a GPU multiplies in TF32


class _Steps:
    """Each returns what it found, or raises."""

    def __init__(self, folder: Path, gpus: int) -> None:
        self._folder, self._gpus = folder, gpus
        self._data = generate_shapes(folder / "data")
        self._images = find_images(self._data)[::16]

    def train(self, name: str, **options: Any) -> str:
        plain = {"devices": 1 if self._gpus else "cpu", "amp": False, "compile": False}
        settings = {**SETTINGS["cls"], **plain, "save_interval_epochs": 2, **options}
        save_dir = self._folder / name
        model = train(self._data, save_dir=save_dir, pretrain_weights=None, **settings)
        if self._gpus and settings["devices"] == 1 and device_of(model.net) == "cpu":
            raise TrainingError("The network stayed on the CPU.")
        if (accuracy := model.card.eval_metrics["acc1"]) < _LEAST_ACCURACY:
            raise TrainingError(
                f"The accuracy is {accuracy:.2f}, and not {_LEAST_ACCURACY} or more."
            )
        return f"accuracy {accuracy:.2f}"

    def predict(self, export: str | None) -> str:
        """With the checkpoint, or with what its method `export` writes, against the CPU."""
        source = folder = self._folder / "float" / BEST_MODEL
        if export:
            getattr(load_model(source), export)(folder := self._folder / export)
        # The ONNX Runtime that we install is for CPUs.
        use_gpu = bool(self._gpus) and export != "export_onnx_model"
        wanted, found = (
            Predictor(path, use_gpu=on_gpu).batch_predict(self._images)
            for path, on_gpu in ((source, False), (folder, use_gpu))
        )
        pairs = [(ours[0], theirs[0]) for ours, theirs in zip(wanted, found, strict=True)]
        gap = max(abs(one["score"] - other["score"]) for one, other in pairs)
        changed = sum(one["category"] != other["category"] for one, other in pairs)
        if gap > _SCORE_TOLERANCE or changed > 1:  # one may be a near tie
            raise ModelError(f"{changed} classes differ from the CPU's, and scores by {gap:.2g}.")
        return f"scores within {gap:.1g} of the checkpoint's on the CPU"

    def __iter__(self) -> Iterator[tuple[str, Callable[[], str] | str]]:
        """Each step's name, with its work or the reason to skip it."""
        gpus = self._gpus
        yield "train", lambda: self.train("float")
        yield "mixed precision", (lambda: self.train("amp", amp=True)) if gpus else "needs a GPU"
        yield "compile", lambda: self.train("compiled", compile=True, amp=bool(gpus))
        shared = {"devices": 2, "amp": True, "compile": True, "sync_bn": True}
        yield "two GPUs", (lambda: self.train("ranks", **shared)) if gpus > 1 else "needs two GPUs"
        yield "predict", (lambda: self.predict(None)) if gpus else "needs a GPU"
        yield "Paddle export", lambda: self.predict("export_inference_model")
        yield "ONNX export", lambda: self.predict("export_onnx_model")


def run_selftest(on_cpu: bool) -> list[dict[str, Any]]:
    """A row for each step. A failure does not stop the later ones."""
    gpus = 0 if on_cpu else stack.gpu_count()
    if not gpus and not on_cpu:
        is_gpu_build = stack.import_paddle().device.is_compiled_with_cuda()
        cure = (
            "Check the driver with nvidia-smi, and CUDA_VISIBLE_DEVICES"
            if is_gpu_build
            else "This is Paddle's CPU build; the README has the command that installs the other"
        )
        raise MissingDependencyError(f"Paddle sees no GPU. {cure}. --cpu tests without one.")
    rows = []
    with tempfile.TemporaryDirectory(prefix="paddlekit-") as scratch:
        for name, work in _Steps(Path(scratch), gpus):
            started = time.perf_counter()
            result, detail = (SKIPPED, work) if isinstance(work, str) else _attempt(name, work)
            seconds = round(time.perf_counter() - started)
            rows.append({"step": name, "result": result, "seconds": seconds, "detail": detail})
    return rows


def _attempt(name: str, work: Callable[[], str]) -> tuple[str, str]:
    logging.info(f"Testing: {name}.")
    try:
        with logging.at_most(logging.WARNING):
            return PASSED, work()
    except Exception as error:  # noqa: BLE001  whatever a driver raises is this step's result
        return FAILED, f"{type(error).__name__}: {' '.join(str(error).split())[-300:]}"
