"""The formats that can be written, and the kinds of labels that each holds."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from paddlekit.data.formats.class_folders import write_class_folders
from paddlekit.data.formats.coco import write_coco
from paddlekit.data.formats.cvat import write_cvat
from paddlekit.data.formats.dota import write_dota
from paddlekit.data.formats.label_studio import label_studio_steps, write_label_studio
from paddlekit.data.formats.labelme import labelme_json, write_labelme
from paddlekit.data.formats.masks import write_masks
from paddlekit.data.formats.voc import voc_file, write_voc
from paddlekit.data.formats.writing import Item
from paddlekit.data.formats.yolo import write_yolo
from paddlekit.data.labels.annotations import Repairs
from paddlekit.data.labels.folder_data import FolderData, LabelKind

_OBJECTS = (LabelKind.OBJECTS,)
_SHAPES_AND_TAGS = LabelKind.OBJECTS, LabelKind.CLASS, LabelKind.TAGS


class Writer(NamedTuple):
    kinds: tuple[LabelKind, ...]  # other labels are turned into the first, if they can be
    write: Callable[[FolderData, list[Item], Path, Repairs], None]
    common_file: str = ""  # the one file with all the labels of unsplit data, if it has one
    beside: tuple[str, Callable[[FolderData, Item, Repairs], bytes]] | None = None
    """The suffix and content of a label file that may lie beside its image."""
    holds_outlines: bool = True
    steps: Callable[[Path], list[str]] = lambda folder: []
    """What a person must do to open that folder in the tool, where opening a file is not enough."""

    @property
    def is_for_a_tool(self) -> bool:
        return self.kinds == _SHAPES_AND_TAGS


WRITERS = {
    "voc": Writer(_OBJECTS, write_voc, beside=(".xml", voc_file), holds_outlines=False),
    "coco": Writer(_OBJECTS, write_coco, "annotations.json"),
    "yolo": Writer(_OBJECTS, write_yolo),
    "dota": Writer(_OBJECTS, write_dota),
    "masks": Writer((LabelKind.LABEL_MAP,), write_masks),
    "folders": Writer((LabelKind.CLASS,), write_class_folders),
    "labelme": Writer(_SHAPES_AND_TAGS, write_labelme, beside=(".json", labelme_json)),
    "cvat": Writer(_SHAPES_AND_TAGS, write_cvat, "annotations.xml"),
    "labelstudio": Writer(
        _SHAPES_AND_TAGS, write_label_studio, "tasks.json", steps=label_studio_steps
    ),
}
