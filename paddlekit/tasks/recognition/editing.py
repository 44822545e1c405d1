"""Adds and removes a recognizer's classes, for checkpoints and exports alike."""

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import cast

import numpy as np

from paddlekit.data.evidence.class_names import listed_spelling
from paddlekit.data.splits.memory import digests_of, packed, unpacked
from paddlekit.errors import DataError, UsageError
from paddlekit.inference.pipeline import Pipeline
from paddlekit.io.imaging.images import ImageSource, find_images
from paddlekit.paddlex.methods import ClassifierMethods
from paddlekit.runtime import checks, logging
from paddlekit.runtime.threads import prefetch
from paddlekit.stored.card import ModelCard
from paddlekit.structures.sample import Sample
from paddlekit.tasks.recognition.gallery import (
    DIGEST_BYTES,
    NO_CLASS,
    UNKNOWN,
    Gallery,
    Photos,
    means_unknown,
)

FALSE_ALARMS = "false_alarms"
"""A key of the card's `postprocess`: the share of known things that may be called unknown."""
USUAL_FALSE_ALARMS = 0.05

_IMAGES_AHEAD = 4


def embeddings_of(pipeline: Pipeline, images: Sequence[ImageSource]) -> Iterator[np.ndarray]:
    """Each image goes alone, so that its embedding does not depend on the others."""
    chain = pipeline.arranged(None, "test")

    def load(image: ImageSource) -> Sample:
        return chain.load(image, np.random.default_rng(0))

    for sample in prefetch(load, images, 1, _IMAGES_AHEAD):
        yield pipeline.run([sample])[0][-1]


def store(card: ModelCard, photos: Photos, names: Sequence[str], parts: np.ndarray) -> Gallery:
    """Give the card a gallery of these photos. A class of `names` that has none is dropped."""
    is_known = photos.classes != NO_CLASS
    present, classes = np.unique(photos.classes[is_known], return_inverse=True)
    renumbered = np.full_like(photos.classes, NO_CLASS)
    renumbered[is_known] = classes
    rate = checks.number(
        FALSE_ALARMS, card.postprocess.get(FALSE_ALARMS, USUAL_FALSE_ALARMS), 1e-6, 0.5
    )
    gallery = Gallery.fitted(photos._replace(classes=renumbered), parts, rate)
    card.gallery = {**card.gallery, **gallery.arrays()}
    card.labels = [*(names[number] for number in present), UNKNOWN]
    card.num_classes = len(card.labels)
    if "num_classes" in card.init_params:
        card.init_params["num_classes"] = card.num_classes
    return gallery


class GalleryMethods(ClassifierMethods):
    """A change holds at once for this model, and `save_model` keeps it."""

    def add_class(self, name: str, photos: ImageSource | Iterable[ImageSource]) -> None:
        """Store photos of a new class, or more photos of a known one. Only those are computed.

        Args:
            name: The class. Photos that are given as "unknown" show what to reject.
            photos: A folder, a file, a BGR array, a PIL image, encoded bytes, or a list of those.

        Example:
            >>> model = pdx.load_model("recognizer/best_model")
            >>> model.add_class("coffee", ["photo.jpg"])
        """
        if not isinstance(name, str) or not name.strip():
            raise UsageError(f"add_class takes a class's name and then its photos, not {name!r}.")
        gallery, names = Gallery.of(self.card), self.card.class_names[:-1]
        name = UNKNOWN if means_unknown(name) else listed_spelling(name, names) or name
        if name not in (*names, UNKNOWN):
            names.append(name)
        number = NO_CLASS if name == UNKNOWN else names.index(name)
        if not (given := list(_named_photos(photos, bool(self.card.pair)))):
            raise DataError(f"There are no photos of {name!r}. Give at least one.")
        images, before = [image for image, _ in given], gallery.photos
        own = before.where(before.classes == number)
        files = [
            f"{name}/{file or f'#{count}'}"
            for count, (_, file) in enumerate(given, len(own.files) + 1)
        ]
        rows = np.stack(list(embeddings_of(self.pipeline(), images)))
        digests = [_digest(image) for image in images]
        added = Photos.of(rows, [number] * len(rows), files, digests)
        if (is_new := ~_are_among(added, own)).any():
            self._change(before.joined(added.where(is_new)), names, gallery.parts)
        if not is_new.all():
            logging.info(f"{name} has {(~is_new).sum()} of those photos already.")
        if self.card.trained_on:
            self.card.trained_on = packed([*unpacked(self.card.trained_on), *filter(any, digests)])

    def remove_class(self, name: str) -> None:
        """Forget a class and its photos. With "unknown", forget the photos of things to reject.

        Args:
            name: The class.

        Example:
            >>> model = pdx.load_model("recognizer/best_model")
            >>> model.remove_class(model.labels[0])
        """
        gallery, names = Gallery.of(self.card), self.card.class_names[:-1]
        if name not in (*names, UNKNOWN):
            hint = checks.did_you_mean(str(name), names)
            raise UsageError(f"The model has no class {name!r}.{hint}")
        if names == [name]:
            raise UsageError(f"{name!r} is the model's last class. Add another one first.")
        is_kept = gallery.photos.classes != (NO_CLASS if name == UNKNOWN else names.index(name))
        self._change(gallery.photos.where(is_kept), names, gallery.parts)

    def _change(self, photos: Photos, names: Sequence[str], parts: np.ndarray) -> None:
        store(self.card, photos, names, parts)
        self.card.eval_metrics = {}  # They were measured with other classes.


def _are_among(added: Photos, stored: Photos) -> np.ndarray:
    """A file that was stored in another precision has the same digest, but another embedding."""
    known = {row.tobytes() for row in (*stored.embeddings, *stored.private_digests) if row.any()}
    pairs = zip(added.embeddings, added.private_digests, strict=True)
    return np.array([bool({row.tobytes() for row in pair} & known) for pair in pairs])


def _digest(image: ImageSource) -> bytes:
    parts = image if isinstance(image, tuple) else (image,)
    is_file = all(isinstance(part, str | os.PathLike) for part in parts)
    return digests_of([cast(Path, image)])[0] if is_file else bytes(DIGEST_BYTES)


def _named_photos(photos: object, are_pairs: bool) -> Iterator[tuple[ImageSource, str]]:
    """Yields each photo with a name that shows nothing of the folders around it, or with ''."""
    if isinstance(photos, str | os.PathLike):
        if not (path := Path(photos)).exists():
            raise DataError(f"{path} does not exist. Check the path.")
        if path.is_dir():
            yield from ((own, own.relative_to(path).as_posix()) for own in find_images(path))
        else:
            yield path, path.name
    elif isinstance(photos, tuple) and are_pairs:
        yield photos, next(_named_photos(photos[-1], False))[1]
    elif isinstance(photos, np.ndarray) and photos.ndim != 4:
        yield photos, ""
    elif isinstance(photos, Iterable) and not isinstance(photos, bytes | bytearray | memoryview):
        for item in photos:
            yield from _named_photos(item, are_pairs)
    else:
        yield cast(ImageSource, photos), ""
