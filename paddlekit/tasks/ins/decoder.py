"""What instance segmenters add to a detector's post-processing."""

from dataclasses import replace
from typing import Any

import numpy as np

from paddlekit.data.loading.dataset import Dataset
from paddlekit.inference.decoder import Decoder, Metric, Scored, Scores
from paddlekit.inference.result import Result
from paddlekit.onnx_builder import Value
from paddlekit.preprocessing.geometry import to_source
from paddlekit.preprocessing.graph_picture import GraphPicture
from paddlekit.structures.masks import Mask, compact, mask_array
from paddlekit.structures.sample import Instances, Sample
from paddlekit.tasks.det.decoder import Detection, EndToEndBoxes, RegionDetection
from paddlekit.tasks.ins import graph
from paddlekit.tasks.ins.metrics import with_mask_scores

_MOST_EDGE_PIXELS = 0.03


class WithMasks(Detection):
    """Scores masks as well as boxes."""

    task_name, gives_masks = "ins", True
    metrics = tuple(map(Metric, ("bbox_map", "bbox_mmap", "segm_map", "segm_mmap")))

    def prepared(self, dataset: Any) -> Dataset:
        return dataset.with_masks()

    @classmethod
    def lacking_in(cls, other: type[Decoder]) -> str | None:
        return None if issubclass(other, WithMasks) else "masks"

    def scored_rows(self, found: Instances, sample: Sample) -> list[Any]:
        assert found.masks is not None
        masks = [mask.runs(sample.source_size).to_coco() for mask in found.masks]
        return [*super().scored_rows(found, sample), masks]

    def summarise(self, dataset: Any, scored: list[Scored], metric: str | None = None) -> Scores:
        metrics, details = super().summarise(dataset, scored, metric)
        masks = (mask for _, found in scored for mask in found[-1])
        return with_mask_scores(metrics, details, masks)

    def finished(self) -> Decoder:
        super().finished()  # which refuses PaddleX's exports
        return (EndToEndMaskedRegions if self.first_class else EndToEndMasks)(self.card)

    def covers_the_same(self, first: Result, second: Result) -> bool:
        own, other = first.masks, second.masks
        return bool((own != other).sum() <= 3 + _MOST_EDGE_PIXELS * own.sum())


class EndToEndMasks(EndToEndBoxes, WithMasks):
    decoding, output_names = "final_masks", ("boxes", "scores", "class_ids", "masks")

    def rows_of(self, outputs: list[np.ndarray]) -> Instances:
        return replace(super().rows_of(outputs), masks=compact(outputs[3]))


class EndToEndMaskedRegions(EndToEndMasks):
    decoding, first_class = "final_masked_regions", 1


class MaskedRegions(WithMasks, RegionDetection):
    """Mask R-CNN: each candidate has a small mask that fills its box."""

    decoding = "masked_regions"
    output_names = ("boxes", "scores", "masks")

    def masks_of(self, outputs: list[np.ndarray], rows: np.ndarray, sample: Sample) -> np.ndarray:
        matrix = to_source(sample)
        return mask_array(Mask.in_box(outputs[2][r], outputs[0][r]).moved(matrix) for r in rows)

    def detections(self, outputs: list[np.ndarray], sample: Sample) -> Instances:
        rows, boxes, scores = self.candidates(outputs, sample)
        return self.suppress(boxes, scores, self.masks_of(outputs, rows, sample), None, self.spared)

    def finish(self, outputs: list[Value], picture: GraphPicture) -> dict[str, Value]:
        found, rows = self.found_in_graph(outputs, picture)
        factors = picture.to_source()
        frames = outputs[0].take(found.rows) * factors.graph.concat(factors, factors)
        return {**rows, "masks": graph.painted(outputs[2].take(found.rows), frames, picture)[0]}
