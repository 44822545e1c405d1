"""The newer detectors' ONNX latency at 640 px, and D-FINE's training step against transformers'.

python benchmarks/detectors.py [PYTHON_WITH_TRANSFORMERS]
"""

import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from contenders import KEEP_MEMORY, run

ORACLES = Path(__file__).parents[1] / "tests/oracles"
NAMES = ("PicoDet-S", "PPYOLOE-S", "DFINE-N", "DFINE-S", "DETR")
IMAGES = np.random.default_rng(0).random((4, 3, 320, 320), np.float32)
CORNERS = np.float32([[10, 20, 130, 100], [160, 30, 300, 215], [30, 140, 110, 240]])


def step_seconds(step) -> float:
    times = []
    for _ in range(6):
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:])


def their_step(amp: bool) -> float:
    sys.path.append(str(ORACLES))
    import torch
    from hub_detectors import dfine_network

    network = dfine_network("S").train()
    boxes = (
        np.hstack([CORNERS[:, :2] + CORNERS[:, 2:], 2 * (CORNERS[:, 2:] - CORNERS[:, :2])]) / 640
    )
    labels = [{"boxes": torch.tensor(boxes), "class_labels": torch.arange(3)}] * len(IMAGES)

    def step() -> None:
        with torch.autocast("cpu", enabled=amp):
            loss = network(torch.tensor(IMAGES), labels=labels).loss
        loss.backward()

    return step_seconds(step)


def our_step(amp: bool) -> float:
    import paddlekit as pdx
    from paddlekit.nn.cpu import precision
    from paddlekit.runtime import cpu
    from paddlekit.structures.sample import Instances, Sample

    model, objects = pdx.det.DFINE(5), Instances(CORNERS, np.arange(3))
    samples = [Sample.of(image.transpose(1, 2, 0), instances=objects) for image in IMAGES]
    program = model.build_program(compile=False).train

    def step() -> None:
        batch = model.collate(samples, np.random.default_rng(0), None)
        with program.active(), precision.mixed(amp):
            model.loss(program(batch.images), batch)["loss"].backward()

    with cpu.reusing_freed_memory():  # as the trainer does
        return step_seconds(step)


def latencies() -> list[float]:
    """With random weights, which take as long as any. No check is run on those."""
    from paddlekit.export import onnx_converter
    from paddlekit.inference.runners import OnnxRunner, RunnerOptions
    from paddlekit.inference.timing import median_seconds
    from paddlekit.tasks.published import checkpoints

    runners = []
    for name in NAMES:
        model = checkpoints()[name].untrained()
        with tempfile.TemporaryDirectory() as scratch:
            model.exporter().write_program(folder := Path(scratch), model.card)
            onnx_converter.convert(folder / "model.json", folder / "model.onnx", 17)
            runners.append(OnnxRunner(folder / "model.onnx", RunnerOptions()))
    image = np.random.default_rng(0).random((1, 3, 640, 640), np.float32)
    return median_seconds([(runner, image) for runner in runners])


def main(peer: list[str]) -> None:
    from paddlekit.nn.cpu import precision

    for name, seconds in zip(NAMES, latencies(), strict=True):
        print(f"{name}: {seconds * 1e3:.0f} ms")
    ours = our_step(precision.is_native())
    print(f"A training step of DFINE-S, 4 images of 320 px: {ours:.2f} s")
    if peer:
        kinds = ["float32", "bfloat16"] if precision.is_native() else ["float32"]
        theirs = min(float(run([*peer, __file__, "--peer", k], KEEP_MEMORY)[0]) for k in kinds)
        print(f"transformers: {theirs:.2f} s; ours takes {ours / theirs:.2f} times as long")


if __name__ == "__main__" and sys.argv[1:2] == ["--peer"]:
    print(their_step(sys.argv[2] == "bfloat16"))
elif __name__ == "__main__":
    main(sys.argv[1:])
