"""DINOv2-small's features of random images, as a run computes them for its cache.

python features.py features ARGUMENTS_AS_JSON
"""

import json
import sys
import time

import numpy as np

import paddlekit as pdx
from paddlekit.tasks.cls.embedding import Embedder


def features(side, count, amp):
    images = list(np.random.default_rng(0).integers(0, 256, (count + 1, side, side, 3), np.uint8))
    embedder = Embedder(amp=amp)
    embedder.describe(images[:1], side)
    started = time.perf_counter()
    embedder.describe(images[1:], side)
    return {"value": count / (time.perf_counter() - started)}


if __name__ == "__main__":
    pdx.log_level = 0
    print(json.dumps(features(**json.loads(sys.argv[2]))))
