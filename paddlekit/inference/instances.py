"""What R-CNNs and instance segmenters add to a detector's post-processing."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from paddlekit.core import boxes as box_ops
from paddlekit.core.masks import Mask, mask_array
from paddlekit.core.sample import Sample
from paddlekit.inference.detection import Detection
from paddlekit.inference.nms import Detections
from paddlekit.metrics.detection import with_mask_scores
from paddlekit.transforms.geometry import to_source

_LEAST_MATCHED = 0.75


class RegionDetection(Detection):
    """The graph chooses its own candidates, so their number varies and it takes one image."""

    def mismatch(self, expected: list[np.ndarray], actual: list[np.ndarray]) -> str | None:
        # Rounding may swap near-equal candidates, or change a few. A faulty layer changes most.
        for first, second in ((expected, actual), (actual, expected)):
            share = np.mean(
                [self._has_twin(first, row, second) for row in range(first[0].shape[1])]
            )
            if share < _LEAST_MATCHED:
                return f"other boxes, scores or masks for {1 - share:.0%} of its candidates"
        return None

    @staticmethod
    def _has_twin(outputs: list[np.ndarray], row: int, others: list[np.ndarray]) -> bool:
        box, scores, *mask = (output[0, row] for output in outputs)
        reach = 0.05 + 1e-3 * box_ops.sizes(box).max()
        return any(
            np.allclose(others[1][0, twin], scores, rtol=2e-3, atol=1e-7)
            and (not mask or np.allclose(others[2][0, twin], mask[0], atol=5e-3))
            for twin in np.flatnonzero(np.abs(others[0][0] - box).max(axis=1) <= reach)
        )


class WithMasks(Detection):
    """Scores masks as well as boxes."""

    def prepared(self, dataset: Any) -> Any:
        return dataset.with_masks()

    def to_score(self, outputs: list[np.ndarray], sample: Sample) -> Any:
        found = self.detections(outputs, sample)
        assert found.masks is not None
        return [*found[:3], [mask.runs(sample.source_size).to_coco() for mask in found.masks]]

    def summarise(
        self, dataset: Any, scored: list[tuple[int, Any]], **options: Any
    ) -> tuple[dict[str, float], dict[str, Any]]:
        metrics, details = super().summarise(dataset, scored, **options)
        masks = (mask for _, found in scored for mask in found[3])
        return with_mask_scores(metrics, details, masks)


class MaskedRegions(WithMasks, RegionDetection):
    """Mask R-CNN: each candidate has a small mask that fills its box."""

    output_names: Sequence[str] = ("boxes", "scores", "masks")

    def masks_of(self, outputs: list[np.ndarray], rows: np.ndarray, sample: Sample) -> np.ndarray:
        matrix = to_source(sample)
        return mask_array(Mask.in_box(outputs[2][r], outputs[0][r]).moved(matrix) for r in rows)

    def detections(self, outputs: list[np.ndarray], sample: Sample) -> Detections:
        rows, boxes, scores = self.candidates(outputs, sample)
        return self.suppress(boxes, scores, self.masks_of(outputs, rows, sample))
