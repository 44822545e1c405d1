"""Baidu's EasyData: a JSON file for each image, with tags, boxes or masks."""

from pathlib import Path
from typing import TypeGuard

from paddlekit.data.context import ReadContext
from paddlekit.data.formats import shapes
from paddlekit.data.formats.labelling_tools import PerImageTool, assemble
from paddlekit.data.formats.shapes import Drawing
from paddlekit.data.labels.folder_data import Entry, LabelKind
from paddlekit.data.tabular.lists import read_labels, read_pairs
from paddlekit.io.atomic import PathLike
from paddlekit.io.imaging.images import size_and_orientation
from paddlekit.structures.rle import RLE

_File = dict[str, list[dict[str, str]]]


class EasyData(PerImageTool[_File]):
    name, title = "easydata", "EasyData"

    def owns(self, content: object) -> TypeGuard[_File]:
        labels = content.get("labels") if isinstance(content, dict) else None
        return isinstance(labels, list) and all(isinstance(e, dict) and "name" in e for e in labels)

    def drawing(self, content: _File, image: Path, source: Path) -> Drawing:
        drawing = Drawing(image, source)
        for label in content["labels"]:
            if label.get("mask"):
                size = size_and_orientation(image)[0]
                patch = RLE.of_coco({"size": size[::-1], "counts": label["mask"]}).patch()
                drawing.add(shapes.bitmap(label["name"], *patch, size))
            elif label.keys() & {"x1", "y1", "x2", "y2"}:
                corners = [label[key] for key in ("x1", "y1", "x2", "y2")]
                drawing.add(shapes.rectangle(label["name"], corners))
            else:
                drawing.tags.append(shapes.class_name(label["name"]))
        return drawing


def read_easydata_list(
    kind: LabelKind, data_dir: PathLike, file_list: PathLike, label_list: PathLike
) -> tuple[list[Entry], list[str]]:
    """Reads PaddleX's form, in which each line of `file_list` is an image and its JSON file."""
    context, root, tool = ReadContext(), Path(data_dir), EasyData()
    drawings = tool.drawings(context, read_pairs(context, root, Path(file_list)))
    found = assemble(context, root, tool, drawings, read_labels(context, Path(label_list)), kind)
    return found.entries, found.labels
