"""COCO's object keypoint similarity (OKS), which is to keypoints what the IoU is to boxes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

Record = Mapping[str, Any]


def points_in(records: Sequence[Record], count: int) -> np.ndarray:
    """The records' [count, 3] keypoints. Those of a record without any are unlabelled."""
    rows = [record.get("keypoints", [0] * 3 * count) for record in records]
    return np.array(rows, np.float64).reshape(len(records), count, 3)


def similarities(
    guesses: Sequence[Record], truths: Sequence[Record], point: int | None = None
) -> np.ndarray:
    """The OKS as [guesses, truths], over each truth's labelled points or at one `point` alone.

    It is 0 for a truth without those. Truths with keypoints also hold their `sigmas`.
    """
    oks = np.zeros((len(guesses), len(truths)))
    sigmas = np.array(next((record["sigmas"] for record in truths if "sigmas" in record), []))
    if not len(sigmas):
        return oks
    chosen = slice(None) if point is None else slice(point, point + 1)
    found, true = (points_in(side, len(sigmas))[:, chosen] for side in (guesses, truths))
    for column, (own, record) in enumerate(zip(true, truths, strict=True)):
        if (is_labelled := own[:, 2] > 0).any():
            gaps = np.square(found[:, is_labelled, :2] - own[is_labelled, :2]).sum(axis=2)
            spreads = 2 * np.square(2 * sigmas[chosen][is_labelled]) * (record["area"] + 1e-16)
            oks[:, column] = np.exp(-gaps / spreads).mean(axis=1)
    return oks
