"""Choices that the command line offers before it imports the code behind them."""

import os
from collections.abc import Sequence
from typing import Literal, get_args

PathLike = str | os.PathLike[str]
Folders = PathLike | Sequence[PathLike]  # one dataset, or several that are read as one

FormatName = Literal[
    "folders",
    "subfolders",
    "lists",
    "table",
    "voc",
    "coco",
    "yolo",
    "dota",
    "createml",
    "deeppcb",
    "deeplabcut",
    "masks",
    "labelme",
    "cvat",
    "labelstudio",
    "via",
    "easydata",
    "jingling",
]
WrittenFormatName = Literal[
    "voc",
    "coco",
    "yolo",
    "dota",
    "masks",
    "folders",
    "labelme",
    "cvat",
    "labelstudio",
    "deeplabcut",
]
Resizing = Literal["stretched", "padded", "cropped", "no"]
SplitName = Literal["train", "val", "test", "all"]
SamSize = Literal["tiny", "small", "base_plus", "large"]
Backend = Literal["paddle", "onnxruntime", "openvino"]

FORMATS: tuple[str, ...] = get_args(FormatName)
