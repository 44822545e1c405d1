"""Time and memory for indexing a large generated COCO file, beside pycocotools.

Needs `pip install pycocotools`. We also find each image and read its size, which it doesn't.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import cv2
import numpy as np

_MEASURED = """
import resource, sys, time
{}
start = time.process_time()
index = {}
print(time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20)
"""
READERS = {
    "pycocotools": ("from pycocotools.coco import COCO", "COCO(sys.argv[1] + '/all.json')"),
    "CocoDetection": (
        "from paddlekit.datasets import CocoDetection; from paddlekit.det import transforms",
        "CocoDetection(sys.argv[1], sys.argv[1] + '/all.json', "
        "transforms.Compose([transforms.Normalize()]))",
    ),
    "datasets.load": ("from paddlekit.datasets import load", "load(sys.argv[1])"),
}


def generate(root: Path, images: int) -> None:
    rng, photo = np.random.default_rng(0), cv2.imencode(".jpg", np.zeros((480, 640), "u1"))[1]
    for number in range(images):
        if number % 1000:  # links keep it small on the disk
            os.link(root / f"{number - number % 1000}.jpg", root / f"{number}.jpg")
        else:
            (root / f"{number}.jpg").write_bytes(photo.tobytes())
    content = {
        "images": [
            {"id": n, "file_name": f"{n}.jpg", "width": 640, "height": 480} for n in range(images)
        ],
        "categories": [{"id": n, "name": f"class {n}"} for n in range(80)],
        "annotations": [
            {"id": n, "image_id": n // 10, "category_id": n % 80, "bbox": box, "iscrowd": 0}
            | {"area": round(box[2] * box[3], 2)}
            for n, box in enumerate(rng.uniform(2, 200, (10 * images, 4)).round(2).tolist())
        ],
    }
    (root / "all.json").write_text(json.dumps(content))


def main() -> None:
    if len(sys.argv) > 1:  # in a process of its own, as children inherit a parent's peak memory
        generate(Path(sys.argv[1]), int(sys.argv[2]))
        return
    for images in (10_000, 100_000):
        with tempfile.TemporaryDirectory() as folder:
            subprocess.run([sys.executable, __file__, folder, str(images)], check=True)
            for name, code in READERS.items():
                command = [sys.executable, "-c", _MEASURED.format(*code), folder]
                output = subprocess.run(command, check=True, capture_output=True, text=True).stdout
                seconds, memory = map(float, output.split()[-2:])
                print(f"{images:7} images  {name:14} {seconds:6.2f} CPU s  {memory:.2f} GiB")


if __name__ == "__main__":
    main()
