"""Knows images by their bytes, so that a model remembers them through any move or renaming."""

import base64
import functools
import hashlib
import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TypeVar

from paddlekit.errors import ModelError
from paddlekit.runtime import cpu, logging
from paddlekit.runtime.threads import prefetch

ImageFiles = str | Path | tuple[str | Path, ...]  # a tuple is stacked into one image
_Result = TypeVar("_Result")

MOST_REMEMBERED = 1_000_000
_DIGEST_BYTES = 6  # of 100,000 new images and as many old ones, none is confused in 25,000 tries
_CHUNK_BYTES, _IMAGES_IN_A_JOB = 1 << 20, 64


@functools.lru_cache(1 << 18)
def _file_digest(path: str, version: tuple[int, ...]) -> bytes:
    digest = hashlib.sha256()
    with Path(path).open("rb") as file:
        while chunk := file.read(_CHUNK_BYTES):
            digest.update(chunk)
    return digest.digest()


def version_of(path: Path) -> tuple[int, ...]:
    """What changes whenever the file does, so that it can be part of a cache's key."""
    facts = path.stat()
    return facts.st_ino, facts.st_size, facts.st_mtime_ns, facts.st_ctime_ns


def digest_of(image: ImageFiles) -> bytes:
    if isinstance(image, tuple):
        return hashlib.sha256(b"".join(map(digest_of, image))).digest()[:_DIGEST_BYTES]
    try:
        return _file_digest(os.fspath(image), version_of(Path(image)))[:_DIGEST_BYTES]
    except OSError:  # whoever decodes it names the fault
        return hashlib.sha256(os.fsencode(image)).digest()[:_DIGEST_BYTES]


def map_images(
    work: Callable[[ImageFiles], _Result], images: Sequence[ImageFiles]
) -> list[_Result]:
    """`work` for each image, on all cores."""

    def job(start: int) -> list[_Result]:
        return list(map(work, images[start : start + _IMAGES_IN_A_JOB]))

    workers = cpu.usable_cores()
    jobs = prefetch(job, range(0, len(images), _IMAGES_IN_A_JOB), workers, 2 * workers)
    return [result for results in jobs for result in results]


def digests_of(images: Sequence[ImageFiles]) -> list[bytes]:
    return map_images(digest_of, images)


def packed(digests: Iterable[bytes]) -> str:
    """As model.yml holds them."""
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
