"""The training images on which a search judges its candidates, and how it compares two of them."""

import collections
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from paddlekit.data.labels.folder_data import Entry, FolderData

FOLDS = 4


def softmax(logits: np.ndarray) -> np.ndarray:
    powers = np.exp(logits - logits.max(axis=1, keepdims=True))
    return powers / powers.sum(axis=1, keepdims=True)


def classes_in_turn(found: FolderData, seed: int) -> list[Entry]:
    """The training images, in an order in which any first part has the classes evenly."""
    turns, order = collections.Counter[int](), []
    for entry in sorted(found.splits["train"], key=lambda entry: found.lot(entry[0], seed)):
        turns[entry[1]] += 1
        order.append((turns[entry[1]], entry))
    return [entry for _, entry in sorted(order, key=lambda pair: pair[0])]


def deal_folds(classes: np.ndarray, photos: Sequence[str]) -> np.ndarray:
    """Give each image a fold. Look-alikes share one, and each class spreads over all of them."""
    fold_of: dict[str, int] = {}
    for index in np.argsort(classes, kind="stable"):
        fold_of.setdefault(photos[index], len(fold_of) % FOLDS)
    return np.array([fold_of[photo] for photo in photos])


@dataclass(frozen=True)
class Verdict:
    """How a candidate did on each image that it had not learned."""

    hits: np.ndarray
    losses: np.ndarray  # Brier scores, which are less noisy than hits and bounded, unlike log loss
    weights: np.ndarray

    @classmethod
    def of(cls, logits: np.ndarray, classes: np.ndarray) -> "Verdict":
        """A rare class's images weigh more, by the square root of its rarity."""
        misses = softmax(logits)
        misses[np.arange(len(classes)), classes] -= 1
        weights = np.bincount(classes)[classes] ** -0.5
        hits = logits.argmax(axis=1) == classes
        return cls(hits, np.square(misses).sum(axis=1), weights / weights.sum())

    @property
    def loss(self) -> float:
        return float(self.weights @ self.losses)

    @property
    def accuracy(self) -> float:
        return float(self.hits.mean())

    @property
    def likely_error(self) -> float:
        """The share of mistakes if there had been one more, so that few images never look safe."""
        return float(self.weights @ ~self.hits) + 1 / max(1, len(self.hits))

    def lead_over(self, other: "Verdict") -> float:
        """By how many standard errors its loss is lower, on the same images."""
        gains = other.losses - self.losses
        gain = float(self.weights @ gains)
        return gain / (math.sqrt(np.square(self.weights * (gains - gain)).sum()) + 1e-9)
