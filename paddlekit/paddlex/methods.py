"""A model's `predict`, `batch_predict`, `overlap_tile_predict` and `evaluate`, as in PaddleX 1.3.

PaddleX gives each task its own signatures, so each task has a class here, which its live and
exported models both inherit. The two base classes hold the docstrings for all of them.
"""

from collections.abc import Sequence
from typing import Any, Generic, TypeVar, get_args

import numpy as np

from paddlekit.data.loading.dataset import Dataset
from paddlekit.errors import UsageError
from paddlekit.inference.decoder import Threshold
from paddlekit.inference.evaluator import Scores
from paddlekit.inference.methods import assess
from paddlekit.inference.pipeline import Pipeline, Query, Tile
from paddlekit.io.imaging.images import ImageSource
from paddlekit.options.kinds import DetectionMetric, Devices
from paddlekit.paddlex.attributes import Attributes
from paddlekit.paddlex.dictionaries import Category, DetectedObject, PixelMaps
from paddlekit.paddlex.docstrings import documented_by
from paddlekit.preprocessing.base import Chain
from paddlekit.runtime import checks, logging
from paddlekit.structures.sample import IGNORE_LABEL

Entry = TypeVar("Entry")
Value = TypeVar("Value")


def predict_batch(
    pipeline: Pipeline, images: Sequence[ImageSource], transforms: Chain | None, query: Query
) -> list[Any]:
    """Predict each image, and translate its Result to PaddleX's dictionaries."""
    if not isinstance(images, list | tuple) and getattr(images, "ndim", 0) != 4:
        raise UsageError(f"batch_predict takes a list of images, not a {type(images).__name__}.")
    return list(map(pipeline.decoder.to_paddlex, pipeline.results(images, query, transforms)))


def given(**options: Value | None) -> dict[str, Value]:
    """Drop the options that are None, as a subclass's `batch_predict` may know only PaddleX's."""
    return {name: value for name, value in options.items() if value is not None}


class TaskMethods(Attributes):
    """The methods that every task has. A subclass adds its task's options and result types."""

    def predict(self, img_file: ImageSource, transforms: Chain | None = None) -> object:
        """Predict one image, and return PaddleX's dictionaries.

        A classifier returns a list of its best classes, each with a `category_id`, a `category` and
        a `score`. A multi-label classifier lists the classes that are present. A detector lists the
        objects, best first, and each also has a `bbox` as [x, y, width, height]. A segmenter
        returns a `label_map` and a `score_map` at the image's size. An anomaly detector lists one
        entry, with the verdict as its `category`, the `score` and the `regions`.

        Args:
            img_file: A path, encoded bytes or a BGR array.
            transforms: A `Compose` for this call, in place of the model's own.
            topk: For a classifier, how many of the best classes to return.
            score_threshold: The lowest score that is kept, or 'model' for the model's own
                thresholds. None keeps unlikely results too, as PaddleX does.
            tile: Predict in tiles of this side. 'model' uses the tiles that suit the model, if any
                do. None takes the image whole, as PaddleX does.

        Example:
            >>> len(pdx.load_model("output/best_model").predict("photo.jpg", topk=2))
            2
            >>> detector = pdx.load_model("detector/best_model")
            >>> objects = detector.predict("photo.jpg", score_threshold="model")
            >>> class_ids = pdx.load_model("segmenter/best_model").predict("photo.jpg")["label_map"]
            >>> present = pdx.load_model("tagger/best_model").predict("photo.jpg")
        """
        return self.batch_predict([img_file], transforms)[0]

    def batch_predict(
        self, img_file_list: Sequence[ImageSource], transforms: Chain | None = None
    ) -> Sequence[object]:
        """Predict several images, and return a list of what `predict` returns for each.

        Args:
            img_file_list: Paths, encoded bytes or BGR arrays.
            transforms: As in `predict`.
            topk: As in `predict`.
            score_threshold: As in `predict`.
            tile: As in `predict`.

        Example:
            >>> model = pdx.load_model("detector/best_model")
            >>> first, second = model.batch_predict(["photo.jpg", "aerial.jpg"])
        """
        return predict_batch(self.pipeline(), img_file_list, transforms, Query())

    def evaluate(
        self,
        eval_dataset: Dataset,
        batch_size: int = 1,
        epoch_id: int | None = None,
        return_details: bool = False,
        *,
        devices: Devices | None = None,
    ) -> Any:
        """Score the model on a dataset, and return PaddleX's metrics.

        A classifier returns its top-1 and top-k accuracy, and a multi-label classifier `map` and
        `f1`. A detector returns its mAP, by the `metric` 'VOC' or 'COCO'. An anomaly detector
        returns the metrics that the images allow.

        A segmenter returns `miou`, `category_iou`, `oacc`, `category_acc`, `kappa` and
        `category_F1-score`, at the images' own size. As in PaddleX, a class that is in neither the
        truth nor the result counts as 0 in `miou`. `paddlekit.evaluate`, training and the details'
        `summary` leave such a class out.

        Args:
            eval_dataset: Its classes are matched to the model's by name.
            batch_size: The number of images in a batch. It does not change the scores.
            epoch_id: It appears only in the log.
            return_details: Return a pair of the metrics and the details.
            devices: The processes or GPUs that share the work. By default the model stays where it
                is.

        Example:
            >>> model = pdx.load_model("output/best_model")
            >>> accuracy = model.evaluate(pdx.datasets.load("my_photos", "val"))["acc1"]
            >>> segmenter = pdx.load_model("segmenter/best_model")
            >>> miou = segmenter.evaluate(pdx.datasets.load("my_masks", "val"))["miou"]
            >>> tagger = pdx.load_model("tagger/best_model")
            >>> scores = tagger.evaluate(pdx.datasets.load("my_boxes", "val", task="multilabel"))
        """
        scores = self._evaluate(eval_dataset, batch_size, epoch_id, devices)
        return scores if return_details else scores[0]

    def _evaluate(
        self,
        dataset: Dataset,
        batch_size: int,
        epoch: int | None,
        devices: Devices | None,
        metric: str | None = None,
    ) -> Scores:
        logging.debug(f"Evaluating {self.card.model}{f' after epoch {epoch}' if epoch else ''}.")
        return assess(self, dataset, batch_size, devices, metric, tile=None)[1]


