"""The same calls on PaddleX 1.3 or on paddlekit, so this file keeps to Python 3.7.

    python paddlex_api.py PACKAGE WORK ARGUMENTS_AS_JSON

The last line printed is the result, as JSON.
"""

import importlib
import json
import statistics
import sys
import tempfile
import time
from pathlib import Path

pdx = importlib.import_module(sys.argv[1])
pdx.log_level = 0
IS_PEER = sys.argv[1] == "paddlex"
WARM_UP = 2


def read(kind, folder, split, transforms, **options):
    files = f"{folder}/{split}_list.txt", f"{folder}/labels.txt"
    return getattr(pdx.datasets, kind)(folder, *files, transforms, **options)


def photos(folder, split, mode, size, **options):
    transforms = pdx.cls.transforms.ComposedClsTransforms(mode, [size, size])
    return read("ImageNet", folder, split, transforms, **options)


def train(folder, model, size, batch, epochs, images=None, amp=False, **loading):
    """Images a second over the whole call; for the peer also between steps, to choose a setting."""
    dataset = photos(folder, "train", "train", size, shuffle=True, **loading)
    if images:
        dataset.set_num_samples(images)
    network, ends = getattr(pdx.cls, model)(len(dataset.labels)), []
    if IS_PEER:
        run = network.exe.run
        network.exe.run = lambda *a, **k: (run(*a, **k), ends.append(time.perf_counter()))[0]
    with tempfile.TemporaryDirectory() as save_dir:
        options = {"pretrain_weights": None, "learning_rate": 0.01, "save_interval_epochs": epochs}
        if amp:
            options["amp"] = True
        started = time.perf_counter()
        network.train(epochs, dataset, batch, save_dir=save_dir, **options)
        seconds = time.perf_counter() - started
    steps = dataset.num_samples // batch * epochs
    gaps = [ends[n + 1] - ends[n] for n in range(len(ends) - 1)][WARM_UP - steps :]
    return {"value": steps * batch / seconds, "trial": gaps and batch / statistics.median(gaps)}


def prepare(folder, model, size, save_dir):
    """A checkpoint and an export. Speed does not depend on the weights, so one step will do."""
    sets = photos(folder, "train", "train", size), photos(folder, "val", "eval", size)
    for dataset in sets:
        dataset.set_num_samples(4)
    network = getattr(pdx.cls, model)(len(sets[0].labels))
    network.train(1, sets[0], 4, sets[1], save_dir=save_dir, pretrain_weights=None)
    network = pdx.load_model(f"{save_dir}/epoch_1")
    (network.export_inference_model if IS_PEER else network.export_onnx_model)(f"{save_dir}/export")
    return {}


def milliseconds_for_each(predict, folder, count):
    lines, times = Path(folder, "val_list.txt").read_text().splitlines(), []
    for line in lines[: WARM_UP + count]:
        started = time.perf_counter()
        predict(f"{folder}/{line.split()[0]}")
        times.append(time.perf_counter() - started)
    return {"value": 1000 * statistics.median(times[WARM_UP:])}


def predictor(folder, save_dir, count, **options):
    model = pdx.deploy.Predictor(f"{save_dir}/export", use_gpu=False, **options)
    return milliseconds_for_each(model.predict, folder, count)


def predict(folder, save_dir, count):
    return milliseconds_for_each(pdx.load_model(f"{save_dir}/epoch_1").predict, folder, count)


def evaluate(folder, save_dir, size, batch, count, **loading):
    model, dataset = (
        pdx.load_model(f"{save_dir}/epoch_1"),
        photos(folder, "val", "eval", size, **loading),
    )
    dataset.set_num_samples(count)
    started = time.perf_counter()
    model.evaluate(dataset, batch)
    return {"value": count / (time.perf_counter() - started)}


def loader(folder, batch, epochs, **loading):
    """Images a second with YOLOv3's augmentation, as the arrays that a network takes."""
    transforms = pdx.det.transforms.ComposedYOLOv3Transforms("train")
    transforms.transforms.append(pdx.det.transforms.ArrangeYOLOv3("train"))
    dataset = read("VOCDetection", folder, "train", transforms, shuffle=True, **loading)
    started, count = time.perf_counter(), 0
    for _ in range(epochs):
        count += sum(len(rows) for rows in dataset.generator(batch)())
    return {"value": count / (time.perf_counter() - started)}


if __name__ == "__main__":
    print("\n" + json.dumps(globals()[sys.argv[2]](**json.loads(sys.argv[3]))), flush=True)
