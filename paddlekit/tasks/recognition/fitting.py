"""Fills a recognizer's gallery from a training set, with what earlier runs have computed."""

import contextlib
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from paddlekit.data.loading.dataset import Dataset
from paddlekit.data.splits.memory import digests_of
from paddlekit.engine.job import Job
from paddlekit.errors import ModelError
from paddlekit.inference.decoder import Outputs, Runner
from paddlekit.io.imaging.images import ImageSource, own_path
from paddlekit.models.base import BaseAPI
from paddlekit.models.embedding import quick_runner
from paddlekit.runtime import checks, clock, logging
from paddlekit.stored.card import ModelCard
from paddlekit.stored.folder import open_model_folder
from paddlekit.stored.paths import names_within
from paddlekit.tasks.recognition.editing import FALSE_ALARMS, embeddings_of, store
from paddlekit.tasks.recognition.gallery import NO_CLASS, Gallery, Photos, means_unknown
from paddlekit.weights.state import digest, fingerprint

_SOURCE, _VAL_INPUTS, _VAL_EMBEDDINGS = "private_source", "private_val", "private_val_embeddings"
_TIMED_PHOTOS = 4

Kept = dict[bytes, np.ndarray]  # embeddings, by a digest of what they were computed from


class RecallingRunner:
    """Spares the network the val images that an earlier run has scored."""

    def __init__(self, runner: Runner, earlier: Kept) -> None:
        self._runner, self._earlier, self._used = runner, earlier, Kept()

    def __call__(self, images: np.ndarray) -> Outputs:
        rows = []
        for image in images:
            row = self._earlier.get(key := digest([image]))
            self._used[key] = self._runner(image[None])[0][0] if row is None else row
            rows.append(self._used[key])
        return [np.stack(rows)]

    def arrays(self) -> dict[str, np.ndarray]:
        keys = np.array([list(key) for key in self._used], np.uint8)
        return {_VAL_INPUTS: keys, _VAL_EMBEDDINGS: np.stack(list(self._used.values()))}


def fit_gallery(job: Job, model: BaseAPI) -> tuple[list[int], RecallingRunner]:
    """Gives the indices of the stored images, and a runner to score the val images with."""
    card, dataset, source = model.card, job.train_set, _source_of(model)
    earlier = [own for own in _earlier_cards(job, card) if _is_from(own, source)]
    kept = _kept(earlier, "private_digests", "embeddings")
    recalled = _kept(earlier, _VAL_INPUTS, _VAL_EMBEDDINGS)
    names = card.class_names
    ids = [NO_CLASS if means_unknown(name) else number for number, name in enumerate(names)]
    used = list(range(len(dataset)))
    images = [dataset.image(index) for index in used]
    digests = digests_of([dataset.file_list[index][0] for index in used])
    new = {own: image for own, image in zip(digests, images, strict=True) if own not in kept}
    if kept:
        count = sum(own not in new for own in digests)
        logging.info(f"{count} of the {len(used)} photos are known from an earlier run.")
    if lost := sorted({name for own in earlier for name in own.labels or ()} - {*names}):
        logging.info(f"The folder has no photos of {checks.first_few(lost)}, so they are dropped.")
    kept.update(zip(new, _computed(model, list(new.values()), job.val_set), strict=True))
    files = names_within(dataset.root, [str(own_path(image)) for image in images])
    classes = [ids[dataset.file_list[index][1]] for index in used]
    photos = Photos.of(np.stack([kept[own] for own in digests]), classes, files, digests)
    card.gallery = {_SOURCE: source}
    _announce(store(card, photos, names, np.array(model.net.parts)), card)
    model._seal()
    return used, RecallingRunner(model.pipeline().runner, recalled)


def _source_of(model: BaseAPI) -> np.ndarray:
    """A digest of all that an embedding depends on, but for its image."""
    card = model.card
    reading = card.transforms, card.to_rgb, card.upright, card.pixel_type, card.white_level
    text = repr((card.model, model.backbone, fingerprint(model.net), reading))
    return np.frombuffer(digest([np.frombuffer(text.encode(), np.uint8)]), np.uint8)


def _earlier_cards(job: Job, own: ModelCard) -> list[ModelCard]:
    """The model's own card, that of the run's folder, and that of the weights it started from."""
    cards = [replace(own)]
    for folder in (job.folder.best_model, job.settings.pretrain_weights):
        with contextlib.suppress(ModelError):  # Its photos are then computed again.
            if isinstance(folder, str | Path) and Path(folder).is_dir():
                cards.append(open_model_folder(folder)[1])
    return cards


def _is_from(card: ModelCard, source: np.ndarray) -> bool:
    return np.array_equal(card.gallery.get(_SOURCE, ()), source)


def _kept(cards: Sequence[ModelCard], keys: str, rows: str) -> Kept:
    galleries: list[Mapping[str, np.ndarray]] = [card.gallery for card in cards]
    pairs = (zip(own[keys], own[rows], strict=True) for own in galleries if keys in own)
    return {key.tobytes(): row for own in pairs for key, row in own}


def _computed(
    model: BaseAPI, images: Sequence[ImageSource], val_set: Dataset | None
) -> list[np.ndarray]:
    pipeline = replace(model.pipeline(), runner=quick_runner(model.net, model.net))
    rows, start = list[np.ndarray](), 0.0
    with logging.progress_bar(len(images), "Describing photos") as bar:
        for row in embeddings_of(pipeline, images):
            rows.append(row.astype(np.float16))
            bar.update()
            if len(rows) == 1:  # The first one also prepares the weights.
                start = time.monotonic()
            elif len(rows) == 1 + _TIMED_PHOTOS:
                seconds = (time.monotonic() - start) / _TIMED_PHOTOS * len(images)
                then = ", and then val is scored" if val_set else ""
                logging.info(f"The photos take about {clock.in_words(seconds)}{then}.")
    return rows


def _announce(gallery: Gallery, card: ModelCard) -> None:
    classes, (known, unknown) = gallery.photos.classes, gallery.left_out
    photos = checks.counted(int((classes != NO_CLASS).sum()), "photo")
    others = f", and {count} of unknown things" if (count := (classes == NO_CLASS).sum()) else ""
    logging.info(f"Stored {photos} of {checks.counted(card.num_classes - 1, 'class')}{others}.")
    said = (
        f"The threshold is set to reject {100 * card.postprocess[FALSE_ALARMS]:g}% of new photos "
        "of these classes, which --false-alarms changes."
    )
    if not len(known):
        said += " With one photo of each class, that is only a rough guess."
    if len(unknown):
        share = (unknown < gallery.limit).mean()
        said += f" When classes were left out, it called {share:.0%} of their photos unknown."
    logging.info(said)
