"""PaddleX's methods of a classifier."""

from collections.abc import Sequence
from typing import Any

from paddlekit.data.loading.dataset import Dataset
from paddlekit.export.exported import ExportedModel
from paddlekit.inference.decoder import Threshold
from paddlekit.inference.methods import Predicts, given
from paddlekit.inference.paddlex_forms import Category
from paddlekit.inference.pipeline import Query
from paddlekit.io.imaging.images import ImageSource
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
        """The best classes of an image, each with its `category_id`, `category` and `score`.

        Args:
            img_file: A path, encoded bytes or a BGR array.
            transforms: A `Compose` for this call, in place of the model's own.
            topk: How many.
            score_threshold: The lowest score that is kept, or 'model' for the model's own
                thresholds. None keeps all.

        Example:
            >>> model = pdx.load_model("output/best_model")
            >>> len(model.predict("photo.jpg", topk=2))
            2
        """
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
        """What `predict` gives, for each image.

        Args:
            img_file_list: Paths, encoded bytes or BGR arrays.
            transforms: A `Compose` for this call, in place of the model's own.
            topk: How many classes for each.
            score_threshold: The lowest score that is kept, or 'model' for the model's own
                thresholds. None keeps all.

        Example:
            >>> model = pdx.load_model("output/best_model")
            >>> first, second = model.batch_predict(["photo.jpg", "aerial.jpg"])
        """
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
        """Top-1 and top-k accuracy.

        Args:
            eval_dataset: Its classes are matched to the model's by name.
            batch_size: Images in a batch. It does not change the scores.
            epoch_id: Only for the log.
            return_details: Give a pair of the metrics and the details.
            devices: Processes or GPUs that share the work. By default, where the model is.

        Example:
            >>> model = pdx.load_model("output/best_model")
            >>> accuracy = model.evaluate(pdx.datasets.load("my_photos", "val"))["acc1"]
        """
        metrics, details = self._evaluate(eval_dataset, batch_size, epoch_id, devices)
        return (metrics, details) if return_details else metrics


class ExportedClassifier(ExportedModel, Classifies):
    pass
