"""`paddlekit.audit`: the labels that are probably wrong, likeliest first."""

from pathlib import Path

import numpy as np

from paddlekit import tasks
from paddlekit.data.context import ReadContext
from paddlekit.data.labels.folder_data import FolderData
from paddlekit.data.labels.ignoring import Ignore
from paddlekit.data.splits.drafts import only_drafts_error, with_drafts_marked
from paddlekit.errors import DataError, UsageError
from paddlekit.inference.pipeline import Pipeline
from paddlekit.inference.protocols import HasPipeline
from paddlekit.io.files import real
from paddlekit.io.imaging.images import DecodeOptions, own_path
from paddlekit.runtime import logging
from paddlekit.runtime.checks import counted
from paddlekit.runtime.names import FormatName, PathLike
from paddlekit.runtime.tables import PrintableDict, table
from paddlekit.stored import outputs
from paddlekit.stored.paths import names_within
from paddlekit.stored.sheets import save_sheet
from paddlekit.tasks import TaskName
from paddlekit.tasks.auditing import LIKELY, Auditor, Suspect
from paddlekit.tasks.reading import read_for_task
from paddlekit.tasks.spec import TaskSpec
from paddlekit.viz.pages import PICTURE_SIDE, Figure, Page, check_page_path
from paddlekit.viz.predictions import thumbnail
from paddlekit.workflows.evaluation import as_model, read_for
from paddlekit.workflows.labelling.outliers import descriptions, outliers
from paddlekit.workflows.sound_data import (
    Skipped,
    skipping_bad_files,
    sound_results,
    with_sound_entries,
)

PAGE = "audit.html"
_MOST_PRINTED, _MOST_DRAWN, _MOST_OUTLIERS_DRAWN = 20, 48, 12


class Audit(PrintableDict):
    """`suspects`, likeliest first, have a `file`, `given`, `suggested`, `score` and `reason`.

    `given` is None for a missing label, and `suggested` for one that should go. `label_file`
    is the file to edit, for objects and label maps. `outliers` and `skipped` name files too.
    """

    @property
    def verdict(self) -> str:
        likely = [suspect for suspect in self["suspects"] if suspect["score"] >= LIKELY]
        missing = sum(suspect["given"] is None for suspect in likely)
        return (
            f"In {counted(self['images'], 'image')}, {counted(len(likely) - missing, 'label')} may "
            f"well be wrong, {f'{missing:,} may well be missing, ' if missing else ''}"
            f"and {len(self['suspects']) - len(likely):,} more could be worth a look."
        )

    def lines(self) -> list[str]:
        shown = self["suspects"][:_MOST_PRINTED]
        columns = ["file", "given", "suggested", "score", "reason"]
        columns += ["label_file"] if any(suspect["label_file"] for suspect in shown) else []
        rows = [[suspect[column] or "-" for column in columns] for suspect in shown]
        lines = [*table([columns, *rows]), ""] if rows else []
        lines += [f"Unlike the others: {row['file']}" for row in self["outliers"][:_MOST_PRINTED]]
        lines += [f"Skipped {row['file']}." for row in self["skipped"][:_MOST_PRINTED]]
        lines.append(self.verdict)
        if self["page"]:
            lines.append(f"Pictures: {self['page']}. The whole list: {self['sheet']}.")
        return lines


def audit(
    data: PathLike,
    model: PathLike | HasPipeline | None = None,
    *,
    save_dir: PathLike | None = None,
    task: TaskName | None = None,
    format: FormatName | None = None,
    encoding: str | None = None,
    ignore: Ignore = None,
) -> Audit:
    """Rank the labels of a folder by how likely they are wrong, and name its outliers.

    Args:
        data: A folder of labelled images, in any format that docs/formats.md lists. Nothing in it
            changes.
        model: A model, a Predictor or a model's folder. Boxes and masks need one; classes of whole
            images do not.
        save_dir: Where to write a page and a CSV.
        task: Such as 'cls', 'det' or 'seg'. By default, what the labels are for.
        format: Such as 'voc' or 'yolo', for a folder that can be read in two ways.
        encoding: Of its text files, such as 'gbk'. By default it is guessed.
        ignore: Classes that mark what nobody labelled, such as 'DontCare'.

    Example:
        >>> worst = pdx.audit("my_photos")["suspects"][:10]
    """
    folder = None if save_dir is None else _checked_folder(Path(save_dir), Path(data))
    judge = None if model is None else as_model(model)
    context = ReadContext(encoding)
    with skipping_bad_files(Path(data), context) as skipped:
        spec, found = _read(data, judge, task, format, context, ignore)
        found = _without_drafts(found)
        pipeline = judge and judge.pipeline()
        reading = pipeline.arranged(None, "test").reading if pipeline else DecodeOptions(None)
        found = with_sound_entries(found, spec, reading)
    images = [image for image, _ in found.entries]
    auditor = spec.data.auditor(found)
    features = _judge_with(pipeline, auditor, skipped) if pipeline else auditor.cross_validate()
    suspects = sorted(auditor.suspects(), key=lambda suspect: -suspect.score)
    far, files = outliers(features), [str(own_path(image)) for image in images]
    report = Audit(task=spec.name, images=len(images), page=None, sheet=None, skipped=skipped)
    sources = [auditor.label_file(suspect.image_index) for suspect in suspects]
    report["suspects"] = [
        _record(suspect, files[suspect.image_index], source)
        for suspect, source in zip(suspects, sources, strict=True)
    ]
    report["outliers"] = [{"file": files[index], "distance": ratio} for index, ratio in far]
    if folder:
        report.update(page=str(folder / PAGE), sheet=str(folder / outputs.SUSPECTS))
        names = names_within(found.root, files)
        known = [str(source) for source in sources if source]
        short = dict(zip(known, names_within(found.root, known), strict=True))
        to_edit = [short[str(source)] if source else None for source in sources]
        rows = [
            _row(suspect, names[suspect.image_index], file)
            for suspect, file in zip(suspects, to_edit, strict=True)
        ]
        rows += [[names[index], None, None, None, "unlike the other images"] for index, _ in far]
        save_sheet(folder / outputs.SUSPECTS, rows)
        _page(report, auditor, list(zip(suspects, to_edit, strict=True)), far, names).save(
            folder / PAGE
        )
    return report


