"""The CPU time of five epochs on generated 12-megapixel photos, and on the same at 400x300.

python benchmarks/large_photos.py [OPTIONS OF paddlekit train]
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import cv2
import numpy as np

from paddlekit.data.generated import SHAPES, draw_shape
from paddlekit.io.imaging.images import write_image

_SIZES, _EACH = ((400, 300), (4000, 3000)), 20


def cpu_seconds(data: Path) -> float:
    command = [sys.executable, "-m", "paddlekit", "train", str(data), "--epochs", "5"]
    command += ["--save-dir", f"{data}_run", *sys.argv[1:]]
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    assert status == 0
    return usage.ru_utime + usage.ru_stime


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    # A sensor's noise, without which the files would be far smaller and quicker than a camera's.
    grain = rng.integers(0, 6, (*_SIZES[1][::-1], 1), np.uint8).repeat(3, axis=2)
    with tempfile.TemporaryDirectory() as scratch:
        for shape in SHAPES:
            for number in range(_EACH):
                scene = cv2.add(cv2.resize(draw_shape(shape, 1000, rng), _SIZES[1]), grain)
                for size in _SIZES:
                    photo = cv2.resize(scene, size, interpolation=cv2.INTER_AREA)
                    write_image(Path(scratch, str(size[0]), shape, f"{number}.jpg"), photo)
        small, large = (cpu_seconds(Path(scratch, str(size[0]))) for size in _SIZES)
    print(f"{large:.0f} s against {small:.0f} s: {large / small:.2f} times")
