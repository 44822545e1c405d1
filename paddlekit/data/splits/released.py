"""The split that models drew before they stored it: a fifth of each class, by rank."""

import collections

from paddlekit.data.labels.folder_data import FolderData, LabelKind, digest_of_lots

_SHARE = 0.2


def has_same_images(found: FolderData, seed: int, digest: str) -> bool:
    """Checks the names of the training images against the digest that such a model stored."""
    return digest == digest_of_lots(found.lot(image, seed) for image, _ in found.splits["train"])


def sides_by_rank(found: FolderData, seed: int) -> dict[int, bool]:
    """Says for each position in the train split whether such a model would hold it out."""
    train, by_stratum = found.splits["train"], collections.defaultdict(set)
    lots, chosen = [found.lot(image, seed) for image, _ in train], set()
    for lot, stratum in zip(lots, found.strata(train), strict=True):
        by_stratum[stratum].add(lot)
    for members in by_stratum.values():
        count = min(len(members) - 1, max(1, round(_SHARE * len(members))))
        chosen.update(sorted(members)[:count])
    if not chosen and len(every := set(lots)) > 1 and found.kind is not LabelKind.CLASS:
        chosen = set(sorted(every)[: max(1, round(_SHARE * len(every)))])
    return {number: lot in chosen for number, lot in enumerate(lots)}
