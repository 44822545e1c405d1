"""Chooses the score from which a model that was given only words is believed, for each word.

OWL-ViT's scores are low, and differ from word to word. A word that no image shows still gets a best
box in each, so the first question is whether the word was found at all.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from paddlekit.structures import boxes as box_ops
from paddlekit.structures.sample import Instances
from paddlekit.tasks.det.causes import MATCH
from paddlekit.tasks.det.ignored import IGNORED_SHARE

DEFAULT = 0.15
"""The threshold of a word for which there is no image to go by."""

# An absent word seldom gets the first score in every image, or the second in any. Between the two,
# the score that noise reaches grows with this power of how rare it is among the images.
_NOISE_IN_ALL, _NOISE_IN_ANY, _GROWTH = 0.11, 0.5, 0.3
# The threshold as a share of the word's usual best score. Where every image shows the word, less
# of what it finds is a look-alike.
_SHARE_IF_RARE, _SHARE_IF_EVERYWHERE = 0.55, 0.25
_SHARE_OF_NOISE = 0.6  # below which no threshold goes, even for a word that was found
_ROUNDS = 5
_EVEN_SAY = 8  # labelled objects, which then count as much as all the images without labels
# On the labels, a word must reach the first F1, or the second if its scores alone say it is there.
_LEAST_F1, _LEAST_F1_IF_SEEN, _FEWEST_TO_JUDGE = 0.5, 0.15, 5
_TRIED = np.geomspace(0.004, 0.9, 96)
_NEARLY_BEST = 0.97


class Truth(NamedTuple):
    """A person's labels for one image. `is_labelled` says for which words they are complete."""

    objects: Instances
    ignored: np.ndarray
    is_labelled: np.ndarray


class Choice(NamedTuple):
    """The threshold of a word that was not found lies above all that the images gave for it."""

    threshold: float
    is_found: bool = True
    best_score: float = 0.0
    f1: float | None = None  # on the labels, if there were enough


class Tally(NamedTuple):
    """One word's boxes on labelled images, which of them are right, and the count to find."""

    scores: np.ndarray
    hits: np.ndarray
    support: int

    def counts(self, thresholds: np.ndarray | float) -> np.ndarray:
        """Gives twice the hits, and the boxes and true objects together, whose ratio is the F1."""
        passes = self.scores >= np.expand_dims(thresholds, -1)
        return np.array([2 * (passes & self.hits).sum(-1), passes.sum(-1) + self.support])

    def f1(self, thresholds: np.ndarray | float) -> np.ndarray:
        right, total = self.counts(thresholds)
        return right / np.maximum(total, 1)

    def best_threshold(self) -> float:
        """The middle of those that do nearly the best, which depends less on single boxes."""
        f1 = self.f1(_TRIED)
        good = _TRIED[f1 >= _NEARLY_BEST * f1.max()]
        return float(good[len(good) // 2])


def tally(word: int, found: Sequence[Instances], truths: Sequence[Truth | None]) -> Tally:
    """Judge the boxes of the images that have labels for the word."""
    scores, hits, support = [np.zeros(0)], [np.zeros(0, bool)], 0
    for objects, truth in zip(found, truths, strict=False):
        if truth is None or not truth.is_labelled[word]:
            continue
        own = objects[objects.classes == word].best_first()
        wanted = truth.objects.boxes[truth.objects.classes == word]
        overlaps, is_hit = box_ops.iou(own.boxes[:, None], wanted), np.zeros(len(own), bool)
        for row in np.flatnonzero((overlaps >= MATCH).any(axis=1)):
            if overlaps[row].max() >= MATCH:
                is_hit[row], overlaps[:, overlaps[row].argmax()] = True, 0
        counts = is_hit | (box_ops.share_inside(own.boxes, truth.ignored) < IGNORED_SHARE)
        scores.append(own.confidence[counts])
        hits.append(is_hit[counts])
        support += len(wanted)
    return Tally(np.concatenate(scores), np.concatenate(hits), support)


def _from_scores(best: np.ndarray) -> Choice:
    """Choose from the word's best score in each image."""
    if not len(best):
        return Choice(DEFAULT)
    best = np.sort(best)[::-1]
    rarity = (len(best) + 1) / np.arange(1, len(best) + 1)
    noise = np.minimum(_NOISE_IN_ALL * rarity**_GROWTH, _NOISE_IN_ANY)
    # As in Benjamini and Hochberg's test, the last image that stands out vouches for all before it.
    if not len(outstanding := np.flatnonzero(best >= noise)):
        return Choice(float(noise[0]), False, float(best[0]))
    threshold = float(noise[outstanding[-1]])
    least = _SHARE_OF_NOISE * threshold
    for _ in range(_ROUNDS):
        passing = best[best >= threshold]
        presence = len(passing) / (len(best) + 1)
        share = np.interp(presence, (0, 1), (_SHARE_IF_RARE, _SHARE_IF_EVERYWHERE))
        threshold = max(least, float(share * passing.mean()))
    return Choice(threshold, True, float(best[0]))


def _with_labels(seen: Choice, judged: Tally) -> Choice:
    if not judged.support:
        # Nothing may pass on images that are known to lack the word, but they can't rule it out.
        false = np.sort(judged.scores)[::-1]
        return seen._replace(threshold=max([seen.threshold, *false[1:2].tolist()]))
    fitted = judged.best_threshold()
    f1, is_enough = float(judged.f1(fitted)), judged.support >= _FEWEST_TO_JUDGE
    if not seen.is_found:
        is_found = is_enough and f1 >= _LEAST_F1
        chosen = Choice(fitted, True, seen.best_score) if is_found else seen
        return chosen._replace(f1=f1 if is_enough else None)
    if is_enough and f1 < _LEAST_F1_IF_SEEN:
        return Choice(1.0, False, seen.best_score, f1)
    say = judged.support / (judged.support + _EVEN_SAY) if f1 else 0
    threshold = fitted**say * seen.threshold ** (1 - say)
    return seen._replace(threshold=threshold, f1=float(judged.f1(threshold)) if is_enough else None)


def choose(
    found: Sequence[Instances], word_count: int, truths: Sequence[Truth | None] = ()
) -> list[Choice]:
    """Choose for each word, from each image's boxes and the labels of any of the first images."""
    best = np.zeros((len(found), word_count), np.float32)
    for row, objects in zip(best, found, strict=True):
        np.maximum.at(row, objects.classes, objects.confidence)
    choices = [_from_scores(best[:, word]) for word in range(word_count)]
    if any(truth is not None for truth in truths):
        choices = [_with_labels(own, tally(n, found, truths)) for n, own in enumerate(choices)]
    return [own._replace(threshold=float(f"{own.threshold:.3g}")) for own in choices]
