"""YOLO's data.yaml: the classes' names, and where each split's images are."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from paddlekit.data.context import ReadContext
from paddlekit.data.files.pairing import split_of
from paddlekit.data.files.survey import Survey
from paddlekit.data.labels.folder_data import SPLIT_NAMES, FolderData
from paddlekit.data.tabular.lists import clean_label, folded, read_labels
from paddlekit.errors import DataError
from paddlekit.io.text.markup import load_yaml
from paddlekit.runtime import logging

MAX_YAML_BYTES = 16 << 20
SETTINGS, TRAIN_LIST = "data.yaml", "train_list.txt"
SPLIT_SETTINGS = "split.yaml"
"""What `split` writes for Ultralytics, beside settings that it must leave as they are."""

_MARK = "# Written by paddlekit."
_POSE = ("kpt_shape", "kpt_names", "flip_idx", "kpt_oks_sigmas")
_PLACES = ("train", "val", "test")
_NO_VAL = (
    "# Ultralytics needs a val, so these are the training images. Before you trust its scores,\n"
    "# hold some out with `paddlekit split`.\n"
)


class _Place(NamedTuple):
    """A folder or list that data.yaml names, often by another machine's path."""

    split: str
    parts: list[str]
    found_parts: int  # from the end
    images: list[Path]


def find_settings(survey: Survey) -> tuple[Path | None, dict[str, object]]:
    found = {}
    for path in survey.files(".yaml", ".yml"):
        text = survey.context.text(path, MAX_YAML_BYTES)
        if path.name == SPLIT_SETTINGS and text.startswith(_MARK):
            continue
        keys = "names|task|kpt_shape" if path.stem.lower() == "data" else "names"
        if re.search(rf"(?im)(^|[\r{{,])[ \t]*[\"']?({keys})[\"']?[ \t]*:", text):
            try:
                # Every value stays text, so classes such as `no` and `010` keep their names.
                content = load_yaml(text, yaml.BaseLoader)
                found[path] = {key.lower(): value for key, value in content.items()}
            except (yaml.YAMLError, ValueError, AttributeError) as error:
                reason = " ".join(str(error).split())
                raise DataError(f"{path} is not valid YAML: {reason}. Repair it.") from error
    usual = [path for path in found if path.stem.lower() in ("data", "dataset")]
    if not found:
        return None, {}
    chosen, *others = sorted(usual or found, key=lambda path: len(path.parts))
    if others and len(others[0].parts) == len(chosen.parts):
        raise DataError(f"{chosen} and {others[0]} both describe the data. Move one of them away.")
    return chosen, found[chosen]


def class_names(path: Path, settings: dict[str, object]) -> list[str]:
    names = settings.get("names")
    if isinstance(names, dict):
        names = [names.get(str(number)) for number in range(len(names))]
    if not names or not isinstance(names, list) or not all(n and isinstance(n, str) for n in names):
        raise DataError(f"{path}: names must list the classes, or number them from 0 without gaps.")
    if settings.get("nc", str(len(names))) != str(len(names)):
        raise DataError(f"{path}: nc is not {len(names)}, the count of its names. Correct one.")
    return [clean_label(name.strip()) for name in names]


def _listed(survey: Survey, path: Path) -> list[Path]:
    listed = {line: survey.locate(path, line) for _, line in survey.context.lines(path)}
    if missing := [line for line, image in listed.items() if image is None]:
        summary = f"{path} names {missing[0]}, which can't be found. Restore it."
        survey.context.refuse_missing(summary, path, missing)
    return [image for image in listed.values() if image]


def _place(survey: Survey, split: str, written: str) -> _Place:
    parts = [folded(p) for p in re.split(r"[\\/]", written) if p not in ("", ".", "..")][-64:]
    is_list = written.lower().endswith(".txt")
    files = survey.files(".txt") if is_list else survey.images
    below = {path: f"/{folded(path.relative_to(survey.root).as_posix())}/" for path in files}
    for start in range(len(parts) or 1):
        tail = "/".join(["", *parts[start:], ""])
        found = [path for path, text in below.items() if text.startswith(tail)]
        found = found or [path for path, text in below.items() if tail in text]
        if start and found and not split_of(survey.root, survey.root.joinpath(*parts[start:], "_")):
            # What is left of valid/images must not be taken for train/images.
            named = split_of(survey.root, survey.root.joinpath(*parts, "_")) or split
            found = [path for path in found if split_of(survey.root, path) in (named, None)]
        if found:
            images = _listed(survey, found[0]) if is_list else found
            return _Place(split, parts, len(parts) - start, images)
    return _Place(split, parts, 0, [])


