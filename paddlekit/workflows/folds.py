"""Scores a model by what fits without each fold of its images have said of that fold."""

import contextlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from paddlekit import tasks
from paddlekit.data.labels.folder_data import FolderData
from paddlekit.data.loading.dataset import Dataset
from paddlekit.data.splits.trained import trained_among
from paddlekit.errors import DataError, ModelError
from paddlekit.inference.evaluator import Scores, evaluator_for
from paddlekit.inference.protocols import HasPipeline
from paddlekit.inference.stored_details import load_details
from paddlekit.io.imaging.images import own_path
from paddlekit.stored.card import BEFORE_REFIT
from paddlekit.stored.paths import names_within
from paddlekit.tasks.closed_form import Folded


class FoldScores(NamedTuple):
    dataset: Dataset
    scores: Scores


def scored_by_folds(model: HasPipeline, found: FolderData, folded: Folded) -> FoldScores:
    pipeline, entries = model.pipeline(), [entry for entry, _ in folded]
    chain, evaluator = pipeline.arranged(None, "eval"), evaluator_for(pipeline.decoder)
    dataset = pipeline.matched(tasks.of_card(model.card).data.dataset(found, entries, chain))
    scored = [
        (index, evaluator.score_outputs(outputs, dataset.labels_alone(index)))
        for index, (_, outputs) in enumerate(folded)
    ]
    metrics, details = pipeline.summarise(dataset, scored)
    return FoldScores(dataset, (metrics, {**details, "is_by_folds": True, "trained_on": 0}))


def stored_folds(model: HasPipeline, found: FolderData) -> FoldScores | None:
    """Training's answers for a folder that the model has learned whole, against today's labels."""
    card, images = model.card, [image for image, _ in found.entries]
    if not (BEFORE_REFIT in card.recipe and card.folder and found.needs_val):
        return None
    with contextlib.suppress(DataError, ModelError):
        stored = load_details(card.folder)
        if stored.get("is_by_folds") and len(trained_among(images, card)) == len(images):
            names = names_within(found.roots, [str(own_path(image)) for image in images])
            entries = dict(zip(names, found.entries, strict=True))
            rows: Sequence[np.ndarray] = list(np.array(stored["pred_scores"], np.float32))
            answers = zip(stored["files"], rows, strict=True)
            if entries.keys() >= set(stored["files"]):
                return scored_by_folds(model, found, [(entries[n], [row]) for n, row in answers])
    return None
