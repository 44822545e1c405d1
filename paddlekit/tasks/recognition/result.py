"""An image's class, or "unknown", with the stored photos that are most like it."""

from dataclasses import dataclass, replace

import numpy as np
from typing_extensions import Self, TypedDict

from paddlekit.structures.fields import Columns, Field, Fields
from paddlekit.structures.rle import Size
from paddlekit.tasks.cls.metrics import ranked_classes
from paddlekit.tasks.cls.result import ClassResult
from paddlekit.tasks.recognition.gallery import Example


class StoredPhoto(TypedDict):
    category: str
    file: str
    similarity: float


class _Nearest(Field):
    def columns(self, values: np.ndarray, size: Size) -> Columns:
        return {self.name: [own[0]["file"] if own else "" for own in values]}


NEAREST = _Nearest(
    "nearest", "The stored photos that are most like the image.", ("photos",), StoredPhoto
)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class RecognitionResult(ClassResult):
    """The first row is the verdict, and the next ones are the likeliest other classes.

    Each class's score stands alone. That of "unknown" is what the best class lacks to 1.
    """

    threshold: float
    """The score that the best class must reach."""
    nearest: list[Example]
    """Up to five stored photos, the most similar first."""

    @property
    def score(self) -> float:
        """The best class's score."""
        return float(self.all_scores[:-1].max())

    @property
    def verdict(self) -> str:
        return self.names[self.all_scores[:-1].argmax() if self.score >= self.threshold else -1]

    def judged(self, threshold: float) -> Self:
        """With every class as a row, after "unknown" if that is the verdict at this threshold."""
        ids = ranked_classes(self.all_scores[:-1])
        ids = ids if self.score >= threshold else np.append(len(ids), ids)
        return replace(self, threshold=threshold, _ids=ids)

    def _fields(self) -> Fields:
        rows = np.empty(len(self), object)
        rows.fill([StoredPhoto(category=c, file=f, similarity=s) for c, f, s in self.nearest])
        return {NEAREST: rows}
