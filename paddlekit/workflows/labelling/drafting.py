"""`paddlekit.label`: a model's drafts for a labelling tool, the most worth correcting first."""

import os
from pathlib import Path
from typing import NamedTuple

import numpy as np

from paddlekit import tasks
from paddlekit.data.context import ReadContext
from paddlekit.data.formats.registry import WRITERS
from paddlekit.data.labels.folder_data import FolderData, LabelKind
from paddlekit.data.pairs.sources import PairOrLone
from paddlekit.data.splits.drafts import confirm_drafts
from paddlekit.data.splits.trained import trained_among
from paddlekit.errors import DataError, UsageError
from paddlekit.inference.decoder import Threshold
from paddlekit.inference.pipeline import Pipeline
from paddlekit.inference.protocols import HasPipeline
from paddlekit.io import atomic
from paddlekit.io.files import real
from paddlekit.io.imaging.images import own_path
from paddlekit.io.video import videos
from paddlekit.runtime import checks, logging
from paddlekit.runtime.checks import counted
from paddlekit.runtime.names import PathLike, WrittenFormatName
from paddlekit.runtime.tables import PrintableDict, table
from paddlekit.stored.paths import names_within
from paddlekit.stored.sheets import save_sheet
from paddlekit.tasks.data import TaskData
from paddlekit.workflows.evaluation import as_model, name_of
from paddlekit.workflows.labelling.destination import Destination
from paddlekit.workflows.labelling.order import looks_of, worth_order
from paddlekit.workflows.pair_sources import as_model_takes
from paddlekit.workflows.prediction import expanded, media_in
from paddlekit.workflows.sound_data import Skipped, sound_results

