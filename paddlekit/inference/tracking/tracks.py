"""What a tracker remembers: the last few frames, and an array with a row for each object."""

from collections.abc import Sequence

import numpy as np

from paddlekit.inference.result import Result
from paddlekit.inference.tracking import counting, matching
from paddlekit.inference.tracking.matching import Boxes, lengths
from paddlekit.structures import boxes as box_ops

_REMEMBERED = 12  # sightings
_LONG_ENOUGH = 2.0  # a way of this many sizes shows the speed, and a longer one would blur turns
_BESIDE_THE_LINE = 0.1  # of its size. An object that trembles on the line has not crossed it.


class Frame:
    """One frame's boxes, and what has become of each."""

    def __init__(self, result: Result, number: int, time: float) -> None:
        self.number, self.time, self.size = number, time, result.size
        self.name = f"frame {number}" + (f" ({result.path})" if result.path else "")
        assert result.boxes is not None and result.scores is not None
        self.corners, self.scores = result.boxes.astype(np.float64), result.scores
        self.boxes = Boxes.of(self.corners, result.class_ids)
        self.ids = np.zeros(len(result), np.int64)  # 0 until a box is given to a track
        self.is_explained = np.zeros(len(result), bool)  # by a motion that plainly fits it
        self.has_earlier_like = np.zeros(len(result), bool)  # which is unexplained too

    @property
    def free(self) -> np.ndarray:
        return np.flatnonzero(self.ids == 0)


def common_speed(frames: Sequence[Frame]) -> np.ndarray | None:
    boxes, times = [frame.boxes for frame in frames], [frame.time for frame in frames]
    return matching.common_speed(boxes, times, frames[-1].size)


def new_tracks(count: int, classes: int) -> np.ndarray:
    fields: list[tuple] = [
        ("id", np.int64),
        ("sightings", np.int64),
        ("frame", np.int64),  # in which it was last seen
        ("boxes", np.float64, (_REMEMBERED, 4)),  # the newest first; the oldest fills the rest
        ("times", np.float64, (_REMEMBERED,)),
        ("size", np.float64, (2,)),
        ("speed", np.float64, (2,)),
        ("votes", np.float64, (classes,)),
        ("is_confirmed", np.bool_),  # by three sightings, so that its speed is known
        ("has_jumped", np.bool_),  # whether its second sighting is only a guess
        ("clear_of_line", np.float64, (2,)),  # where it last was so
        ("crossings", np.int64, (2,)),  # in and out
    ]
    return np.zeros(count, np.dtype(fields, align=True))


def last_seen(tracks: np.ndarray) -> Boxes:
    centres = box_ops.centres(tracks["boxes"][:, 0])
    return Boxes(centres, tracks["size"], tracks["votes"].argmax(axis=1))


def with_sightings(
    tracks: np.ndarray, boxes: np.ndarray, time: float, line: np.ndarray | None
) -> np.ndarray:
    """Adds a box to each track, in place. A track without sightings starts afresh."""
    is_new = tracks["sightings"] == 0
    for field, values in (("boxes", boxes), ("times", np.full(len(boxes), time))):
        tracks[field][:, 1:] = tracks[field][:, :-1]
        tracks[field][:, 0] = values
        tracks[field][is_new] = values[is_new, None]
    tracks["sightings"] += 1
    # An object that is partly hidden is as large as it was before.
    tracks["size"] = np.maximum(box_ops.sizes(tracks["boxes"]).max(axis=1), 1)
    tracks["speed"] = _speeds(tracks)
    if line is not None:
        tracks["clear_of_line"][is_new], tracks["crossings"][is_new] = np.nan, 0
        centres = box_ops.centres(boxes)
        margins = _BESIDE_THE_LINE * tracks["size"].min(axis=1)
        is_clear = np.abs(counting.sides(line[0], line[1], centres)) >= margins
        crossed = counting.crossings(line, tracks["clear_of_line"], centres)
        tracks["crossings"] += crossed & is_clear[:, None]
        tracks["clear_of_line"][is_clear] = centres[is_clear]
    return tracks


def _speeds(tracks: np.ndarray) -> np.ndarray:
    moves = tracks["boxes"][:, :1] - tracks["boxes"]
    is_far = lengths(box_ops.centres(moves) / tracks["size"][:, None]) >= _LONG_ENOUGH
    is_far[:, -1] = True
    rows, since = np.arange(len(tracks)), is_far.argmax(axis=1)
    spans = np.maximum(tracks["times"][:, 0] - tracks["times"][rows, since], 1e-9)
    first, second = np.hsplit(moves[rows, since] / spans[:, None], 2)
    # Behind an obstacle the front edge stands still, and only the other shows the speed.
    faster = np.where(np.abs(first) > np.abs(second), first, second)
    return np.where(first * second >= 0, faster, first + second)
