"""Training speed and memory on this CPU, at 128 px, on generated JPEGs.

    python benchmarks/training_speed.py [--models ...] [--setups ...] [--batch N] [--steps N]

Each setup runs in a process of its own, in turn, and the table gives medians over the rounds.
Run it on an idle machine.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

SIZE, CLASSES = 128, 3
CORES = psutil.cpu_count() or 1
PLAIN_STEPS, WARM_UP_STEPS = 12, 2
PLAIN_NAMES = {
    "ResNet18": "resnet18",
    "MobileNetV2": "mobilenet_v2",
    "MobileNetV3_small": "mobilenet_v3_small",
}
# The arguments of train(), and the environment.
SETUPS: dict[str, tuple[dict, dict[str, str]]] = {
    "plain": ({}, {}),
    "default": ({}, {}),
    "one-thread": ({"devices": 1}, {"OMP_NUM_THREADS": "1"}),
    "two-ranks": ({"devices": 2}, {}),
    "compiled": ({"devices": 1, "compile": True}, {}),
}
COMPARED_WITH = {"default": "plain", "two-ranks": "one-thread", "compiled": "default"}


def plain_loop(model: str, batch: int) -> dict[str, float]:
    """Paddle's own network on ready tensors: no loading, logging or saving."""
    import paddle

    paddle.base.core.set_num_threads(CORES)
    network = getattr(paddle.vision.models, PLAIN_NAMES[model])(num_classes=CLASSES)
    optimizer = paddle.optimizer.Momentum(0.01, parameters=network.parameters(), weight_decay=1e-4)
    images, labels = paddle.randn([batch, 3, SIZE, SIZE]), paddle.randint(0, CLASSES, [batch])
    ends = []
    for _ in range(WARM_UP_STEPS + PLAIN_STEPS):
        paddle.nn.functional.cross_entropy(network(images), labels).backward()
        optimizer.step()
        optimizer.clear_grad()
        ends.append(time.perf_counter())
    rate = batch * PLAIN_STEPS / (ends[-1] - ends[WARM_UP_STEPS - 1])
    return {"whole": rate, "steady": rate}


def our_training(model: str, setup: str, data: Path, batch: int, steps: int) -> dict[str, float]:
    import paddlekit as pdx
    from paddlekit.cls import transforms

    class Clock(pdx.Hook):
        def __init__(self) -> None:
            self.ends: list[float] = []

        def after_step(self, trainer: object, values: dict[str, float]) -> None:
            self.ends.append(time.perf_counter())

        def state_dict(self) -> dict:
            return {"ends": self.ends}

        def load_state_dict(self, state: dict) -> None:
            self.ends = state["ends"]

    pdx.log_level = 0
    augment = transforms.ComposedClsTransforms("train", SIZE)
    dataset = pdx.datasets.ImageNet(
        data, data / "list.txt", data / "labels.txt", augment, shuffle=True
    )
    network, clock = getattr(pdx.cls, model)(CLASSES), Clock()
    with tempfile.TemporaryDirectory() as save_dir:
        started = time.perf_counter()
        network.train(
            1,
            dataset,
            batch,
            save_dir=save_dir,
            pretrain_weights=None,
            learning_rate=0.01,
            callbacks=[clock],
            **SETUPS[setup][0],
        )
        seconds = time.perf_counter() - started
    steady = batch * (steps - WARM_UP_STEPS) / (clock.ends[-1] - clock.ends[WARM_UP_STEPS - 1])
    return {"whole": batch * steps / seconds, "steady": steady}


def write_photos(folder: Path, count: int) -> None:
    import cv2
    import numpy as np

    from paddlekit.datasets.generated import SHAPES, draw_shape

    rng = np.random.default_rng(0)
    for index in range(count):
        cv2.imwrite(str(folder / f"{index}.jpg"), draw_shape(SHAPES[index % CLASSES], 256, rng))
    (folder / "list.txt").write_text("".join(f"{i}.jpg {i % CLASSES}\n" for i in range(count)))
    (folder / "labels.txt").write_text("\n".join(SHAPES))


def measure(model: str, setup: str, data: str, batch: int, steps: int) -> dict[str, float]:
    """Rates, and the peak of the memory that the process and its ranks hold together."""
    command = [sys.executable, __file__, "--child", model, setup, data, f"--steps={steps}"]
    command.append(f"--batch={batch}")
    environment = {**os.environ, "PYTHONWARNINGS": "ignore", **SETUPS[setup][1]}
    peak = 0
    with psutil.Popen(command, env=environment, stdout=subprocess.PIPE) as child:
        while child.poll() is None:
            try:
                peak = max(peak, sum(p.memory_info().rss for p in (child, *child.children())))
            except psutil.NoSuchProcess:
                continue
            time.sleep(0.25)
        return {**json.loads(child.stdout.read().splitlines()[-1]), "gigabytes": peak / 1e9}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", default=["ResNet18", "MobileNetV2"])
    parser.add_argument("--setups", nargs="+", default=list(SETUPS)[:4], choices=SETUPS)
    parser.add_argument("--batch", type=int, default=16)
    parser.add_argument("--steps", type=int, default=64)
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--child", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        model, setup, data = options.child
        is_plain = setup == "plain"
        rates = (
            plain_loop(model, options.batch)
            if is_plain
            else our_training(model, setup, Path(data), options.batch, options.steps)
        )
        print(json.dumps(rates))
        return
    print("| Model | Setup | Against | Images/s, whole call | Times | Steady | Times | Peak GB |")
    print("|---" * 8 + "|")
    with tempfile.TemporaryDirectory() as data:
        write_photos(Path(data), options.batch * options.steps)
        for model in options.models:
            rounds = [
                {
                    setup: measure(model, setup, data, options.batch, options.steps)
                    for setup in options.setups
                }
                for _ in range(options.rounds)
            ]
            for setup in options.setups:
                other = COMPARED_WITH[setup] if COMPARED_WITH.get(setup) in options.setups else ""
                cells = [model, setup, other]
                for key in ("whole", "steady"):
                    ratios = [row[setup][key] / row[other or setup][key] for row in rounds]
                    cells.append(f"{statistics.median(row[setup][key] for row in rounds):.1f}")
                    cells.append(f"{statistics.median(ratios):.2f}" if other else "")
                cells.append(f"{max(row[setup]['gigabytes'] for row in rounds):.2f}")
                print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
