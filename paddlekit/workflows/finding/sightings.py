"""Lets OWL-ViT look through a folder, and then decides what to believe of all that it has seen."""

import contextlib
import hashlib
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from paddlekit.data.splits.memory import digests_of
from paddlekit.errors import DataError
from paddlekit.inference.pipeline import Query
from paddlekit.io.imaging.images import size_and_orientation
from paddlekit.io.maps import geo
from paddlekit.runtime import clock, logging
from paddlekit.runtime.checks import counted, first_few
from paddlekit.structures import boxes as box_ops
from paddlekit.structures.sample import Instances
from paddlekit.tasks.det.owlvit.encoded import Encoded
from paddlekit.tasks.det.result import objects_of
from paddlekit.tasks.det.word_boxes import RAW, Objects, objects_in, words_to_split
from paddlekit.tasks.det.word_thresholds import Choice, choose
from paddlekit.workflows.finder_tiles import at_best_scale
from paddlekit.workflows.finding.adapting import adapted
from paddlekit.workflows.finding.known import Known, classes_evenly
from paddlekit.workflows.finding.thresholds import not_found, say_thresholds
from paddlekit.workflows.labelling.journal import Journal
from paddlekit.workflows.sound_data import Skipped

if TYPE_CHECKING:
    from paddlekit.tasks.det.owlvit.model import OWLViT

MOST_LABELLED = 48
_SECONDS_BETWEEN_LINES = 30
_SMALL_PHOTO, _LEAST_IN_TILES = 1500, 0.01  # a long side that needs no tiles, and a score
_ADVICE = (
    "It knows everyday things in ordinary photos. Try other words, show it examples with --find "
    "NAME=FOLDER_OF_CROPS, or label ten of the images, from which it then learns."
)


class _Sighting(NamedTuple):
    """What the journal keeps of an image. A row is a box, a word and a score, in float32."""

    size: tuple[int, int]
    rows: bytes

    @classmethod
    def of(cls, image: Encoded, queries: np.ndarray) -> "_Sighting":
        has_area = (box_ops.sizes(image.boxes) > 0).all(axis=1)
        return cls.packed(RAW(image.boxes[has_area], image.scores(queries)[has_area]), image.size)

    @classmethod
    def packed(cls, raw: Instances, size: tuple[int, int]) -> "_Sighting":
        return cls(size, np.c_[raw.boxes, raw.classes, raw.confidence].astype("<f4").tobytes())

    @property
    def raw(self) -> Instances:
        rows = np.frombuffer(self.rows, "<f4").reshape(-1, 6)
        return Instances(rows[:, :4], rows[:, 4].astype(np.int64), scores=rows[:, 5])


class Findings(NamedTuple):
    """The objects in each image that was looked at, at any score, and each word's threshold."""

    names: list[str]
    choices: list[Choice]
    objects: dict[Path, Objects]
    sizes: dict[Path, tuple[int, int]]
    labelled: int  # the number of images whose labels had a say

    @property
    def thresholds(self) -> np.ndarray:
        """No score reaches that of a word which was not found."""
        return np.array([own.threshold if own.is_found else np.inf for own in self.choices])

    def announce(self, total: int = 0) -> None:
        """Log the thresholds and the words that were not found. Raise if no word was found.

        `total` is the number of images, if there are more than it has looked at.
        """
        seen = counted(len(self.objects), "image")
        seen += f" of {total:,}" if total > len(self.objects) else ""
        missing = not_found(self.names, self.choices, seen)
        if not any(own.is_found for own in self.choices):
            raise DataError(f"{missing} So nothing was drafted. {_ADVICE}")
        source = f"{seen}, {self.labelled} of them labelled" if self.labelled else seen
        say_thresholds(self.names, self.choices, source)
        if missing:
            logging.warning(f"{missing} It drafts none of that. {_ADVICE}")


