"""What OWL-ViT makes of an image before it is asked for anything."""

import io
from pathlib import Path
from typing import NamedTuple

import numpy as np

from paddlekit.io import atomic

RIVALRY = 0.5
"""A class loses this share of its gap to the box's best logit, as an orange is no apple too."""


class Encoded(NamedTuple):
    """One box for each patch of the image, with all that is needed to score it for any query."""

    boxes: np.ndarray
    """Corners, in the pixels of the decoded image."""
    embeddings: np.ndarray
    """A unit vector for each box."""
    shift: np.ndarray
    scale: np.ndarray
    size: tuple[int, int]

    def logits(self, queries: np.ndarray) -> np.ndarray:
        """Gives [boxes, classes] for [classes, width] queries."""
        return (self.embeddings @ queries.T + self.shift[:, None]) * self.scale[:, None]

    def scores(self, queries: np.ndarray) -> np.ndarray:
        """A box's best class gets the published score, and the others less than theirs."""
        logits = self.logits(queries)
        logits -= RIVALRY * (logits.max(axis=1, keepdims=True) - logits)
        return np.exp(-np.logaddexp(0, -logits))

    def save(self, path: Path) -> None:
        arrays = self._replace(embeddings=self.embeddings.astype(np.float16))
        np.savez(file := io.BytesIO(), **arrays._asdict())
        atomic.write_file(path, file.getvalue())

    @classmethod
    def load(cls, path: Path) -> "Encoded":
        with np.load(path) as file:
            boxes, embeddings, shift, scale, size = (file[name] for name in cls._fields)
        return cls(boxes, embeddings.astype(np.float32), shift, scale, (int(size[0]), int(size[1])))
