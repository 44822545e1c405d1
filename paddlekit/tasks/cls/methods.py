"""PaddleX's methods of a classifier."""

from collections.abc import Sequence
from typing import Any

from paddlekit.core.images import ImageSource
from paddlekit.data.dataset import Dataset
from paddlekit.export.exported import ExportedModel
from paddlekit.inference.methods import Predicts, given
from paddlekit.inference.paddlex_forms import Category
from paddlekit.inference.pipeline import Query
from paddlekit.inference.postprocessor import Threshold
from paddlekit.options.kinds import Devices
from paddlekit.preprocessing.base import Chain


class Classifies(Predicts):
    def predict(
        self,
        img_file: ImageSource,
        transforms: Chain | None = None,
        topk: int = 1,
        *,
        score_threshold: Threshold = None,
    ) -> list[Category]:
        """The `topk` best classes of a path, encoded bytes or a BGR array."""
        return self.batch_predict(
            [img_file], transforms, topk, **given(score_threshold=score_threshold)
        )[0]

    def batch_predict(
        self,
        img_file_list: Sequence[ImageSource],
        transforms: Chain | None = None,
        topk: int = 1,
        *,
        score_threshold: Threshold = None,
    ) -> list[list[Category]]:
        """What `predict` gives, for each image."""
        query = Query(topk, score_threshold, tile=None)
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
        """Top-1 and top-k accuracy; with `return_details`, a pair of those and the details.

        Classes are matched to the model's by name. `devices` shares the work between processes.
        """
        metrics, details = self._evaluate(eval_dataset, batch_size, epoch_id, devices)
        return (metrics, details) if return_details else metrics


class ExportedClassifier(ExportedModel, Classifies):
    pass
