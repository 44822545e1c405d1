"""Decides whether a dataset is one of pairs, and gives each labelled image its partner."""

import collections
import contextlib
import dataclasses
from pathlib import Path
from typing import Any

from paddlekit.data.discovery.label_files import find_label_files
from paddlekit.data.discovery.search import Evidence, Search
from paddlekit.data.files.pairing import split_of
from paddlekit.data.formats.masks import listed_columns
from paddlekit.data.labels.folder_data import SPLIT_NAMES, Entry, FolderData, LabelKind, list_files
from paddlekit.data.pairs.classes import pairs_in_classes
from paddlekit.data.pairs.finding import find_pairs, masks_among, words_for
from paddlekit.data.pairs.likeness import Likeness
from paddlekit.data.pairs.names import Pairing, roles_in
from paddlekit.data.pairs.references import WORDS
from paddlekit.data.pairs.survey import PairedSurvey
from paddlekit.errors import DataError
from paddlekit.io.imaging.images import size_and_orientation
from paddlekit.runtime import checks, logging

_BY_FOLDERS = "folders", "subfolders"


def read_with_pairs(search: Search) -> tuple[FolderData, Evidence]:
    """Does as `search.read`, and where the images pair up, gives entries of two images."""
    survey, is_asked = search.survey, search.survey.context.pairs
    may_pair = is_asked is not False and not listed_columns(survey)  # whose lines say what is read
    if not may_pair or not (pairing := find_pairs(survey.root, survey.images)):
        return _without_search_for_pairs(search)
    paired = PairedSurvey(survey, pairing)
    if (own := _labels_of_each(search, paired)) is not None:
        sides = _sides_named(survey.root, own, pairing)
        if not (is_asked or _are_labelled_pairs(pairing, is_for_both=bool(own) and not sides)):
            return _without_search_for_pairs(search)
        shown = survey if len(sides) == 2 else paired
        found, evidence = dataclasses.replace(search, survey=shown).read()
        # The files may have held no labels after all, which leaves only the folders.
        if found.format not in _BY_FOLDERS or found.kind is LabelKind.CONDITION:
            return _paired(found, pairing), evidence
    if classified := pairs_in_classes(search, pairing):
        return _paired(classified, pairing), Evidence(lambda: classified)
    return _without_search_for_pairs(search)


def _without_search_for_pairs(search: Search) -> tuple[FolderData, Evidence]:
    found, evidence = search.read()
    return _as_listed(found), evidence


def _labels_of_each(search: Search, paired: PairedSurvey) -> list[Path] | None:
    """Lists the masks and files that label one image each, or None if only folders give labels."""
    files, survey = find_label_files(paired), search.survey
    masks = {*masks_among(survey.root, survey.images), *(mask for _, mask in paired.masks)}
    wants_masks = search.kind is LabelKind.LABEL_MAP or search.format == "masks"
    if search.format in _BY_FOLDERS or not (files or masks or survey.lists or wants_masks):
        return None
    return [*masks, *(file.path for file in files if file.is_per_image)]


def _are_labelled_pairs(pairing: Pairing, is_for_both: bool) -> bool:
    """Two lots, `old` and `new`, may be counted alike, with labels for only one of them so far."""
    if pairing.words == WORDS:  # so only the references have a word in their names
        return (pairing.is_by_folder and not pairing.is_shared) or Likeness.of(pairing).is_alike
    return is_for_both or pairing.is_telling or Likeness.of(pairing).is_alike


def _sides_named(root: Path, labels: list[Path], pairing: Pairing) -> set[str]:
    """Returns the words for a half that many label files have in their paths."""
    counts = collections.Counter[str]()
    for path in labels:
        names = [*path.parts[len(root.parts) : -1], *([path.stem] if pairing.is_by_stem else [])]
        counts.update({role.word for name in names for role in roles_in(name)})
    least = max(1, len(pairing.firsts) / 4)
    return {word for word in pairing.words if counts[word] >= least}


def _has_labels(found: FolderData, target: Any) -> bool:
    classes = found.classes_of(target)
    return any(classes) if found.kind is LabelKind.LABEL_MAP else bool(classes)


