"""Queries for classes that are given by examples: the embeddings of the boxes around them."""

from collections.abc import Sequence

import cv2
import numpy as np

from paddlekit.data.spreading import spread_over
from paddlekit.io.imaging.images import ImageSource
from paddlekit.options.find import Marked, Wanted
from paddlekit.runtime import checks, logging
from paddlekit.structures import boxes as box_ops
from paddlekit.tasks.det.owlvit.model import OWLViT

_MOST_EXAMPLES = 32  # of one class; more would hardly move their mean
_GREY, _CROP_SHARE, _NEARLY_BEST = 128, 5 / 12, 0.8
# All embeddings share a large part, by which an example would match anything. Taking this much of
# it away, and shortening the rest, brings the scores near to those of words.
_COMMON_SHARE, _LENGTH = 0.7, 0.8


def _on_canvas(model: OWLViT, crop: ImageSource) -> Marked:
    """Give a crop the size of an ordinary object. One that fills the image is taken for a scene."""
    chain = model.pipeline().arranged(None, "test")
    pixels = chain.decode(crop, {}).image[..., ::-1].clip(0, 255).astype(np.uint8)
    assert model.fixed_input_shape
    side = model.fixed_input_shape[0]
    factor = _CROP_SHARE * side / max(pixels.shape[:2])
    height, width = (max(1, round(length * factor)) for length in pixels.shape[:2])
    left, top = (side - width) // 2, (side - height) // 2
    canvas = np.full((side, side, 3), _GREY, np.uint8)
    method = cv2.INTER_CUBIC if factor > 1 else cv2.INTER_AREA
    canvas[top : top + height, left : left + width] = cv2.resize(
        pixels, (width, height), interpolation=method
    )
    return Marked(canvas, (left, top, left + width, top + height))


def _embedding(model: OWLViT, example: ImageSource | Marked) -> np.ndarray:
    marked = example if isinstance(example, Marked) else _on_canvas(model, example)
    (encoded,) = model.encode([marked.image])
    overlaps = box_ops.iou(encoded.boxes, np.array(marked.box, np.float32))
    common = encoded.embeddings.mean(axis=0)
    if marked is example:
        return encoded.embeddings[overlaps.argmax()] - _COMMON_SHARE * common
    # The canvas's own patches draw boxes around the crop too, and those are like all the others.
    near = encoded.embeddings[overlaps >= _NEARLY_BEST * overlaps.max()]
    return near[(near @ common).argmin()] - _COMMON_SHARE * common


def queries_for(model: OWLViT, classes: Sequence[Wanted]) -> dict[str, np.ndarray]:
    """Give a query for each class that has examples, by its name."""
    used = {own.name: spread_over(own.examples, _MOST_EXAMPLES) for own in classes if own.examples}
    if not used:
        return {}
    counts = (f"{name} by {checks.counted(len(own), 'example')}" for name, own in used.items())
    logging.info(f"Looking for {checks.first_few(counts)}.")
    sums: dict[str, np.ndarray] = {}
    pairs = [(name, example) for name, examples in used.items() for example in examples]
    for name, example in logging.with_progress(pairs, "Reading the examples"):
        sums[name] = sums.get(name, 0) + _embedding(model, example)
    return {name: total * (_LENGTH / np.linalg.norm(total)) for name, total in sums.items()}
