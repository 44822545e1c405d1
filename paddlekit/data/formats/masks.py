"""A mask file for each image, with the splits and class names that lie beside them."""

import contextlib
import re
from pathlib import Path

import cv2
import numpy as np

from paddlekit.data.context import ReadContext
from paddlekit.data.discovery.search import Evidence, Format, Search
from paddlekit.data.evidence.class_names import settle_heading
from paddlekit.data.evidence.sizes import frame_of, have_one_shape
from paddlekit.data.files.pairing import Pairs, name_words, split_pairs
from paddlekit.data.files.survey import Survey, name_unlisted
from paddlekit.data.formats.writing import Item, Writer, write_pairs
from paddlekit.data.labels.annotations import Repairs
from paddlekit.data.labels.folder_data import FolderData, LabelKind, listed_labels
from paddlekit.data.masks.colour_tables import find_colour_table
from paddlekit.data.masks.mask_coding import CodedMask, Coding, decode_masks, entries_of
from paddlekit.data.masks.mask_pairs import MaskSet, find_masks
from paddlekit.data.pairs.survey import PairedSurvey
from paddlekit.data.tabular.lists import clean_label, read_rows, splits_into_files
from paddlekit.errors import DataError
from paddlekit.io import atomic
from paddlekit.io.imaging.images import SUFFIXES, size_and_orientation
from paddlekit.io.imaging.label_maps import palette_png
from paddlekit.io.storage.home import cache_folder
from paddlekit.runtime import checks, logging
from paddlekit.structures.sample import IGNORE_LABEL

_FLAWLESS = re.compile(r"good|ok|normal|negatives?|(no|non)defects?|defectfree")
_MOST_RESIZING = 10  # a far smaller mask is a thumbnail or a placeholder
_SPARSE = 8  # unnamed grey levels this far apart on average are a palette, not ids


def _find_rows(survey: Survey, is_asked: bool) -> tuple[str, dict[str, list[list[Path]]]] | None:
    """Returns the layout's name and each split's rows of images and a mask, if there are masks."""
    root, lists = survey.root, survey.lists
    if columns := listed_columns(survey):
        rows = {
            split: read_rows(survey.context, root, path, columns) for split, path in lists.items()
        }
        return "masks with PaddleX list files", rows
    if (masks := _masks_in(survey, is_asked)) is None:
        return None
    flawless = _flawless(survey, masks.pairs)
    pairs = [*masks.pairs, *((image, _empty_mask(image)) for image in flawless)]
    splits = split_pairs(survey.context, root, "Segmentation", lists, pairs)
    if flawless and "train" in splits and {i for i, _ in splits["train"]} <= set(flawless):
        raise DataError(
            f"{root} is laid out for anomaly detection, as MVTec is: it trains only on flawless "
            f"images, like {splits['train'][0][0]}, and has masks only for the others. Use "
            "--task anomaly. For a segmenter, move images that have masks into the train split."
        )
    survey.context.notice("Images in a folder for flawless ones are all background", flawless)
    survey.context.notice("Not using masks with no image of their name", masks.lone)
    survey.context.notice("Not using a second kind of masks, such as", masks.rivals)
    own = {*masks.lone, *(path for pair in pairs for path in pair)}
    beside = survey.others_beside(image for image, _ in pairs)
    survey.context.notice(
        "Not using images without a mask",
        [p for p in beside if p not in own],
        f"The masks are those like {masks.pairs[0][1]}.",
    )
    listed = {image for part in splits.values() for image, _ in part}
    name_unlisted(survey.context, [image for image, _ in pairs if image not in listed], lists)
    return "images with masks", {split: list(map(list, part)) for split, part in splits.items()}


def _masks_in(survey: Survey, is_asked: bool) -> MaskSet | None:
    """A pair's mask may be named after neither of its images, which the usual search expects."""
    of_scenes = survey.masks if isinstance(survey, PairedSurvey) else []
    try:
        usual = find_masks(survey.root, survey.images, is_asked)
    except DataError:
        if not of_scenes:
            raise
        usual = None
    return MaskSet(of_scenes, []) if len(of_scenes) > len(usual.pairs if usual else ()) else usual


def _flawless(survey: Survey, pairs: Pairs) -> list[Path]:
    """Inspection data has no masks for the images in a folder such as `good`."""
    labelled = {path.parent for pair in pairs for path in pair}
    folders = {image.parent for image in survey.images} - labelled - {survey.root}
    folders = {f for f in folders if _FLAWLESS.fullmatch("".join(name_words(f.name)))}
    if not {f.parent for f in folders} & {image.parent.parent for image, _ in pairs}:
        return []
    return [image for image in survey.images if image.parent in folders]


def _empty_mask(image: Path) -> Path:
    """Writes an all-background mask into the cache, as a dataset is never written to."""
    width, height = size_and_orientation(image)[0]
    path = cache_folder("masks") / f"empty_{width}x{height}.png"
    if not path.is_file():
        atomic.write_file(path, cv2.imencode(".png", np.zeros((height, width), "u1"))[1].tobytes())
    return path