_MOST_PRINTED = 20
_README = """# Drafts

A model made the labels that {sheet} lists, and no person had checked them. Correct them from the
top of that list, since the first are the most worth the work. Then run `paddlekit confirm` on
this folder, and train on it. Until then, a label that nobody has changed is never used for a score.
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


class _Draft(NamedTuple):
    image: Path
    labels: object
    doubt: float
    looks: np.ndarray
    found: str


def label(
    model: PathLike | HasPipeline,
    images: PathLike,
    save_dir: PathLike,
    to: WrittenFormatName = "labelme",
    *,
    most: int | None = None,
    score_threshold: Threshold = "model",
) -> Drafts:
    """Write a model's labels for new images, for a person to correct.

    Args:
        model: A model, a Predictor or a model's folder.
        images: A folder, a file or a pattern.
        save_dir: Where to write. An image that has a label there is left out, so a second call
            drafts the next ones.
        to: 'labelme', 'cvat', 'labelstudio', 'coco', 'voc', 'yolo', 'dota', 'masks' or 'folders'.
        most: Keep only this many images, the most worth correcting.
        score_threshold: The lowest score that is kept, or 'model' for the model's own thresholds.
            A classifier and a segmenter label everything, whatever it is.

    Example:
        >>> drafts = pdx.label("output/best_model", "new_photos", "drafts", to="cvat", most=200)
    """
    checks.one_of("to", to, WRITERS)
    atomic.check_folder_path(folder := Path(save_dir))
    model = as_model(model)
    most = None if most is None else checks.whole_number("most", most)
    pipeline, data, name = model.pipeline(), tasks.of_card(model.card).data, name_of(model)
    kind, destination = _kind_for(to, data), Destination(folder, to, Path(images))
    every = _images(Path(images), None if destination.is_beside else folder)
    sources = {own_path(i): i for i in as_model_takes([(Path(images), every)], model.card)}
    every = list(sources)  # of a pair, the second image gets the labels
    waiting, skipped = destination.unlabelled(every), Skipped()
    drafts = _drafts(pipeline, data, [sources[path] for path in waiting], score_threshold, skipped)
    if waiting and not drafts and len(waiting) == len(every):
        raise DataError(f"No image of {images} can be used. {skipped[0]['reason']}")
    report = Drafts(drafted_by=name, to=to, save_dir=str(folder), sheet=None, drafts=[])
    report.update(already_labelled=len(every) - len(waiting), skipped=skipped)
    if not drafts:
        return report

    known = trained_among([sources[draft.image] for draft in drafts], model.card)
    is_known = np.array([number in known for number in range(len(drafts))])
    if is_known.any():
        logging.info(f"{is_known.sum()} of the images trained the model, and so come last.")
    doubts, looks = np.array([d.doubt for d in drafts]), np.stack([d.looks for d in drafts])
    chosen = [drafts[index] for index in worth_order(doubts, looks, is_known)[:most]]
    names = model.card.class_names[pipeline.decoder.first_class :]
    entries = {"train": [(draft.image, draft.labels) for draft in chosen]}
    found = FolderData(ReadContext(), Path(images), "drafts", data.kind, names, entries)
    found = data.as_drafts(found, kind)
    references = {path: pair[0] for path, pair in sources.items() if isinstance(pair, tuple)}
    with destination.writing(found, name, references) as items:
        for rank, (draft, item) in enumerate(zip(chosen, items, strict=True), 1):
            row = {"rank": rank, "file": str(item.name), "source": str(draft.image)}
            report["drafts"].append({**row, "doubt": draft.doubt, "found": draft.found})
        report["sheet"] = str(_list_drafts(report, destination, Path(images)))
    return report


def _list_drafts(report: Drafts, destination: Destination, images: Path) -> Path:
    """Write the sheet of drafts. It has no full paths, since the folder may be passed on."""
    sheet, drafts = destination.new_sheet(), report["drafts"]
    sources = names_within(images if images.is_dir() else None, [row["source"] for row in drafts])
    rows = ({**row, "source": source} for row, source in zip(drafts, sources, strict=True))
    save_sheet(sheet, ([*row.values(), report["drafted_by"]] for row in rows))
    if not destination.is_beside and not os.path.lexists(readme := sheet.with_name("README.md")):
        atomic.write_file(readme, _README.format(sheet=sheet.name).encode())
    return sheet


def confirm(*paths: PathLike) -> int:
    """Say that a person has checked drafts from `label`, so that they count as true labels.

    A draft that was changed needs no confirming. Gives the number of images that were confirmed.

    Args:
        paths: Folders of drafts, or single images or patterns in them.

    Example:
        >>> drafts = pdx.label("output/best_model", "new_photos", "checked")
        >>> count = pdx.confirm("checked")
    """
    if not paths:
        raise UsageError("confirm takes a folder of drafts, or images in one.")
    return confirm_drafts([image for path in paths for image in _images(Path(path), None)])


def _kind_for(to: str, data: TaskData) -> LabelKind:
    kinds = {name: data.draft_kind(writer) for name, writer in WRITERS.items()}
    if (kind := kinds[to]) is None:
        able = ", ".join(name for name in kinds if kinds[name])
        raise UsageError(
            f"This model gives {data.kind.value}, which {to} can't hold. Choose from {able}."
        )
    return kind


def _images(source: Path, drafts: Path | None) -> list[Path]:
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


def _drafts(
    pipeline: Pipeline,
    data: TaskData,
    images: list[PairOrLone],
    threshold: Threshold,
    skipped: Skipped,
) -> list[_Draft]:
    drafts, decoder = [], pipeline.decoder
    if threshold != "model":
        checks.number("score_threshold, if not 'model',", threshold, 0, 1)
    for index, whole in sound_results(pipeline, images, "Drafting", skipped):
        meant = data.draft_of(whole, decoder, threshold)
        image = own_path(images[index])
        labels, doubt = data.labels_from(meant, image), decoder.doubt(whole)
        drafts.append(_Draft(image, labels, doubt, looks_of(meant), meant.summary()))
    return drafts
