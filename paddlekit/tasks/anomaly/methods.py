"""`predict` and `evaluate` of an anomaly detector, in the form of PaddleX's classifiers."""

from collections.abc import Sequence
from typing import Any

from paddlekit.core.images import ImageSource
from paddlekit.data.dataset import Dataset
from paddlekit.export.exported import ExportedModel
from paddlekit.inference.methods import Predicts
from paddlekit.inference.pipeline import Query
from paddlekit.inference.postprocessor import Threshold
from paddlekit.options.kinds import Devices
from paddlekit.preprocessing.base import Chain


class GivesVerdicts(Predicts):
    def predict(
        self,
        img_file: ImageSource,
        transforms: Chain | None = None,
        *,
        score_threshold: Threshold = "model",
    ) -> list[dict[str, Any]]:
        """One entry, with the verdict as its `category`, the anomaly `score` and the `regions`."""
        return self.batch_predict([img_file], transforms, score_threshold=score_threshold)[0]

    def batch_predict(
        self,
        img_file_list: Sequence[ImageSource],
        transforms: Chain | None = None,
        *,
        score_threshold: Threshold = "model",
    ) -> list[list[dict[str, Any]]]:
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
        """The metrics that these images allow; with `return_details`, those and the details."""
        metrics, details = self._evaluate(eval_dataset, batch_size, epoch_id, devices)
        return (metrics, details) if return_details else metrics


class ExportedAnomalyDetector(ExportedModel, GivesVerdicts):
    pass
