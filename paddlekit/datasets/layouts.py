"""Works out which task a dataset folder is for, and reads it."""

from pathlib import Path

from paddlekit.core.files import is_junk
from paddlekit.datasets.classification_layouts import read_classification
from paddlekit.datasets.detection_layouts import read_detection
from paddlekit.datasets.folder_data import SPLIT_NAMES, FolderData
from paddlekit.datasets.segmentation_layouts import read_segmentation
from paddlekit.errors import DataError
from paddlekit.utils.atomic import PathLike


def read_folder(data_dir: PathLike, model_type: str | None = None) -> FolderData:
    """Without a `model_type`, boxes mean detection, and else masks mean segmentation."""
    root = Path(data_dir)
    if not root.is_dir():
        problem = "is a file" if root.exists() else "does not exist"
        raise DataError(f"{root} {problem}. Give the folder that holds the dataset.")
    entries = [entry for entry in root.iterdir() if not is_junk(entry)]
    if len(entries) == 1 and entries[0].is_dir() and entries[0].name.lower() not in SPLIT_NAMES:
        inside = entries[0].iterdir()
        if any(entry.is_dir() and not is_junk(entry) for entry in inside):
            return read_folder(entries[0], model_type)  # as an archive unpacks
    if model_type in (None, "detector") and (found := read_detection(root)):
        return found
    if model_type == "detector":
        raise DataError(f"{root} has no Pascal VOC or COCO annotations. Check the path.")
    if model_type != "classifier" and (found := read_segmentation(root, model_type is not None)):
        return found
    if model_type == "segmenter":
        raise DataError(
            f"{root} has no masks. Put them in a folder `masks`, under their images' names."
        )
    return read_classification(root)
