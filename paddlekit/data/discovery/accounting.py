"""After a reading: names and counts each image and label file that it did not use."""

import collections
import functools
import re
from collections.abc import Callable
from pathlib import Path

from paddlekit.data.discovery.archives import is_archive
from paddlekit.data.discovery.label_files import BINARY, TEXT, Holds, find_label_files
from paddlekit.data.discovery.search import Evidence
from paddlekit.data.files import roles
from paddlekit.data.files.survey import TAKE_IN, Survey, name_unlisted
from paddlekit.data.labels.folder_data import SPLIT_NAMES, FolderData, list_files
from paddlekit.data.problems import ERROR, Unused
from paddlekit.data.tabular.lists import folded
from paddlekit.io.files import real
from paddlekit.io.imaging.images import SUFFIXES, find_images
from paddlekit.runtime import checks, logging

# What other programs hide in a folder. Their images are copies or thumbnails.
_TOOLS_FOLDER = re.compile(
    r"\.(git|svn|hg|dvc|v?env|idea|vscode|cache|thumbnails|.*checkpoints|trash.*|appledouble"
    r"|@__thumb|picasaoriginals|spotlight.*|fseventsd|temporaryitems|stversions|snapshots?|_.*"
    r"|(.*\.)?(tmp|part|old|gone)-[0-9a-f]{12})"  # the last are our own unfinished folders
)
_LIST = re.compile(rf"(?i)({'|'.join(SPLIT_NAMES)})(_list|_frames)?\.txt")
_HIDDEN = "Not using hidden images"
_UNPACK = "If they hold more of it, unpack them."
_FAULTY = "files that an error left out"


def name_odd_entries(survey: Survey) -> list[Path]:
    """Warns of what the walk passed over, and returns the hidden images."""
    tree = survey.tree
    survey.context.notice("Not following links to a folder that holds them", tree.links_up)
    survey.context.notice(
        "Not following links that lead nowhere, or back to themselves",
        [path for path in tree.dead_links if path.suffix.lower() not in (*SUFFIXES, *TEXT)],
    )
    survey.context.notice("Not reading folders that can't be opened", tree.unreadable)
    hidden = []
    for path in tree.hidden:
        if not _TOOLS_FOLDER.fullmatch(path.name.lower()):
            is_image = path.suffix.lower() in SUFFIXES and path.is_file()
            hidden += [path] if is_image else find_images(path) if path.is_dir() else []
    survey.context.notice(
        _HIDDEN, hidden, "To use them, take the dot off the file's or folder's name."
    )
    return hidden


def account(survey: Survey, found: FolderData, evidence: Evidence, hidden: list[Path]) -> None:
    """Counts the files that were not used. Those that no reader has named yet are named here."""
    context, reasons = survey.context, survey.context.reasons
    is_used = _is_among(_used_files(found), survey)
    images = [path for path in survey.images if not is_used(path)]
    masks = set(filter(functools.partial(_is_mask, survey), images))
    labels = _unused_label_files(survey, found, evidence, is_used)
    if not (context.findings and any(p.severity == ERROR for p in context.findings.problems)):
        unnamed = [path for path in images if str(path) not in reasons]
        source = checks.first_few(sorted(map(str, evidence.files)), 2)
        source = source and f"The labels are taken from {source}."
        _name_unlabelled(found, [path for path in unnamed if path not in masks], source)
        context.notice(
            f"Not using masks, as the data is read as {found.layout}",
            [path for path in unnamed if path in masks],
            source,
        )
        context.notice(
            f"Not using other label files, as the data is read as {found.layout}",
            [path for path in labels if str(path) not in reasons],
            source,
        )
        context.notice("Not opening archives within a dataset", _packed(survey), _UNPACK)
    images += hidden
    counts = collections.Counter(reasons.get(str(path), _FAULTY) for path in (*images, *labels))
    unused = Unused(len(images) - len(masks), len(labels) + len(masks), dict(counts))
    if context.findings:
        context.findings.unused[survey.root] = unused
    elif counts:
        logging.warning(str(unused))


def _packed(survey: Survey) -> list[Path]:
    """Lists the archives that have no folder of their name beside them."""
    archives = filter(is_archive, survey.tree.files)
    return [p for p in archives if not (p.parent / p.stem.removesuffix(".tar")).is_dir()]


def _used_files(found: FolderData) -> set[Path]:
    used: set[Path | None] = set()
    for image, target in found.entries:
        used.update(image if isinstance(image, tuple) else [image])
        used.update((getattr(target, "source", None), getattr(target, "path", None)))
    return {path for path in used if path}


def _is_among(used: set[Path], survey: Survey) -> Callable[[Path], bool]:
    """A list may spell a path otherwise than the walk does: through a link, or in another case."""
    real_folder = functools.cache(real)

    def spelling(path: Path) -> str:
        return folded(str(real_folder(path.parent) / path.name))

    others = set(map(spelling, used.difference(survey.tree.files)))
    return lambda path: path in used or bool(others and spelling(path) in others)


def _is_mask(survey: Survey, path: Path) -> bool:
    """Judges by the file's name alone, since only a count depends on it."""
    folders = path.parts[len(survey.root.parts) : -1]
    ending = roles.core_and_ending(path.stem)[1]
    if path.suffix.lower() in (".jpg", ".jpeg") or any(map(roles.names_images, folders[-1:])):
        return False
    return any(map(roles.names_masks, (*folders, ending)))


def _name_unlabelled(found: FolderData, images: list[Path], source: str) -> None:
    if found.format != "coco" and found.context.follows_lists and (lists := list_files(found.root)):
        name_unlisted(found.context, images, lists)
        return
    is_cut = found.format == "coco" and len(found.splits) > 1
    found.context.notice(
        f"Not using images that get no label when the data is read as {found.layout}",
        images,
        f"{source} {TAKE_IN}" if is_cut else source,
    )


def _unused_label_files(
    survey: Survey, found: FolderData, evidence: Evidence, is_used: Callable[[Path], bool]
) -> list[Path]:
    paths, reasons = survey.files(*TEXT, *BINARY), survey.context.reasons
    unused = {path for path in paths if str(path) in reasons and not is_used(path)}
    used_stems = {image.stem for image in survey.images if is_used(image)}
    for path in evidence.files:  # one for each image, of which some are left out
        if survey.images_named(path.stem) and path.stem not in used_stems and not is_used(path):
            unused.add(path)
    unused.update(path for path in evidence.passed_over if not is_used(path))
    # `split` reads a folder without its lists too, and they are no less in use for that.
    lists = (path for path in paths if path.parent == found.root and _LIST.fullmatch(path.name))
    known = {*evidence.files, *unused, *lists, *filter(is_used, paths)}
    is_split = len(found.splits) > 1
    for file in find_label_files(survey, known):
        is_list = (file.holds is Holds.NAMES and is_split) or "ImageSets" in file.path.parts
        if not is_list:
            unused.add(file.path)
    return sorted(unused)
