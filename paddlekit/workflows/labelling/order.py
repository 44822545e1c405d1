"""The order in which drafts are most worth correcting: unsure, and unlike those before them."""

import numpy as np

from paddlekit.inference.result import Result
from paddlekit.viz.predictions import colour_layout

_MOST_CHOSEN = 1000  # each costs a pass over all images; the rest follow by their last priority


def looks_of(result: Result, image: np.ndarray | None = None) -> np.ndarray:
    """Describe an image by its coarse colours, and the share of each class in what was found.

    `image` may be a small copy, which spares reading the result's own.
    """
    shares = np.bincount(result.class_ids, minlength=len(result.names)) / max(1, len(result))
    layout = colour_layout(result.image if image is None else image)
    # Both parts then reach about 1 between images that have nothing in common.
    return np.concatenate([layout * 3 / np.sqrt(len(layout)), shares / 2]).astype(np.float32)


def worth_order(doubts: np.ndarray, looks: np.ndarray, is_known: np.ndarray) -> list[int]:
    """Order images greedily by their doubt times their distance from the nearest earlier one.

    The images that are known, as they trained the model, count as chosen and come last.
    """
    ranks = np.searchsorted(np.sort(doubts), doubts, side="right") / len(doubts)
    lengths, nearest = np.square(looks).sum(axis=1), np.full(len(doubts), np.inf)

    def take(index: int) -> None:
        squares = lengths + lengths[index] - 2 * (looks @ looks[index])
        np.minimum(nearest, np.sqrt(squares.clip(0)), out=nearest)

    def priority() -> np.ndarray:
        return ranks * np.where(np.isinf(nearest), 1, nearest + 1e-6)

    for index in np.flatnonzero(is_known)[:_MOST_CHOSEN]:
        take(index)
    order, is_open = [], ~is_known
    for _ in range(min(_MOST_CHOSEN, int(is_open.sum()))):
        order.append(best := int(np.where(is_open, priority(), -1).argmax()))
        is_open[best] = False
        take(best)
    rest = np.argsort(-priority(), kind="stable")
    return [*order, *rest[is_open[rest]].tolist(), *rest[is_known[rest]].tolist()]
