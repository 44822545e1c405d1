"""A short trial on the user's training images: frozen DINOv2, at which size, or a tuned ResNet.

Most folders leave after the first step, in which frozen features already tell the classes apart.
"""

import collections
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from paddlekit.data.labels.folder_data import Entry
from paddlekit.errors import DownloadError
from paddlekit.inference.pipeline import Query
from paddlekit.io import workspaces
from paddlekit.models.backbones.dinov2 import PATCH
from paddlekit.nn.feature_cache import FeatureCache
from paddlekit.runtime import logging
from paddlekit.runtime.stack import import_paddle
from paddlekit.tasks.cls.datasets import ClassificationDataset
from paddlekit.tasks.cls.embedding import Embedder
from paddlekit.tasks.cls.families.resnet import ResNet18
from paddlekit.tasks.cls.probe import left_out_scores
from paddlekit.tasks.recipe import Recipe, TriedModel

_LEAST_IMAGES, _FIRST_IMAGES, _MOST_IMAGES, _LEAST_IN_A_CLASS = 60, 80, 200, 5
_GOOD_ENOUGH = 0.75  # of the way from chance to no mistakes
_MOST_CELLS, _LEAST_GROWTH = 32, 1.4
_PATCHES_AFFORDABLE = {"cpu": 700_000, "gpu": math.inf}  # two slow cores' five minutes
_TUNING_IMAGES, _TUNING_STEPS, _TUNING_BATCH = 400, 60, 16


def _classes_in_turn(recipe: Recipe, seed: int) -> list[Entry]:
    """One copy of each photo, in an order in which any first part has the classes evenly."""
    found, turns, order = recipe.data, collections.Counter[int](), []
    entries = sorted(found.splits["train"], key=lambda entry: found.lot(entry[0], seed))
    for entry in dict(zip(found.photos(entries), entries, strict=True)).values():
        turns[entry[1]] += 1
        order.append((turns[entry[1]], entry))
    return [entry for _, entry in sorted(order, key=lambda pair: pair[0])]


def _probe_hits(features: np.ndarray, entries: Sequence[Entry]) -> np.ndarray:
    """Whether a linear probe gets each image right. Classes weigh alike, so a rare one can win."""
    classes = np.unique([label for _, label in entries], return_inverse=True)[1]
    marks = np.eye(classes.max() + 1)[classes]
    scores = left_out_scores(np.nan_to_num(features), marks)
    usual = (marks.sum(axis=0) - marks) / (len(marks) - 1)  # among the other images
    return (scores - usual).argmax(axis=1) == classes


def _tuned_classes(
    recipe: Recipe, training: Sequence[Entry], held_out: Sequence[Entry], seed: int
) -> list[int]:
    size, labels = recipe.image_size(), recipe.data.labels
    model, steps = ResNet18(len(labels)), len(training) // _TUNING_BATCH
    epochs = math.ceil(_TUNING_STEPS / steps)
    dataset = ClassificationDataset(training, labels, recipe.train_transforms(size), shuffle=True)
    settings = recipe.settings(steps, epochs, _TUNING_BATCH, model, {})
    settings.update({"use_vdl": False, "save_interval_epochs": epochs, "save_optimizer": False})
    with workspaces.scratch() as folder, logging.at_most(logging.ERROR):
        model.train(
            epochs, dataset, _TUNING_BATCH, save_dir=folder, devices=1, seed=seed, **settings
        )
    images = [image for image, _ in held_out]
    results = model.pipeline().results(images, Query(), recipe.eval_transforms(size))
    return [int(result.class_ids[0]) for result in results]


def _tuned_hits(recipe: Recipe, ordered: Sequence[Entry], count: int, seed: int) -> np.ndarray:
    """Each half of the first `count` is judged by a model of the other half and of later images."""
    truth, found = np.array([label for _, label in ordered[:count]]), np.zeros(count, int)
    by_class = np.argsort(truth, kind="stable")
    for judged, learned in ((by_class[::2], by_class[1::2]), (by_class[1::2], by_class[::2])):
        training = [*(ordered[n] for n in learned), *ordered[count:]][:_TUNING_IMAGES]
        found[judged] = _tuned_classes(recipe, training, [ordered[n] for n in judged], seed)
    return found == truth


def beats(hits: np.ndarray, others: np.ndarray) -> bool:
    """Whether `hits` leads by two standard errors on the images that differ (McNemar's test)."""
    won, lost = int((hits & ~others).sum()), int((others & ~hits).sum())
    return won - lost > 2 * math.sqrt(won + lost)


def _larger_size(frozen: Recipe) -> int | None:
    """The largest size that the images and the time allow, if that is far above the usual."""
    affordable = math.sqrt(_PATCHES_AFFORDABLE[frozen.kind] / len(frozen.data.entries))
    size = int(min(_MOST_CELLS, frozen.usual_side(max) / PATCH, affordable)) * PATCH
    return size if size >= _LEAST_GROWTH * frozen.image_size() else None


def best_by_trial(frozen: Recipe, tuned: Recipe, size: int | None, seed: int) -> Recipe:
    """The recipe that does best on some training images. `size` is the user's, if any."""
    ordered, classes = _classes_in_turn(frozen, seed), len(frozen.data.labels)
    sample, least = ordered[:_MOST_IMAGES], _LEAST_IN_A_CLASS * classes
    if len(sample) < max(_LEAST_IMAGES, least):
        return frozen
    cache = FeatureCache() if import_paddle().get_device() == "cpu" else None
    embed, usual = Embedder(classes, seed, cache, frozen.uses_amp), size or frozen.image_size()
    if cache:
        frozen = replace(frozen, tried=TriedModel(embed.model, cache))

    def features(entries: Sequence[Entry], side: int) -> np.ndarray:
        # Large photos are shrunk as in the run, which finds their features by their pixels.
        transforms = frozen.eval_transforms(side)
        transforms.small_copies = frozen.small_copies(side)
        with logging.at_most(logging.ERROR):  # training names a bad image
            return embed([str(image) for image, _ in entries], transforms)

    logging.info("A short trial checks that frozen features suit these images.")
    known = features(first := sample[: max(_FIRST_IMAGES, least)], usual)
    hits, enough = _probe_hits(known, first), 1 - (1 - _GOOD_ENOUGH) * (1 - 1 / classes)
    if hits.mean() < enough:
        known = np.concatenate([known, features(sample[len(first) :], usual)])
        hits = _probe_hits(known, sample)
    scores = {f"frozen DINOv2 at {usual} px": hits.mean()}
    best, winner = frozen, next(iter(scores))
    if hits.mean() < enough and np.isfinite(known).all():
        rivals = {}
        if not size and (larger := _larger_size(frozen)):
            rival = (
                replace(frozen, tried_size=larger),
                _probe_hits(features(sample, larger), sample),
            )
            rivals[f"frozen DINOv2 at {larger} px"] = rival
        try:
            sized = replace(tuned, tried_size=size)
            rivals["a fine-tuned ResNet"] = tuned, _tuned_hits(sized, ordered, len(sample), seed)
        except DownloadError as error:
            logging.warning(f"{error} The trial leaves out fine-tuning.")
        for name, (recipe, own) in rivals.items():
            scores[name] = own.mean()
            if beats(own, hits) and own.mean() > scores[winner]:
                best, winner = recipe, name
    found = "; ".join(f"{name}, {score:.0%}" for name, score in scores.items())
    logging.info(f"Right in the trial, of {len(hits)} training images: {found}. Using {winner}.")
    return best
