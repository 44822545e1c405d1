"""The split that models drew before they stored it: a fifth of each class, by rank."""

import collections
import contextlib
import dataclasses
import itertools
from collections.abc import Iterator

from paddlekit.data.labels.folder_data import Entry, FolderData, LabelKind, digest_of_lots
from paddlekit.io.imaging.images import first_path

_SHARE = 0.2
_MOST_PAUSES = 32


def sides_by_rank(found: FolderData, seed: int, digest: str | None) -> dict[int, bool] | None:
    """For positions in the train split, whether such a model held them out.

    With its `digest`, they are only those that it had. None if those can't be found.
    """
    train = found.splits["train"]
    lots = [found.lot(image, seed) for image, _ in train]
    for numbers in _earlier_states(train):
        if digest in (None, digest_of_lots(lots[n] for n in numbers)):
            then = dataclasses.replace(found, splits={"train": [train[n] for n in numbers]})
            chosen = _held_out(then, [lots[n] for n in numbers])
            return {n: lots[n] in chosen for n in numbers}
    return None


def _earlier_states(train: list[Entry]) -> Iterator[list[int]]:
    """The images as they are, and then as they were in the longest pauses between additions."""
    yield list(range(len(train)))
    with contextlib.suppress(OSError):
        facts = [first_path(image).stat() for image, _ in train]
        # A file that is copied in may keep its old time of writing, but not its other one.
        for times in ([f.st_mtime_ns for f in facts], [f.st_ctime_ns for f in facts]):
            pauses = sorted(itertools.pairwise(sorted(set(times))), key=lambda p: p[0] - p[1])
            for start, _ in pauses[:_MOST_PAUSES]:
                yield [number for number, time in enumerate(times) if time <= start]


def _held_out(found: FolderData, lots: list[bytes]) -> set[bytes]:
    by_stratum = collections.defaultdict(set)
    for lot, stratum in zip(lots, found.strata(found.splits["train"]), strict=True):
        by_stratum[stratum].add(lot)
    chosen = set()
    for members in by_stratum.values():
        count = min(len(members) - 1, max(1, round(_SHARE * len(members))))
        chosen.update(sorted(members)[:count])
    if not chosen and len(every := set(lots)) > 1 and found.kind is not LabelKind.CLASS:
        chosen = set(sorted(every)[: max(1, round(_SHARE * len(every)))])
    return chosen