def listed_columns(survey: Survey) -> int | None:
    """Counts the image files that a list's first line names, if there are two or three."""
    root, line = survey.root, "".join(survey.first_lines[:1])
    endings = re.findall(r"(\.\w+)[\"']?(?=\s|$)", line.lower())
    if not line.lower().rstrip("\"'").endswith((*SUFFIXES, ".npy")):
        return None
    found = next((count for count in (2, 3) if splits_into_files(root, line, count)), None)
    return found or (len(endings) if len(endings) in (2, 3) else None)


def _roboflow_labels(context: ReadContext, root: Path) -> list[str] | None:
    """Reads Roboflow's `_classes.csv`, which has lines like `1, road`."""
    for path in sorted([*root.glob("_classes.csv"), *root.glob("*/_classes.csv")]):
        rows = [line.partition(",") for _, line in context.lines(path)[1:]]
        if rows and [value.strip() for value, _, _ in rows] == list(map(str, range(len(rows)))):
            return [clean_label(name.strip().strip('"')) for _, _, name in rows]
    return None


def _named_by_value(coding: Coding) -> Coding:
    levels = np.unique(np.concatenate([mask.ids for mask in coding.masks]))
    ids = levels[(levels >= 0) & (levels != IGNORE_LABEL)]
    if coding.white_is_class:
        return coding._replace(labels=["background", "foreground"])
    if ids.max(initial=0) < _SPARSE * len(ids) or len(ids) < 2:
        return coding._replace(labels=[str(n) for n in range(ids.max(initial=1) + 1)])
    logging.warning(
        f"Without labels.txt, the masks' levels {checks.first_few(levels, 12)} are taken as "
        "classes."
    )
    masks = [mask.with_ids(np.searchsorted(levels, mask.ids)) for mask in coding.masks]
    return Coding(masks, list(map(str, levels)))


def _refuse_unclear_nodata(masks: list[CodedMask]) -> None:
    """Tools that rasterise shapes declare 0 as nodata, also where it is the background."""
    for mask in masks:
        if mask.nodata == 0 and (mask.ids[mask.codes == 0] == IGNORE_LABEL).any():
            raise DataError(
                f"Masks such as {mask.path} declare 0 as nodata, which may be the background or "
                "what nobody labelled. Add labels.txt, with a line for each value from 0, and "
                "call the first `background` to learn it, or else `ignore`."
            )


def _at_images_sizes(
    context: ReadContext, images: list[Path], masks: list[CodedMask]
) -> list[CodedMask]:
    """A mask of its image's shape is resized to it. The dataset refuses one of another shape."""
    fitted, resized = [], []
    for image, mask in zip(images, masks, strict=True):
        size = mask.size
        with contextlib.suppress(DataError):  # the check of the images names a damaged one
            size = frame_of(mask.size, *size_and_orientation(image))
        is_near = 1 / _MOST_RESIZING <= size[0] / mask.size[0] <= _MOST_RESIZING
        if size != mask.size and is_near and have_one_shape(size, mask.size):
            resized.append(mask.path)
            mask = mask.resized(size)
        fitted.append(mask)
    context.note("Resized these masks to their images' sizes", resized)
    return fitted


def _from_rows(
    context: ReadContext, root: Path, layout: str, rows: dict[str, list[list[Path]]]
) -> FolderData:
    labels, table = find_colour_table(
        context, root, listed_labels(context, root) or _roboflow_labels(context, root)
    )
    every = [row for part in rows.values() for row in part]
    coding = decode_masks([row[-1] for row in every], labels, table)
    if labels and table is None and coding.labels == labels:
        values = {int(n) for mask in coding.masks for n in mask.ids if 0 <= n < IGNORE_LABEL}
        if (settled := settle_heading(context, labels, values, root)) != labels:
            coding = decode_masks([row[-1] for row in every], settled, table)
    if not labels:
        _refuse_unclear_nodata(coding.masks)
    coding = coding if coding.labels else _named_by_value(coding)
    masks = iter(_at_images_sizes(context, [row[0] for row in every], coding.masks))
    splits = {split: entries_of(part, [next(masks) for _ in part]) for split, part in rows.items()}
    return FolderData(context, root, layout, LabelKind.LABEL_MAP, coding.labels or [], splits)


def write_masks(found: FolderData, items: list[Item], folder: Path, losses: Repairs) -> None:
    """Each item's target is a function that gives its label map."""
    write_pairs(items, folder, found.labels, ".png", lambda item: palette_png(item.target()))


class Masks(Format):
    name = "masks"
    writer = Writer((LabelKind.LABEL_MAP,), write_masks)
    counts_by_ids = declares_classes = True

    def is_asked(self, search: Search) -> bool:
        return search.format == self.name if search.format else search.kind is LabelKind.LABEL_MAP

    def evidence(self, search: Search) -> Evidence | None:
        survey, is_asked = search.survey, self.is_asked(search)
        is_wanted = is_asked or search.kind in (None, LabelKind.TAGS)
        if not is_wanted or not (found := _find_rows(survey, is_asked)):
            return None
        masks = {row[-1] for part in found[1].values() for row in part}
        return Evidence(lambda: _from_rows(survey.context, survey.root, *found), masks)

    def contest(self, search: Search, chosen: Format) -> str | None:
        survey = search.survey
        with contextlib.suppress(DataError):
            if not survey.lists and (masks := find_masks(survey.root, survey.images, False)):
                return (
                    f"{survey.root} has masks too, such as {masks.pairs[0][1]}. Using its "
                    f"{chosen.name} objects; --task seg decides."
                )
        return None
