"""Scores an instance segmenter's masks, as well as its boxes."""

from paddlekit.data.loading.dataset import Dataset
from paddlekit.inference.evaluator import Metric, Scores
from paddlekit.tasks.det.evaluator import BoxEvaluator, Kept
from paddlekit.tasks.ins.decoder import WithMasks
from paddlekit.tasks.ins.metrics import with_mask_scores


class MaskEvaluator(BoxEvaluator, of=WithMasks):
    metrics = tuple(map(Metric, ("bbox_map", "bbox_mmap", "segm_map", "segm_mmap")))

    def summarise(
        self, dataset: Dataset, scored: list[tuple[int, Kept]], metric: str | None = None
    ) -> Scores:
        metrics, details = super().summarise(dataset, scored, metric)
        return with_mask_scores(metrics, details, self.column(scored, "mask"))
