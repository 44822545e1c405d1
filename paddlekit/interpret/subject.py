"""An image as a classifier sees it, and the picture of its explanation."""

import os
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from paddlekit.errors import UsageError
from paddlekit.inference.protocols import HasPipeline
from paddlekit.io.atomic import PathLike
from paddlekit.io.imaging.images import ImageSource, write_picture
from paddlekit.runtime import checks, logging
from paddlekit.tasks.cls.decoder import Classification
from paddlekit.viz.predictions import displayable

_SHOWN_SIDE = 320


class Explanation(NamedTuple):
    """The evidence for a class. `heat` is (H, W) on the network's input, positive in favour."""

    category_id: int
    category: str
    heat: np.ndarray
    picture: Path


class Subject:
    def __init__(
        self, source: ImageSource, model: HasPipeline, category_id: int | None = None
    ) -> None:
        if not hasattr(model, "pipeline") or not isinstance(
            model.pipeline().decoder, Classification
        ):
            raise UsageError("Only classifiers are explained. Pass one from load_model().")
        self.source, self.pipeline = source, model.pipeline()
        self._chain = self.pipeline.arranged(None, "test")
        self._sample = self._chain.load(source, np.random.default_rng(0))
        self.image = np.asarray(self._sample.image, np.float32)
        scores = self.scores(self.image[None])[0]
        if category_id is None:
            category_id = int(scores.argmax())
        self.category_id = checks.whole_number("category_id", category_id, 0)
        if self.category_id >= len(scores):
            raise UsageError(f"category_id must be below {len(scores)}, not {category_id}.")

    def scores(self, images: np.ndarray) -> np.ndarray:
        return self.pipeline.runner(np.ascontiguousarray(images.transpose(0, 3, 1, 2)))[0]

    def explained(self, heat: np.ndarray, save_dir: PathLike, ending: str) -> Explanation:
        """Write a picture of the input beside its heat map, and return the Explanation."""
        scale = _SHOWN_SIDE / max(heat.shape)
        size = [max(1, round(side * scale)) for side in heat.shape[::-1]]
        photo = displayable(self.source, self._sample.source_size[::-1])
        matrix = self._sample.from_source[:2] * scale
        if (shrink := np.abs(matrix[:, :2]).max()) < 1:  # warping alone would alias
            photo = cv2.resize(photo, None, fx=shrink, fy=shrink, interpolation=cv2.INTER_AREA)
            matrix = matrix / [shrink, shrink, 1]
        photo = cv2.warpAffine(photo, matrix, size)
        lit = cv2.resize((heat.clip(0) / max(heat.max(), 1e-12)).astype(np.float32), size)
        colours = cv2.applyColorMap((lit * 255).astype(np.uint8), cv2.COLORMAP_INFERNO)
        stem = Path(self.source).stem if isinstance(self.source, str | os.PathLike) else "image"
        path = Path(save_dir, f"{stem}_{ending}.png")
        write_picture(path, np.hstack([photo, cv2.addWeighted(photo, 0.4, colours, 0.6, 0)]))
        name = self.pipeline.card.class_names[self.category_id]
        logging.info(f"{path} shows the evidence for {name!r}.")
        return Explanation(self.category_id, name, heat, path)
