"""Queries for classes that are given by example crops."""

from collections.abc import Sequence

import numpy as np

from paddlekit.options.find import Wanted
from paddlekit.structures import boxes as box_ops
from paddlekit.tasks.det.owlvit.model import OWLViT


def queries_for(model: OWLViT, classes: Sequence[Wanted]) -> dict[str, np.ndarray]:
    queries = {}
    for own in (own for own in classes if own.examples):
        vectors = []
        for encoded in model.encode(own.examples):
            overlaps = box_ops.iou(encoded.boxes, np.array([0, 0, *encoded.size], np.float32))
            near = encoded.embeddings[overlaps >= 0.8 * overlaps.max()]
            vectors.append(near[(near @ encoded.embeddings.mean(axis=0)).argmin()])
        queries[own.name] = np.mean(vectors, axis=0)
    return queries
