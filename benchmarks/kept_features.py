"""Time and memory of the default segmenter on generated images, and on ten times as many.

The larger set's features pass the 1 GiB that is kept in memory.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from paddlekit.datasets.generated import generate_label_maps

_OPTIONS = ["--epochs", "2", "--image-size", "256", "--augment", "none"]

if __name__ == "__main__":
    for count in (160, 1600):
        with tempfile.TemporaryDirectory() as scratch:
            data = generate_label_maps(Path(scratch, "data"), count, val=count // 16, side=256)
            command = [sys.executable, "-m", "paddlekit", "train", str(data), *_OPTIONS]
            started = time.perf_counter()
            with subprocess.Popen([*command, "--save-dir", f"{scratch}/run"]) as child:
                _, status, usage = os.wait4(child.pid, 0)
            assert status == 0
            seconds, peak = time.perf_counter() - started, usage.ru_maxrss / 2**20
            print(f"{count} images: {seconds:.0f} s, {peak:.2f} GiB at the peak", flush=True)