def _is_anothers(place: _Place, places: list[_Place]) -> bool:
    """Tells whether only the end of a path was found, and that fits another split better."""

    def claim(one: _Place) -> tuple[bool, int, bool]:
        return one.found_parts == len(one.parts), one.found_parts, one.split == "train"

    own = set(place.images)
    return place.found_parts < len(place.parts) and any(
        other.split != place.split
        and other.parts[-place.found_parts - 1 :] != place.parts[-place.found_parts - 1 :]
        and other.parts[-place.found_parts :] == place.parts[-place.found_parts :]
        and claim(other) > claim(place)
        and not own.isdisjoint(other.images)
        for other in places
    )


def stated_splits(survey: Survey, path: Path, settings: dict[str, object]) -> dict[str, list[Path]]:
    places = []
    for key in sorted(settings.keys() & SPLIT_NAMES.keys()):
        texts = given if isinstance(given := settings[key], list) else [given]
        texts = [text for text in texts if text not in ("", "null", "~")]
        if not all(isinstance(text, str) for text in texts):
            raise DataError(f"{path}: {key} must be a folder, a list file, or a list of those.")
        places += [(text, _place(survey, SPLIT_NAMES[key], str(text))) for text in texts]
    found: dict[str, dict[Path, None]] = {}
    for text, place in places:
        if place.images and not _is_anothers(place, [other for _, other in places]):
            found.setdefault(place.split, {}).update(dict.fromkeys(place.images))
        else:
            survey.context.notice(f"Not using {text!r}, where there are no images", [path])
    if "val" in found and found["val"] == found.get("train"):
        logging.info(f"{path} has its training images as val, so it counts as having no val.")
        del found["val"]
    return {split: list(images) for split, images in found.items()} if "train" in found else {}


def settings_text(places: Mapping[str, str], others: Mapping[str, object]) -> str:
    """Ultralytics refuses a file without `train` or `val`, even where it needs only one."""
    train = places.get("train")
    settings = {"train": train, "val": train, **places, **others}
    advice = _NO_VAL if train and settings["val"] == train else ""
    return f"{_MARK}\n{advice}{yaml.safe_dump(settings, allow_unicode=True, sort_keys=False)}"


def _parsed(context: ReadContext, path: Path) -> dict[str, Any]:
    """Reads YAML settings. They are empty for a file that is absent or holds none."""
    try:
        content = load_yaml(context.text(path, MAX_YAML_BYTES), yaml.SafeLoader)
    except (yaml.YAMLError, ValueError):
        return {}
    return content if isinstance(content, dict) else {}


def name_same_classes(first: Path, second: Path) -> bool:
    """Tells whether the `second` list of classes or data.yaml serves for the first's labels.

    It does if it starts with the same classes, whatever the user has added after them.
    """
    context = ReadContext()
    if first.name == SETTINGS:
        settings = _parsed(context, first), _parsed(context, second)
        if any(settings[0].get(key) != settings[1].get(key) for key in _POSE[:2]):
            return False
        ours, theirs = (own.get("names") or () for own in settings)
        ours, theirs = (dict(n if isinstance(n, dict) else enumerate(n)) for n in (ours, theirs))
        return ours.items() <= theirs.items()
    if first.name in ("labels.txt", "classes.txt"):
        ours = read_labels(context, first)
        return read_labels(context, second)[: len(ours)] == ours
    return False


def settings_for_split(found: FolderData, lists: Mapping[str, str]) -> tuple[str, bytes]:
    """Returns the name and content of a file through which Ultralytics follows `lists`.

    It is data.yaml only if that is ours, and nobody has added a comment or changed its form.
    """
    old = _parsed(found.context, path := found.root / SETTINGS)
    places = {key: value for key, value in old.items() if key in _PLACES}
    others = {key: value for key, value in old.items() if key not in _PLACES}
    if (
        old
        and lists["train"] == TRAIN_LIST
        and found.context.text(path) == settings_text(places, others)
    ):
        return SETTINGS, settings_text(lists, others).encode()
    logging.info(f"To train on this split with Ultralytics, give it {found.root / SPLIT_SETTINGS}.")
    others = {"names": dict(enumerate(found.labels)), **_pose_as_written(found)}
    return SPLIT_SETTINGS, settings_text(lists, others).encode()


def _pose_as_written(found: FolderData) -> dict[str, object]:
    """Describes the keypoints of a folder's own rows, which may have two numbers each or three."""
    if not found.skeletons:
        return {}
    path = find_settings(Survey(found.root, found.context))[0]
    if path and "kpt_shape" in (stated := _parsed(found.context, path)):
        return {key: stated[key] for key in _POSE if key in stated}
    source = next(own.source for _, own in found.entries if any(o.keypoints for o in own.objects))
    longest = max(len(line.split()) for _, line in found.context.lines(source))
    count = len(next(iter(found.skeletons.values())).names)
    return {"kpt_shape": [count, 2 if longest - 5 < 3 * count else 3]}
