"""`predict` and `evaluate` of a multi-label classifier, in the form of PaddleX's classifiers."""

from collections.abc import Sequence
from typing import Any

from paddlekit.core.images import ImageSource
from paddlekit.data.dataset import Dataset
from paddlekit.export.exported import ExportedModel
from paddlekit.inference.methods import Predicts
from paddlekit.inference.paddlex_forms import Category
from paddlekit.inference.pipeline import Query
from paddlekit.inference.postprocessor import Threshold
from paddlekit.options.kinds import Devices
from paddlekit.preprocessing.base import Chain


class GivesTags(Predicts):
    def predict(
        self,
        img_file: ImageSource,
        transforms: Chain | None = None,
        *,
        score_threshold: Threshold = "model",
    ) -> list[Category]:
        """The classes that are present, best first. A `score_threshold` of 0 gives them all."""
        return self.batch_predict([img_file], transforms, score_threshold=score_threshold)[0]

    def batch_predict(
        self,
        img_file_list: Sequence[ImageSource],
        transforms: Chain | None = None,
        *,
        score_threshold: Threshold = "model",
    ) -> list[list[Category]]:
        """What `predict` gives, for each image."""
        query = Query(score_threshold=score_threshold)
        return self.pipeline().predict(img_file_list, transforms, query)

    def evaluate(
        self,
        eval_dataset: Dataset,
        batch_size: int = 1,
        epoch_id: int | None = None,
        return_details: bool = False,
        *,
        devices: Devices | None = None,
    ) -> Any:
        """`map` and `f1`; with `return_details`, a pair of those and the details."""
        metrics, details = self._evaluate(eval_dataset, batch_size, epoch_id, devices)
        return (metrics, details) if return_details else metrics


class ExportedMultiLabelClassifier(ExportedModel, GivesTags):
    pass
