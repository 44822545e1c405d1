"""From a segmenter's probabilities to PaddleX's results and metrics, at the source's size."""

from collections.abc import Iterator, Sequence
from typing import Any

import cv2
import numpy as np

from paddlekit.core.boxes import corners
from paddlekit.core.card import ModelCard
from paddlekit.core.images import ImageSource
from paddlekit.core.label_maps import class_pixels
from paddlekit.core.masks import on_centres
from paddlekit.core.sample import IGNORE_LABEL, Sample
from paddlekit.errors import ModelError
from paddlekit.inference.detection import score_mismatch
from paddlekit.metrics.segmentation import pixel_pairs, score_pixels
from paddlekit.transforms.geometry import to_source
from paddlekit.utils import checks, logging
from paddlekit.viz.label_maps import draw_label_map


def _restored(scores: np.ndarray, sample: Sample) -> Iterator[np.ndarray]:
    """Each class's plane on the decoded image. Blending ids instead would invent classes."""
    back, size = to_source(sample), sample.source_size
    x2, y2 = np.rint(corners(np.array([[0, 0, *size]]), sample.from_source)[0, 2]).astype(int)
    is_inside = 0 < x2 <= sample.size[0] and 0 < y2 <= sample.size[1]
    is_scaled = is_inside and np.allclose(back, np.diag(back.diagonal()))
    for plane in scores:
        if is_scaled:
            yield plane[:y2, :x2] if (x2, y2) == size else cv2.resize(plane[:y2, :x2], size)
        else:
            yield cv2.warpAffine(plane, on_centres(back), size, borderMode=cv2.BORDER_REPLICATE)


class Segmented(dict[str, np.ndarray]):
    """PaddleX's result, which also knows its classes' names, for a legend."""

    labels: Sequence[str] = ()

    @classmethod
    def blank(cls, size: tuple[int, int], labels: Sequence[str], with_scores: bool) -> "Segmented":
        result = cls(label_map=np.zeros(size[::-1], np.uint8))
        if with_scores:
            result["score_map"] = np.empty((size[1], size[0], len(labels)), np.float32)
        result.labels = labels
        return result


class Segmentation:
    output_names: Sequence[str] = ("logit",)  # PaddleX's name; they are probabilities

    def __init__(self, card: ModelCard) -> None:
        self._card = card

    def prepared(self, dataset: Any) -> Any:
        ignore_index = self._card.postprocess.get("ignore_index", IGNORE_LABEL)
        return dataset.for_model(self._card.class_names, ignore_index)

    def result(self, outputs: list[np.ndarray], sample: Sample, **options: Any) -> Any:
        """If `compact`, without the score map, and in memory for two planes."""
        scores, count, (width, height) = outputs[-1], self._card.num_classes, sample.source_size
        if scores.shape != (count, *sample.image.shape[:2]):
            raise ModelError(
                f"The network gives scores of shape {scores.shape} for {count} classes and an "
                f"image of {sample.image.shape[:2]}. Its model.yml belongs to another model."
            )
        result = Segmented.blank(
            (width, height), self._card.class_names, not options.get("compact")
        )
        best = np.full((height, width), -np.inf, np.float32)
        for number, plane in enumerate(_restored(scores, sample)):
            # Numbers only rise, so the larger is the later winner.
            wins = (plane > best).view(np.uint8) * np.uint8(number)
            np.maximum(result["label_map"], wins, out=result["label_map"])
            np.maximum(best, plane, out=best)
            if "score_map" in result:
                result["score_map"][..., number] = plane
        return result

    def listed(self, result: Any) -> list[dict[str, Any]]:
        """The classes in a result, largest first, with their shares of the image."""
        pixels, labels = class_pixels(result["label_map"]), self._card.class_names
        return [
            {
                "category_id": int(number),
                "category": labels[number],
                "pixels": int(pixels[number]),
                "share": float(pixels[number] / pixels.sum()),
            }
            for number in np.argsort(-pixels, kind="stable")[: np.count_nonzero(pixels)]
        ]

    def to_score(self, outputs: list[np.ndarray], sample: Sample) -> Any:
        found = self.result(outputs, sample, compact=True)["label_map"]
        assert sample.source_label_map is not None
        return list(pixel_pairs(sample.source_label_map, found, self._card.num_classes))

    def summarise(
        self, dataset: Any, scored: list[tuple[int, Any]], **options: Any
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        count = self._card.num_classes
        confusion = np.zeros(count * count, np.int64)
        for _, (places, pixels) in scored:
            confusion[places] += pixels
        metrics, details = score_pixels(confusion.reshape(count, count), dataset.labels)
        details["image_accuracy"] = [
            float(pixels[places % (count + 1) == 0].sum() / pixels.sum()) if len(places) else 1.0
            for _, (places, pixels) in scored
        ]
        if absent := [
            name for name, n in zip(dataset.labels, details["support"], strict=True) if not n
        ]:
            logging.warning_once(
                "These classes are in no evaluated mask, and count as 0 in miou: "
                f"{checks.first_few(absent)}."
            )
        return metrics, details

    def mismatch(self, expected: list[np.ndarray], actual: list[np.ndarray]) -> str | None:
        return score_mismatch(expected[-1], actual[-1])

    def draw(self, source: ImageSource, result: Any, thumbnail: bool = False) -> np.ndarray:
        names, side = self._card.class_names, 256 if thumbnail else None
        return draw_label_map(source, result["label_map"], names, long_side=side)
