"""Whether memory stays flat: the process's size after N steps, and after ten times as many.

python benchmarks/training_memory.py [--steps N] [--devices N]
"""

import argparse
import tempfile
from pathlib import Path

import psutil

import paddlekit as pdx
from paddlekit.datasets.generated import generate_shapes


class Gauge(pdx.Hook):
    def __init__(self) -> None:
        self.megabytes: list[float] = []

    def after_step(self, trainer: object, values: dict[str, float]) -> None:
        self.megabytes.append(psutil.Process().memory_info().rss / 1e6)

    def state_dict(self) -> dict:
        return {"megabytes": self.megabytes}

    def load_state_dict(self, state: dict) -> None:
        self.megabytes = state["megabytes"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=60)
    parser.add_argument("--devices", type=int, default=1)
    options, gauge = parser.parse_args(), Gauge()
    pdx.log_level = 0
    with tempfile.TemporaryDirectory() as scratch:
        # Two epochs come before the first reading, so it includes evaluation and saving.
        data = generate_shapes(Path(scratch, "data"), train=options.steps * 2)
        pdx.train(
            data,
            "MobileNetV3_small",
            epochs=20,
            image_size=64,
            batch_size=12,
            devices=options.devices,
            pretrain_weights=None,
            save_dir=Path(scratch, "output"),
            keep_checkpoints=1,
            callbacks=[gauge],
        )
    for count in (options.steps, 10 * options.steps):
        print(f"Peak over {count} steps: {max(gauge.megabytes[:count]):.0f} MB on rank 0")


if __name__ == "__main__":
    main()
