"""Predictions as plain, small data, for the command line and the server."""

from collections.abc import Sequence
from typing import Any

from paddlekit.core.images import ImageSource
from paddlekit.inference.pipeline import Pipeline
from paddlekit.inference.segmentation import Segmentation
from paddlekit.inference.tiling import predict_tiled

_TILES_AT_ONCE, _MARGIN_SHARE = 8, 8


def predict_compact(
    pipeline: Pipeline, images: Sequence[ImageSource], topk: int, tile: int | None
) -> list[Any]:
    """With masks as RLE, and no score maps. A model that was trained on tiles predicts in them."""
    if not (side := tile or pipeline.card.recipe.get("tile")):
        return pipeline.predict(images, None, topk=topk, compact=True)
    margin = side // _MARGIN_SHARE
    tiling = side - 2 * margin, margin, _TILES_AT_ONCE
    return [predict_tiled(pipeline, image, *tiling, None, compact=True) for image in images]


def listed(pipeline: Pipeline, result: Any, least_score: float) -> list[dict[str, Any]]:
    if isinstance(task := pipeline.task, Segmentation):
        return task.listed(result)
    return [entry for entry in result if entry["score"] >= least_score]