def _checked_folder(folder: Path, data: Path) -> Path:
    if real(folder).is_relative_to(real(data)):
        raise UsageError(
            f"{folder} is inside {data}, which an audit leaves as it is. Choose a --save-dir "
            "outside it."
        )
    outputs.check_replaceable(folder / outputs.SUSPECTS)
    check_page_path(folder / PAGE)
    return folder


def _read(
    data: PathLike,
    model: HasPipeline | None,
    task: str | None,
    format: str | None,
    context: ReadContext,
    ignore: Ignore,
) -> tuple[TaskSpec, FolderData]:
    if model:
        spec = tasks.of_card(model.card)
        if task and tasks.named(task) is not spec:
            raise UsageError(f"The model is for the task {spec.name}. Leave out --task {task}.")
        return spec, read_for(model, data, format, context, ignore)
    spec, found = read_for_task(data, task, format, ignore, context)
    if spec.data.auditor.needs_model:
        raise UsageError(
            f"{data} has {found.kind.value}, which only a model can judge. Train one on it with "
            "`paddlekit train`, and pass that as --model."
        )
    return spec, found


def _without_drafts(found: FolderData) -> FolderData:
    """Leave out unconfirmed drafts: a model agrees with its own, so they would seem sound."""
    found = with_drafts_marked(found)
    labelled = found.without(found.drafts, found.splits)
    if found.drafts:
        if not labelled.entries:
            raise only_drafts_error(found, "to audit")
        logging.info(f"Left out: {counted(len(found.drafts), 'image')} with unconfirmed drafts.")
    return labelled


def _judge_with(pipeline: Pipeline, auditor: Auditor, skipped: Skipped) -> np.ndarray:
    """Show the auditor the model's result for each image, and return the images' features."""
    known, labels = pipeline.card.class_names, auditor.labels
    if not set(known) & set(labels):
        raise DataError(
            f"The model knows no class of {auditor.found.root}. Use one that was trained on it."
        )
    if unknown := sorted(set(labels) - set(known)):
        logging.warning(f"The model can't judge the classes {', '.join(unknown[:20])}.")
    if not auditor.needs_model:
        logging.info(
            "A model repeats the labels that it learned. Without --model, none is learned."
        )
    images = [image for image, _ in auditor.found.entries]
    for index, result in sound_results(pipeline, images, "Auditing", skipped):
        auditor.judge(index, result, pipeline.decoder)
    return descriptions(images)


def _record(suspect: Suspect, file: str, source: Path | None) -> dict[str, object]:
    _, given, suggested, score, reason, box = suspect
    record = {"file": file, "given": given, "suggested": suggested, "score": score}
    record.update(reason=reason, label_file=str(source) if source else None)
    return {**record, **({"box": list(box)} if box else {})}


def _row(suspect: Suspect, name: str, to_edit: str | None) -> list[object]:
    _, given, suggested, score, reason, box = suspect
    return [name, given, suggested, score, reason, *(box or ("",) * 4), to_edit]


def _caption(auditor: Auditor, suspect: Suspect, name: str, to_edit: str | None) -> str:
    said = f"{name}: {suspect.reason} ({suspect.score:.2f})"
    if suspect.box:
        said += ", from x {:.0f}, y {:.0f} to x {:.0f}, y {:.0f}".format(*suspect.box)
    if to_edit:
        return f"{said}. Edit {to_edit}"
    return f"{said}. The image has no label file yet" if auditor.has_label_files else said


def _page(
    report: Audit,
    auditor: Auditor,
    suspects: list[tuple[Suspect, str | None]],
    far: list[tuple[int, float]],
    names: list[str],
) -> Page:
    page = Page("Labels to check", [auditor.found.root])
    page.paragraph(report.verdict, "lead")
    page.paragraph(
        "A model disagrees with these labels, and it can be the one that is wrong. Go down the "
        "list until most are right as they are. The score, from 0 to 1, is how strongly it "
        "disagrees."
    )
    if skipped := report["skipped"]:
        page.folded(f"Skipped {counted(len(skipped), 'file')}", (s["reason"] for s in skipped))
    page.heading("Suspects")
    page.paragraph(
        f"Here are {min(_MOST_DRAWN, len(suspects))} of {len(suspects):,}. {outputs.SUSPECTS}, "
        "beside this page, lists every one."
    )
    page.key(auditor.legend)
    page.gallery(
        Figure({"": auditor.picture(s)}, _caption(auditor, s, names[s.image_index], to_edit))
        for s, to_edit in suspects[:_MOST_DRAWN]
    )
    page.heading("Outliers")
    page.paragraph(
        f"{counted(len(far), 'image')} stood out from all the others. Remove any that do not "
        "belong. If one does belong, add more like it."
    )
    page.gallery(
        Figure({"": thumbnail(auditor.found.entries[index][0], PICTURE_SIDE // 2)}, names[index])
        for index, _ in far[:_MOST_OUTLIERS_DRAWN]
    )
    return page
