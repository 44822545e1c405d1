"""Remembers where a model's few labels lie, so that `label` can judge it by them unasked.

A model's own files hold no paths, since they are passed on. So the note is in the cache.
"""

import hashlib
import os
from pathlib import Path

from paddlekit import tasks
from paddlekit.data.several.reading import folders_in
from paddlekit.data.splits.memory import unpacked
from paddlekit.runtime.names import Folders
from paddlekit.stored.card import ModelCard
from paddlekit.tasks.det.decoder import Detection
from paddlekit.workflows.labelling.journal import Journal

_JOB = "training folders"
_FEW_IMAGES = 100


def is_like_owlvit(card: ModelCard) -> bool:
    """Whether the model gives plain boxes for whole, upright colour photos."""
    decoder = tasks.of_card(card).decoder_for(card)
    takes_photos = card.input_channel == 3 and card.upright and not card.windows
    return isinstance(decoder, Detection) and not decoder.fields and takes_photos


def has_few_labels(card: ModelCard) -> bool:
    return 0 < len(unpacked(card.trained_on)) <= _FEW_IMAGES


def _key(card: ModelCard) -> bytes:
    return hashlib.sha256(ascii((card.trained_on, card.labels)).encode()).digest()


def remember_folders(card: ModelCard, data: Folders) -> None:
    if is_like_owlvit(card) and has_few_labels(card):
        with Journal((_JOB, _key(card)), list[bytes]) as journal:
            journal.put(b"", [os.fsencode(folder.absolute()) for folder in folders_in(data)])


def folders_of(card: ModelCard) -> list[Path]:
    with Journal((_JOB, _key(card)), list[bytes]) as journal:
        return [Path(os.fsdecode(folder)) for folder in journal.get(b"") or ()]
