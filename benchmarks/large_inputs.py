"""Time and peak memory on large sets and large images, each in a process of its own.

The images are generated, and the weights are random, so that every image has many results.
"""

import json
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


CASES = {
    "evaluate 20 images": lambda folder: evaluate_masks(folder, 20, (192, 128), 10),
    "evaluate 200 images": lambda folder: evaluate_masks(folder, 200, (192, 128), 10),
    "evaluate 4000x3000, 100 instances": lambda f: evaluate_masks(f, 1, (4000, 3000), 100),
    "segment 8000x8000 in tiles": tile,
}

if __name__ == "__main__":
    pdx.log_level = 1
    for case in sys.argv[1:]:
        with tempfile.TemporaryDirectory() as scratch:
            outcome = CASES[case](Path(scratch))
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
        print(f"{case}: {outcome}, peak {peak:.2f} GiB", flush=True)
    for case in [] if sys.argv[1:] else CASES:
        subprocess.run([sys.executable, __file__, case], check=True)
