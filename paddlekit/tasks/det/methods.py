"""PaddleX's methods of a detector."""

from collections.abc import Sequence
from typing import Any

from paddlekit.core.images import ImageSource
from paddlekit.data.dataset import Dataset
from paddlekit.export.exported import ExportedModel
from paddlekit.inference.methods import Predicts, given
from paddlekit.inference.paddlex_forms import DetectedObject
from paddlekit.inference.pipeline import Query
from paddlekit.inference.postprocessor import Threshold
from paddlekit.options.kinds import DetectionMetric, Devices
from paddlekit.preprocessing.base import Chain
from paddlekit.tasks.det.metrics import METRIC_KEYS
from paddlekit.utils import checks


class Detects(Predicts):
    def predict(
        self,
        img_file: ImageSource,
        transforms: Chain | None = None,
        *,
        score_threshold: Threshold = None,
    ) -> list[DetectedObject]:
        """The objects in a path, encoded bytes or a BGR array, best first.

        As in PaddleX, they include unlikely ones. `score_threshold="model"` keeps those that the
        model's own thresholds pass.
        """
        return self.batch_predict([img_file], transforms, **given(score_threshold=score_threshold))[
            0
        ]

    def batch_predict(
        self,
        img_file_list: Sequence[ImageSource],
        transforms: Chain | None = None,
        *,
        score_threshold: Threshold = None,
    ) -> list[list[DetectedObject]]:
        """What `predict` gives, for each image."""
        query = Query(score_threshold=score_threshold, tile=None)
        return self.pipeline().predict(img_file_list, transforms, query)

    def overlap_tile_predict(
        self,
        img_file: ImageSource,
        tile_size: int | Sequence[int] = [512, 512],
        pad_size: int | Sequence[int] = [64, 64],
        batch_size: int = 8,
        transforms: Chain | None = None,
        *,
        score_threshold: Threshold = None,
    ) -> list[DetectedObject]:
        """As `predict`, from each tile with its margin, and from the whole image."""
        pipeline, query = self.pipeline(), Query(score_threshold=score_threshold)
        result = pipeline.tiled(img_file, tile_size, pad_size, batch_size, query, transforms)
        return pipeline.postprocessor.to_paddlex(result)

    def evaluate(
        self,
        eval_dataset: Dataset,
        batch_size: int = 1,
        epoch_id: int | None = None,
        metric: DetectionMetric | None = None,
        return_details: bool = False,
        *,
        devices: Devices | None = None,
    ) -> Any:
        """`bbox_map` (0 to 100) for metric 'VOC', or `bbox_mmap` (0 to 1) for 'COCO'.

        By default the metric is that of training, or else of the dataset's format. With
        `return_details`, gives a pair of that and the details.
        """
        name = metric and checks.one_of("metric", metric, METRIC_KEYS)
        metrics, details = self._evaluate(eval_dataset, batch_size, epoch_id, devices, name)
        return (metrics, details) if return_details else metrics


class ExportedDetector(ExportedModel, Detects):
    pass
