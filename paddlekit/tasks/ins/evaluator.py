"""Scores an instance segmenter's masks, as well as its boxes."""

from collections import OrderedDict

from paddlekit.data.loading.dataset import Dataset
from paddlekit.inference.evaluator import Metric, Scores
from paddlekit.tasks.det.coco_metrics import coco_scores
from paddlekit.tasks.det.evaluator import BoxEvaluator, Kept
from paddlekit.tasks.det.metrics import METRIC_KEYS
from paddlekit.tasks.ins.decoder import WithMasks


class MaskEvaluator(BoxEvaluator, of=WithMasks):
    metrics = tuple(map(Metric, ("bbox_map", "bbox_mmap", "segm_map", "segm_mmap")))

    def summarise(
        self, dataset: Dataset, scored: list[tuple[int, Kept]], metric: str | None = None
    ) -> Scores:
        metrics, details = super().summarise(dataset, scored, metric)
        results = [
            {key: box[key] for key in ("image_id", "category_id", "score")} | {"segmentation": mask}
            for box, mask in zip(details["bbox"], self.column(scored, "mask"), strict=True)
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
