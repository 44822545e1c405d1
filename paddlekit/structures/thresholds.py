"""Finds the score above which predictions have the best F1."""

import numpy as np

CANDIDATES = np.arange(100) / 100
LEAST_SUPPORT = 20
"""A class with fewer examples gets the common threshold, since its own would fit their noise."""


def counts_above(scores: np.ndarray, hits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each candidate, how many of one class's predictions reach it, and how many are right."""
    order = np.argsort(-scores, kind="stable")
    guessed = np.searchsorted(-scores[order], -CANDIDATES, side="right")
    return guessed, np.append(0, hits[order].cumsum())[guessed]


def best_candidate(f1: np.ndarray) -> int:
    """The middle one of those that tie, which is the farthest from any change."""
    ties = np.flatnonzero(f1 == f1.max())
    return int(ties[len(ties) // 2])


def class_thresholds(f1: np.ndarray, support: np.ndarray) -> list[float]:
    """Each class's best threshold, from its F1 at each candidate and its number of examples."""
    common = best_candidate(f1.sum(axis=0))
    has_own = (support >= LEAST_SUPPORT) & f1.any(axis=1)
    chosen = [best_candidate(row) if own else common for row, own in zip(f1, has_own, strict=True)]
    return CANDIDATES[chosen].tolist()
