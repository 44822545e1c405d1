"""From an image's embedding to its verdict, by the gallery that the card holds."""

from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar

import numpy as np

from paddlekit.data.loading.dataset import Dataset
from paddlekit.inference.decoder import Decoder, Outputs, Threshold, doubt_about
from paddlekit.inference.end_to_end import EndToEnd
from paddlekit.inference.result import Result
from paddlekit.runtime import checks
from paddlekit.structures.sample import Sample
from paddlekit.tasks.cls.transforms import TRANSFORMS
from paddlekit.tasks.recognition.datasets import RecognitionDataset
from paddlekit.tasks.recognition.gallery import Gallery
from paddlekit.tasks.recognition.result import NEAREST, RecognitionResult

IS_EDITED = "is_edited"
"""A key of the card's `export`, for as long as an end-to-end graph has an earlier gallery."""


class Recognition(Decoder):
    """The network knows no class, so that classes can come and go without touching it."""

    model_type, task_name = RecognitionDataset.model_type, "recognition"
    transforms = TRANSFORMS
    output_names: ClassVar[Sequence[str]] = ("embedding",)
    fields = (NEAREST,)
    labels_whole_images = True

    @property
    def names(self) -> np.ndarray:  # They change with the gallery.
        return np.array(self.card.class_names, dtype=object)

    @property
    def threshold(self) -> float:
        return float(self.own_thresholds()[0])

    def class_scores(self, outputs: Outputs) -> np.ndarray:
        """The score of each class but "unknown"."""
        gallery = Gallery.of(self.card)
        return gallery.scores(gallery.compared(outputs[-1])[1], self.card.num_classes - 1)

    def result(self, outputs: Outputs, sample: Sample, score_map: bool = False) -> Result:
        gallery = Gallery.of(self.card)
        query, alike = gallery.compared(outputs[-1])
        return self._result(gallery, query, alike, sample)

    def _result(
        self, gallery: Gallery, query: np.ndarray, alike: np.ndarray, sample: Sample
    ) -> RecognitionResult:
        names = self.names
        scores = gallery.scores(alike, len(names) - 1)
        unranked = RecognitionResult(
            names=names,
            size=sample.source_size,
            all_scores=np.append(scores, 1 - scores.max()),
            threshold=0.0,
            nearest=gallery.nearest(query, alike, names),
            _ids=np.zeros(0, np.int64),
        )
        return unranked.judged(self.threshold)

    def select(self, result: Result, topk: int, score_threshold: Threshold) -> Result:
        """A threshold changes the verdict, so every image has a row."""
        assert isinstance(result, RecognitionResult)
        is_own = score_threshold is None or isinstance(score_threshold, str)
        threshold = self.threshold if is_own else float(score_threshold)  # type: ignore[arg-type]
        judged = result if threshold == result.threshold else result.judged(threshold)
        return judged[: checks.whole_number("topk", topk)]

    def doubt(self, result: Result) -> float:
        """It is 1 if the best class lies on the threshold, or passes it and ties with the next."""
        assert isinstance(result, RecognitionResult)
        second, best = np.sort(np.append(result.all_scores[:-1], 0))[-2:]
        tie = (1 - best + 1e-6) / (1 - second + 1e-6) if best >= self.threshold else 0
        return max(float(tie), doubt_about(np.array([best]), np.array([self.threshold])))

    def prepared(self, dataset: Dataset) -> Dataset:
        assert isinstance(dataset, RecognitionDataset)
        return dataset.with_unknown()


class EndToEndRecognition(EndToEnd, Recognition):
    decoding: ClassVar[str | None] = "final_recognition"
    output_names: ClassVar[Sequence[str]] = ("scores", "class_ids", "similarities", "embedding")

    def result(self, outputs: Outputs, sample: Sample, score_map: bool = False) -> Result:
        if self.card.export.get(IS_EDITED):
            return super().result(outputs, sample)
        gallery, (scores, ids, alike, embedding) = Gallery.of(self.card), outputs
        result = self._result(gallery, gallery.whitening.queries(embedding[None]), alike, sample)
        # The graph's own answer counts, since that is what other programs get.
        result.all_scores[ids] = scores
        return replace(result, _ids=ids)
