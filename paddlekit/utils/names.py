"""Choices that the command line offers before it imports the code behind them."""

FORMATS: tuple[str, ...] = (
    "folders",
    "lists",
    "voc",
    "coco",
    "yolo",
    "masks",
    "labelme",
    "cvat",
    "labelstudio",
)
FORMATS += ("via", "easydata", "jingling")
WRITTEN_FORMATS = ("voc", "coco", "yolo", "masks", "folders")
