"""Takes a heading out of the classes, in formats whose labels go by name and not by id."""

import dataclasses

from paddlekit.data.evidence.class_names import may_be_heading
from paddlekit.data.labels.class_ids import renumbered
from paddlekit.data.labels.folder_data import FolderData, LabelKind


def without_unused_heading(found: FolderData) -> FolderData:
    """A heading shifts no name there, but it would give the model a class that nothing has."""
    if found.kind is LabelKind.LABEL_MAP or not may_be_heading(found.labels):
        return found
    heading, *labels = found.labels
    used = {name for _, target in found.entries for name in found.classes_of(target)}
    if {heading, 0} & used or len(used) < len(labels):
        return found
    found.context.note(f"Taking {heading[:200]!r} for a heading, and not for a class", [found.root])
    if found.kind is LabelKind.OBJECTS:
        return dataclasses.replace(found, labels=labels)
    return renumbered(found, labels)
