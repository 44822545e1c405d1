"""Images of good parts, and perhaps of defective ones to test on, as MVTec AD lays them out."""

import collections
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from paddlekit.data.discovery.search import Evidence, Format, Search
from paddlekit.data.evidence.masks import unnamed_masks
from paddlekit.data.evidence.nesting import batch_names
from paddlekit.data.files import roles
from paddlekit.data.files.survey import Survey
from paddlekit.data.labels.folder_data import SPLIT_NAMES, Entry, FolderData, LabelKind
from paddlekit.errors import DataError
from paddlekit.runtime import checks, logging

LABELS = ["good", "anomaly"]

_GOOD = re.compile(
    r"good|normal|ok|okay|pass(ed)?|(defect|anomaly|fault)[-_ ]?free|(no|non)[-_ ]?defect(ive|s)?"
    r"|(良|正常|合格|ok|好)(品|样本|图片)?|无(缺陷|瑕疵)"
)
_DEFECTIVE = re.compile(
    r"bad|ng|nok|ko|not[-_ ]?(ok|good)|fail(ed)?|reject(ed|s)?|broken|damaged|faulty|abnormal"
    r"|anomal(y|ies|ous)|defect(ive|s)?"
    r"|(不良|异常|有?缺陷|有?瑕疵|不合格|ng|次|废)(品|样本|图片)?"
)
_PLAIN_ENDING = re.compile(r"[-_ ](images?|imgs|parts|samples|\d+)$")
_MASK_ENDING = re.compile(r"[-_ ](mask|gt|label)$", re.IGNORECASE)
_HELD_OUT_SHARE, _LEAST_TO_HOLD_OUT = 0.2, 10


class Condition(NamedTuple):
    """An image's label. `defect` is its folder's name, and `path` the mask of where that is."""

    defect: str | None = None
    path: Path | None = None

    @property
    def ids(self) -> tuple[int]:
        return (int(self.defect is not None),)


def _folders(root: Path, image: Path) -> list[str]:
    return [name.lower() for name in image.parts[len(root.parts) : -1]]


def _says(words: re.Pattern[str], name: str) -> bool:
    return bool(words.fullmatch(_PLAIN_ENDING.sub("", name)))


def names_good_parts(name: str) -> bool:
    return _says(_GOOD, name.lower())


def _is_mask(root: Path, image: Path) -> bool:
    """A defect may be called 'label' or 'missing_label', so a sample's pixels have a say too."""
    is_named = any(map(roles.names_masks, _folders(root, image))) or _MASK_ENDING.search(image.stem)
    return bool(is_named) and roles.is_flat(image)


def _has_only_good_training_images(survey: Survey) -> bool:
    """Tells whether the layout is MVTec AD's, which no other task could learn from."""
    one_of_each_folder = {str(image).rpartition(os.sep)[0]: image for image in survey.images}
    places = (_folders(survey.root, image) for image in one_of_each_folder.values())
    training = [names for names in places if names and SPLIT_NAMES.get(names[0]) == "train"]
    return bool(training) and all(len(n) == 2 and _says(_GOOD, n[1]) for n in training)


def _mask_of(image: Path, masks: dict[str, list[Path]], namesakes: int) -> Path | None:
    """Each kind of defect numbers its images from 0, so the folder must agree too."""
    found = masks.get(image.stem.lower(), [])
    own = [mask for mask in found if image.parent.name.lower() in map(str.lower, mask.parts[-3:-1])]
    if len(own) > 1:
        raise DataError(f"{image} has the masks {checks.first_few(own)}. Keep one.")
    return own[0] if own else found[0] if len(found) == namesakes == 1 else None


def _refuse_several_parts(root: Path, images: list[Path]) -> None:
    """One store of several parts would pass each part's look as good on the others."""
    homes = {
        Path(*image.parts[: len(root.parts) + depth])
        for image in images
        for depth, name in enumerate(_folders(root, image))
        if SPLIT_NAMES.get(name) == "train"
    }
    if len(homes) > 1:
        raise DataError(
            f"{root} holds several datasets: {checks.first_few(sorted(homes))}. Train a model on "
            "each."
        )


def _has_good_folders(survey: Survey) -> bool:
    return any(_says(_GOOD, n) for image in survey.images for n in _folders(survey.root, image))


def _stated_defects(found: FolderData) -> dict[Path, str | None]:
    """Returns each image's defect by its label file: an object, or a class that is not good."""
    defects = {}
    for image, target in found.entries:
        own = found.classes_of(target)
        names = [name if isinstance(name, str) else found.labels[name] for name in own]
        defects[image] = next((name for name in names if not _says(_GOOD, name.lower())), None)
    return defects


