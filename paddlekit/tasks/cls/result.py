"""The classes that a model gives a whole image."""

from dataclasses import dataclass, field, replace

import numpy as np
from typing_extensions import Self

from paddlekit.errors import ModelError
from paddlekit.inference.result import Result
from paddlekit.structures.fields import Fields
from paddlekit.tasks.cls.metrics import ranked_classes
from paddlekit.viz.legends import Plot
from paddlekit.viz.predictions import draw_classes


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ClassResult(Result):
    all_scores: np.ndarray
    """The score of every class, by id, whichever rows are kept."""
    _ids: np.ndarray
    _by_class: Fields = field(default_factory=dict)  # with a row for every class, like `all_scores`

    @classmethod
    def ranked(
        cls,
        scores: np.ndarray,
        names: np.ndarray,
        size: tuple[int, int],
        fields: Fields | None = None,
    ) -> Self:
        """Every class, the best first. `scores` and any `fields` have a row for each class id."""
        if scores.shape != names.shape:
            raise ModelError(
                f"The network gives scores of shape {scores.shape} for {len(names)} labels. "
                "Its model.yml belongs to another model."
            )
        ids = ranked_classes(scores)
        return cls(names=names, size=size, all_scores=scores, _ids=ids, _by_class=fields or {})

    @property
    def class_ids(self) -> np.ndarray:
        return self._ids

    @property
    def scores(self) -> np.ndarray:
        return self.all_scores[self._ids]

    def _take(self, rows: np.ndarray) -> Self:
        return replace(self, _ids=self._ids[rows])

    def _fields(self) -> Fields:
        return {own: values[self._ids] for own, values in self._by_class.items()}

    def _findings(self) -> list[str]:
        return [f"{n} {s:.2f}" for n, s in zip(self.class_names, self.scores, strict=True)]

    def _legible_side(self) -> None:
        """A thumbnail has its own size, whatever the image's is."""

    def _drawing(self, long_side: int | None, has_legend: bool) -> Plot:
        scores = dict(zip(self._ids.tolist(), self.scores.tolist(), strict=True))
        image = self._backdrop(long_side)
        return Plot(draw_classes(image, scores, self.names.tolist(), long_side))
