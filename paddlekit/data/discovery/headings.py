"""Takes a heading out of the classes, in formats whose labels go by name and not by id."""

import dataclasses

from paddlekit.data import problems
from paddlekit.data.evidence.class_names import may_be_heading
from paddlekit.data.labels.class_ids import renumbered
from paddlekit.data.labels.folder_data import FolderData, LabelKind

_COUNT_BY_IDS = ("coco", "yolo", "lists", "masks")


def without_unused_heading(found: FolderData) -> FolderData:
    """It shifts no name there, but the model would get a class that nothing has."""
    is_named = found.format not in _COUNT_BY_IDS and found.kind is not LabelKind.LABEL_MAP
    if not is_named or not may_be_heading(found.labels):
        return found
    heading, *labels = found.labels
    used = {name for _, target in found.entries for name in found.classes_of(target)}
    if {heading, 0} & used or len(used) < len(labels):
        return found
    problems.note(f"Taking {heading[:200]!r} for a heading, and not for a class", [found.root])
    if found.kind is LabelKind.OBJECTS:
        return dataclasses.replace(found, labels=labels)
    return renumbered(found, labels)
