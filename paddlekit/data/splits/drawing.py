"""The val split that is drawn in memory. A photo's side depends on its own name, not on others'."""

import collections
import hashlib
import re
from collections.abc import Collection, Hashable, Mapping, Sequence

ONE_IN = 5
_MOST_SHARE_ERROR = 0.08
_MOST_SHARE = 1 / 3

_LAST_NUMBER = re.compile(r"(.*\D|)(\d{1,18})([^\d/]*)", re.DOTALL)


def _lot(name: str, seed: int) -> int:
    digest = hashlib.sha256(f"{seed}/{name}".encode(errors="surrogatepass")).digest()
    return int.from_bytes(digest[:8], "big")


def is_held_out(photo: str, seed: int) -> bool:
    """Decides from its name whether a photo is in val, which one in five is.

    Numbered names draw in blocks of five, of which exactly one is held out. Small classes then get
    their share, which independent draws would often miss.
    """
    if not (found := _LAST_NUMBER.fullmatch(photo)):
        return _lot(photo, seed) % ONE_IN == 0
    block, place = divmod(int(found[2]), ONE_IN)
    return _lot(f"{found[1]}/{block}/{found[3]}", seed) % ONE_IN == place


def held_out(
    photos: Sequence[str],
    classes: Sequence[Collection[Hashable]],
    seed: int,
    settled: Mapping[int, bool],
) -> set[int]:
    """Returns the positions of the val images, given each image's photo and classes.

    `settled` says of some positions whether they are in val. New copies of those follow them.
    """
    in_val = {photo: is_held_out(photo, seed) for photo in set(photos)}
    _mend_share(in_val, collections.Counter(photos), seed)
    is_trained = {photos[number] for number, is_val in settled.items() if not is_val}
    fixed = {photos[number]: photos[number] not in is_trained for number in settled}
    in_val.update(fixed)
    holds: dict[str, set[Hashable]] = collections.defaultdict(set)
    for photo, own in zip(photos, classes, strict=True):
        holds[photo].update(own)
    _give_each_class_both_sides(in_val, holds, fixed, seed)
    return {n for n, photo in enumerate(photos) if settled.get(n, in_val[photo])}


def _mend_share(in_val: dict[str, bool], sizes: Mapping[str, int], seed: int) -> None:
    """The lots of a few large groups can give val almost all or nothing, so some of those move."""
    total = sum(sizes.values())
    excess = sum(size for photo, size in sizes.items() if in_val[photo]) - total / ONE_IN
    for photo in sorted((p for p in sizes if sizes[p] > 1), key=lambda photo: _lot(photo, seed)):
        change = -sizes[photo] if in_val[photo] else sizes[photo]
        if abs(excess) > max(_MOST_SHARE_ERROR * total, abs(excess + change)):
            in_val[photo], excess = not in_val[photo], excess + change
    # So can the lots of a few single photos, and training misses those the most.
    held = sum(size for photo, size in sizes.items() if in_val[photo])
    for photo in sorted((p for p in sizes if in_val[p]), key=lambda photo: _lot(photo, seed)):
        if sizes[photo] == 1 and held > max(1, _MOST_SHARE * total):
            in_val[photo], held = False, held - 1


def _give_each_class_both_sides(
    in_val: dict[str, bool], holds: Mapping[str, set[Hashable]], fixed: Collection[str], seed: int
) -> None:
    """Move one photo for each class that the lots left on one side. Training comes first."""
    counts = collections.Counter((name, in_val[p]) for p, own in holds.items() for name in own)
    movable = collections.defaultdict(list)
    for photo in sorted(holds.keys() - set(fixed), key=lambda photo: _lot(photo, seed)):
        for name in sorted(holds[photo], key=str):
            movable[name].append(photo)

    def move(photo: str) -> None:
        counts.subtract((name, in_val[photo]) for name in holds[photo])
        in_val[photo] = not in_val[photo]
        counts.update((name, in_val[photo]) for name in holds[photo])

    for name, members in movable.items():
        if not counts[name, False]:
            move(members[0])
    for name, members in movable.items():
        spare = (p for p in members if all(counts[other, False] > 1 for other in holds[p]))
        if not counts[name, True] and (chosen := next(spare, None)) is not None:
            move(chosen)


def one_of(photos: Sequence[str], seed: int, trained: Collection[int]) -> set[int]:
    """Returns the positions of one photo's images, for a dataset too small for `held_out`.

    It is no photo of the `trained` positions.
    """
    free = set(photos) - {photos[number] for number in trained}
    chosen = min(free, key=lambda photo: _lot(photo, seed), default=None)
    return {number for number, photo in enumerate(photos) if photo == chosen}
