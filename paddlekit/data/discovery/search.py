"""Asks each format for its evidence in a folder, and reads the folder in the best of them."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from paddlekit.data.discovery.documents import Document, Documents, with_likely_cause
from paddlekit.data.discovery.label_files import Holds, find_label_files, refuse_unclear_encoding
from paddlekit.data.files.survey import Survey
from paddlekit.data.formats.writing import Writer
from paddlekit.data.labels.folder_data import FolderData, LabelKind
from paddlekit.data.labels.rasterize import as_label_maps
from paddlekit.errors import DataError
from paddlekit.runtime import checks, logging


class MissingFormatError(DataError):
    """The folder is not in the format that was asked for."""


class NoTagsError(DataError):
    """Classes were wanted from files that hold only shapes."""


class Evidence(NamedTuple):
    """What a format has found in a folder, with the call that would read it."""

    read: Callable[[], FolderData]
    files: Collection[Path] = ()  # the label files that the reader is given
    passed_over: Collection[Path] = ()  # the label files of the formats that were not chosen


class Format:
    """One way to store a dataset. Each subclass has a row in `formats/registry.py`."""

    name: str  # as --format takes it
    writer: Writer | None = None
    has_shapes = False
    """Its files hold boxes or outlines. All such formats are compared before one is chosen."""
    has_tags = False  # beside shapes, its files may give classes to whole images
    is_per_image = False  # each image has a label file of its own
    lists_name_label_files = False  # a split's list has each image's label file beside it
    counts_by_ids = False  # labels refer to a class by its place in a list, and not by its name
    declares_classes = False  # its files list the classes, so each spelling there is meant
    lists_every_image = False  # an export names even the images that nobody has opened

    def evidence(self, search: "Search") -> Evidence | None:
        """Returns None unless the folder holds this format."""
        raise NotImplementedError

    def is_asked(self, search: "Search") -> bool:
        """A format that the user has asked for is tried before all others."""
        return search.format == self.name

    def claim(self, document: Document) -> object:
        """Returns the content of a JSON or XML file if it is in this format, and else None."""
        return None

    def near_miss(self, survey: Survey) -> DataError | None:
        """Where no labels were found, names the files that are almost in this format."""
        return None

    def contest(self, search: "Search", chosen: "Format") -> str | None:
        """Returns a warning if the folder fits this format as well as the `chosen` shapes."""
        return None


@dataclasses.dataclass
class Search:
    """The search of one folder for a `kind` of labels, or for any, in `format` or in any."""

    survey: Survey
    formats: Sequence[Format]
    kind: LabelKind | None = None
    format: str | None = None

    @property
    def accepts_classes(self) -> bool:
        return self.kind in (None, LabelKind.CLASS, LabelKind.TAGS)

    @functools.cached_property
    def documents(self) -> Documents:
        return Documents(self.survey, [format.claim for format in self.formats])

    @functools.cached_property
    def shapes(self) -> dict[Format, Evidence]:
        """The evidence of each format with shapes that could give the wanted labels."""
        needs_tags = self.kind is LabelKind.CLASS and not self.format
        found = {format: format.evidence(self) for format in self.formats if format.has_shapes}
        return {f: own for f, own in found.items() if own and (f.has_tags or not needs_tags)}

    def read(self) -> tuple[FolderData, Evidence]:
        asked = [format for format in self.formats if format.is_asked(self)]
        others = [] if self.format else [format for format in self.formats if format not in asked]
        for format in (*asked, *others):
            if evidence := self._if_best(format) if format.has_shapes else format.evidence(self):
                # Images with only shapes may still lie in class folders.
                with contextlib.suppress(*(() if self.format else [NoTagsError])):
                    found = evidence.read()
                    if self.kind is LabelKind.LABEL_MAP and found.kind is LabelKind.OBJECTS:
                        found = as_label_maps(found)
                    return dataclasses.replace(found, format=found.format or format.name), evidence
        raise self.lack()

    def _if_best(self, format: Format) -> Evidence | None:
        """Returns the evidence of a format with shapes, unless another such is preferred."""
        best = format if self.format else next(iter(self.shapes), None)
        if not (best and best.is_per_image):
            self._refuse_unparsed()
        if format is not best or not (evidence := self.shapes.get(format)):
            return None
        if not self.format:
            self._name_rivals(format)
        own = set(evidence.files)
        others = [path for one in self.shapes.values() for path in one.files if path not in own]
        return evidence._replace(files=own, passed_over=others)

    def _refuse_unparsed(self) -> None:
        """Without a label file that could not be parsed, a split or all labels may be missing."""
        if self.documents.faults and self.kind is not LabelKind.CLASS:
            raise self.documents.faults[0]

    def _name_rivals(self, chosen: Format) -> None:
        if rivals := [format.name for format in self.shapes if format is not chosen]:
            self.refuse_few_files(chosen, rivals[0])
            logging.warning(
                f"{self.survey.root} can be read as {chosen.name} or as {' or '.join(rivals)}. "
                f"Using {chosen.name}; --format decides. The {chosen.name} files are "
                f"{checks.first_few(self.shapes[chosen].files, 2)}."
            )
        warnings = [] if self.kind else [format.contest(self, chosen) for format in self.formats]
        if any(warnings) and not self.survey.lists:
            logging.warning(next(filter(None, warnings)))

    def refuse_few_files(self, chosen: Format, rival: str) -> None:
        """A few stray label files must not outrank a format that fits the whole folder."""
        files, count = self.shapes[chosen].files, len(self.survey.images)
        if chosen.is_per_image and 4 * len(files) <= count:
            raise DataError(
                f"Few of the {count} images in {self.survey.root} have a {chosen.name} file, such "
                f"as {checks.first_few(files, 2)}, and it can be read as {rival} too. --format "
                f"{chosen.name} or --format {rival} decides."
            )

    def near_miss(self) -> DataError | None:
        return next(filter(None, (format.near_miss(self.survey) for format in self.formats)), None)

    def lack(self) -> DataError:
        """Returns the error for a folder that has not the wanted format or kind of labels."""
        survey, root = self.survey, self.survey.root
        if self.format:
            names = ", ".join(format.name for format in self.shapes)
            if not any(f.is_per_image for f in self.formats if f.name == self.format):
                self._refuse_unparsed()
            lack = f"{root} has no annotations in the format {self.format}."
            lack += f" It has {names}." if names else ""
            return MissingFormatError(with_likely_cause(survey, lack))
        if self.kind is LabelKind.OBJECTS and (fault := self.near_miss()):
            return DataError(with_likely_cause(survey, fault))
        refuse_unclear_encoding(survey.context, files := find_label_files(survey), Holds.SHAPES)
        if self.kind is LabelKind.OBJECTS:
            lack = f"{root} has no Pascal VOC or COCO annotations, nor YOLO's or a labelling "
            lack += "tool's. Check the path, and that the task is one about objects."
        else:
            lack = f"{root} has no masks. Put them in a folder `masks`, under their images' names."
        if unread := [file.path for file in files if file.holds is Holds.SHAPES]:
            lack += f" These are in no format that is read: {checks.first_few(unread)}."
        return DataError(with_likely_cause(survey, lack))
