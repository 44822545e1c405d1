"""PaddleX's methods of a detector."""

from collections.abc import Sequence
from typing import Any

from paddlekit.data.loading.dataset import Dataset
from paddlekit.export.exported import ExportedModel
from paddlekit.inference.decoder import Threshold
from paddlekit.inference.methods import Predicts, given
from paddlekit.inference.paddlex_forms import DetectedObject
from paddlekit.inference.pipeline import Query
from paddlekit.io.imaging.images import ImageSource
from paddlekit.options.kinds import DetectionMetric, Devices
from paddlekit.preprocessing.base import Chain
from paddlekit.runtime import checks
from paddlekit.tasks.det.metrics import METRIC_KEYS


class Detects(Predicts):
    def predict(
        self,
        img_file: ImageSource,
        transforms: Chain | None = None,
        *,
        score_threshold: Threshold = None,
    ) -> list[DetectedObject]:
        """The objects in an image, best first, each with its `bbox` as [x, y, width, height].

        Args:
            img_file: A path, encoded bytes or a BGR array.
            transforms: A `Compose` for this call, in place of the model's own.
            score_threshold: The lowest score that is kept, or 'model' for the model's own
                thresholds. None keeps unlikely ones too, as PaddleX does.

        Example:
            >>> model = pdx.load_model("detector/best_model")
            >>> objects = model.predict("photo.jpg", score_threshold="model")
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
        """What `predict` gives, for each image.

        Args:
            img_file_list: Paths, encoded bytes or BGR arrays.
            transforms: A `Compose` for this call, in place of the model's own.
            score_threshold: The lowest score that is kept, or 'model' for the model's own
                thresholds. None keeps all.

        Example:
            >>> model = pdx.load_model("detector/best_model")
            >>> first, second = model.batch_predict(["photo.jpg", "aerial.jpg"])
        """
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
        """As `predict`, from each tile with its margin, and from the whole image.

        Args:
            img_file: A path, encoded bytes or a BGR array.
            tile_size: Each tile's [width, height].
            pad_size: The margin that it is predicted with, across and down.
            batch_size: Tiles in a batch.
            transforms: A `Compose` for this call, in place of the model's own.
            score_threshold: The lowest score that is kept, or 'model' for the model's own
                thresholds. None keeps all.

        Example:
            >>> model = pdx.load_model("detector/best_model")
            >>> objects = model.overlap_tile_predict("aerial.jpg", [256, 256], [32, 32])
        """
        pipeline, query = self.pipeline(), Query(score_threshold=score_threshold)
        result = pipeline.tiled(img_file, tile_size, pad_size, batch_size, query, transforms)
        return pipeline.decoder.to_paddlex(result)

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
        """`bbox_map` (0 to 100) for the metric 'VOC', or `bbox_mmap` (0 to 1) for 'COCO'.

        Args:
            eval_dataset: Its classes are matched to the model's by name.
            batch_size: Images in a batch. It does not change the scores.
            epoch_id: Only for the log.
            metric: By default that of training, or else of the dataset's format.
            return_details: Give a pair of the metrics and the details.
            devices: Processes or GPUs that share the work. By default, where the model is.

        Example:
            >>> model = pdx.load_model("detector/best_model")
            >>> scores = model.evaluate(pdx.datasets.load("my_boxes", "val"), metric="COCO")
        """
        name = metric and checks.one_of("metric", metric, METRIC_KEYS)
        metrics, details = self._evaluate(eval_dataset, batch_size, epoch_id, devices, name)
        return (metrics, details) if return_details else metrics


class ExportedDetector(ExportedModel, Detects):
    pass
