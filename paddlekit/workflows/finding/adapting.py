"""Moves a word's query towards the boxes that a person has labelled.

It is a logistic regression on the boxes' embeddings whose prior is the word, so the network needs
no gradients.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import optimize, special

from paddlekit.structures import boxes as box_ops
from paddlekit.structures.sample import Instances
from paddlekit.tasks.det.causes import MATCH
from paddlekit.tasks.det.ignored import IGNORED_SHARE
from paddlekit.tasks.det.owlvit.encoded import Encoded
from paddlekit.tasks.det.word_boxes import RAW, objects_in
from paddlekit.tasks.det.word_thresholds import Truth, tally

_PULL, _STEPS = 15.0, 40  # the prior's weight against the summed loss, and L-BFGS's iterations
_FIT_IN_LOGITS = 8.0  # what an IoU of 1 counts for, in choosing the box that learns an object
_HARDEST = 128  # of an image's other boxes
_FOLDS, _FEWEST_OBJECTS = 4, 4
_NOISE = (
    0.4  # The F1 on n objects varies by about this over the root of n, and a gain must beat it.
)


class _Examples(NamedTuple):
    """One image's boxes for one word. A box's logit is `features @ query + offsets`."""

    features: np.ndarray
    offsets: np.ndarray
    is_object: np.ndarray


class Adapted(NamedTuple):
    queries: np.ndarray
    words: list[int]
    """The words whose queries have changed."""
    unseen: list[np.ndarray]
    """For each labelled image, the queries as they were fitted without it."""


def _examples(image: Encoded, truth: Truth, word: int, query: np.ndarray) -> _Examples:
    logits = image.logits(query[None])[:, 0]
    overlaps = box_ops.iou(truth.objects.boxes[truth.objects.classes == word, None], image.boxes)
    merits = np.where(overlaps >= MATCH, logits + _FIT_IN_LOGITS * overlaps, -np.inf)
    objects = merits.argmax(axis=1)[(overlaps >= MATCH).any(axis=1)]
    is_ignored = box_ops.share_inside(image.boxes, truth.ignored) >= IGNORED_SHARE
    others = np.flatnonzero((overlaps < MATCH).all(axis=0) & ~is_ignored)
    rows = np.r_[objects, others[np.argsort(-logits[others], kind="stable")[:_HARDEST]]]
    scale = image.scale[rows]
    features, offsets = image.embeddings[rows] * scale[:, None], image.shift[rows] * scale
    return _Examples(features, offsets, np.arange(len(rows)) < len(objects))


def _fitted(query: np.ndarray, examples: Sequence[_Examples]) -> np.ndarray:
    if not any(own.is_object.any() for own in examples):
        return query
    features, offsets, is_object = map(np.concatenate, zip(*examples, strict=True))
    features = features.astype(np.float64)

    def loss(change: np.ndarray) -> tuple[float, np.ndarray]:
        logits = features @ (query + change) + offsets
        value = (np.logaddexp(0, logits) - is_object * logits).sum() + _PULL * change @ change / 2
        return value, (special.expit(logits) - is_object) @ features + _PULL * change

    start, options = np.zeros(len(query)), {"maxiter": _STEPS}
    found = optimize.minimize(loss, start, jac=True, method="L-BFGS-B", options=options)
    return (query + found.x).astype(np.float32)


def _best_f1(
    word: int, images: Sequence[Encoded], queries: Sequence[np.ndarray], truths: Sequence[Truth]
) -> float:
    found = []
    for image, query in zip(images, queries, strict=True):
        alone = objects_in(RAW(image.boxes, image.scores(query[None])), np.zeros(1, bool)).found
        found.append(Instances(alone.boxes, alone.classes + word, fields=alone.fields))
    judged = tally(word, found, truths)
    return float(judged.f1(judged.best_threshold()))


def adapted(queries: np.ndarray, images: Sequence[Encoded], truths: Sequence[Truth]) -> Adapted:
    """Fit the query of each word for which that does better on images that it has not seen."""
    result = Adapted(queries.copy(), [], [queries.copy() for _ in images])
    for word, query in enumerate(queries):
        counts = {
            row: int((truth.objects.classes == word).sum())
            for row, truth in enumerate(truths)
            if truth.is_labelled[word]
        }
        if sum(counts.values()) < _FEWEST_OBJECTS or np.count_nonzero([*counts.values()]) < 2:
            continue
        rows = sorted(counts, key=counts.__getitem__)  # so that each fold gets some of the objects
        own, labels = [images[row] for row in rows], [truths[row] for row in rows]
        examples = [_examples(*pair, word, query) for pair in zip(own, labels, strict=True)]
        folds = [
            _fitted(query, [part for n, part in enumerate(examples) if n % _FOLDS != fold])
            for fold in range(min(_FOLDS, len(rows)))
        ]
        unseen = [folds[n % _FOLDS] for n in range(len(rows))]
        before = _best_f1(word, own, [query] * len(rows), labels)
        if _best_f1(word, own, unseen, labels) >= before + _NOISE / sum(counts.values()) ** 0.5:
            result.queries[word] = _fitted(query, examples)
            result.words.append(word)
            for own_queries in result.unseen:
                own_queries[word] = result.queries[word]
            for row, fitted in zip(rows, unseen, strict=True):
                result.unseen[row][word] = fitted
    return result
