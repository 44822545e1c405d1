"""Parses a folder's JSON and XML files once, and gives each to the format that claims it."""

import collections
import contextlib
import dataclasses
import functools
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar, cast
from xml.etree.ElementTree import Element

from paddlekit.data.context import ReadContext
from paddlekit.data.discovery.label_files import head
from paddlekit.data.files.pairing import split_of
from paddlekit.data.files.survey import Survey
from paddlekit.errors import DataError
from paddlekit.io.text.encodings import parse_json, read_json
from paddlekit.io.text.markup import read_xml

Content = TypeVar("Content")

_DEPTH = 3  # of a file for all images
_OTHER_COCO_FILES = ("captions_", "panoptic_", "stuff_", "image_info_")
_EXPORT_NAME = re.compile("coco|via_|project-|export")
_SAMPLED = 20
_MAX_XML_BYTES = 1 << 30
JSON_LINES = re.compile(r"\{.*\}[ \t]*\n\s*\{")


@dataclasses.dataclass
class Document:
    """A JSON or XML file that is offered to each format. It is parsed when one first looks."""

    context: ReadContext
    path: Path
    is_per_image: bool = False  # it has an image's name, and stands for all such files

    @property
    def is_xml(self) -> bool:
        return self.path.suffix.lower() == ".xml"

    @functools.cached_property
    def text(self) -> str:
        return self.context.text(self.path)

    @functools.cached_property
    def json(self) -> object:
        return None if self.is_xml else parse_json(self.text, self.path)

    @functools.cached_property
    def xml(self) -> Element | None:
        return read_xml(self.path, _MAX_XML_BYTES, self.context.encoding) if self.is_xml else None


Claim = Callable[[Document], object]  # a format's method `claim`


class Documents:
    """The JSON and XML files of a folder, sorted by the format that claims each."""

    def __init__(self, survey: Survey, claims: Sequence[Claim]) -> None:
        self.faults: list[DataError] = []  # of the files that may hold labels, but can't be parsed
        self._survey, self._claims = survey, claims
        self._contents: dict[Claim, dict[Path, object]] = collections.defaultdict(dict)
        xml_files, json_files = survey.files(".xml"), survey.files(".json")
        common = [path for path in xml_files if not survey.images_named(path.stem)]
        if len(common) < len(xml_files):  # the others are then likely to have lost their images
            common = [path for path in common if "annotations" in path.stem.lower()]
        self._per_image = [path for path in json_files if survey.images_for(path.stem)]
        self._per_image_owner = self._owner_of(self._per_image[:_SAMPLED])
        # Among a few, an image may just happen to be called train.jpg.
        is_settled = self._per_image_owner or len(self._per_image) > _SAMPLED
        settled = set(self._per_image if is_settled else ())
        for path in [*common, *(path for path in json_files if path not in settled)]:
            self._offer(path)

    def per_image(self, claim: Claim) -> list[Path]:
        """Returns the JSON files with the images' names, if that claim took a sample of them."""
        return self._per_image if claim == self._per_image_owner else []

    def common(self, claim: Callable[[Document], Content | None]) -> dict[Path, Content]:
        """Returns the other files that were claimed, each with what `claim` gave for it."""
        return cast(dict[Path, Content], self._contents[claim])

    def is_claimed(self, path: Path) -> bool:
        return any(path in files for files in self._contents.values())

    def _owner_of(self, files: list[Path]) -> Claim | None:
        """Other programs keep JSON under the images' names too, such as Google Photos."""
        for path in files:
            document = Document(self._survey.context, path, is_per_image=True)
            try:
                if owner := next((c for c in self._claims if c(document) is not None), None):
                    self.faults.clear()  # its reader names them
                    return owner
            except DataError as error:
                with contextlib.suppress(DataError):
                    if re.search('"(shapes|labels|outputs)"', document.text):
                        self.faults.append(error)
        return None

    def _offer(self, path: Path) -> None:
        root, context = self._survey.root, self._survey.context
        name, document = path.relative_to(root), Document(context, path)
        if len(name.parts) > _DEPTH or _is_other_coco_file(path, context):
            return
        try:
            for claim in self._claims:
                if (content := claim(document)) is not None:
                    self._contents[claim][path] = content
                    return
        except DataError as error:  # unless its name says otherwise, it is another program's
            is_split = not document.is_xml and split_of(root, path, with_name=True)
            if is_split or "annotation" in name.as_posix().lower():
                self.faults.append(error)
            elif _EXPORT_NAME.search(name.as_posix().lower()):
                context.notice("Not using files that can't be parsed", [path])


def _is_other_coco_file(path: Path, context: ReadContext) -> bool:
    """COCO's own download has several files for each split, of which one is read."""
    wanted, other = "instances_", "person_keypoints_"
    if context.wants_keypoints:
        wanted, other = other, wanted
    if path.name.startswith(other):
        return path.with_name(wanted + path.name.removeprefix(other)).exists()
    return path.name.startswith(_OTHER_COCO_FILES)


def broken_json(survey: Survey) -> str | None:
    """Returns the fault of the first JSON file that can't be parsed and has no image's name."""
    for path in survey.files(".json"):
        if not survey.images_named(path.stem) and not JSON_LINES.match(head(path)):
            try:
                read_json(path, survey.context.encoding)
            except DataError as error:
                return str(error)
    return None


def with_likely_cause(survey: Survey, lack: object) -> str:
    """Where no labels were found, a file that can't be parsed is the likeliest cause."""
    fault = broken_json(survey)
    return f"{fault} Without it, {lack}" if fault else str(lack)
