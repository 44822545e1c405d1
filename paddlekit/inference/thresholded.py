"""`predict` and `evaluate` for tasks whose answer is whatever passes the model's own thresholds."""

from collections.abc import Sequence
from typing import Any, Generic, TypeVar

from paddlekit.data.loading.dataset import Dataset
from paddlekit.inference.decoder import Threshold
from paddlekit.inference.methods import Predicts
from paddlekit.inference.pipeline import Query
from paddlekit.io.imaging.images import ImageSource
from paddlekit.options.kinds import Devices
from paddlekit.preprocessing.base import Chain

Entry = TypeVar("Entry")


class PredictsByThreshold(Predicts, Generic[Entry]):
    """In the form of PaddleX's classifiers, which give a list of dictionaries for an image."""

    def predict(
        self,
        img_file: ImageSource,
        transforms: Chain | None = None,
        *,
        score_threshold: Threshold = "model",
    ) -> list[Entry]:
        """What passes the thresholds in one image.

        A multi-label classifier gives the classes that are present, best first. An anomaly detector
        gives one entry, with the verdict as its `category`, the `score` and the `regions`.

        Args:
            img_file: A path, encoded bytes or a BGR array.
            transforms: A `Compose` for this call, in place of the model's own.
            score_threshold: A number in place of the model's own. With 0, every class is present.

        Example:
            >>> model = pdx.load_model("tagger/best_model")
            >>> present = [entry["category"] for entry in model.predict("photo.jpg")]
        """
        return self.batch_predict([img_file], transforms, score_threshold=score_threshold)[0]

    def batch_predict(
        self,
        img_file_list: Sequence[ImageSource],
        transforms: Chain | None = None,
        *,
        score_threshold: Threshold = "model",
    ) -> list[list[Entry]]:
        """What `predict` gives, for each image.

        Args:
            img_file_list: Paths, encoded bytes or BGR arrays.
            transforms: A `Compose` for this call, in place of the model's own.
            score_threshold: A number in place of the model's own.

        Example:
            >>> model = pdx.load_model("tagger/best_model")
            >>> first, second = model.batch_predict(["photo.jpg", "aerial.jpg"])
        """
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
        """`map` and `f1` for several classes. For anomalies, the metrics that these images allow.

        Args:
            eval_dataset: Its classes are matched to the model's by name.
            batch_size: Images in a batch. It does not change the scores.
            epoch_id: Only for the log.
            return_details: Give a pair of the metrics and the details.
            devices: Processes or GPUs that share the work. By default, where the model is.

        Example:
            >>> model = pdx.load_model("tagger/best_model")
            >>> scores = model.evaluate(pdx.datasets.load("my_boxes", "val", task="multilabel"))
        """
        metrics, details = self._evaluate(eval_dataset, batch_size, epoch_id, devices)
        return (metrics, details) if return_details else metrics
