"""Generated pictures of fish with five points each, for the demo and the tutorials."""

import json
from pathlib import Path

import cv2
import numpy as np

from paddlekit.data.generated import ground, start_folder
from paddlekit.io import atomic
from paddlekit.io.imaging.images import write_image

_COUNTS, _SIDE, _CLASS = {"train": 160, "val": 24}, 96, "fish"
# Each point's place, in half lengths, along the fish as the real part and across it as the other.
_POINTS = {"head": 0.8, "back": 0, "tail": -0.8, "left_fin": -0.55j, "right_fin": 0.55j}
_EDGES = [[1, 2], [2, 3], [2, 4], [2, 5]]
_SPOTS = [(255, 255, 255), (60, 255, 60), (60, 60, 255), (255, 160, 0), (255, 160, 0)]  # in BGR
_SIGMA = 0.08  # The fish are so small that the usual one would ask for a fraction of a pixel.
_FINE, _FRACTION_BITS = 16, 4


def _paint(image: np.ndarray, centre: complex, rng: np.random.Generator) -> dict[str, object]:
    """Paints one fish, and returns its annotation in the form of COCO."""
    way = rng.uniform(16, 21) * np.exp(2j * np.pi * rng.random())
    places = centre + np.array(list(_POINTS.values())) * way
    points = np.column_stack([places.real, places.imag])
    fine = np.rint((points - 0.5) * _FINE).astype(np.int32)
    body = rng.uniform(110, 170, 3).tolist()
    cv2.fillPoly(image, [fine[[0, 3, 2, 4]]], body, cv2.LINE_AA, _FRACTION_BITS)
    for place, colour in zip(fine.tolist(), _SPOTS, strict=True):
        cv2.circle(image, place, 3 * _FINE, colour, cv2.FILLED, cv2.LINE_AA, _FRACTION_BITS)
    low, high = points.min(axis=0) - 4, points.max(axis=0) + 4
    flagged = [value for point in points.round(2).tolist() for value in (*point, 2)]
    box = np.r_[low, high - low].round(2).tolist()
    return {"category_id": 1, "bbox": box, "area": box[2] * box[3], "keypoints": flagged}


def generate_fish(folder: Path) -> Path:
    """Writes images with up to four fish each, and COCO's keypoint files."""
    root, rng = start_folder(folder, [_CLASS]), np.random.default_rng(0)
    category = {"id": 1, "name": _CLASS, "keypoints": list(_POINTS), "skeleton": _EDGES}
    category["sigmas"] = [_SIGMA] * len(_POINTS)
    for split, count in _COUNTS.items():
        images, annotations = [], list[dict[str, object]]()
        for number in range(1, count + 1):
            image, name = ground(_SIDE, rng), f"{split}_{number - 1:03}.png"
            for quarter in rng.permutation(4)[: (1, 3, 2, 4, 0, 3)[number % 6]]:
                x, y = (np.array(divmod(quarter, 2)) + rng.uniform(0.46, 0.54, 2)) * _SIDE / 2
                record = _paint(image, complex(x, y), rng)
                annotations.append({"id": len(annotations) + 1, "image_id": number, **record})
            write_image(root / "images" / name, image)
            images.append({"id": number, "file_name": name, "width": _SIDE, "height": _SIDE})
        whole = {"images": images, "annotations": annotations, "categories": [category]}
        atomic.write_file(root / f"{split}.json", json.dumps(whole).encode())
    return root
