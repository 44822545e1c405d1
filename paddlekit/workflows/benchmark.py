"""Times a model in every runner that is installed, and compares their outputs."""

from pathlib import Path

import numpy as np

from paddlekit.backends import convert, open_pipeline
from paddlekit.errors import PaddlekitError, UsageError
from paddlekit.inference.decoder import Runner
from paddlekit.inference.export_graph import graph_for
from paddlekit.inference.pipeline import Pipeline
from paddlekit.inference.probes import probe_batch, texture, usual_size
from paddlekit.inference.runners import RunnerOptions
from paddlekit.inference.timing import median_seconds
from paddlekit.io import workspaces
from paddlekit.loading import located, open_folder
from paddlekit.runtime import logging, stack
from paddlekit.stored import folder as files
from paddlekit.structures.sample import stack_images

_OWN_RUNNERS = {
    "checkpoint": "live",
    "paddle": "paddle",
    "paddlex": "paddle",
    "foreign": "paddle",
    "onnx": "onnxruntime",
}


def _megabytes(folder: Path) -> float:
    return round(files.megabytes(*files.open_model_folder(folder)), 2)


def _open_all(model_dir: Path, scratch: Path) -> dict[str, tuple[Runner, float]]:
    """Open the model in each runner, with its size in MB. The folder's own runner comes first."""
    folder, card = model_dir, files.open_model_folder(model_dir)[1]
    options = RunnerOptions.on("auto")
    own = open_pipeline(folder, None, options).runner
    found = {_OWN_RUNNERS[card.kind]: (own, _megabytes(folder))}
    if card.is_end_to_end:  # which only one runner takes
        return found
    is_wanted = {
        "paddle": card.kind == "checkpoint",
        "onnxruntime": card.kind != "onnx",
        "openvino": stack.is_installed("openvino"),
    }
    for backend in filter(is_wanted.get, is_wanted):
        source = folder if card.kind == "onnx" else scratch / str(backend == "paddle")
        try:
            if not source.exists():
                convert(folder, source, backend)
            found[backend] = open_pipeline(source, backend, options).runner, _megabytes(source)
        except PaddlekitError as error:
            logging.warning(f"Leaving out {backend}: {error}")
    return found


def compare_runners(
    model_dir: Path, image: Path | None, batch_size: int
) -> list[dict[str, object]]:
    """Time the network alone in each runner, and compare its outputs with the first runner's."""
    decoder = open_folder(model_dir := Path(located(model_dir)))[1]
    card = decoder.card
    if card.kind == "paddlex" and decoder.takes_one_image:  # and its size beside it
        raise UsageError(
            f"{model_dir} is a detector of PaddleX 1.3's, which only one runner takes."
        )
    with workspaces.scratch() as scratch:
        found = _open_all(model_dir, scratch)
    runners, sizes = zip(*found.values(), strict=True)
    pipeline = Pipeline(decoder, runners[0])
    if card.is_end_to_end:
        seconds = _end_to_end_seconds(pipeline, image)
        return [_row(_OWN_RUNNERS[card.kind], seconds, 1 / seconds, sizes[0])]
    if image is None:
        one = probe_batch(1, usual_size(pipeline), card.input_channel)
    else:
        one = stack_images([pipeline.arranged(None, "test").load(image, np.random.default_rng(0))])
    many = one.repeat(1 if decoder.takes_one_image or card.takes_one_image else batch_size, axis=0)
    latencies, batch_times = (
        median_seconds([(r, images) for r in runners]) for images in (one, many)
    )
    expected = runners[0](one)
    differences = (graph_for(decoder).output_mismatch(expected, runner(one)) for runner in runners)
    speeds = (len(many) / seconds for seconds in batch_times)
    return list(map(_row, found, latencies, speeds, sizes, differences))


def _row(
    backend: str, latency: float, speed: float, megabytes: float, difference: str | None = None
) -> dict[str, object]:
    return {
        "backend": backend,
        "latency_ms": round(1000 * latency, 2),
        "images_per_second": round(speed, 1),
        "size_mb": megabytes,
        "agreement": difference or "same",
    }


def _end_to_end_seconds(pipeline: Pipeline, image: Path | None) -> float:
    """Time a one-file export, which includes its transforms and its post-processing."""
    rng, chain = np.random.default_rng(0), pipeline.arranged(None, "test")
    chain.pixels = chain.pixels if image else None
    sample = chain.load(image or texture(rng, 640, 480, pipeline.card.input_channel), rng)
    return median_seconds([(pipeline.run_batch, [sample])])[0]
