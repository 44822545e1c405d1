"""Opens any model folder in the runtime that is asked for, converting it first if need be."""

from pathlib import Path
from typing import get_args

from paddlekit.errors import ModelError, UsageError
from paddlekit.export.methods import Exports
from paddlekit.inference.decoder import Decoder, Runner
from paddlekit.inference.export_graph import graph_for
from paddlekit.inference.pipeline import Pipeline
from paddlekit.inference.probes import probe_batch, usual_size
from paddlekit.inference.runners import (
    OnnxRunner,
    OpenVinoRunner,
    RunnerOptions,
    no_room_for,
    open_runner,
    paddle_gpu,
)
from paddlekit.io import workspaces
from paddlekit.loading import load_model, open_folder
from paddlekit.runtime import checks, logging, memory
from paddlekit.runtime.names import Backend, PathLike
from paddlekit.stored import checksums


def open_pipeline(
    model: PathLike | Exports, backend: str | None, options: RunnerOptions
) -> Pipeline:
    """`model` is a folder, or a live model that has none, as OWLViT for some words."""
    if not isinstance(model, Exports):
        folder, decoder = open_folder(model)
        return Pipeline(decoder, open_backend(folder, decoder, backend, options))
    if backend is None:
        return model.pipeline(_device(options))
    with workspaces.scratch() as scratch:
        _export(model, converted := scratch / "model", backend)
        return open_pipeline(converted, backend, options)


def open_backend(
    folder: Path, decoder: Decoder, backend: str | None, options: RunnerOptions
) -> Runner:
    card = decoder.card
    if backend is None:
        is_live = card.kind == "checkpoint"
        return _live_runner(folder, options) if is_live else open_runner(folder, card, options)
    backend = checks.one_of("backend", backend, get_args(Backend))
    if card.is_end_to_end and backend != "onnxruntime":
        raise UsageError(f"An end-to-end export runs in 'onnxruntime', not in {backend!r}.")
    if backend == "paddle" and card.kind == "onnx":
        raise UsageError(f"{folder} is an ONNX export. Choose 'onnxruntime' or 'openvino'.")
    if card.kind not in (("paddle", "paddlex", "foreign") if backend == "paddle" else ("onnx",)):
        with workspaces.scratch() as scratch:
            convert(folder, converted := scratch / "model", backend)
            return open_pipeline(converted, backend, options).runner
    if backend != "openvino":
        return open_runner(folder, card, options)
    checksums.verify(path := folder / card.export["file"], card)
    runner = OpenVinoRunner(path, options)
    if card.status != "Quant":  # int8 runtimes round in their own ways
        _check(Pipeline(decoder, OnnxRunner(path, RunnerOptions())), runner)
    return runner


def _device(options: RunnerOptions) -> str:
    return "cpu" if (gpu_id := paddle_gpu(options)) is None else f"gpu:{gpu_id}"


def _live_runner(folder: Path, options: RunnerOptions) -> Runner:
    device = _device(options)
    with memory.explained(no_room_for(folder)):
        return load_model(folder).pipeline(device).runner


def convert(folder: Path, target: Path, backend: str) -> None:
    """Export, with the usual check, to what that backend reads."""
    _export(load_model(folder), target, backend)


def _export(model: Exports, target: Path, backend: str) -> None:
    with logging.at_most(logging.WARNING):
        if backend == "paddle":
            model.export_inference_model(target)
        else:
            model.export_onnx_model(target)


def _check(reference: Pipeline, runner: Runner) -> None:
    """The export was proved in ONNX Runtime, and another runtime may read an operator otherwise."""
    images = probe_batch(1, usual_size(reference), reference.card.input_channel)
    try:
        difference = graph_for(reference.decoder).output_mismatch(
            reference.runner(images), runner(images)
        )
    except (RuntimeError, ValueError) as error:
        difference = " ".join(str(error).split())[-200:]
    if difference:
        raise ModelError(f"OpenVINO gives {difference} for this model. Choose 'onnxruntime'.")
