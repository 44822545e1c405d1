"""MobileNetV3-small in float, in calibrated int8 and in quantization-aware int8, in ONNX Runtime.

python benchmarks/quant_aware.py DATA FOLDER [SEED]

DATA is a classification folder with a train and a val split. FOLDER keeps the float model for the
next run. It also times a training step with and without the roundings, by turns.
"""

import statistics
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

import paddlekit as pdx
from paddlekit.data.loading.dataset import Dataset
from paddlekit.export.quantizer import SCHEMES, Quantizer
from paddlekit.export.tiles import calibration_inputs
from paddlekit.inference.runners import OnnxRunner, RunnerOptions
from paddlekit.inference.timing import median_seconds
from paddlekit.models.base import BaseAPI, load_checkpoint
from paddlekit.nn.cpu import fusing, precision
from paddlekit.runtime import cpu, logging
from paddlekit.workflows.quant_aware import retrained

BATCH, STEPS, CALIBRATION_IMAGES = 32, 9, 64


def int8_files(floating: Path, images: list[np.ndarray], scratch: Path) -> dict[str, Path]:
    """Each scheme of calibration, with every layer but the last in int8."""
    quantizer = Quantizer(floating / "model.onnx", scratch)
    layers = [name for name in quantizer.layers if name not in quantizer.last_layers]
    files = {f"calibrated, {scheme}": scratch / f"{n}.onnx" for n, scheme in enumerate(SCHEMES)}
    for scheme, path in zip(SCHEMES, files.values(), strict=True):
        quantizer.write(path, layers, images, scheme)
    return files


def report(floating: Path, files: dict[str, Path], val: Dataset, image: np.ndarray) -> None:
    pipeline = pdx.load_model(floating).pipeline()
    runners = [OnnxRunner(path, RunnerOptions()) for path in files.values()]
    times = median_seconds([(runner, image) for runner in runners], budget=3)
    for (name, path), runner, seconds in zip(files.items(), runners, times, strict=True):
        own = replace(pipeline, runner=runner)
        metrics, _ = own.summarise(val, [row for rows in own.score(val, 1) for row in rows])
        size = path.stat().st_size / 1e6
        print(f"{name}: acc1 {metrics['acc1']:.4f}, {size:.2f} MB, {1000 * seconds:.2f} ms")


def step_seconds(model: BaseAPI, images: np.ndarray, mixed: bool) -> float:
    """The CPU time of a forward and a backward pass, in which every layer learns."""
    program, started = model.build_program(compile=False).train, time.process_time()
    with program.active(), precision.mixed(mixed):
        loss = program(images).sum()
    loss.backward()
    return time.process_time() - started


def compare_steps(models: list[BaseAPI], images: np.ndarray) -> None:
    for mixed in (False, True) if fusing.has_bfloat16() else (False,):
        with cpu.reusing_freed_memory():
            turns = [[step_seconds(model, images, mixed) for model in models] for _ in range(STEPS)]
        plain, aware = (1000 * statistics.median(own) for own in zip(*turns, strict=True))
        kind = "bfloat16" if mixed else "float32"
        print(f"A step of {BATCH} in {kind}: {plain:.0f} ms, and {aware:.0f} quantization-aware")


def main(data: Path, folder: Path, seed: int) -> None:
    best, floating, aware = folder / "best_model", folder / "onnx", folder / "int8"
    if not best.exists():
        pdx.train(data, "MobileNetV3_small", save_dir=folder, seed=seed)
    model = pdx.load_model(best)
    model.export_onnx_model(floating)
    train, val = (pdx.datasets.load(data, part, model.test_transforms) for part in ("train", "val"))
    chosen = np.random.default_rng(0).permutation(len(train))[:CALIBRATION_IMAGES].tolist()
    chain = model.pipeline().arranged(None, "eval")
    images = calibration_inputs(model.card, train, chosen, len(chosen), chain)
    with tempfile.TemporaryDirectory() as scratch:
        started = time.process_time()
        trained = retrained(model, data, val, Path(scratch, "run"), "As if calibration had failed")
        print(f"Quantization-aware training took {time.process_time() - started:.0f} s of CPU.")
        trained.export_quant_model(None, aware)
        files = {"float": floating / "model.onnx", **int8_files(floating, images, Path(scratch))}
        report(floating, {**files, "quantization-aware": aware / "model.onnx"}, val, images[0])
    compare_steps([load_checkpoint(best), trained], np.concatenate(images[:BATCH]))


if __name__ == "__main__":
    logging.set_level(logging.WARNING)
    main(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]) if sys.argv[3:] else 0)
