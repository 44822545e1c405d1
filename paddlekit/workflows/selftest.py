"""Proves an install from end to end, on generated data and with no network."""

import functools
import time
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any, cast

from paddlekit import tasks
from paddlekit.errors import MissingDependencyError, ModelError, TrainingError
from paddlekit.io import workspaces
from paddlekit.io.imaging.images import find_images
from paddlekit.loading import load_model
from paddlekit.nn.cpu import fusing
from paddlekit.nn.programs import device_of
from paddlekit.paddlex.api.predictor import Predictor
from paddlekit.runtime import builds, logging, stack
from paddlekit.stored.folder import BEST_MODEL
from paddlekit.tasks import TaskName
from paddlekit.tasks.cls import spec as classification
from paddlekit.tasks.spec import TaskSpec
from paddlekit.workflows.evaluation import evaluate
from paddlekit.workflows.training import train

PASSED, FAILED, SKIPPED = "passed", "failed", "skipped"

_BASIC = classification.SPEC  # the quickest to train, so it tries every way of training
_SCORE_TOLERANCE = 0.02  # a GPU multiplies in TF32
_METRIC_TOLERANCE = 0.03
_EPOCHS = {"cpu": 8, "gpu": 30}  # a GPU's models are larger, and start from nothing too


class _Steps:
    """The self-test's steps. Each returns a line on what it found, or raises if it fails."""

    def __init__(self, folder: Path, gpus: int, chosen: Collection[TaskSpec]) -> None:
        self._folder, self._gpus, self._tasks = folder, gpus, chosen
        self._data = _BASIC.data.generate(folder / "data")
        self._images = find_images(self._data)[::16]

    def train(self, name: str, **options: object) -> str:
        plain = {"devices": 1 if self._gpus else "cpu", "amp": False, "compile": False}
        settings: dict[str, Any] = {**_BASIC.recipe.demo_arguments(), "save_interval_epochs": 2}
        settings |= {**plain, **options}
        save_dir = self._folder / name
        model = train(self._data, save_dir=save_dir, pretrain_weights=None, **settings)
        if self._gpus and settings["devices"] == 1 and device_of(model.net) == "cpu":
            raise TrainingError("The network stayed on the CPU.")
        metric, least = _BASIC.recipe.selftest_floor
        if (accuracy := model.card.eval_metrics[metric]) < least:
            raise TrainingError(f"The accuracy is {accuracy:.2f}, and not {least} or more.")
        return f"accuracy {accuracy:.2f}"

    def predict(self, export: str | None) -> str:
        """Compare the checkpoint on the CPU with itself, or with what `export` writes."""
        source = folder = self._folder / "float" / BEST_MODEL
        if export:
            getattr(load_model(source), export)(folder := self._folder / export)
        use_gpu = self._runs_on_gpu(export)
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

    def _runs_on_gpu(self, export: str | None) -> bool:
        """Whether to run this export on a GPU. The ONNX Runtime that we install is for CPUs."""
        has_runtime = export != "export_onnx_model" or bool(builds.onnx_gpu_providers())
        return bool(self._gpus) and has_runtime

    def train_default(self, task: TaskSpec) -> str:
        """Train with the model, precision and compiling that `paddlekit train` chooses here."""
        epochs = _EPOCHS["gpu" if self._gpus else "cpu"]
        schedule: dict[str, Any] = {"epochs": epochs, "learning_rate": 1e-3}
        model = train(
            task.data.generate(self._folder / f"data_{task.name}"),
            task=cast(TaskName, task.name),
            devices=1 if self._gpus else "cpu",
            save_dir=self._folder / task.name,
            save_interval_epochs=epochs // 2,
            keep_checkpoints=1,
            pretrain_weights=None,
            **(schedule if task.learns_by_steps else {}),
        )
        metric, least = task.recipe.selftest_floor
        score = self._score(task, BEST_MODEL, on_gpu=False)
        if score < least:
            raise TrainingError(f"{metric} is {score:.2f}, and not {least} or more.")
        return f"{model.card.model} on {model.card.init_params['backbone']}, {metric} {score:.2f}"

    def score_again(self, task: TaskSpec, export: str | None) -> str:
        """Make the same comparison as `predict`, but by the task's metric."""
        if export:
            checkpoint = load_model(self._folder / task.name / BEST_MODEL)
            getattr(checkpoint, export)(self._folder / task.name / export)
        found = self._score(task, export or BEST_MODEL, self._runs_on_gpu(export))
        wanted, metric = self._score(task, BEST_MODEL, on_gpu=False), task.recipe.selftest_floor[0]
        if not abs(found - wanted) <= _METRIC_TOLERANCE:
            raise ModelError(f"{metric} is {found:.2f}, and on the CPU {wanted:.2f}.")
        return f"{metric} within {abs(found - wanted):.1g} of the checkpoint's on the CPU"

    def _score(self, task: TaskSpec, name: str, on_gpu: bool) -> float:
        model, data = self._folder / task.name / name, self._folder / f"data_{task.name}"
        metrics = evaluate(model, data, batch_size=8, devices=[0] if on_gpu else "cpu")
        return metrics[task.recipe.selftest_floor[0]]

    def __iter__(self) -> Iterator[tuple[str, Callable[[], str] | str]]:
        """Yield each step's name, with the function that runs it or the reason to skip it."""
        gpus, step = self._gpus, functools.partial
        if _BASIC in self._tasks:
            yield "train", step(self.train, "float")
            mixed, can_mix = step(self.train, "amp", amp=True), gpus or fusing.has_bfloat16()
            yield "mixed precision", mixed if can_mix else "needs a GPU, or a CPU with bfloat16"
            yield "compile", step(self.train, "compiled", compile=True, amp=bool(gpus))
            shared = {"devices": 2, "amp": True, "compile": True, "sync_bn": True}
            has_two = gpus > 1 and builds.has_collectives("gpu")
            two_gpus = step(self.train, "ranks", **shared)
            yield "two GPUs", two_gpus if has_two else "needs two GPUs and NCCL"
            yield from self._predictions("", self.predict)
        for task in self._tasks:
            if task is not _BASIC:
                yield f"{task.name}: train", step(self.train_default, task)
                yield from self._predictions(f"{task.name}: ", step(self.score_again, task))

    def _predictions(
        self, prefix: str, check: Callable[[str | None], str]
    ) -> Iterator[tuple[str, Callable[[], str] | str]]:
        step, obstacle = functools.partial, builds.onnx_export_obstacle()
        yield f"{prefix}predict", step(check, None) if self._gpus else "needs a GPU"
        yield f"{prefix}Paddle export", step(check, "export_inference_model")
        yield f"{prefix}ONNX export", obstacle or step(check, "export_onnx_model")


def run_selftest(on_cpu: bool, names: Collection[str] = ()) -> list[dict[str, Any]]:
    """Run the named tasks' steps, or all, and give a row for each. A failure stops no others."""
    gpus = 0 if on_cpu else stack.gpu_count()
    if not gpus and not on_cpu:
        is_gpu_build = stack.import_paddle().device.is_compiled_with_cuda()
        cure = (
            "Check the driver with nvidia-smi, and CUDA_VISIBLE_DEVICES"
            if is_gpu_build
            else "This is Paddle's CPU build; the README has the command that installs the other"
        )
        raise MissingDependencyError(f"Paddle sees no GPU. {cure}. --cpu tests without one.")
    rows, chosen = [], [task for task in tasks.every() if not names or task.name in names]
    with workspaces.scratch() as scratch:
        for name, work in _Steps(scratch, gpus, chosen):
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
