"""Numbers a dataset's classes so that those which an earlier model knew keep their ids."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from paddlekit.data.labels.folder_data import FolderData, LabelKind
from paddlekit.runtime import checks, logging
from paddlekit.structures.sample import IGNORE_LABEL

_LEFT_OUT = -1


def in_earlier_order(labels: Sequence[str], earlier: Sequence[str] | None) -> list[str]:
    """Puts each label at its place in `earlier`, if it has one. The others fill the gaps."""
    names = set(labels)
    if not earlier or len(names) < len(labels) or len(set(earlier)) < len(earlier):
        return list(labels)  # a repeated name can't say which class it is
    kept = {place: name for place, name in enumerate(earlier[: len(labels)]) if name in names}
    placed = set(kept.values())
    others = (name for name in labels if name not in placed)
    return [kept[place] if place in kept else next(others) for place in range(len(labels))]


def report_ids(labels: Sequence[str], earlier: Sequence[str], first_id: int) -> None:
    """Say what a program that reads the earlier model's ids must know."""
    ids = {name: number for number, name in enumerate(labels, first_id)}
    old_ids = {name: number for number, name in enumerate(earlier, first_id)}
    moved = [f"{n!r} from {i} to {ids[n]}" for n, i in old_ids.items() if ids.get(n, i) != i]
    if moved:
        logging.warning(
            f"These classes change their ids: {checks.first_few(moved)}. To keep them, list the "
            f"labels in the earlier order ({checks.first_few(earlier, 20)}), with new ones last."
        )
    if lost := [repr(name) for name in old_ids if name not in ids]:
        logging.warning(
            "The model was trained on other labels, and now learns this dataset's. It will no "
            f"longer give {checks.first_few(lost)}. To add classes and keep those, give the "
            "earlier data too: `paddlekit train OLD NEW`."
        )
    if added := [f"{name!r} as {number}" for name, number in ids.items() if name not in old_ids]:
        logging.info(f"New classes: {checks.first_few(added, 20)}.")


class _RenumberedMask:
    def __init__(self, mask: Any, table: np.ndarray) -> None:
        self.path, self.size, self.counts, self.read = mask.path, mask.size, mask.counts, mask.read
        is_class = (mask.ids >= 0) & (mask.ids < len(table))
        self.ids = np.where(is_class, table[np.where(is_class, mask.ids, 0)], mask.ids)


def renumbered(found: FolderData, labels: list[str]) -> FolderData:
    """Gives the classes the order of `labels`, and leaves out what has a class that they lack."""
    if labels == found.labels:
        return found
    ids = {name: number for number, name in enumerate(labels)}
    table = [ids.get(name, _LEFT_OUT) for name in found.labels]

    def new_target(_: object, target: Any) -> Any:
        if found.kind is LabelKind.CLASS:
            return table[target]
        if found.kind is LabelKind.TAGS:
            return tuple(sorted({table[tag] for tag in target} - {_LEFT_OUT}))
        if found.kind is LabelKind.LABEL_MAP:
            return _RenumberedMask(
                target, np.where(np.equal(table, _LEFT_OUT), IGNORE_LABEL, table)
            )
        return target  # objects go by name

    splits = found.with_targets(new_target).splits
    if found.kind is LabelKind.CLASS:
        kept = {name: [e for e in part if e[1] != _LEFT_OUT] for name, part in splits.items()}
        splits = {name: part for name, part in kept.items() if part}
    return dataclasses.replace(found, labels=labels, splits=splits)
