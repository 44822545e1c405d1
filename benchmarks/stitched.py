"""The default run on large photos that are stitched from a dataset, beside that on its own images.

    python benchmarks/stitched.py FOLDER [--data bccd_det ...] [--side 3000]

The stitched datasets and the runs are kept in FOLDER, and a finished run is not repeated. Each
model of stitched photos is also exported as one file, which ONNX Runtime alone runs. For Linux.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import cv2
import numpy as np
import onnxruntime

import paddlekit as pdx
from paddlekit.data.discovery.layouts import read_folder
from paddlekit.data.labels.folder_data import LabelKind
from paddlekit.structures.boxes import iou

ROOT = Path(__file__).resolve().parents[1]
TASKS = {
    "bccd_det": ("det", "bbox_ap50"),
    "thermal_obb": ("obb", "obb_ap50"),
    "nuclei_ins": ("ins", "segm_ap50"),
    "cards_det": ("det", "bbox_ap50"),
    "masonry_seg": ("seg", "miou"),
}


def shelves(entries: list, side: int) -> list[list[tuple]]:
    """Lay the images out in rows, and give each photo's images with their left and top."""
    photos, x, y, height = [[]], 0, 0, 0
    for image, target in entries:
        if x >= side:
            x, y, height = 0, y + height, 0
        if y >= side:
            photos, y = [*photos, []], 0
        photos[-1].append((image, target, x, y))
        x, height = x + target.size[0], max(height, target.size[1])
    return photos


def coco_object(item, left: int, top: int) -> dict:
    x1, y1, x2, y2 = item.box
    record = {"bbox": [x1 + left, y1 + top, x2 - x1, y2 - y1], "iscrowd": int(item.crowd)}
    if item.segmentation:
        rings = (np.reshape(ring, (-1, 2)) + np.array([left, top]) for ring in item.segmentation)
        record["segmentation"] = [ring.ravel().tolist() for ring in rings]
    return record


def stitch(source: Path, folder: Path, side: int) -> None:
    """Write COCO files, or label maps. A last photo that is not full is filled with black."""
    found = read_folder(source, None, None)
    is_map = found.kind is LabelKind.LABEL_MAP
    for split in ("train", "val"):
        entries = found.splits[split]
        entries = [entries[n] for n in np.random.default_rng(0).permutation(len(entries))]
        images, objects = [], []
        for part in ("images", "masks") if is_map else ("images",):
            (folder / part / split).mkdir(parents=True)
        for number, placed in enumerate(shelves(entries, side)):
            ends = [(x + target.size[0], y + target.size[1]) for _, target, x, y in placed]
            width, height = np.max([*ends, (side, side)], axis=0).tolist()
            photo = np.zeros((height, width, 3), np.uint8)
            label_map = np.full((height, width), 255, np.uint8)
            for image, target, x, y in placed:
                place = np.s_[y : y + target.size[1], x : x + target.size[0]]
                photo[place] = cv2.imread(str(image))
                if is_map:
                    label_map[place] = target.read(target.ids)
                    continue
                for item in target.objects:
                    ids = {"image_id": number, "category_id": found.labels.index(item.name) + 1}
                    objects.append({"id": len(objects) + 1, **ids, **coco_object(item, x, y)})
            name = f"images/{split}/{split}_{number}.jpg"
            cv2.imwrite(str(folder / name), photo, [cv2.IMWRITE_JPEG_QUALITY, 97])
            images.append({"id": number, "file_name": name, "width": width, "height": height})
            if is_map:
                cv2.imwrite(str(folder / f"masks/{split}/{split}_{number}.png"), label_map)
        categories = [{"id": n, "name": name} for n, name in enumerate(found.labels, 1)]
        coco = {"images": images, "annotations": objects, "categories": categories}
        if not is_map:
            (folder / f"{split}.json").write_text(json.dumps(coco))
    (folder / "labels.txt").write_text("\n".join(found.labels))


def timed_run(data: Path, task: str, run: Path) -> dict[str, float]:
    """The run's scores, its minutes on the clock and of CPU time, and its peak memory in GB."""
    record = run.with_suffix(".json")
    if not record.exists():
        command = ["paddlekit", "train", data, "--task", task, "--save-dir", run, "--json"]
        start = time.perf_counter()
        with run.with_suffix(".log").open("w") as log:
            child = subprocess.Popen(
                [sys.executable, "-m", *command], stdout=subprocess.PIPE, stderr=log
            )
            output, used = child.stdout.read(), os.wait4(child.pid, 0)[2]
        cost = {"minutes": (time.perf_counter() - start) / 60, "gb": used.ru_maxrss / 1e6}
        cost["cpu_minutes"] = (used.ru_utime + used.ru_stime) / 60
        record.write_text(json.dumps({**json.loads(output), **cost}))
    return json.loads(record.read_text())


def agreement(run: Path, photo: Path) -> str:
    """Compare the model's result for a photo with that of its one file in ONNX Runtime."""
    model = pdx.load_model(run / "best_model")
    command = ["export", run / "best_model", "--format", "onnx", "--end-to-end", "--save-dir"]
    subprocess.run([sys.executable, "-m", "paddlekit", *command, run / "one"], check=True)
    session = onnxruntime.InferenceSession(next((run / "one").glob("*.onnx")))
    pixels = cv2.cvtColor(cv2.imread(str(photo)), cv2.COLOR_BGR2RGB)
    first, result = session.run(None, {session.get_inputs()[0].name: pixels})[0], model(photo)
    if result.label_map is not None:
        return f"{(first == result.label_map).mean():.4%} of the pixels agree"
    same = (iou(result.boxes[:, None], first).max(axis=1, initial=0) > 0.95).sum()
    return f"{len(first)} objects in the file, {len(result)} in Python, {same} the same"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--data", nargs="+", default=list(TASKS)[:3], choices=TASKS)
    parser.add_argument("--reference", type=Path, default=ROOT.parent / "shared")
    parser.add_argument("--side", type=int, default=3000)
    options = parser.parse_args()
    for name in options.data:
        (task, metric), source = TASKS[name], options.reference / "data" / name
        if not (large := options.folder / name).exists():
            stitch(source, large, options.side)
        for kind, data in (("stitched", large), ("uncut", source)):
            run = timed_run(data, task, options.folder / f"{name}_{kind}")
            print(
                f"{name} {kind}: {metric} {run[metric]:.3f}, {run['minutes']:.1f} min "
                f"({run['cpu_minutes']:.1f} of CPU), {run['gb']:.1f} GB",
                flush=True,
            )
        photo = large / "images/val/val_0.jpg"
        print(f"{name}: {agreement(options.folder / f'{name}_stitched', photo)}", flush=True)


if __name__ == "__main__":
    main()
