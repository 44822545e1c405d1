"""The loader with YOLOv3's full augmentation on 1, 2, 4... cores, for a consumer that never waits.

    python benchmarks/loader_scaling.py VOC_FOLDER

It needs Linux, to hold each run to its cores. With py-spy installed, it also gives the time that an
image takes under the trainer's global lock, as a share of all its time on one thread. The inverse
is the most that any cores can give.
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
from paddlekit.data.loading import loader as loading
from paddlekit.runtime import cpu
from paddlekit.structures.sample import Batch, stack_images

_BATCH, _BATCHES_A_CORE, _ROUNDS = 8, 25, 3
_METHODS = "thread", "process"


def images_a_second(data: str, cores: int, method: str) -> tuple[float, str]:
    """With a digest of the first batch. The settings are those that training makes."""
    cv2.setNumThreads(1)
    loading.FEWEST_PROCESSES = 1  # so that a small machine can compare the two
    transforms = pdx.det.transforms.ComposedYOLOv3Transforms("train")
    dataset = pdx.datasets.load(data, "train", transforms, shuffle=True)
    dataset.num_workers, dataset.parallel_method = cores, method
    entries, dataset.file_list = dataset.file_list, dataset.file_list[: 2 * _BATCH]
    loader = loading.TrainLoader(
        dataset, transforms, lambda s, _: Batch(stack_images(s), s, {}), _BATCH
    )
    first, *_ = loader  # which also starts any processes
    dataset.file_list = entries * -(-cores * _BATCHES_A_CORE * _BATCH // len(entries))
    with cpu.reusing_freed_memory():
        started = time.perf_counter()
        count = sum(len(b.images) for b in itertools.islice(loader, cores * _BATCHES_A_CORE))
        return count / (time.perf_counter() - started), hashlib.sha256(first.images).hexdigest()


def on_cores(data: str, cores: int, method: str, *prefix: str) -> str:
    command = [*prefix, sys.executable, __file__, data, str(cores), method]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def samples_in_workers(data: str, method: str, *options: str) -> int:
    with tempfile.TemporaryDirectory() as scratch:
        stacks = Path(scratch, "stacks")
        on_cores(data, 1, method, "py-spy", "record", "-fraw", "-o", str(stacks), *options, "--")
        return sum(map(int, re.findall(r"_worker .* (\d+)$", stacks.read_text(), re.M)))


if __name__ == "__main__":
    folder, allowed = sys.argv[1], sorted(os.sched_getaffinity(0))
    if sys.argv[2:]:
        os.sched_setaffinity(0, allowed[: int(sys.argv[2])])
        print(*images_a_second(folder, int(sys.argv[2]), sys.argv[3]))
        raise SystemExit
    counts = [2**power for power in range(len(allowed).bit_length())]
    cases = [(1, "thread"), *itertools.product(counts[1:], _METHODS)]
    rounds = [[on_cores(folder, *case).split() for case in cases] for _ in range(_ROUNDS)]
    assert len({digest for row in rounds for _, digest in row}) == 1, "the batches differ"
    rates = [sorted(float(r) for r, _ in runs)[_ROUNDS // 2] for runs in zip(*rounds, strict=True)]
    for (count, method), rate in zip(cases, rates, strict=True):
        print(f"{count} x {method}: {rate:.0f} images/s, {rate / rates[0]:.2f} times one core's")
    if shutil.which("py-spy"):
        whole = samples_in_workers(folder, "thread")
        for method in _METHODS:
            share = samples_in_workers(folder, method, "--gil") / whole
            print(f"Under the global lock, by {method}: {share:.1%}")
