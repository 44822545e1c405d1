"""The newer detectors' ONNX latency at 640 px, and D-FINE's training step against transformers'.

python benchmarks/detectors.py [PYTHON_WITH_TRANSFORMERS]
"""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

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


def their_step() -> float:
    sys.path.append(str(ORACLES))
    import torch
    from hub_detectors import dfine_network

    network = dfine_network("S").train()
    boxes = (
        np.hstack([CORNERS[:, :2] + CORNERS[:, 2:], 2 * (CORNERS[:, 2:] - CORNERS[:, :2])]) / 640
    )
    labels = [{"boxes": torch.tensor(boxes), "class_labels": torch.arange(3)}] * len(IMAGES)
    return step_seconds(lambda: network(torch.tensor(IMAGES), labels=labels).loss.backward())


def our_step() -> float:
    import paddlekit as pdx
    from paddlekit.structures.sample import Instances, Sample

    model, objects = pdx.det.DFINE(5), Instances(CORNERS, np.arange(3))
    samples = [Sample.of(image.transpose(1, 2, 0), instances=objects) for image in IMAGES]
    program = model.build_program(compile=False).train

    def step() -> None:
        batch = model.collate(samples, np.random.default_rng(0), None)
        with program.active():
            model.loss(program(batch.images), batch)["loss"].backward()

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


if __name__ == "__main__" and sys.argv[1:] == ["--peer"]:
    print(their_step())
elif __name__ == "__main__":
    for name, seconds in zip(NAMES, latencies(), strict=True):
        print(f"{name}: {seconds * 1e3:.0f} ms")
    print(f"A training step of DFINE-S, 4 images of 320 px: {(ours := our_step()):.2f} s")
    if sys.argv[1:]:
        theirs = float(subprocess.check_output([sys.argv[1], __file__, "--peer"]))
        print(f"transformers: {theirs:.2f} s; ours takes {ours / theirs:.2f} times as long")
