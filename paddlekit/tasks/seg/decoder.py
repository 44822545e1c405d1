"""From a segmenter's probabilities to its results, at the source's size."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, ClassVar

import cv2
import numpy as np

from paddlekit.data.loading.dataset import Dataset
from paddlekit.errors import ModelError
from paddlekit.inference.decoder import Decoder, LargeImage, Outputs, TiledDecoding, Tiles
from paddlekit.inference.end_to_end import EndToEnd
from paddlekit.inference.result import Result
from paddlekit.inference.scales import training_record
from paddlekit.io.maps.geo import Coverage
from paddlekit.preprocessing.geometry import content_end, to_source
from paddlekit.stored.card import ModelCard
from paddlekit.structures.masks import on_centres
from paddlekit.structures.sample import IGNORE_LABEL, Sample
from paddlekit.tasks.seg.result import PIXELS, SHARE, MapResult, maps_of
from paddlekit.tasks.seg.tiling import PIXELS_JUDGED, STRIDE, clearest_tiles, fill_from_tiles
from paddlekit.tasks.seg.transforms.steps import TRANSFORMS

_WIDER = 0.25


def restored(
    scores: np.ndarray, sample: Sample, method: int = cv2.INTER_LINEAR
) -> Iterator[np.ndarray]:
    """Yields each class's scores at the decoded image's size. Blending ids would invent classes."""
    back, size = to_source(sample), sample.source_size
    x2, y2 = content_end(sample)
    is_inside = 0 < x2 <= sample.size[0] and 0 < y2 <= sample.size[1]
    is_scaled = is_inside and np.allclose(back, np.diag(back.diagonal()))
    for plane in scores:
        if is_scaled:
            own = plane[:y2, :x2]
            yield own if (x2, y2) == size else cv2.resize(own, size, interpolation=method)
        else:
            yield cv2.warpAffine(
                plane, on_centres(back), size, flags=method, borderMode=cv2.BORDER_REPLICATE
            )


class Segmented(dict[str, np.ndarray]):
    """PaddleX's result, which also knows its classes' names, for a legend."""

    labels: Sequence[str] = ()


class Segmentation(Decoder, TiledDecoding):
    model_type, task_name = "segmenter", "seg"
    transforms = TRANSFORMS
    output_names: ClassVar[Sequence[str]] = ("logit",)  # PaddleX's name; they are probabilities
    gives_maps = True
    fields = PIXELS, SHARE

    @classmethod
    def complete_paddlex_card(cls, card: ModelCard) -> None:
        if not card.written_by:
            card.band_order = "file"  # PaddleX 1.3 read rasters with GDAL.
        card.postprocess = {"ignore_index": card.init_params.get("ignore_index", IGNORE_LABEL)}
        card.num_classes = max(2, card.num_classes)

    def prepared(self, dataset: Any) -> Dataset:
        ignore_index = self.card.postprocess.get("ignore_index", IGNORE_LABEL)
        return dataset.for_model(self.card.class_names, ignore_index)

    def learn_data(self, dataset: Any) -> None:
        self.card.training_data = training_record([mask.size for mask in dataset.masks.values()])

    def result(self, outputs: Outputs, sample: Sample, score_map: bool = False) -> MapResult:
        """The classes are resized one by one, so without `score_map` two planes are in memory."""
        scores, count, (width, height) = outputs[-1], self.card.num_classes, sample.source_size
        if scores.shape != (count, *sample.image.shape[:2]):
            raise ModelError(
                f"The network gives scores of shape {scores.shape} for {count} classes and an "
                f"image of {sample.image.shape[:2]}. Its model.yml belongs to another model."
            )
        result = MapResult.blank(self.names, (width, height), score_map)
        maps, best = maps_of(result), np.full((height, width), -np.inf, np.float32)
        for number, plane in enumerate(restored(scores, sample)):
            # Numbers only rise, so the larger is the later winner.
            wins = (plane > best).view(np.uint8) * np.uint8(number)
            np.maximum(result.label_map, wins, out=result.label_map)
            np.maximum(best, plane, out=best)
            if score_map:
                maps["score_map"][..., number] = plane
        return replace(result, doubt=1 - cv2.mean(best)[0])

    def result_of_tiles(self, image: np.ndarray, tiles: Tiles, score_map: bool) -> Result:
        return self._from_tiles(image, tiles, score_map, STRIDE)

    def result_at_own_scale(
        self, outputs: Outputs, sample: Sample, scene: LargeImage, score_map: bool
    ) -> tuple[Result, Tiles | None]:
        whole = self.result(outputs, sample, score_map)
        tiles = clearest_tiles(
            whole.label_map, self._clarity(outputs, sample), scene, self._clarity
        )
        if tiles is None:
            return whole, None
        # This model resizes each window, so only windows of the exact size have the right scale.
        return self._from_tiles(scene.pixels(), tiles, score_map, stride=1), tiles

    def _clarity(self, outputs: Outputs, sample: Sample) -> np.ndarray:
        """For each class, its total lead over the next best where it wins, and those pixels."""
        width, height = content_end(sample)
        scores = outputs[-1][:, :height, :width].reshape(self.card.num_classes, -1)
        scores = scores[:, :: 1 + scores.shape[1] // PIXELS_JUDGED]
        second, first = np.partition(scores, -2, axis=0)[-2:]
        winners = scores.argmax(axis=0)
        return np.array(
            [np.bincount(winners, each, len(scores)) for each in (first - second, None)]
        )

    def _from_tiles(self, image: np.ndarray, tiles: Tiles, score_map: bool, stride: int) -> Result:
        whole = MapResult.blank(self.names, (image.shape[1], image.shape[0]), score_map)
        doubts = []

        def segment(outputs: Outputs, sample: Sample) -> Result:
            doubts.append((part := self.result(outputs, sample, score_map)).doubt)
            return part

        fill_from_tiles(whole, image, tiles, segment, stride)
        return replace(whole, doubt=float(np.mean(doubts)))

    def within_data(self, result: Result, coverage: Coverage) -> Result:
        coverage.mark(maps_of(result)["label_map"])
        return result

    def doubt(self, result: Result) -> float:
        assert isinstance(result, MapResult)
        return result.doubt

    def to_paddlex(self, result: Result) -> Segmented:
        maps = Segmented(maps_of(result))
        maps.labels = self.card.class_names
        return maps


class EndToEndMap(EndToEnd, Segmentation):
    decoding, output_names = "final_map", ("label_map",)

    def result(self, outputs: Outputs, sample: Sample, score_map: bool = False) -> MapResult:
        """The graph gives no probabilities, so there is no `score_map`."""
        return MapResult(names=self.names, size=sample.source_size, _label_map=outputs[0])

    def _from_tiles(self, image: np.ndarray, tiles: Tiles, score_map: bool, stride: int) -> Result:
        return super()._from_tiles(image, tiles, False, stride)

    def _clarity(self, outputs: Outputs, sample: Sample) -> np.ndarray:
        """Without probabilities, a pixel is sure if it keeps its class at a smaller scale."""
        assert self._run is not None
        height, width = outputs[0].shape
        rim = (0, round(height * _WIDER)), (0, round(width * _WIDER)), (0, 0)
        ((again,),) = self._run([sample.with_image(np.pad(sample.image, rim, "reflect"))])
        step = 1 + math.isqrt(again.size // PIXELS_JUDGED)
        first, second = (own[:height:step, :width:step].ravel() for own in (outputs[0], again))
        count = self.card.num_classes
        return np.array([np.bincount(first, each, count) for each in (first == second, None)])
