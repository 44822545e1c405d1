"""Opens any model folder in the runtime that is asked for, converting it first if need be."""

import tempfile
from pathlib import Path

from paddlekit.core.card import ModelCard
from paddlekit.deploy.runners import OnnxRunner, OpenVinoRunner, RunnerOptions, open_runner
from paddlekit.errors import ModelError, UsageError
from paddlekit.inference.pipeline import Pipeline, Runner
from paddlekit.inference.probes import probe_batch, usual_size
from paddlekit.utils import checks, logging

BACKENDS = ("paddle", "onnxruntime", "openvino")


def open_backend(
    folder: Path, card: ModelCard, backend: str | None, options: RunnerOptions
) -> Runner:
    backend = None if backend is None else checks.one_of("backend", backend, BACKENDS)
    if backend == "paddle" and card.kind == "onnx":
        raise UsageError(f"{folder} is an ONNX export. Choose 'onnxruntime' or 'openvino'.")
    has_program = card.kind in (("paddle", "paddlex") if backend == "paddle" else ("onnx",))
    if backend is not None and not has_program:
        with tempfile.TemporaryDirectory(prefix="paddlekit-") as scratch:
            converted = Path(scratch, "model")
            return open_backend(converted, convert(folder, converted, backend), backend, options)
    if backend != "openvino":
        return open_runner(folder, card, options)
    runner = OpenVinoRunner(folder / card.export["file"], options)
    if card.status != "Quant":  # int8 runtimes round in their own ways
        _check(Pipeline(card, OnnxRunner(folder / card.export["file"], RunnerOptions())), runner)
    return runner


def convert(folder: Path, target: Path, backend: str) -> ModelCard:
    """Export, with the usual check, to what that backend reads."""
    from paddlekit.loading import load_model

    model = load_model(folder)
    if backend != "paddle":
        return model.write_float_onnx(target)
    with logging.at_most(logging.WARNING):
        model.export_inference_model(target)
    return ModelCard.read(target)


def _check(reference: Pipeline, runner: Runner) -> None:
    """The export was proved in ONNX Runtime, and another runtime may read an operator otherwise."""
    images = probe_batch(1, usual_size(reference), reference.card.input_channel)
    try:
        difference = reference.task.mismatch(reference.runner(images), runner(images))
    except (RuntimeError, ValueError) as error:
        difference = " ".join(str(error).split())[-200:]
    if difference:
        raise ModelError(f"OpenVINO gives {difference} for this model. Choose 'onnxruntime'.")
