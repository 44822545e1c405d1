"""The average precision of rotated boxes."""

import numpy as np

from paddlekit.inference.evaluator import Scores
from paddlekit.stored.thresholds import Thresholds
from paddlekit.tasks.det.coco_metrics import Results, Truth
from paddlekit.tasks.det.matching import scenes_of
from paddlekit.tasks.det.metrics import class_details
from paddlekit.tasks.det.resampling import ResampledPrecision
from paddlekit.tasks.review import mean_of_present


def score_rotated(truth: Truth, results: Results, chosen: Thresholds | None = None) -> Scores:
    """COCO's AP, with the exact IoU of each record's `corners` and any number of boxes an image.

    As in DOTA, a difficult object need not be found, and finding it is no false alarm.
    """
    details = class_details(truth, results, chosen)[0]
    scenes, count = scenes_of(details), len(details["labels"])
    precision = ResampledPrecision(scenes, count, "bbox", most_guesses=None)
    by_iou = precision.by_iou(np.ones(len(scenes), int))
    each, loose = by_iou.mean(axis=1), by_iou[:, 0]
    summary = {"obb_map": mean_of_present(each), "obb_ap50": mean_of_present(loose)}
    details.update(ap=np.nan_to_num(each).tolist(), ap50=np.nan_to_num(loose).tolist())
    return dict(summary), {**details, "summary": summary}
