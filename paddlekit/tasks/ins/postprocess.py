"""What instance segmenters add to a detector's post-processing."""

from typing import Any

import numpy as np

from paddlekit.core.masks import Mask, mask_array
from paddlekit.core.sample import Instances, Sample
from paddlekit.data.dataset import Dataset
from paddlekit.inference.postprocessor import Metric, Postprocessor, Scored, Scores
from paddlekit.preprocessing.geometry import to_source
from paddlekit.tasks.det.postprocess import Detection, RegionDetection
from paddlekit.tasks.ins.metrics import with_mask_scores


class WithMasks(Detection):
    """Scores masks as well as boxes."""

    metrics = tuple(map(Metric, ("bbox_map", "bbox_mmap", "segm_map", "segm_mmap")))

    def prepared(self, dataset: Any) -> Dataset:
        return dataset.with_masks()

    @classmethod
    def lacking_in(cls, other: type[Postprocessor]) -> str | None:
        return None if issubclass(other, WithMasks) else "masks"

    def to_score(self, outputs: list[np.ndarray], sample: Sample) -> list[Any]:
        found = self.detections(outputs, sample)
        assert found.masks is not None
        masks = [mask.runs(sample.source_size).to_coco() for mask in found.masks]
        return [found.boxes, found.classes, found.scores, masks]

    def summarise(self, dataset: Any, scored: list[Scored], metric: str | None = None) -> Scores:
        metrics, details = super().summarise(dataset, scored, metric)
        masks = (mask for _, found in scored for mask in found[3])
        return with_mask_scores(metrics, details, masks)


class MaskedRegions(WithMasks, RegionDetection):
    """Mask R-CNN: each candidate has a small mask that fills its box."""

    decoding = "masked_regions"
    output_names = ("boxes", "scores", "masks")

    def masks_of(self, outputs: list[np.ndarray], rows: np.ndarray, sample: Sample) -> np.ndarray:
        matrix = to_source(sample)
        return mask_array(Mask.in_box(outputs[2][r], outputs[0][r]).moved(matrix) for r in rows)

    def detections(self, outputs: list[np.ndarray], sample: Sample) -> Instances:
        rows, boxes, scores = self.candidates(outputs, sample)
        return self.suppress(boxes, scores, self.masks_of(outputs, rows, sample))