class TilingMethods(TaskMethods):
    """Detectors and segmenters can also predict a large image in tiles."""

    def overlap_tile_predict(
        self,
        img_file: ImageSource,
        tile_size: int | Sequence[int],
        pad_size: int | Sequence[int],
        batch_size: int,
        transforms: Chain | None,
    ) -> object:
        """Predict a large image in overlapping tiles, and return what `predict` returns.

        Only detectors and segmenters have this method. A detector also predicts the whole image.

        Args:
            img_file: A path, encoded bytes or a BGR array.
            tile_size: Each tile's [width, height].
            pad_size: The margin that is added around each tile, across and down.
            batch_size: The number of tiles in a batch.
            transforms: As in `predict`.
            score_threshold: For a detector, as in `predict`.
            score_map: For a segmenter. False leaves out the scores, so that memory holds only the
                image and its labels.

        Example:
            >>> detector = pdx.load_model("detector/best_model")
            >>> objects = detector.overlap_tile_predict("aerial.jpg", [256, 256], [32, 32])
            >>> segmenter = pdx.load_model("segmenter/best_model")
            >>> maps = segmenter.overlap_tile_predict("aerial.jpg", [256, 256], score_map=False)
        """
        raise NotImplementedError


@documented_by(TaskMethods)
class ClassifierMethods(TaskMethods):
    def predict(
        self,
        img_file: ImageSource,
        transforms: Chain | None = None,
        topk: int = 1,
        *,
        score_threshold: Threshold = None,
    ) -> list[Category]:
        options = given(score_threshold=score_threshold)
        return self.batch_predict([img_file], transforms, topk, **options)[0]

    def batch_predict(
        self,
        img_file_list: Sequence[ImageSource],
        transforms: Chain | None = None,
        topk: int = 1,
        *,
        score_threshold: Threshold = None,
    ) -> list[list[Category]]:
        query = Query(topk, score_threshold, tile=None)
        return predict_batch(self.pipeline(), img_file_list, transforms, query)


@documented_by(TaskMethods)
class ThresholdMethods(TaskMethods, Generic[Entry]):
    """For tasks that PaddleX lacks, whose answer is whatever passes the model's own thresholds."""

    def predict(
        self,
        img_file: ImageSource,
        transforms: Chain | None = None,
        *,
        score_threshold: Threshold = "model",
    ) -> list[Entry]:
        return self.batch_predict([img_file], transforms, score_threshold=score_threshold)[0]

    def batch_predict(
        self,
        img_file_list: Sequence[ImageSource],
        transforms: Chain | None = None,
        *,
        score_threshold: Threshold = "model",
    ) -> list[list[Entry]]:
        query = Query(score_threshold=score_threshold)
        return predict_batch(self.pipeline(), img_file_list, transforms, query)


