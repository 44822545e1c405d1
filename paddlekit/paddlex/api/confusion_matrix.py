"""PaddleX's confusion matrix, with which scripts score label maps that they predicted."""

import numpy as np
from numpy.typing import ArrayLike

from paddlekit.errors import UsageError
from paddlekit.runtime import checks
from paddlekit.tasks.seg.metrics import score_pixels


class ConfusionMatrix:
    """Counts pixels, with the truth in rows. Its scores are those of a segmenter's `evaluate`.

    With `streaming`, each `calculate` adds to the counts. Without, it replaces them.
    """

    def __init__(self, num_classes: int = 2, streaming: bool = False) -> None:
        self.num_classes = checks.whole_number("num_classes", num_classes)
        self.streaming = streaming
        self.zero_matrix()

    def zero_matrix(self) -> None:
        self.confusion_matrix = np.zeros((self.num_classes, self.num_classes), np.int64)

    def calculate(self, pred: ArrayLike, label: ArrayLike, ignore: ArrayLike | None = None) -> None:
        """Count `pred`, of shape [N, H, W, 1], against `label`, of shape [N, 1, H, W].

        Despite its name, `ignore` is true for the pixels that count, as `label != 255` is. It has
        the shape of `label`.
        """
        found, truth = np.asarray(pred), np.asarray(label)
        counted = np.ones(truth.shape, bool) if ignore is None else np.asarray(ignore) == 1
        is_laid_out = truth.ndim == 4 and truth.shape[1] == 1 and counted.shape == truth.shape
        if not is_laid_out or found.shape != (len(truth), *truth.shape[2:], 1):
            raise UsageError(
                "pred must have the shape [N, H, W, 1], and label and ignore [N, 1, H, W], not "
                f"{found.shape}, {truth.shape} and {counted.shape}."
            )
        rows = self._class_ids("label", truth[counted])
        columns = self._class_ids("pred", found[counted.reshape(found.shape)])
        counts = np.bincount(rows * self.num_classes + columns, minlength=self.num_classes**2)
        if not self.streaming:
            self.zero_matrix()
        self.confusion_matrix += counts.reshape(self.confusion_matrix.shape)

    def _class_ids(self, name: str, values: np.ndarray) -> np.ndarray:
        is_id = (values >= 0) & (values < self.num_classes) & (values % 1 == 0)
        if not is_id.all():
            raise UsageError(
                f"{name} holds {checks.first_few(np.unique(values[~is_id]))}, but class ids go "
                f"from 0 to {self.num_classes - 1}. Leave such pixels out by making `ignore` false "
                "there, as `ignore=label != 255` does."
            )
        return values.astype(np.int64)

    def mean_iou(self) -> tuple[np.ndarray, float]:
        """Return each class's IoU, and their mean. An absent class scores 0."""
        iou = self._score("category_iou")
        return iou, float(iou.mean())

    def accuracy(self) -> tuple[np.ndarray, float]:
        """Return each class's precision, and the share of all pixels that are right."""
        return self._score("category_acc"), float(self._score("oacc"))

    def kappa(self) -> float:
        return float(self._score("kappa"))

    def f1_score(self) -> np.ndarray:
        return self._score("category_F1-score")

    def _score(self, name: str) -> np.ndarray:
        labels = list(map(str, range(self.num_classes)))
        return np.asarray(score_pixels(self.confusion_matrix, labels)[0][name])
