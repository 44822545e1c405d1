"""Knows images by their bytes, so that a model remembers them through any move or renaming."""

import base64
import contextlib
import hashlib
import os
from collections.abc import Iterable, Sequence

import numpy as np

from paddlekit.data.splits.file_facts import FactTable, ImageFiles
from paddlekit.errors import ModelError
from paddlekit.io.files import checksum
from paddlekit.io.imaging.images import source_name
from paddlekit.runtime import logging

MOST_REMEMBERED = 1_000_000
_DIGEST_BYTES = 6  # of 100,000 new images and as many old ones, none is confused in 25,000 tries


def _digest(image: ImageFiles) -> bytes:
    if isinstance(image, tuple):
        return hashlib.sha256(b"".join(map(_digest, image))).digest()[:_DIGEST_BYTES]
    return bytes.fromhex(checksum(image))[:_DIGEST_BYTES]


def _measure(image: ImageFiles) -> tuple[bytes] | None:
    with contextlib.suppress(OSError):  # whoever decodes it names the fault
        return (_digest(image),)
    return None


_DIGESTS = FactTable("Hashing images", _measure, [("digest", f"V{_DIGEST_BYTES}")])


def digests_of(images: Sequence[ImageFiles]) -> list[bytes]:
    """Returns a short hash of each image's bytes, or of its name if it can't be read."""
    facts = _DIGESTS.find(images)
    digests = facts.of("digest").tolist()
    for number in np.flatnonzero(~facts.of("is_read")).tolist():
        name = os.fsencode(source_name(images[number]))
        digests[number] = hashlib.sha256(name).digest()[:_DIGEST_BYTES]
    return digests


def packed(digests: Iterable[bytes]) -> str:
    """Joins digests into the text that model.yml holds."""
    known = sorted(set(digests))
    if len(known) > MOST_REMEMBERED:
        logging.warning(f"The model remembers {MOST_REMEMBERED} of its {len(known)} images.")
    return base64.b64encode(b"".join(known[:MOST_REMEMBERED])).decode()


def unpacked(text: str | None) -> set[bytes]:
    try:
        data = base64.b64decode(text or "", validate=True)
    except (TypeError, ValueError) as error:
        raise ModelError(
            "model.yml's trained_on or held_out is damaged. Restore the file, or remove that line."
        ) from error
    return {data[start : start + _DIGEST_BYTES] for start in range(0, len(data), _DIGEST_BYTES)}
