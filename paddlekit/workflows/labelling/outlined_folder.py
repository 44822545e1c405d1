"""`label` with SAM: a copy of a dataset in which each box and point has become an outline."""

import collections
import dataclasses
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from paddlekit import tasks
from paddlekit.data.context import ReadContext
from paddlekit.data.discovery.layouts import read_folder
from paddlekit.data.formats.registry import WRITERS
from paddlekit.data.formats.writing import Item, items_of, put, refuse_pairs
from paddlekit.data.labels.annotations import Repairs
from paddlekit.data.labels.clicks import Click
from paddlekit.data.labels.folder_data import FolderData, LabelKind
from paddlekit.data.splits.drafts import pass_on_drafts, with_drafts_marked
from paddlekit.dataset_tools.converting import refuse_folder_inside, with_regions_kept
from paddlekit.errors import DataError
from paddlekit.io import atomic, workspaces
from paddlekit.io.files import walk
from paddlekit.loading import sam_size
from paddlekit.runtime import checks, logging
from paddlekit.runtime.checks import counted
from paddlekit.runtime.names import SamSize
from paddlekit.workflows.labelling.destination import Destination
from paddlekit.workflows.labelling.drafts import Drafts, list_drafts
from paddlekit.workflows.labelling.metadata import without_metadata
from paddlekit.workflows.labelling.outline_forms import OutlineForm
from paddlekit.workflows.labelling.outlining import Outlined, with_masks

if TYPE_CHECKING:
    from paddlekit.outlining.sam import SAM

_LABEL_SUFFIXES = (".json", ".xml", ".txt", ".csv")


def sam_in(model: object) -> "SAM | SamSize | None":
    """The SAM that `model` is, or the size that it names. Asking does not load Paddle."""
    module = sys.modules.get("paddlekit.outlining.sam")
    return model if module and isinstance(model, module.SAM) else sam_size(model)


def outline_folder(
    model: "SAM | SamSize", data: Path, save_dir: Path, to: str, task: str | None
) -> Drafts:
    """Write the copy, with the splits that `data` has. Nothing in `data` is changed."""
    form = OutlineForm.of(task, to)
    refuse_folder_inside(save_dir, data)
    atomic.check_new_folder(save_dir)
    found = _read(data)
    has_rotated_boxes = _has_rotated_boxes(found)
    outlined = with_masks(found, model, has_rotated_boxes and not form.is_rotated)
    if not outlined.scores:
        raise DataError(
            f"{data} has no box or point without an outline, so SAM has nothing to do. "
            "`paddlekit convert` changes its format."
        )
    report = Drafts(drafted_by=outlined.drafted_by, to=to, save_dir=str(save_dir), drafts=[])
    with atomic.new_folder(save_dir) as folder:
        items = _write(outlined, form, folder)
        report.update(drafts=_rows(outlined, items), skipped=outlined.skipped)
        report["already_labelled"] = 0
        report["sheet"] = str(
            save_dir / list_drafts(report, Destination(folder, to, data), found.root).name
        )
    if own := sum(not item.drafted_by for item in items):
        logging.info(f"{counted(own, 'image')} needed no outlines, and kept the labels of {data}.")
    return report


def _read(data: Path) -> FolderData:
    try:
        found = read_folder(data, LabelKind.OBJECTS, None, ReadContext(takes_points=True))
    except DataError as error:
        if re.search("--(format|encoding|(no-)?pairs)", str(error)):
            advice = "`paddlekit convert` takes that option, and writes a copy for SAM."
        elif data.is_dir() and not any(
            f.suffix.lower() in _LABEL_SUFFIXES for f in walk(data).files
        ):
            advice = (
                "SAM outlines the boxes or points of a labelled folder. For images with no "
                'labels, add --find "WORDS".'
            )
        else:
            raise
        raise DataError(f"{error} {advice}") from error
    refuse_pairs(found)
    return found if _has_clicks(found) else with_drafts_marked(found)


def _has_clicks(found: FolderData) -> bool:
    return any(isinstance(o.segmentation, Click) for _, own in found.entries for o in own.objects)


def _has_rotated_boxes(found: FolderData) -> bool:
    return any(s.data.outlines == "rotated boxes" and s.data.claims(found) for s in tasks.every())


def _write(outlined: Outlined, form: OutlineForm, folder: Path) -> list[Item]:
    given, writer, losses = outlined.found, WRITERS[form.to], Repairs()
    # Images without objects go with the drafts, or val would be left with nothing but those.
    drafts = {i for i, own in given.entries if i in outlined.scores or not own.objects}
    drafts |= given.drafts
    found = with_regions_kept(form.written(given), writer)
    named = items_of(found, given.is_split)
    with workspaces.workspace(folder, folder / "copies") as copies:
        items = [
            item._replace(
                image=copies / item.name,
                drafted_by=outlined.drafted_by if item.image in drafts else None,
            )
            for item in named
        ]
        for source, item in zip(named, items, strict=True):
            put(item.image, without_metadata(source.image))
        # The record knows each image by the bytes of its copy.
        entries = [(item.image, item.target) for item in items]
        marked = frozenset(item.image for item in items if item.drafted_by)
        found = dataclasses.replace(found, splits={"train": entries}, drafts=marked)
        writer.write(found, items, folder, losses)
        pass_on_drafts(found, folder)
    losses.report(found.context)
    return [item._replace(image=source.image) for source, item in zip(named, items, strict=True)]


def _rows(outlined: Outlined, items: list[Item]) -> list[dict[str, object]]:
    """The drafts in the order to correct: by the doubt of each one's worst mask."""
    objects = {image: own.objects for image, own in outlined.found.entries}
    doubts = {i.image: 1 - min(outlined.scores.get(i.image, [1])) for i in items if i.drafted_by}
    drafts = sorted((i for i in items if i.drafted_by), key=lambda item: -doubts[item.image])
    rows = list[dict[str, object]]()
    for rank, item in enumerate(drafts, 1):
        counts = collections.Counter(own.name for own in objects[item.image]).most_common()
        found = checks.first_few([f"{count} {name}" for name, count in counts], 8) or "nothing"
        row = {"rank": rank, "file": str(item.name), "source": str(item.image)}
        rows.append({**row, "doubt": float(doubts[item.image]), "found": found})
    return rows