class Sightings:
    """The boxes that a model gives for its words, in the images that it has been shown so far.

    It first learns from some of the `known` images, starting with those `first`. What it keeps of
    these comes from queries that have not seen them, so they can judge it fairly.
    """

    def __init__(
        self,
        model: "OWLViT",
        known: Mapping[Path, Known],
        first: Collection[Path] = (),
        most_labelled: int = MOST_LABELLED,
    ) -> None:
        self._model, self.names = model, list(model.card.class_names)
        encoded = {}
        for image in logging.with_progress(classes_evenly(known, most_labelled, first), "Learning"):
            with contextlib.suppress(DataError):  # Drafting or training names the fault.
                encoded[image] = next(model.encode([image]))
        self.truths = {image: known[image].truth(self.names) for image in encoded}
        fitted = adapted(model.queries, list(encoded.values()), list(self.truths.values()))
        self._queries, self._adapted = fitted.queries, [self.names[word] for word in fitted.words]
        self._seen = {
            image: _Sighting.of(own, queries)
            for (image, own), queries in zip(encoded.items(), fitted.unseen, strict=True)
        }
        self.passes = len(encoded)
        """How often the network has run."""
        self.faults = 0
        """How many images could not be read."""

    def say_adapted(self) -> None:
        if self._adapted:
            logging.info(
                f"OWLViT has adapted to the labels of {first_few(self._adapted, 10)}, since it "
                "then does better on labelled images that it has not learned from."
            )

    def look_at(
        self,
        images: Sequence[Path],
        skipped: Skipped,
        may_go_on: Callable[[], bool] = lambda: True,
    ) -> None:
        """Add the images that an earlier run has seen, and then the others while it `may_go_on`."""
        model, keys = self._model, dict(zip(images, digests_of(images), strict=True))
        job = (
            model.card.model,
            model.card.transforms,
            model.card.windows,
            RAW,
            _digest(self._queries),
        )
        with Journal(job, _Sighting) as journal:
            new = [image for image in images if image not in self._seen]
            kept = {image: own for image in new if (own := journal.get(keys[image]))}
            self._seen.update(kept)
            new = [image for image in new if image not in kept]
            if kept and new:
                logging.info(f"OWLViT goes on after the {counted(len(kept), 'image')} seen before.")
            said = start = time.monotonic()
            for done, image in enumerate(logging.with_progress(new, "Finding")):
                if not may_go_on():
                    break
                if (now := time.monotonic()) > said + _SECONDS_BETWEEN_LINES and done:
                    said = now
                    _say_progress(done, len(new), now - start)
                try:
                    self._seen[image] = self._sighting(image)
                except DataError as error:
                    logging.warning(f"Skipped: {error}")
                    skipped.append({"file": str(image), "reason": str(error)})
                    self.faults += 1
                    continue
                journal.put(keys[image], self._seen[image])

    def _sighting(self, image: Path) -> _Sighting:
        """Only the words as they were given are looked for in tiles."""
        model, windows = self._model, self._model.card.windows
        if self._adapted or not (windows or geo.is_large(image)):
            sighting = _Sighting.of(next(model.encode([image])), self._queries)
            self.passes += 1
            return sighting
        result = next(model.pipeline().results([image], Query(score_threshold=_LEAST_IN_TILES)))
        self.passes += len(windows.boxes(result.size)) + 1 if windows else 1
        return _Sighting.packed(objects_of(result).best_first(), result.size)

    def choose_scale(self, images: Sequence[Path]) -> None:
        """Let a model that was built for this job take tiles, if large photos call for them."""
        with contextlib.suppress(DataError):
            if not self.truths and max(size_and_orientation(images[0])[0]) > _SMALL_PHOTO:
                at_best_scale(self._model, images)

    def findings(self) -> Findings:
        raw = {image: own.raw for image, own in self._seen.items()}
        splits = words_to_split(list(raw.values()), len(self.names))
        objects = {image: objects_in(own, splits) for image, own in raw.items()}
        found = [own.found for own in objects.values()]
        choices = choose(found, len(self.names), list(self.truths.values()))
        sizes = {image: own.size for image, own in self._seen.items()}
        return Findings(self.names, choices, objects, sizes, len(self.truths))


def _digest(queries: np.ndarray) -> bytes:
    """Another number of threads may change the last digits, which is no other question."""
    return hashlib.sha256(np.rint(queries * 256).astype("<i4").tobytes()).digest()


def _say_progress(done: int, total: int, seconds: float) -> None:
    if not logging.on_terminal():  # which has a bar
        left = clock.in_words((total - done) * seconds / done)
        logging.info(f"OWLViT has looked at {done:,} of {total:,} images. The rest take {left}.")