def _from_good_parts(survey: Survey, stated: Mapping[Path, str | None]) -> FolderData:
    """What is `stated` of an image counts before its folder's name."""
    root, masks, images = survey.root, collections.defaultdict(list), []
    for image in survey.images:
        if _is_mask(root, image):
            masks[_MASK_ENDING.sub("", image.stem).lower()].append(image)
        else:
            images.append(image)
    unnamed = unnamed_masks(images)
    own_masks = {image: mask for mask, image in unnamed.items()}
    images = [image for image in images if image not in unnamed]
    _refuse_several_parts(root, images)
    places = {image: _folders(root, image) for image in images}
    split_of = {
        image: next((SPLIT_NAMES[name] for name in names if name in SPLIT_NAMES), "train")
        for image, names in places.items()
    }
    good = {image for image, names in places.items() if any(_says(_GOOD, n) for n in names)}
    with_good = {split_of[image] for image in good}
    stems = collections.Counter(image.stem.lower() for image in images if image not in good)

    splits: dict[str, list[Entry]] = collections.defaultdict(list)
    unsaid, moved = [], []
    for image, names in places.items():
        split = split_of[image]
        own = [n for n in names if n not in SPLIT_NAMES and not roles.names_images(n)]
        judged = names[-1:] if image in good else names
        is_defective = any(_says(_DEFECTIVE, name) for name in judged)
        if image in stated:
            is_learned = split == "train" and stated[image] is None
            scored = "test" if split == "train" else split
            splits["train" if is_learned else scored].append((image, Condition(stated[image])))
        elif not is_defective and (image in good or (split == "train" and split not in with_good)):
            splits[split].append((image, Condition()))
        elif is_defective or own:
            mask = _mask_of(image, masks, stems[image.stem.lower()]) or own_masks.get(image)
            scored = split if split != "train" else "test"
            splits[scored].append((image, Condition((own or names)[-1], mask)))
            if split == "train" and "train" in map(SPLIT_NAMES.get, names):
                moved.append(image)
        else:
            unsaid.append(image)
    survey.context.notice(
        "Not using images that are said to be neither good nor defective",
        unsaid,
        "Put them in a folder `good`, or in one that is named after their defect.",
    )
    survey.context.notice(
        "Only good images are learned, so these defective ones are tested on", moved
    )
    if not any(splits.values()):
        raise DataError(f"{root} has no images. Put those of good parts in it.")
    homes = {
        image.parent.name
        for image, _ in splits["train"]
        if image not in good and image not in stated
    }
    if len(homes - batch_names(homes) - {root.name}) > 1:
        raise DataError(
            f"In {root}, the folders {checks.first_few(sorted(homes))} may all hold good parts, or "
            "some may hold defects. Put those of good parts within a folder `good`. The others are "
            "then tested on."
        )
    parts = {name: part for name, part in splits.items() if part}
    found = FolderData(survey.context, root, "good parts", LabelKind.CONDITION, LABELS, parts)
    return with_good_test_images(found)


def refuse_unsaid_condition(found: FolderData) -> None:
    """Stops where an added folder would be learned as good, but may show a new defect."""
    places = (_folders(found.root, image) for image, _ in found.splits.get("train", ()))
    homes = {
        name
        for names in places
        if not any(_says(_GOOD, name) or name in SPLIT_NAMES for name in names)
        for name in names[-1:]
        if not roles.names_images(name)
    }
    if unsaid := sorted(homes - batch_names(homes)):
        raise DataError(
            f"In {found.root}, {unsaid[0]!r} may hold good parts or a kind of defect. If they are "
            "good, put that folder within one called `good`, and if not, within one called `test`."
        )


def with_good_test_images(found: FolderData) -> FolderData:
    """Defects alone would show no false alarms, so some good images join them."""
    train, scored = found.splits.get("train", []), found.splits.get(found.scored_split, [])
    if not scored or len(train) < _LEAST_TO_HOLD_OUT or any(c.defect is None for _, c in scored):
        return found
    by_lot = sorted(train, key=lambda entry: found.lot(entry[0], 0))
    held = {image for image, _ in by_lot[: round(len(train) * _HELD_OUT_SHARE)]}
    logging.info(f"{len(held)} of the good images are held out, to be tested with the defects.")
    scored += [entry for entry in train if entry[0] in held]
    train[:] = [entry for entry in train if entry[0] not in held]
    return found


class GoodParts(Format):
    name = "folders"

    def is_asked(self, search: Search) -> bool:
        return search.kind is LabelKind.CONDITION

    def evidence(self, search: Search) -> Evidence | None:
        """The folders' names say which images are good, unless only label files do."""
        survey, format, is_asked = search.survey, search.format, self.is_asked(search)
        if not is_asked and (search.kind or not _has_only_good_training_images(survey)):
            return None
        has_files = format != "folders" and (format or survey.lists or search.shapes)
        if has_files and not is_asked:
            return None  # the label files make these images another task's
        if not has_files or (not format and _has_good_folders(survey)):
            return Evidence(lambda: _from_good_parts(survey, {}))
        tagged, evidence = Search(survey, search.formats, LabelKind.TAGS, format).read()
        return evidence._replace(read=lambda: _from_good_parts(survey, _stated_defects(tagged)))
