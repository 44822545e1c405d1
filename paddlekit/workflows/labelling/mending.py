"""Finds the images that belong to drafts which an interrupted `label` left without them."""

import collections
import html
import json
import re
import urllib.parse
from collections.abc import Sequence
from pathlib import Path

from paddlekit.data.tabular.lists import folded

_CREDIT = b"Drafted by the model"
# The folder of a format's images, by that of its label files, or by its one file of labels.
_IMAGE_FOLDERS = {"Annotations": "JPEGImages", "labels": "images", "labelTxt": "images"}
_BESIDE_COMMON_FILE = {"annotations.json": "JPEGImages"}


def image_folder_of(label: Path, root: Path, may_be_users: bool) -> Path | None:
    """Return the folder for the image of a lone label file, or None unless that is a draft.

    Text files and masks do not say who made them, so `may_be_users` decides for those.
    """
    folders = label.relative_to(root).parent.parts
    place = root.joinpath(*(_IMAGE_FOLDERS.get(name, name) for name in folders))
    if label.suffix in (".json", ".xml"):
        return place if _CREDIT in label.read_bytes() else None
    return None if may_be_users or place == label.parent else place


def named_in(common_file: Path, images: Sequence[Path]) -> dict[str, Path]:
    """Map the stem of each image that `common_file` labels to the folder where it belongs."""
    text = common_file.read_bytes().decode(errors="replace")
    written = set(re.findall(r'[^"/=]+\.\w+(?=")', text))
    place = common_file.with_name(_BESIDE_COMMON_FILE.get(common_file.name, "images"))
    return {folded(image.stem): place for image in images if written & _spellings(image.name)}


def _spellings(name: str) -> set[str]:
    """Return a file name as JSON, XML and a URL would each write it."""
    in_address = urllib.parse.quote(name, errors="surrogateescape")
    return {name, json.dumps(name)[1:-1], html.escape(name, quote=False), in_address}


def missing_copies(images: Sequence[Path], places: dict[str, Path]) -> dict[Path, Path]:
    """Map each image to the path for its copy. Images that share a stem are ambiguous, and stay."""
    counts = collections.Counter(folded(image.stem) for image in images)
    return {
        image: places[stem] / image.name
        for image in images
        if (stem := folded(image.stem)) in places and counts[stem] == 1
    }
