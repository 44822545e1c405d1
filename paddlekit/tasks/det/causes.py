"""Says why a guess is no hit and why a label has none, from how the two lie on each other."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from paddlekit.tasks.review import Cause

MATCH, NEAR = 0.5, 0.1  # IoUs: of a hit, and of a box that is at least at the object
ON = 1 / 3  # the IoU of two equal boxes that share half, which neighbours seldom reach
MOST = 0.7  # of a shape: the share from which it lies in another
_HALF, _SOME = 0.5, 0.2


class Contact(NamedTuple):
    """How guesses lie on labels, each as [guesses, labels]."""

    iou: np.ndarray
    inside: np.ndarray  # the share of the guess that is in the label
    covered: np.ndarray  # the share of the label that is in the guess

    @classmethod
    def of(cls, shared: np.ndarray, own: np.ndarray, true: np.ndarray) -> "Contact":
        """Take the areas that each pair shares, the guesses' areas and the labels'."""
        wholes = own[:, None] + true - shared, own[:, None], true
        return cls(*(shared / whole.clip(1e-9) for whole in wholes))


class Pair(NamedTuple):
    """Rows of a Scene, either of which may be None. A hit has no cause.

    A truth or a guess is in one pair only. `under` has the labels on which the guess lies.
    """

    cause: Cause | None
    truth: int | None
    guess: int | None
    under: tuple[int, ...] = ()
    iou: float = 0


class Leftovers:
    """The guesses that are no hits, best first, and the labels that are still `is_open`.

    `contact` is of their own shapes, and for masks `box_iou` is of their boxes.
    """

    def __init__(
        self,
        guesses: list[int],
        contact: Contact,
        box_iou: np.ndarray | None,
        is_alike: np.ndarray,
        is_open: np.ndarray,
    ) -> None:
        self._guesses, self._contact = guesses, contact
        self._box_iou = contact.iou if box_iou is None else box_iou
        # The boxes of neighbours overlap, but their masks hardly do.
        self._least_inside = _HALF if box_iou is None else _SOME
        self._is_alike, self.is_open = is_alike, is_open.copy()
        self._is_waiting = np.ones(len(guesses), bool)

    def pairs(self) -> list[Pair]:
        """Give every guess a cause. The clearest causes take their labels first."""
        (iou, inside, covered), is_alike = self._contact, self._is_alike
        # A thin mask that is a little off shares no pixel with its label, but its box still does.
        closest = np.maximum(iou, self._box_iou)
        is_in, is_over = is_alike & (inside >= MOST), is_alike & (covered >= MOST)
        is_at = is_alike & ((iou >= NEAR) | (closest >= ON) | is_over)
        # Labels that overlap lie in each other's boxes, so a close fit to one is no box over both.
        is_second = (is_alike & (iou >= MATCH) & ~self.is_open).any(axis=1)
        is_merger = (is_over.sum(axis=1) > 1) & ~is_second
        # Within a large label, a small one that the guess is about as large as is the likelier aim.
        is_in &= iou >= (iou * is_alike).max(axis=1, keepdims=True, initial=0)
        is_aimed = ~is_second[:, None] | (closest >= MATCH)
        return [
            *self._paired(Cause.CONFUSED, ~is_alike & (closest >= MATCH), closest),
            *self._mergers(is_merger, is_over),
            *self._paired(Cause.PART, is_in & is_aimed, iou),
            *self._paired(Cause.LOOSE, is_at & is_aimed & ~is_in.any(axis=1)[:, None], closest),
            *self._paired(Cause.CONFUSED, ~is_alike & is_aimed & (iou >= ON), iou),
            *map(self._extra, np.flatnonzero(self._is_waiting).tolist()),
        ]

    def _pair(self, cause: Cause, truth: int | None, row: int, under: list[int]) -> Pair:
        self._is_waiting[row] = False
        if truth is not None:
            self.is_open[truth] = False
        fit = np.minimum(self._contact.iou[row, under], self._box_iou[row, under]).max(initial=0)
        return Pair(cause, truth, self._guesses[row], tuple(under), float(fit))

    def _paired(self, cause: Cause, fits: np.ndarray, nearness: np.ndarray) -> Iterator[Pair]:
        for row in np.flatnonzero(self._is_waiting & (fits & self.is_open).any(axis=1)).tolist():
            if (is_allowed := fits[row] & self.is_open).any():
                truth = int(np.where(is_allowed, nearness[row], -1).argmax())
                yield self._pair(cause, truth, row, [truth])

    def _mergers(self, is_merger: np.ndarray, is_over: np.ndarray) -> Iterator[Pair]:
        for row in np.flatnonzero(self._is_waiting & is_merger).tolist():
            under = np.flatnonzero(is_over[row]).tolist()
            yield self._pair(
                Cause.MERGED, next((n for n in under if self.is_open[n]), None), row, under
            )

    def _extra(self, row: int) -> Pair:
        """Explain a guess for which no label is left, as better guesses have those around it."""
        every, is_alike = Contact(*(part[row] for part in self._contact)), self._is_alike[row]
        iou, inside, covered = (part * is_alike for part in every)
        box_iou = self._box_iou[row] * is_alike
        others, spanned = every.iou * ~is_alike, np.flatnonzero(inside >= NEAR).tolist()
        for cause, nearness, least in (
            (Cause.DOUBLE, box_iou * (inside >= self._least_inside), MATCH),
            (Cause.CONFUSED, others, MATCH),
            (Cause.PART, inside, MOST),
            (Cause.DOUBLE, iou, ON),
            (Cause.DOUBLE, covered, MOST),
            (Cause.DOUBLE, inside, self._least_inside),
            (Cause.DOUBLE, box_iou, MATCH),
        ):
            if nearness.max(initial=0) >= least:
                return self._pair(cause, None, row, [int(nearness.argmax())])
        if inside[spanned].sum() >= MOST:
            return self._pair(Cause.MERGED, None, row, spanned)
        beside = [int(iou.argmax())] if iou.max(initial=0) >= NEAR else []
        return self._pair(Cause.FALSE, None, row, beside)
