"""Time and peak memory on large sets and large images, each in a process of its own.

The images are generated, and the weights are random, so that every image has many results.

    python benchmarks/large_inputs.py               # evaluation and tiling
    python benchmarks/large_inputs.py sets 100000   # `check` and the first step, on so many images
"""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np

import paddlekit as pdx


def instance_set(folder: Path, images: int, size: tuple[int, int], objects: int) -> None:
    rng, annotations = np.random.default_rng(0), []
    picture = cv2.resize(rng.integers(0, 256, (24, 32, 3), np.uint8), size)
    cv2.imwrite(str(folder / "a.jpg"), picture)
    angles = np.linspace(0, 2 * np.pi, 24, endpoint=False)
    for number in range(images * objects):
        centre, radius = rng.uniform(0.1, 0.9, 2) * size, rng.uniform(0.02, 0.09) * size[1]
        outline = centre + radius * np.column_stack([np.cos(angles), np.sin(angles)])
        ids = {"id": number + 1, "image_id": number // objects, "category_id": 1}
        annotations.append({**ids, "segmentation": [outline.ravel().tolist()]})
    content = {
        "images": [{"id": number, "file_name": "a.jpg"} for number in range(images)],
        "annotations": annotations,
        "categories": [{"id": 1, "name": "disc"}],
    }
    (folder / "all.json").write_text(json.dumps(content))


def evaluate_masks(folder: Path, images: int, size: tuple[int, int], objects: int) -> str:
    instance_set(folder, images, size, objects)
    steps = pdx.det.transforms
    chain = steps.Compose([steps.ResizeByLong(min(size[0], 800)), steps.Normalize()])
    light = {"fpn_num_channels": 32, "box_head_channels": 64, "mask_head_channels": 16}
    model = pdx.det.MaskRCNN(2, "PPLCNet_x0.75", test_post_nms_top_n=300, **light)
    model.net_initialize(seed=0)
    model.predict(folder / "a.jpg" if images > 1 else np.zeros((64, 64, 3), np.uint8), chain)
    started = time.process_time()
    dataset = pdx.datasets.CocoDetection(folder, folder / "all.json", chain)
    results = len(model.evaluate(dataset, return_details=True)[1]["mask"])
    return f"{results} masks in {time.process_time() - started:.1f} CPU s"


def tile(folder: Path) -> str:
    noise = np.random.default_rng(0).integers(0, 256, (80, 80, 3), np.uint8)
    cv2.imwrite(str(folder / "a.jpg"), cv2.resize(noise, (8000, 8000)))
    model = pdx.seg.DeepLabv3p(5, "ResNet18", head_channels=96)
    model.test_transforms = pdx.seg.transforms.Compose([pdx.seg.transforms.Normalize()])
    model.export_onnx_model(folder / "onnx")
    started = time.process_time()
    predictor = pdx.deploy.Predictor(folder / "onnx", use_gpu=False)
    labels = predictor.overlap_tile_predict(folder / "a.jpg", score_map=False)["label_map"]
    return f"{labels.shape} labels in {time.process_time() - started:.1f} CPU s"


def photo_set(folder: Path, count: int, has_boxes: bool) -> None:
    """Writes distinct JPEGs of 64x64, in ten class folders or with three YOLO boxes each."""
    rng, classes = np.random.default_rng(0), [f"kind_{letter}" for letter in "abcdefghij"]
    for name in ("images", "labels") if has_boxes else classes:
        (folder / name).mkdir(parents=True)
    if has_boxes:
        (folder / "data.yaml").write_text(f"names: {classes}")
    for number in range(count):
        photo = cv2.resize(rng.integers(0, 256, (8, 8, 3), np.uint8), (64, 64))
        home = "images" if has_boxes else classes[number % 10]
        cv2.imwrite(str(folder / home / f"photo_{number}.jpg"), photo)
        if has_boxes:
            boxes = rng.uniform((0.3, 0.3, 0.2, 0.2), (0.7, 0.7, 0.5, 0.5), (3, 4)).round(4)
            rows = (" ".join(map(str, [rng.integers(10), *box])) for box in boxes)
            (folder / "labels" / f"photo_{number}.txt").write_text("\n".join(rows))


FIRST_STEP = """
import os, sys, paddlekit as pdx

class Stop(pdx.Hook):
    def after_step(self, trainer, values):
        os._exit(0)

data, model, save_dir = sys.argv[1:]
pdx.train(
    data, model, image_size=64, batch_size=8, save_dir=save_dir, pretrain_weights=None,
    callbacks=[Stop()],
)
sys.exit("No step was taken.")
"""


def timed(title: str, *arguments: object) -> None:
    """Runs Python with these arguments. Its times include starting up and importing Paddle."""
    started = time.perf_counter()
    with tempfile.TemporaryFile("w+") as log:
        child = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=log, stderr=log)
        _, status, used = os.wait4(child.pid, 0)
        if status:
            log.seek(0)
            sys.exit(f"{title} failed:\n{log.read()}")
    print(
        f"{title}: {time.perf_counter() - started:.1f} s, {used.ru_utime + used.ru_stime:.1f} CPU "
        f"s, peak {used.ru_maxrss / 1024:.0f} MiB",
        flush=True,
    )


def large_sets(count: int) -> None:
    """`check` and the first run each start with an empty cache of their own."""
    timed("importing Paddle", "-c", "import paddlekit; paddlekit.cls.MobileNetV3_small")
    for name, model in (("class folders", "MobileNetV3_small"), ("YOLO boxes", "PicoDet")):
        with tempfile.TemporaryDirectory() as scratch:
            photo_set(data := Path(scratch, "data"), count, name == "YOLO boxes")
            time.sleep(3)  # what was written a moment ago is never cached
            os.environ["PADDLEKIT_HOME"] = str(Path(scratch, "cache_of_check"))
            report = "--report", Path(scratch, "check.html")
            timed(f"{count} in {name}, check", "-m", "paddlekit", "check", data, *report)
            os.environ["PADDLEKIT_HOME"] = str(Path(scratch, "cache_of_train"))
            for run in ("first step", "first step again"):
                timed(
                    f"{count} in {name}, {run}", "-c", FIRST_STEP, data, model, Path(scratch, run)
                )


CASES = {
    "evaluate 20 images": lambda folder: evaluate_masks(folder, 20, (192, 128), 10),
    "evaluate 200 images": lambda folder: evaluate_masks(folder, 200, (192, 128), 10),
    "evaluate 4000x3000, 100 instances": lambda f: evaluate_masks(f, 1, (4000, 3000), 100),
    "segment 8000x8000 in tiles": tile,
}

if __name__ == "__main__":
    pdx.log_level = 1
    if sys.argv[1:2] == ["sets"]:
        sys.exit(large_sets(int(sys.argv[2])))
    for case in sys.argv[1:]:
        with tempfile.TemporaryDirectory() as scratch:
            outcome = CASES[case](Path(scratch))
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
        print(f"{case}: {outcome}, peak {peak:.2f} GiB", flush=True)
    for case in [] if sys.argv[1:] else CASES:
        subprocess.run([sys.executable, __file__, case], check=True)