def _paired(found: FolderData, pairing: Pairing) -> FolderData:
    context, seconds = found.context, dict(pairing.pairs)
    if found.kind is LabelKind.CONDITION:
        return _as_good_parts(found, pairing)
    labelled = {image for image, target in found.entries if _has_labels(found, target)}
    on_firsts, on_seconds = labelled & seconds.keys(), labelled & pairing.firsts.keys()
    # xBD marks the buildings before a disaster, and their damage after it.
    if on_firsts and on_seconds and not (context.pairs or pairing.family == "disaster"):
        logging.info(
            "Both {} and {} have labels of their own, so the images are read singly. --pairs "
            "reads them as pairs, with the second one's labels.".format(*pairing.names)
        )
        return found
    chosen: dict[Path, tuple[str, Entry]] = {}
    for split, part in found.splits.items():
        for image, target in part:
            second = seconds.get(image, image)
            if second not in pairing.firsts:
                context.refuse(image, str(pairing.lack(image)))
            elif second not in chosen or (image == second) == bool(on_seconds or not on_firsts):
                pair = pairing.firsts[second], second
                chosen[second] = _split_of(found, pairing, pair[0], split), (pair, target)
    if on_firsts and on_seconds:
        spare = (t for image, t in found.entries if image in seconds)
        files = filter(
            None, (getattr(t, "path", None) or getattr(t, "source", None) for t in spare)
        )
        context.note("Not using the labels of each pair's first image", dict.fromkeys(files))
    splits = collections.defaultdict(list)
    for split, entry in chosen.values():
        splits[split].append(entry)
    layout = found.layout.removeprefix("images with ")
    layout = f"{pairing} with masks" if layout == "masks" else f"{pairing}, labelled by {layout}"
    return _with_equal_sizes(dataclasses.replace(found, layout=layout, splits=dict(splits)))


def _split_of(found: FolderData, pairing: Pairing, first: Path, split: str) -> str:
    """A folder `test` beside `reference` holds the parts under test, and is no split."""
    if split != "test" or (found.context.follows_lists and list_files(found.root)):
        return split
    is_half = pairing.is_by_folder and pairing.words[1] in SPLIT_NAMES
    return (split_of(found.root, first) or "train") if is_half else split


def _as_good_parts(found: FolderData, pairing: Pairing) -> FolderData:
    if not pairing.is_shared:
        raise DataError(
            f"{found.root} holds {pairing}, and anomaly detection learns from single images. Label "
            "the defects with boxes or masks, or put the references in a folder `good` and the "
            "parts in one for each condition."
        )
    action = "Not using a reference, as anomaly detection compares with all the good images"
    found.context.note(action, dict.fromkeys(pairing.firsts.values()))
    return found


def _as_listed(found: FolderData) -> FolderData:
    """Describes the pairs that a list has named, and refuses single images if pairs are needed."""
    pair = next((image for image, _ in found.entries if isinstance(image, tuple)), None)
    if pair is None and found.context.pairs:
        raise DataError(
            f"{found.root} holds single images, and pairs are needed. Give each a partner of the "
            "same name, in folders such as `before` and `after`, or put a `reference.png` above."
        )
    if pair is None:
        return found
    layout = "pairs of images ({}, then {}) with ".format(*words_for(*pair))
    return _with_equal_sizes(dataclasses.replace(found, layout=layout + found.layout))


def _with_equal_sizes(found: FolderData) -> FolderData:
    """The halves are laid over each other, pixel on pixel. A damaged file is named later."""
    sizes, misfits = dict[Path, tuple[int, int]](), {}
    paths = dict.fromkeys(path for pair, _ in found.entries for path in pair)
    for path in logging.with_progress(paths, "Comparing sizes"):
        with contextlib.suppress(DataError):
            sizes[path] = size_and_orientation(path)[0]
    for (first, second), _ in found.entries:
        if len({sizes.get(first), sizes.get(second)} - {None}) > 1:
            shown = ("{} is {}x{}".format(path, *sizes[path]) for path in (first, second))
            misfits[first, second] = ", and ".join(shown)
    cure = "The two images of a pair must have one size. Crop or resize them to show the same area."
    if misfits and found.context.findings is None:
        raise DataError(f"{checks.first_few(misfits.values(), 3, '; ')}. {cure}")
    for (_, second), misfit in misfits.items():
        found.context.refuse(second, f"{misfit}. {cure}")
    return found.without(misfits, found.splits)
