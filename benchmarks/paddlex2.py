"""The same calls on PaddleX 2.1 or on `paddlekit.v2`, in milliseconds of CPU time on one thread.

OMP_NUM_THREADS=1 python benchmarks/paddlex2.py paddlekit.v2 PHOTO
OMP_NUM_THREADS=1 PYTHONPATH=tests:WHEEL_FOLDER python benchmarks/paddlex2.py paddlex PHOTO

PaddleX 2.1 runs on Paddle 3 through tests/paddlex2_shim.py. The weights are random.
"""

import importlib
import statistics
import sys
import time

import cv2
import numpy as np


def milliseconds(call, count):
    call()
    times = []
    for _ in range(count):
        start = time.process_time()
        call()
        times.append(time.process_time() - start)
    return 1000 * statistics.mean(times)


def main(package, photo):
    if package == "paddlex":
        importlib.import_module("paddlex2_shim")
    pdx = importlib.import_module(package)
    cv2.setNumThreads(1)
    T = pdx.transforms
    models = {
        pdx.cls.MobileNetV3_small: [T.ResizeByShort(256), T.CenterCrop(224)],
        pdx.det.PPYOLOTiny: [T.Resize(320, "CUBIC")],
        pdx.seg.BiSeNetV2: [T.Resize(512)],
    }
    for kind, sizing in models.items():
        model, steps = kind(num_classes=3), T.Compose([*sizing, T.Normalize()])
        model.labels = ["a", "b", "c"]
        spent = milliseconds(lambda: model.predict(photo, steps), 6)  # noqa: B023
        print(f"{kind.__name__}.predict: {spent:.0f}")
    boxes = {"gt_bbox": np.array([[40, 40, 200, 160]], "f4"), "gt_class": np.array([[0]])}
    training = {
        "a classifier's": ([T.RandomCrop(224), T.RandomHorizontalFlip()], {}),
        "a YOLO's": ([T.RandomDistort(), T.RandomExpand(), T.Resize(608)], boxes),
    }
    for name, (steps, labels) in training.items():
        np.random.seed(0)
        chain = T.Compose([*steps, T.Normalize()])
        spent = milliseconds(
            lambda: chain({"image": photo, **{k: v.copy() for k, v in labels.items()}}),  # noqa: B023
            40,
        )
        print(f"{name} training transforms: {spent:.1f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
