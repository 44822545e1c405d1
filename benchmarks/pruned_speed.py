"""Times ONNX exports in turn on one image, so that their ratios are from one run.

python benchmarks/pruned_speed.py IMAGE FOLDER...
"""

import statistics
import sys
import time
from pathlib import Path

import numpy as np

import paddlekit as pdx
from paddlekit.structures.sample import stack_images


def main() -> None:
    image, *folders = sys.argv[1:]
    pipelines = [pdx.load_model(folder).pipeline() for folder in folders]
    sample = pipelines[0].arranged(None, "test").load(image, np.random.default_rng(0))
    batch, seconds = stack_images([sample]), {folder: [] for folder in folders}
    for _ in range(300):
        for folder, pipeline in zip(folders, pipelines, strict=True):
            start = time.perf_counter()
            pipeline.runner(batch)
            seconds[folder].append(time.perf_counter() - start)
    first = statistics.median(seconds[folders[0]])
    for folder in folders:
        median, size = statistics.median(seconds[folder]), Path(folder, "model.onnx").stat().st_size
        print(f"{folder}: {size / 1e6:.2f} MB, {median * 1e3:.2f} ms, {first / median:.2f} times")


if __name__ == "__main__":
    main()
