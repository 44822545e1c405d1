"""The segmenters that PaddleSeg and PaddleX 2 and 3 export, where they give no probabilities."""

from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar

import cv2
import numpy as np

from paddlekit.errors import ModelError
from paddlekit.inference.decoder import Outputs, Tiles
from paddlekit.inference.logits import softmax
from paddlekit.inference.result import Result
from paddlekit.structures.sample import Sample
from paddlekit.tasks.seg.decoder import Segmentation, restored
from paddlekit.tasks.seg.result import MapResult, maps_of

_PIXELS_APART = 4  # between those from which the doubt is estimated
_CLASSES_AT_ONCE = 128  # the most channels that OpenCV 5 takes


def _resized_scores(scores: np.ndarray, sample: Sample) -> np.ndarray:
    starts = range(0, scores.shape[2], _CLASSES_AT_ONCE)
    parts = [next(restored(scores[None, ..., n : n + _CLASSES_AT_ONCE], sample)) for n in starts]
    return parts[0] if len(parts) == 1 else np.dstack(parts)


class MapLogits(Segmentation):
    """As PaddleSeg does, this resizes the logits and only then compares them."""

    decoding = "foreign_logits"

    def result(self, outputs: Outputs, sample: Sample, score_map: bool = False) -> MapResult:
        result = super().result(outputs, sample, score_map)
        if score_map:
            scores = maps_of(result)["score_map"]
            scores[...] = softmax(scores, axis=-1)
        some = softmax(outputs[-1][:, ::_PIXELS_APART, ::_PIXELS_APART], axis=0)
        return replace(result, doubt=1 - float(some.max(axis=0).mean()))

    def logits(self, outputs: Outputs) -> np.ndarray:
        return outputs[-1]


class MapIds(Segmentation):
    """The network gives each pixel's class. Its tools resize that by the nearest pixel."""

    decoding = "foreign_ids"
    output_names: ClassVar[Sequence[str]] = ("label_map",)

    def result(self, outputs: Outputs, sample: Sample, score_map: bool = False) -> MapResult:
        ids = outputs[0].reshape(outputs[0].shape[:2])
        if ids.shape != sample.image.shape[:2] or ids.max() >= self.card.num_classes:
            raise ModelError(
                f"The network gives a map of {ids.shape} with ids up to {ids.max()}, for an image "
                f"of {sample.image.shape[:2]} and {self.card.num_classes} classes. Export it for "
                "any size, or for the size that its transforms give."
            )
        (labels,) = restored(ids.astype(np.uint8)[None], sample, cv2.INTER_NEAREST)
        # Without probabilities, the share of pixels at a border tells how ragged the map is.
        some = ids[::_PIXELS_APART]
        doubt = np.count_nonzero(some[:, 1:] != some[:, :-1]) / some.size
        labels = np.ascontiguousarray(labels)
        return MapResult(names=self.names, size=sample.source_size, doubt=doubt, _label_map=labels)

    def _from_tiles(self, image: np.ndarray, tiles: Tiles, score_map: bool, stride: int) -> Result:
        has_scores = len(self.output_names) > 1
        return super()._from_tiles(image, tiles, score_map and has_scores, stride)

    def logits(self, outputs: Outputs) -> np.ndarray:
        classes = np.arange(self.card.num_classes)[:, None, None]
        return super().logits([(outputs[0][:, None] == classes).astype(np.float32)])


class MapIdsAndScores(MapIds):
    """PaddleX 2's network also gives the probabilities, with their classes last."""

    decoding, output_names = "foreign_ids_and_scores", ("label_map", "score_map")

    def result(self, outputs: Outputs, sample: Sample, score_map: bool = False) -> MapResult:
        result, scores = super().result(outputs, sample), outputs[1]
        best = scores[::_PIXELS_APART, ::_PIXELS_APART].max(axis=-1)
        resized = _resized_scores(scores, sample) if score_map else None
        return replace(result, doubt=1 - float(best.mean()), _score_map=resized)

    def logits(self, outputs: Outputs) -> np.ndarray:
        return Segmentation.logits(self, [outputs[1].transpose(0, 3, 1, 2)])
