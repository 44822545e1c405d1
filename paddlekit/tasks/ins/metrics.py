"""The scores of masks, beside those of their boxes."""

from collections import OrderedDict
from collections.abc import Iterable

from paddlekit.inference.evaluator import Details, Metrics, Scores
from paddlekit.tasks.det.coco_metrics import coco_scores
from paddlekit.tasks.det.metrics import METRIC_KEYS


def with_mask_scores(metrics: Metrics, details: Details, masks: Iterable[object]) -> Scores:
    """What `score_detections` gave, with the scores of one RLE mask for each of its results."""
    results = [
        {**{key: box[key] for key in ("image_id", "category_id", "score")}, "segmentation": mask}
        for box, mask in zip(details["bbox"], masks, strict=True)
    ]
    statistics, by_class = coco_scores(details["gt"], results, "segm")
    summary = {
        "bbox_mmap": details["summary"]["bbox_mmap"],
        "segm_mmap": max(0.0, statistics["AP"]),
        "bbox_ap50": details["summary"]["bbox_ap50"],
        "segm_ap50": max(0.0, statistics["AP50"]),
    }
    chosen = {key: summary[key] for key in ("bbox_mmap", "segm_mmap")}
    if METRIC_KEYS["VOC"] in metrics:  # with masks, PaddleX's VOC metric is COCO's AP50
        chosen = {"bbox_map": summary["bbox_ap50"], "segm_map": summary["segm_ap50"]}
    return OrderedDict(chosen), {
        **details,
        "mask": results,
        "summary": summary,
        "coco_segm": statistics,
        "segm_ap": [by_class[category["id"]] for category in details["gt"]["categories"]],
    }
