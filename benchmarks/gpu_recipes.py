"""Trains on the CPU with the model, batch and rates that the recipe would choose for one GPU."""

import argparse
import tempfile

import paddlekit as pdx
from paddlekit.workflows.plans import planning


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--model")
    parser.add_argument("--epochs", type=int, required=True)
    parser.add_argument("--image-size", type=int, required=True)
    parser.add_argument("--save-interval-epochs", type=int, default=1)
    parser.add_argument("--learning-rate", type=float, help="One rate for all layers instead.")
    given = {name: value for name, value in vars(parser.parse_args()).items() if value is not None}
    planning.device_kind = lambda start: "gpu"  # only the recipe asks this one
    with tempfile.TemporaryDirectory() as scratch:
        pdx.train(devices="cpu", save_dir=scratch, keep_checkpoints=1, use_vdl=False, **given)


if __name__ == "__main__":
    main()
