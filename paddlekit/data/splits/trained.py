"""Which images trained a model, or are copies of those that did."""

import base64
from collections.abc import Sequence

import numpy as np

from paddlekit.data.splits.file_facts import ImageFiles
from paddlekit.data.splits.fingerprints import (
    FINGERPRINT_BYTES,
    agree_in_detail,
    copies_among,
    fingerprints_of,
    matches,
)
from paddlekit.data.splits.memory import digests_of, unpacked
from paddlekit.errors import ModelError
from paddlekit.stored.card import ModelCard

_MOST_FINGERPRINTS = 50_000  # which take 4 MB of model.yml


def _stored_fingerprints(card: ModelCard) -> np.ndarray:
    try:
        data = base64.b64decode(card.trained_fingerprints or "", validate=True)
        return np.frombuffer(data, np.uint8).reshape(-1, FINGERPRINT_BYTES)
    except ValueError as error:
        raise ModelError(
            "model.yml's trained_fingerprints is damaged. Restore the file, or remove that line."
        ) from error


def with_fingerprints_of(
    card: ModelCard, train: Sequence[ImageFiles], val: Sequence[ImageFiles]
) -> str:
    """Returns the card's `trained_fingerprints`, with a run's training images added.

    One that a distinct val image would be mistaken for is not stored.
    """
    new = fingerprints_of(train)
    pairs = matches(fingerprints_of(val), new)
    misleading = [other for own, other in pairs if not agree_in_detail(val[own], train[other])]
    rows = np.concatenate([_stored_fingerprints(card), np.delete(new, misleading, axis=0)])
    distinct = list(dict.fromkeys(rows.view(f"V{FINGERPRINT_BYTES}").ravel().tolist()))
    return base64.b64encode(b"".join(distinct[-_MOST_FINGERPRINTS:])).decode()


def trained_among(
    images: Sequence[ImageFiles], card: ModelCard, nearby: Sequence[ImageFiles] = ()
) -> set[int]:
    """Finds the positions of the images that trained the model, or are copies of such.

    An export has no fingerprints. It still knows the copies of training images that are `nearby`.
    """
    if not card.trained_on:
        return set()
    known, digests = unpacked(card.trained_on), digests_of(images)
    trained = {number for number, digest in enumerate(digests) if digest in known}
    if card.trained_fingerprints:
        # The split that held these out saw all the files, and so knew more than a fingerprint does.
        held_out = unpacked(card.recipe.get("held_out"))
        others = [n for n, own in enumerate(digests) if own not in known and own not in held_out]
        pairs = matches(fingerprints_of([images[n] for n in others]), _stored_fingerprints(card))
    else:
        others = [number for number in range(len(images)) if number not in trained]
        originals = [i for i, own in zip(nearby, digests_of(nearby), strict=True) if own in known]
        pairs = copies_among([images[number] for number in others], originals)
    return trained | {others[own] for own, _ in pairs}
