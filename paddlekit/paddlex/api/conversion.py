"""PaddleX's functions that convert a labelling tool's files into a dataset."""

import dataclasses
from pathlib import Path

from paddlekit.data.context import ReadContext
from paddlekit.data.formats.labelling_tools import PerImageTool, assemble
from paddlekit.data.formats.registry import FORMATS, WRITERS
from paddlekit.data.labels.annotations import Annotation, box_outline
from paddlekit.data.labels.folder_data import FolderData
from paddlekit.data.tabular.lists import folded
from paddlekit.dataset_tools.converting import write_dataset
from paddlekit.errors import DataError
from paddlekit.io.atomic import PathLike
from paddlekit.io.files import find_files
from paddlekit.io.imaging.images import find_images
from paddlekit.runtime import checks

_SOURCES = {tool.name: tool for tool in FORMATS if isinstance(tool, PerImageTool)}
_TARGETS = {"PascalVOC": "voc", "MSCOCO": "coco", "SEG": "masks", "ImageNet": "folders"}


def _with_box_masks(found: FolderData) -> FolderData:
    """PaddleX gives a rectangle its outline as a mask."""
    entries = []
    for image, annotation in found.entries:
        objects = [
            item
            if item.segmentation or annotation.turned_by
            else item._replace(segmentation=box_outline(item.box))
            for item in annotation.objects
        ]
        entries.append((image, dataclasses.replace(annotation, objects=objects)))
    return dataclasses.replace(found, splits={"train": entries})


def dataset_conversion(
    source: str, to: str, pics: PathLike, anns: PathLike, save_dir: PathLike
) -> None:
    """Copy a labelling tool's files into a dataset, as PaddleX does. `convert_folder` takes more.

    Args:
        source: 'labelme', 'jingling' or 'easydata'.
        to: 'PascalVOC', 'MSCOCO', 'SEG' or 'ImageNet'.
        pics: The folder of images.
        anns: The folder of their JSON files.
        save_dir: A new or empty folder.

    Example:
        >>> pdx.tools.dataset_conversion("labelme", "PascalVOC", "drawn", "drawn", "as_voc")
    """
    convert_drawings(source, to, pics, anns, save_dir, names_last_pixel=True)


def _one_pixel_larger(annotation: Annotation) -> Annotation:
    objects = [o._replace(box=(*o.box[:2], o.box[2] + 1, o.box[3] + 1)) for o in annotation.objects]
    return dataclasses.replace(annotation, objects=objects)


def convert_drawings(
    source: str, to: str, pics: PathLike, anns: PathLike, save_dir: PathLike, names_last_pixel: bool
) -> None:
    """Pascal VOC's xmax names a box's last pixel, but PaddleX 2 takes it for the box's edge."""
    tool, context = _SOURCES[checks.one_of("source", source, _SOURCES)], ReadContext()
    target = _TARGETS[checks.one_of("to", to, _TARGETS)]

    def place(path: Path, folder: PathLike) -> str:
        return folded(path.relative_to(folder).with_suffix("").as_posix())

    files = {place(path, anns): path for path in find_files(Path(anns), {".json"})}
    images = {image: files.get(place(image, pics)) for image in find_images(Path(pics))}
    pairs = [(image, file) for image, file in images.items() if file]
    if not pairs:
        raise DataError(
            f"No image in {pics} has a JSON file of its name in {anns}. Check the paths."
        )
    context.notice("Not using images without a JSON file", [i for i in images if not images[i]])
    # PaddleX's converters know no keypoints.
    drawings = [dataclasses.replace(one, points=[]) for one in tool.drawings(context, pairs)]
    found = assemble(context, Path(pics), tool, drawings, None, WRITERS[target].kinds[0])
    found = _with_box_masks(found) if target == "coco" else found
    if target == "voc" and not names_last_pixel:
        found = found.with_targets(lambda _, annotation: _one_pixel_larger(annotation))
    write_dataset(found, WRITERS[target], Path(save_dir), keep_splits=False)


class _Conversion:
    _ends: tuple[str, str]

    def convert(self, image_dir: PathLike, json_dir: PathLike, dataset_save_dir: PathLike) -> None:
        """The images and their JSON files, into a new or empty folder."""
        dataset_conversion(*self._ends, image_dir, json_dir, dataset_save_dir)


class LabelMe2VOC(_Conversion):
    _ends = "labelme", "PascalVOC"


class LabelMe2COCO(_Conversion):
    _ends = "labelme", "MSCOCO"


class LabelMe2Seg(_Conversion):
    _ends = "labelme", "SEG"


class JingLing2ImageNet(_Conversion):
    _ends = "jingling", "ImageNet"


class JingLing2COCO(_Conversion):
    _ends = "jingling", "MSCOCO"


class JingLing2Seg(_Conversion):
    _ends = "jingling", "SEG"


class EasyData2ImageNet(_Conversion):
    _ends = "easydata", "ImageNet"


class EasyData2VOC(_Conversion):
    _ends = "easydata", "PascalVOC"


class EasyData2COCO(_Conversion):
    _ends = "easydata", "MSCOCO"


class EasyData2Seg(_Conversion):
    _ends = "easydata", "SEG"


labelme2voc = LabelMe2VOC().convert
labelme2coco = LabelMe2COCO().convert
labelme2seg = LabelMe2Seg().convert
jingling2imagenet = JingLing2ImageNet().convert
jingling2coco = JingLing2COCO().convert
jingling2seg = JingLing2Seg().convert
easydata2imagenet = EasyData2ImageNet().convert
easydata2voc = EasyData2VOC().convert
easydata2coco = EasyData2COCO().convert
easydata2seg = EasyData2Seg().convert
