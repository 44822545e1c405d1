"""Stops tracking where the frames are too few to tell how objects move."""

from collections.abc import Sequence

import numpy as np

from paddlekit.inference.tracking import matching
from paddlekit.inference.tracking.counting import TrackingError
from paddlekit.inference.tracking.matching import Boxes, lengths
from paddlekit.inference.tracking.tracks import Frame, common_speed

_MOST_UNEXPLAINED, _MOST_CONTRADICTIONS = 8, 4  # objects and frames, at which tracking stops
_IN_STEP = 0.1  # objects whose steps differ by less than this share of their size move as one


def _too_few(frame: Frame, evidence: str, other_cure: str = "") -> TrackingError:
    return TrackingError(
        f"The frames are too few to tell the motion: at {frame.name}, {evidence}. Film at a higher "
        f"rate, or predict without tracking.{other_cure}"
    )


def check_rivals(paths: matching.Paths, now: Frame) -> None:
    if (rivals := paths.has_rival.sum()) >= max(matching.LEAST_GROUP, len(paths.first) / 2):
        raise _too_few(
            now,
            f"{rivals} like objects could as well have moved one way as another, since they move "
            "about half their spacing in a frame",
        )


class Doubts:
    """The evidence that builds up over the frames of one video."""

    def __init__(self) -> None:
        self._unexplained = self._contradictions = 0

    def check_row_ends(self, tracks: np.ndarray, frames: Sequence[Frame]) -> None:
        """Stop where the end of an even row shows that it moves otherwise than it seemed to.

        Parts that move most of their spacing in a frame seem to creep backwards, as wheels do in
        films. Nothing gives that away while the row fills the picture.
        """
        *_, before, now = frames
        seen = tracks[tracks["is_confirmed"] & (tracks["frame"] == now.number)]
        has_lost = (tracks["is_confirmed"] & (tracks["frame"] == before.number)).any()
        if len(seen) < matching.LEAST_GROUP or not (has_lost or len(now.free)):
            return
        speed, size = np.median(seen["speed"], axis=0), np.median(seen["size"], axis=0)
        in_sizes = (now.time - before.time) / size
        is_in_step = lengths((seen["speed"] - speed) * in_sizes) < _IN_STEP
        if is_in_step.mean() < matching.MOST or (common := common_speed(frames)) is None:
            return
        differs = lengths((common - speed) * in_sizes) > matching.REACH
        self._contradictions = self._contradictions + 1 if differs else 0
        if self._contradictions >= _MOST_CONTRADICTIONS:
            raise _too_few(
                now,
                "the end of a row of like objects shows that they move further in a frame than "
                "they seemed to, so the counts until here are wrong",
            )

    def check_explained(self, frame: Frame, following: Frame) -> None:
        """Stop where most boxes have a like one in the next frame, but no motion joins them.

        A detector's false alarms seldom come in like pairs, so lone ones count against stopping.
        """
        odd, later = ~frame.is_explained, ~following.is_explained
        each = Boxes(*(part[:, None] for part in frame.boxes.take(odd)))
        are_alike = matching.are_alike(each, following.boxes.take(later))
        following.has_earlier_like[later], has_like = are_alike.any(axis=0), are_alike.any(axis=1)
        lone = (~has_like & ~frame.has_earlier_like[odd]).sum()
        evidence = int(has_like.sum() - lone - frame.is_explained.sum())
        # One bad frame, as at a cut from one scene to another, is not enough.
        self._unexplained = max(0, self._unexplained + min(evidence, _MOST_UNEXPLAINED // 4))
        if self._unexplained >= _MOST_UNEXPLAINED:
            raise _too_few(
                following,
                "most objects have been seen in fewer than three frames, or have moved too far to "
                "be followed",
                " If they are false alarms, raise --score-threshold.",
            )
