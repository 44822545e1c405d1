"""Hand-made keypoint models' outputs, and small folders of keypoints."""

import json
from pathlib import Path

import numpy as np

from paddlekit import tasks
from paddlekit.io.imaging.images import write_image
from paddlekit.stored.card import ModelCard
from paddlekit.structures.sample import Instances, Sample
from paddlekit.structures.skeleton import Skeleton
from paddlekit.tasks.det.nms import Suppression
from paddlekit.tasks.keypoints.decoder import KeypointDetection
from paddlekit.tasks.keypoints.field import Keypoints
from paddlekit.tasks.keypoints.stored_points import KEY, StoredPoints

NAMES = "nose", "left_ear", "right_ear"
FIELD = Keypoints.of(
    Skeleton(NAMES, (NAMES[:2],), {"left_ear": "right_ear", "right_ear": "left_ear"})
)


def sample_with(points, boxes, size=(64, 48), image=None):
    boxes = np.array(boxes, np.float32).reshape(-1, 4)
    points = np.array(points, np.float32).reshape(len(boxes), len(NAMES), 3)
    objects = Instances(boxes, np.zeros(len(boxes), np.int64), fields={FIELD: points})
    image = np.zeros((*size[::-1], 3), np.uint8) if image is None else image
    return Sample.of(image, instances=objects)


def perfect_maps(sample):
    """The logits that a network would give if it had learned this sample's targets exactly."""
    from paddlekit.tasks.keypoints.heat_maps import heat_targets

    (width, height), count = sample.size, len(NAMES)
    targets = heat_targets([sample], np.zeros((1, 3, height, width)), count, False)
    shape, cells = (count, -(-height // 4), -(-width // 4)), targets["heat_cells"]
    heat = np.bincount(cells, targets["heat_masses"], np.prod(shape)).clip(1e-9, 0.99)
    seen = np.full(len(heat), 6.0)
    seen[cells[~targets["heat_visible"]]] = -6
    return np.concatenate([np.log(heat / (1 - heat)), seen]).reshape(-1, *shape[1:]).astype("f4")


def decoder(classes=1, of_classes=None, size=(64, 48)):
    card = ModelCard("KeypointFCOS", "keypoint_detector", classes, score_threshold=0.3)
    card.transforms = [{"Resize": {"target_size": list(size)}}]
    points = StoredPoints.checked(NAMES, [NAMES[:2]], of_classes, classes)
    card.postprocess = {**Suppression("greedy", 0.05, 1000, 20, 0.6).to_dict()}
    card.postprocess[KEY] = points.to_dict()
    return KeypointDetection(card)


def write_coco(folder, objects_of, names=NAMES, counts=(12, 4), size=(64, 48), **category):
    """`objects_of(number)` lists an image's annotations, without their ids."""
    root, rng = Path(folder), np.random.default_rng(0)
    for split, count in zip(("train", "val"), counts, strict=True):
        images, annotations = [], []
        for number in range(count):
            name = f"{split}_{number}.png"
            write_image(
                root / "images" / name, rng.integers(256, size=(*size[::-1], 3), dtype="u1")
            )
            images.append({"id": number, "file_name": name, "width": size[0], "height": size[1]})
            for record in objects_of(number):
                ids = {"id": len(annotations) + 1, "image_id": number, "category_id": 1}
                annotations.append({**ids, **record})
        categories = [{"id": 1, "name": "mouse", "keypoints": list(names), **category}]
        whole = {"images": images, "annotations": annotations, "categories": categories}
        (root / f"{split}.json").write_text(json.dumps(whole))
    return root


def generate_few_fish(folder, train, val):
    """The demo's data, with only so many images in each split."""
    root = tasks.named("keypoints").data.generate(Path(folder))
    for split, count in (("train", train), ("val", val)):
        whole = json.loads((root / f"{split}.json").read_text())
        for image in whole["images"][count:]:
            (root / "images" / image["file_name"]).unlink()
        whole["images"] = whole["images"][:count]
        whole["annotations"] = [r for r in whole["annotations"] if r["image_id"] <= count]
        (root / f"{split}.json").write_text(json.dumps(whole))
    return root
