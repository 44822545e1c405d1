"""Trains keypoint models with no options, on the real sets and on two that are made from one.

    python benchmarks/keypoints.py ../shared/data [--sets mouse,tubes,boxed,crowd] [--work DIR]

`boxed` is mouse_kpt with a box around each mouse, which gives it the model for many objects.
`crowd` is generated: the mouse as seen from below, pasted two to four times at any angle, with no
boxes. Its val scenes are made from the val frames alone.
"""

import argparse
import json
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np

import paddlekit as pdx
from paddlekit.data.discovery.layouts import read_folder
from paddlekit.data.labels.keypoints import with_flags

_BELOW = 215, 395  # the rows that show the mouse from below
_SIDE, _SCENES, _DARK = 448, {"train": 150, "val": 60}, 45


def _write(root: Path, split: str, names: list[str], scenes: list) -> None:
    """Each scene is an image and its annotations, in the form of COCO but without ids."""
    images, annotations = [], []
    (root / "images").mkdir(parents=True, exist_ok=True)
    for number, (image, records) in enumerate(scenes):
        name, (height, width) = f"{split}_{number}.png", image.shape[:2]
        cv2.imwrite(str(root / "images" / name), image)
        images.append({"id": number, "file_name": name, "width": width, "height": height})
        for record in records:
            ids = {"id": len(annotations) + 1, "image_id": number, "category_id": 1}
            annotations.append({**ids, **record})
    categories = [{"id": 1, "name": "mouse", "keypoints": names}]
    whole = {"images": images, "annotations": annotations, "categories": categories}
    (root / f"{split}.json").write_text(json.dumps(whole))


def boxed(source: Path, root: Path) -> Path:
    found = read_folder(source, None, None, None)
    (names,) = (list(own.names) for own in found.skeletons.values())
    for split, entries in found.splits.items():
        scenes = []
        for path, annotation in entries:
            ((x1, y1, x2, y2), points) = annotation.objects[0].box, annotation.objects[0].keypoints
            flat = np.ravel(with_flags(names, points)).tolist()
            record = {"bbox": [x1, y1, x2 - x1, y2 - y1], "keypoints": flat}
            scenes.append((cv2.imread(str(path)), [record]))
        _write(root, split, names, scenes)
    return root


def crowd(source: Path, root: Path) -> Path:
    found, rng = read_folder(source, None, None, None), np.random.default_rng(0)
    (skeleton,) = found.skeletons.values()
    names = [name for name in skeleton.names if name.endswith("_bot") and "obs" not in name]
    for split, entries in found.splits.items():
        scenes = []
        for _ in range(_SCENES[split]):
            scene, records = rng.normal(20, 4, (_SIDE, _SIDE, 3)).clip(0).astype(np.uint8), []
            for _ in range(rng.integers(2, 5)):
                path, annotation = entries[rng.integers(len(entries))]
                frame = cv2.imread(str(path))
                frame[: _BELOW[0]] = frame[_BELOW[1] :] = 0
                frame[cv2.blur(frame, (9, 9)) < _DARK] = 0
                centre, scale = np.array([198, np.mean(_BELOW)]), rng.uniform(0.35, 0.5)
                matrix = cv2.getRotationMatrix2D(centre, rng.uniform(0, 360), scale)
                matrix[:, 2] += rng.uniform(100, _SIDE - 100, 2) - centre
                pasted = cv2.warpAffine(cv2.GaussianBlur(frame, (0, 0), 1), matrix, (_SIDE, _SIDE))
                scene = np.maximum(scene, pasted)
                points = np.array(with_flags(names, annotation.objects[0].keypoints), float)
                points[:, :2] = (points[:, :2] - 0.5) @ matrix[:, :2].T + matrix[:, 2] + 0.5
                records.append({"keypoints": (points * (points[:, 2:] > 0)).ravel().tolist()})
            scenes.append((scene, records))
        _write(root, split, names, scenes)
    return root


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--sets", default="mouse,tubes,boxed,crowd")
    parser.add_argument("--work", type=Path, default=Path(tempfile.mkdtemp()))
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    for name in given.sets.split(","):
        data = given.data / f"{name}_kpt"
        if make := {"boxed": boxed, "crowd": crowd}.get(name):
            data = make(given.data / "mouse_kpt", given.work / f"{name}_data")
        start = time.process_time()
        model = pdx.train(data, save_dir=given.work / name, seed=given.seed)
        seconds = round(time.process_time() - start)
        print(json.dumps({"set": name, **pdx.evaluate(model, data), "cpu_seconds": seconds}))


if __name__ == "__main__":
    main()