@documented_by(TilingMethods)
class DetectorMethods(TilingMethods):
    def predict(
        self,
        img_file: ImageSource,
        transforms: Chain | None = None,
        *,
        score_threshold: Threshold = None,
    ) -> list[DetectedObject]:
        options = given(score_threshold=score_threshold)
        return self.batch_predict([img_file], transforms, **options)[0]

    def batch_predict(
        self,
        img_file_list: Sequence[ImageSource],
        transforms: Chain | None = None,
        *,
        score_threshold: Threshold = None,
    ) -> list[list[DetectedObject]]:
        query = Query(score_threshold=score_threshold, tile=None)
        return predict_batch(self.pipeline(), img_file_list, transforms, query)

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
        pipeline, query = self.pipeline(), Query(score_threshold=score_threshold)
        result = pipeline.tiled(img_file, tile_size, pad_size, batch_size, query, transforms)
        return pipeline.decoder.to_paddlex(result)

    def evaluate(  # type: ignore[override]  # PaddleX puts `metric` before `return_details`
        self,
        eval_dataset: Dataset,
        batch_size: int = 1,
        epoch_id: int | None = None,
        metric: DetectionMetric | None = None,
        return_details: bool = False,
        *,
        devices: Devices | None = None,
    ) -> Any:
        """Score the detector: `bbox_map` (0 to 100) for 'VOC', or `bbox_mmap` (0 to 1) for 'COCO'.

        Args:
            metric: The default is the metric of training, or else that of the dataset's format.

        Example:
            >>> detector = pdx.load_model("detector/best_model")
            >>> scores = detector.evaluate(pdx.datasets.load("my_boxes", "val"), metric="COCO")
        """
        name = metric and checks.one_of("metric", metric, get_args(DetectionMetric))
        scores = self._evaluate(eval_dataset, batch_size, epoch_id, devices, name)
        return scores if return_details else scores[0]


@documented_by(TilingMethods)
class SegmenterMethods(TilingMethods):
    @property
    def ignore_index(self) -> int:
        """The label that is neither learned nor scored."""
        return self.card.postprocess.get("ignore_index", IGNORE_LABEL)

    @ignore_index.setter
    def ignore_index(self, label: int) -> None:
        label = checks.whole_number("ignore_index", label, -(2**31))
        self.card.postprocess["ignore_index"] = label
        self._replace_argument("ignore_index", label)

    def predict(
        self, img_file: ImageSource, transforms: Chain | None = None, *, tile: Tile = None
    ) -> PixelMaps:
        return self.batch_predict([img_file], transforms, **given(tile=tile))[0]

    def batch_predict(
        self,
        img_file_list: Sequence[ImageSource],
        transforms: Chain | None = None,
        *,
        tile: Tile = None,
    ) -> list[PixelMaps]:
        query = Query(tile=tile, score_map=True)
        return predict_batch(self.pipeline(), img_file_list, transforms, query)

    def overlap_tile_predict(
        self,
        img_file: ImageSource,
        tile_size: int | Sequence[int] = [512, 512],
        pad_size: int | Sequence[int] = [64, 64],
        batch_size: int = 32,
        transforms: Chain | None = None,
        *,
        score_map: bool = True,
    ) -> PixelMaps:
        pipeline, query = self.pipeline(), Query(score_map=score_map)
        result = pipeline.tiled(img_file, tile_size, pad_size, batch_size, query, transforms)
        return pipeline.decoder.to_paddlex(result)

    def evaluate(
        self,
        eval_dataset: Dataset,
        batch_size: int = 1,
        epoch_id: int | None = None,
        return_details: bool = False,
        *,
        devices: Devices | None = None,
    ) -> Any:
        metrics, details = self._evaluate(eval_dataset, batch_size, epoch_id, devices)
        # PaddleX's mean counts a class that is in neither the truth nor the result, as 0.
        unscored, pairs = (
            details.get("only_in_model", ()),
            zip(details["iou"], details["labels"], strict=True),
        )
        metrics["miou"] = float(np.mean([iou for iou, name in pairs if name not in unscored]))
        return (metrics, details) if return_details else metrics
