"""Builds the published OWL-ViT for the classes that a user wants."""

from collections.abc import Sequence

import numpy as np

from paddlekit.errors import UsageError
from paddlekit.options.find import Wanted, is_readable
from paddlekit.runtime import checks, logging
from paddlekit.tasks.det.owlvit import examples, published
from paddlekit.tasks.det.owlvit.model import OWLViT
from paddlekit.tasks.det.owlvit.network import Shape
from paddlekit.tasks.det.owlvit.text import embed_phrases


def model_for(classes: Sequence[Wanted]) -> OWLViT:
    _check_readable(classes)
    phrases = list(dict.fromkeys(phrase for own in classes for phrase in own.phrases))
    # The text tower is freed before the other is read.
    vectors = dict(zip(phrases, embed_phrases(phrases) if phrases else (), strict=True))
    model = OWLViT.of(published.read_tower(is_text=False), Shape(), [own.name for own in classes])
    record = published.WEIGHTS
    logging.info_once(f"OWLViT is {record.name} (licence {record.licence}).")
    shown = examples.queries_for(model, classes)
    queries = []
    for own in classes:
        kinds = [_unit(np.sum([vectors[p] for p in own.phrases], axis=0))] if own.phrases else []
        kinds += [shown[own.name]] if own.examples else []
        queries.append(np.mean(kinds, axis=0))
    model.queries = np.stack(queries)
    return model


def _unit(vector: np.ndarray) -> np.ndarray:
    return vector / np.linalg.norm(vector)


def _check_readable(classes: Sequence[Wanted]) -> None:
    """A number, or a word in another script, would give boxes that have nothing to do with it."""
    if names := [own.name for own in classes if not all(map(is_readable, own.phrases))]:
        raise UsageError(
            f"OWLViT reads English words, so it can't tell what to find for "
            f"{checks.first_few(map(repr, names))}. Describe each class, as in "
            f'--find "{names[0]}=cat", or show it, as in --find "{names[0]}=FOLDER_OF_CROPS".'
        )
