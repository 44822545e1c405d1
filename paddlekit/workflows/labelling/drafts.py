"""One call's drafts: the images that wait for one, and how they are written and reported."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from paddlekit.data.context import ReadContext
from paddlekit.data.formats.registry import WRITERS
from paddlekit.data.labels.folder_data import FolderData, LabelKind
from paddlekit.errors import DataError, UsageError
from paddlekit.io import atomic
from paddlekit.io.files import real
from paddlekit.io.video import videos
from paddlekit.runtime import checks, logging
from paddlekit.runtime.checks import counted
from paddlekit.runtime.tables import PrintableDict, table
from paddlekit.stored.paths import names_within
from paddlekit.stored.sheets import save_sheet
from paddlekit.tasks.data import TaskData
from paddlekit.workflows.labelling.destination import Destination
from paddlekit.workflows.labelling.order import worth_order
from paddlekit.workflows.prediction import expanded, media_in

_MOST_PRINTED = 20
_README = """# Drafts

A model made the labels that {sheet} lists, and no person had checked them. Correct them from the
top of that list, since the first are the most worth the work. Then run `paddlekit confirm` on
this folder, and train on it. Until then, a label that nobody has changed is never taken for true.
Later drafts have lists of their own, whose names start with a number. Correct those too.
"""


class Drafts(PrintableDict):
    """`drafts` has each one's `rank`, `file`, `source`, `doubt` and what was `found`."""

    def lines(self) -> list[str]:
        drafts, kept = self["drafts"], self["already_labelled"]
        shown = [[d["rank"], d["file"], d["doubt"], d["found"]] for d in drafts[:_MOST_PRINTED]]
        lines = [*table([["rank", "file", "doubt", "found"], *shown]), ""] if shown else []
        lines.append(
            f"The model {self['drafted_by']} drafted {counted(len(drafts), 'image')} into "
            f"{self['save_dir']}."
        )
        if drafts:
            lines.append(
                f"Correct them in the order of {self['sheet']}, and then run `paddlekit confirm "
                f"{self['save_dir']}`."
            )
            lines += WRITERS[self["to"]].steps(Path(self["save_dir"]))
        if kept:
            lines.append(f"{counted(kept, 'image')} had labels there, which are unchanged.")
        return lines + [f"Skipped {row['file']}." for row in self["skipped"][:_MOST_PRINTED]]


class Draft(NamedTuple):
    image: Path
    labels: object
    doubt: float
    looks: np.ndarray
    found: str


class Batch(NamedTuple):
    """The drafts that a model has made, and what turns them into the labels to write."""

    drafts: Sequence[Draft]
    drafted_by: str
    kind: LabelKind
    names: list[str]
    as_written: Callable[[FolderData], FolderData]
    known: Sequence[int] = ()
    """The positions of the images that trained the model, which come last."""
    references: Mapping[Path, Path] = {}
    """The first image of each pair, by the second."""


def save_drafts(
    batch: Batch, destination: Destination, images: Path, most: int | None = None
) -> Drafts:
    """Write the `most` drafts that are most worth correcting, and the sheet that lists them."""
    drafts, name = batch.drafts, batch.drafted_by
    report = Drafts(drafted_by=name, to=destination.to, save_dir=str(destination.folder))
    report.update(sheet=None, drafts=[], already_labelled=0, skipped=[])
    if not drafts:
        return report
    doubts, looks = np.array([d.doubt for d in drafts]), np.stack([d.looks for d in drafts])
    is_known = np.isin(np.arange(len(drafts)), batch.known)
    chosen = [drafts[index] for index in worth_order(doubts, looks, is_known)[:most]]
    entries = {"train": [(draft.image, draft.labels) for draft in chosen]}
    found = FolderData(ReadContext(), images, "drafts", batch.kind, batch.names, entries)
    found = batch.as_written(found)
    written = {image for image, _ in found.entries}
    chosen = [draft for draft in chosen if draft.image in written]  # SAM may have skipped one.
    with destination.writing(found, name, batch.references) as items:
        for rank, (draft, item) in enumerate(zip(chosen, items, strict=True), 1):
            row = {"rank": rank, "file": str(item.name), "source": str(draft.image)}
            report["drafts"].append({**row, "doubt": draft.doubt, "found": draft.found})
        report["sheet"] = str(list_drafts(report, destination, images))
    return report


def list_drafts(report: Drafts, destination: Destination, images: Path) -> Path:
    """Write the sheet of drafts. It has no full paths, since the folder may be passed on."""
    sheet, drafts = destination.new_sheet(), report["drafts"]
    sources = names_within(images if images.is_dir() else None, [row["source"] for row in drafts])
    rows = ({**row, "source": source} for row, source in zip(drafts, sources, strict=True))
    save_sheet(sheet, ([*row.values(), report["drafted_by"]] for row in rows))
    if not destination.is_beside and not os.path.lexists(readme := sheet.with_name("README.md")):
        atomic.write_file(readme, _README.format(sheet=sheet.name).encode())
    return sheet


def kind_for(to: str, data: TaskData) -> LabelKind:
    kinds = {name: data.draft_kind(writer) for name, writer in WRITERS.items()}
    if (kind := kinds[to]) is None:
        able = ", ".join(name for name in kinds if kinds[name])
        raise UsageError(
            f"This model gives {data.kind.value}, which {to} can't hold. Choose from {able}."
        )
    return kind


def images_in(source: Path, drafts: Path | None) -> list[Path]:
    """List the images of `source`, without the copies in a `drafts` folder that lies among them."""
    if not (paths := [path for path in expanded(source) if path.exists()]):
        raise DataError(f"{source} does not exist. Check the path.")
    files = [file for path in paths for file in media_in(path)]
    if drafts and real(drafts).is_relative_to(real(source)):
        files = [file for file in files if not real(file.parent).is_relative_to(real(drafts))]
    if films := [file.name for file in files if videos.is_video(file)]:
        logging.warning(f"Videos get no drafts: {checks.first_few(films, 3)}. Save their frames.")
    if not (images := [file for file in files if not videos.is_video(file)]):
        raise DataError(f"{source} holds no images. Check the path.")
    return images
