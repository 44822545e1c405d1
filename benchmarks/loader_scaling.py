"""The loader with YOLOv3's full augmentation on 1, 2, 4... cores, for a consumer that never waits.

    python benchmarks/loader_scaling.py VOC_FOLDER

It needs Linux, to hold each run to its cores. With py-spy installed, it also gives the share of one
thread's time under Python's global lock. Its inverse is the most that any cores can give.
"""

import hashlib
import itertools
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cv2

import paddlekit as pdx
from paddlekit.core.sample import Batch, stack_images
from paddlekit.data.loader import TrainLoader
from paddlekit.utils import cpu

_BATCH, _BATCHES_A_CORE, _ROUNDS = 8, 25, 3


def images_a_second(data: str, cores: int) -> tuple[float, str]:
    """With a digest of the first batch. The settings are those that training makes."""
    cv2.setNumThreads(1)
    transforms = pdx.det.transforms.ComposedYOLOv3Transforms("train")
    dataset = pdx.datasets.load(data, "train", transforms, shuffle=True)
    dataset.num_workers = cores
    dataset.file_list *= -(-cores * _BATCHES_A_CORE * _BATCH // len(dataset))
    loader = TrainLoader(dataset, transforms, lambda s, _: Batch(stack_images(s), s, {}), _BATCH)
    with cpu.reusing_freed_memory():
        started = time.perf_counter()
        count = sum(len(b.images) for b in itertools.islice(loader, cores * _BATCHES_A_CORE))
        rate = count / (time.perf_counter() - started)
    dataset.file_list = dataset.file_list[: 2 * _BATCH]
    return rate, hashlib.sha256(next(iter(loader)).images).hexdigest()


def on_cores(data: str, cores: int, *prefix: str) -> str:
    command = [*prefix, sys.executable, __file__, data, str(cores)]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def share_under_the_lock(data: str) -> float:
    def samples(*options: str) -> int:
        with tempfile.TemporaryDirectory() as scratch:
            stacks = Path(scratch, "stacks")
            on_cores(data, 1, "py-spy", "record", "-f", "raw", "-o", str(stacks), *options, "--")
            return sum(map(int, re.findall(r"_worker .* (\d+)$", stacks.read_text(), re.M)))

    return samples("--gil") / samples()


if __name__ == "__main__":
    folder, allowed = sys.argv[1], sorted(os.sched_getaffinity(0))
    if sys.argv[2:]:
        os.sched_setaffinity(0, allowed[: int(sys.argv[2])])
        print(*images_a_second(folder, int(sys.argv[2])))
        raise SystemExit
    counts = [2**power for power in range(len(allowed).bit_length())]
    rounds = [[on_cores(folder, count).split() for count in counts] for _ in range(_ROUNDS)]
    assert len({digest for row in rounds for _, digest in row}) == 1, "the batches differ"
    rates = [sorted(float(r) for r, _ in runs)[_ROUNDS // 2] for runs in zip(*rounds, strict=True)]
    for count, rate in zip(counts, rates, strict=True):
        print(f"{count} cores: {rate:.0f} images/s, {rate / rates[0]:.2f} times one core's")
    if shutil.which("py-spy"):
        print(f"Under the global lock: {share_under_the_lock(folder):.0%}")
