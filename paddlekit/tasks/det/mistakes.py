"""The images in which a detector missed objects, or saw false ones."""

import collections
from typing import Any

import numpy as np

from paddlekit.core import boxes as box_ops
from paddlekit.tasks.spec import Mistake

_MATCH = 0.5


def wrong_objects(details: dict[str, Any]) -> list[Mistake]:
    truths, results, mistakes = collections.defaultdict(list), collections.defaultdict(list), []
    for record in details["gt"]["annotations"]:
        truths[record["image_id"]].append(record)
    common = [details["score_threshold"]] * len(details["labels"])
    ids = (category["id"] for category in details["gt"]["categories"])
    thresholds = dict(zip(ids, details.get("class_thresholds", common), strict=True))
    for record in sorted(details["bbox"], key=lambda record: -record["score"]):
        if record["score"] >= thresholds[record["category_id"]]:
            results[record["image_id"]].append(record)
    for index, image in enumerate(details["gt"]["images"]):
        own, false = truths[image["id"]], 0
        boxes = box_ops.from_xywh([record["bbox"] for record in own])
        kinds, is_open = np.array([r["category_id"] for r in own]), np.ones(len(own), bool)
        for found in results[image["id"]]:
            overlaps = box_ops.iou(box_ops.from_xywh([found["bbox"]]), boxes)
            overlaps = overlaps * is_open * (kinds == found["category_id"])
            if overlaps.max(initial=0) >= _MATCH:
                is_open[overlaps.argmax()] = False
            else:
                false += 1
        missed = sum(bool(left) and not r["iscrowd"] for left, r in zip(is_open, own, strict=True))
        if missed + false:
            mistakes.append(Mistake(missed + false, index, f"{missed} missed, {false} false"))
    return mistakes
