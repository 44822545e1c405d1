"""`paddlekit.evaluate`: scores any model on a dataset folder. An ONNX export needs no Paddle."""

import contextlib
import copy
import json
import os
from pathlib import Path
from typing import Any, get_args

from paddlekit import tasks
from paddlekit.data.context import ReadContext
from paddlekit.data.discovery.search import MissingFormatError
from paddlekit.data.labels.folder_data import Entry, FolderData
from paddlekit.data.labels.ignoring import Ignore, names_in, with_ignored
from paddlekit.data.loading.dataset import Dataset
from paddlekit.data.several.classes import as_partly_labelled
from paddlekit.data.splits.origin import lacks_transforms, origin_of
from paddlekit.data.splits.trained import trained_among
from paddlekit.errors import RequirementError, UsageError
from paddlekit.inference.methods import assess
from paddlekit.inference.operating_point import Rethresholded, with_score_threshold
from paddlekit.inference.protocols import HasPipeline
from paddlekit.io import atomic
from paddlekit.io.imaging.images import source_name
from paddlekit.io.text.encodings import checked_encoding, read_json
from paddlekit.io.text.plain import to_plain
from paddlekit.loading import finds_by_name, load_model
from paddlekit.options.find import Find
from paddlekit.options.kinds import Devices
from paddlekit.runtime import checks, logging
from paddlekit.runtime.checks import counted
from paddlekit.runtime.names import Folders, FormatName, PathLike, SplitName
from paddlekit.runtime.tables import PrintableDict, table
from paddlekit.stored import outputs
from paddlekit.stored.card import ModelCard
from paddlekit.stored.folder import BEST_MODEL, EVAL_DETAILS
from paddlekit.viz.pages import check_page_path
from paddlekit.workflows import finder, remarks, verdicts
from paddlekit.workflows.folds import stored_folds
from paddlekit.workflows.gate import Gate, Rows
from paddlekit.workflows.reports.model_page import (
    NOT_SCORED,
    Details,
    caveats,
    mistakes_path,
    review_of,
    save_report,
)
from paddlekit.workflows.requirements import Outcome, Require, outcome_line, requirements_in
from paddlekit.workflows.scored_images import (
    models_and_images,
    scored_images,
    scored_part,
    teacher_of,
)
from paddlekit.workflows.verdicts import ImageVerdict

_HISTORY = "metrics.csv"
_PROBED_IMAGES = 8  # of a train split, to tell whether it trained the model


class Evaluation(PrintableDict):
    """The metrics by name. Its members say what the model's thresholds give."""

    details: dict[str, Any]
    """Every score of every class and image."""
    verdict: str
    """The result in a sentence, with its uncertainty."""
    classes: Rows
    """Each class's precision, recall and counts, by its name."""
    defects: Rows
    """For an anomaly detector, the recall of each kind of defect."""
    keypoints: Rows
    """For a keypoint model, the metrics of each point, by its name."""
    images: list[ImageVerdict]
    """For each image, whether it is `rejected`, and whether it `should_be_rejected`."""
    rejections: dict[str, float | None]
    """How many good images are rejected, and how many bad ones pass."""
    requirements: list[Outcome]
    """Whether each requirement has `passed`."""

    def to_json(self) -> dict[str, object]:
        """The metrics and those members, as `paddlekit evaluate --json` prints them."""
        whole = {**self, "classes": self.classes}
        whole.update({"defects": self.defects} if self.defects else {})
        whole.update({"keypoints": self.keypoints} if self.keypoints else {})
        whole.update(rejections=self.rejections, images=self.images)
        whole.update({k: v for k, v in self.details.items() if k in ("left_out", "agreement_with")})
        if self.requirements:
            is_met = all(own["passed"] for own in self.requirements)
            whole.update(requirements=self.requirements, passed=is_met)
        return whole

    def lines(self) -> list[str]:
        totals = {name: value for name, value in self.items() if not isinstance(value, list)}
        lines = [*_class_table("class", self.classes, hidden=("found", "missed")), ""]
        lines += [*_class_table("defect", self.defects), ""] if self.defects else []
        lines += [*_class_table("keypoint", self.keypoints), ""] if self.keypoints else []
        title = "agreement" if "agreement_with" in self.details else "value"
        lines += [*table([("metric", title), *totals.items()]), "", self.verdict]
        lines += (
            [] if "agreement_with" in self.details else verdicts.rejection_line(self.rejections)
        )
        lines += caveats(self.details)
        return [*lines, *map(outcome_line, self.requirements)]


def _class_table(title: str, rows: Rows, hidden: tuple[str, ...] = ()) -> list[str]:
    columns = [key for key in next(iter(rows.values())) if key not in hidden]
    cells: list[list[object]] = []
    for name, row in rows.items():
        cells.append([name, *("-" if row[key] is None else row[key] for key in columns)])
        if not row["support"]:
            cells[-1][1] = NOT_SCORED
    return table([[title, *columns], *cells])


def as_model(model: PathLike | HasPipeline) -> HasPipeline:
    if isinstance(model, str | os.PathLike):
        return load_model(model)
    if not hasattr(model, "pipeline"):
        raise UsageError(f"model must be a model, a Predictor or a model's folder, not {model!r}.")
    return model


def name_of(model: HasPipeline) -> str:
    """Name a model by its folder and its run's folder. Pages show no more of a path than that."""
    if not model.card.folder:
        return model.card.model
    folder = Path(model.card.folder).absolute()
    run = folder.parent
    is_in_run = any((run / name).exists() for name in (BEST_MODEL, _HISTORY))
    return f"{run.name}/{folder.name}" if is_in_run and run != Path.cwd() else folder.name


def evaluate(
    model: PathLike | HasPipeline,
    data: Folders | Dataset,
    *,
    split: SplitName = "val",
    batch_size: int = 16,
    devices: Devices | None = None,
    format: FormatName | None = None,
    encoding: str | None = None,
    report: PathLike | None = None,
    ignore: Ignore = None,
    score_threshold: float | None = None,
    require: Require = None,
    find: Find | None = None,
) -> Evaluation:
    """Score a model on a folder of labelled images, with its own transforms and thresholds.

    Args:
        model: A model, a Predictor, a model's folder, or "OWLViT", which needs no training.
        data: A folder of labelled images, in any format that docs/formats.md lists, or a list.
        split: 'train', 'val', 'test' or 'all'. Where training held out its own val split, the same
            one is drawn again, and another folder without splits is scored whole. Unconfirmed
            drafts are left out, and unless this is 'train', so are images that trained the model.
            A model from `train(find=...)` is scored on its drafts if there are no true labels. That
            is agreement with its teacher, whom `details["agreement_with"]` names.
        batch_size: Images in a batch. It does not change the scores.
        devices: 'auto', 'cpu', a count, or a list of GPU ids. By default, where the model is.
        format: Such as 'voc' or 'yolo', for a folder that can be read in two ways.
        encoding: Of its text files, such as 'gbk'. By default it is guessed.
        report: A path for an HTML page of the scores and the worst mistakes.
        ignore: As for `train`. It adds to the classes that the model was trained to ignore.
        score_threshold: One threshold for every class, in place of the model's own.
        require: A rule such as "recall>=0.99", or a list of them. If one fails, a RequirementError
            is raised, whose `evaluation` is the result. docs/gate.md has the rules.
        find: For "OWLViT", the classes to score, with their words or example crops. By default it
            looks for each of the data's classes by its name.

    Example:
        >>> scores = pdx.evaluate("output/best_model", "my_photos")
    """
    requirements = requirements_in(require)
    if report:
        check_page_path(Path(report))
        outputs.check_replaceable(mistakes_path(Path(report)))
    part, labelled = checks.one_of("split", split, get_args(SplitName)), None
    if find is not None or finds_by_name(model):
        blank, chooses = finder.without_weights(model), score_threshold is None
        if isinstance(data, Dataset):
            model = finder.for_dataset(find, data, chooses)
        else:
            labelled = read_for(blank, data, format, ReadContext(encoding), ignore)
            model, labelled = finder.for_folder(find, labelled, part, chooses)
    model = as_model(model)
    if score_threshold is not None:
        card = with_score_threshold(model.pipeline().decoder, score_threshold)
        model = Rethresholded(model, card)
    gate = Gate(model.pipeline().decoder, requirements)
    gate.check_metrics()
    named, folds, teacher = model, None, None
    if isinstance(data, Dataset):
        dataset, part = copy.copy(data.ignoring(names_in(ignore)) if ignore else data), "all"
        if model.pipeline().has_transforms and not lacks_transforms(data):
            dataset.transforms = model.pipeline().arranged(None, "eval")
        dataset, left_out = scored_part(
            model.pipeline().suited(dataset), origin_of(data), model.card
        )
    else:
        labelled = labelled or read_for(model, data, format, ReadContext(encoding), ignore)
        if part == "val" and (folds := stored_folds(model, labelled)):
            dataset, left_out = folds.dataset, {"trained": 0, "drafts": 0}
        else:
            # A requirement is about the truth, so agreement with a teacher must not pass it.
            (model,), part, entries, left_out = models_and_images(
                labelled, part, [model], may_be_drafts=not requirements
            )
            teacher = teacher_of(labelled, entries, model.card)
            dataset = dataset_of(model, labelled, entries, part)
    gate.check_classes(dataset)
    logging.info(f"Evaluating {model.card.model} on {counted(len(dataset), 'image')} ({part}).")
    dataset, (metrics, details) = folds or assess(model, dataset, batch_size, devices)
    details.update(left_out=left_out, **({"agreement_with": teacher} if teacher else {}))
    details.update(_remarks(named.card, dataset, details, labelled if part != "train" else None))
    details.update({} if model is named else {"is_before_refit": True})
    found = Evaluation(to_plain({**metrics, **details.get("summary", {})}))
    review = review_of(model.card, details)
    where = ""
    if review.thresholds and not review.gives_one_class and not teacher:
        where = "At the model's thresholds for each class: "
        where = where if score_threshold is None else f"At a threshold of {score_threshold:g}: "
    found.details, found.verdict = details, where + review.verdict()
    found.classes = verdicts.class_rows(review, [own.metric for own in requirements])
    found.defects, found.keypoints = gate.defect_rows(review), details.get("keypoints", {})
    found.images = verdicts.image_verdicts(review)
    found.rejections = verdicts.rejections(found.images)
    ignored = [*model.card.recipe.get("ignore", ()), *names_in(ignore)]
    rows = {**found.defects, **found.classes}
    found.requirements = gate.outcomes(review, {**found.rejections, **found}, rows, ignored)
    if report:
        history = Path(model.card.folder).parent / _HISTORY if model.card.folder else None
        if save_report(
            Path(report), model, dataset, found, details, history, _standing(part, details)
        ):
            logging.info(f"Wrote {report}.")
    if failed := [own for own in found.requirements if not own["passed"]]:
        raise RequirementError(" ".join(map(outcome_line, failed)), found)
    return found


def _remarks(
    card: ModelCard, dataset: Dataset, details: Details, found: FolderData | None
) -> Details:
    """What flatters these scores. `found` is the folder, whose train split may be the model's."""
    images = [image for image, *_ in dataset.file_list[: len(details["files"])]]
    noted = remarks.of_its_run(card.folder, details)
    if noted is None and found and (train := found.splits.get("train")):
        scored = set(map(source_name, images))
        others = [image for image, _ in train if source_name(image) not in scored]
        if others and trained_among(others[:_PROBED_IMAGES], card):
            noted = remarks.resemblance_of(images, others, is_drawn=len(others) < len(train))
    return {**remarks.look_alikes_in(images), **(noted or {})}


def _standing(split: str, details: Details) -> str:
    """Say how the scored images relate to training. If any trained it, a caveat says so instead."""
    if details["trained_on"] is None:
        return "The model does not record its training images. Any among these flatter it."
    if details["trained_on"] or details.get("is_by_folds"):
        return ""
    if split == "val":
        return (
            "These images were held out of training. If they are its run's val split, they set any "
            "thresholds and may have chosen the epoch, so new images may score a little lower."
        )
    return "The model was not trained on these images."


def val_for_thresholds(model: HasPipeline, data: Folders) -> Dataset:
    """The images that `evaluate` would score, none of which trained the model."""
    found = read_for(model, data)
    part, entries, _ = scored_images(found, "val", [model.card])
    return dataset_of(model, found, entries, part)


def read_for(
    model: HasPipeline,
    data: Folders,
    format: str | None = None,
    context: ReadContext | None = None,
    ignore: Ignore = None,
) -> FolderData:
    """Read a folder as the model's training did: its encoding, ignored classes and format."""
    was_ignored, context = model.card.recipe.get("ignore", []), context or ReadContext()
    context.pairs, context.is_scored = model.card.takes_pairs, True
    context.unlisted = [*was_ignored, *names_in(ignore)]
    # A class of the model's own may be ignored just because this folder has none of it.
    was_ignored = [*was_ignored, *(n for n in names_in(ignore) if n in model.card.class_names)]
    ignore = [name for name in names_in(ignore) if name not in model.card.class_names]

    def read(data: Folders, format: str | None) -> FolderData:
        found = tasks.of_card(model.card).data.read(data, format, context)
        found = with_ignored(found, ignore, was_ignored, model.card.labels or [])
        return as_partly_labelled(found, model.card.recipe.get("unannotated", []))

    if not context.encoding and (encoding := model.card.recipe.get("encoding")):
        logging.info(f"Text is read as {encoding}, as in training. --encoding names another.")
        context.encoding = checked_encoding(encoding)
    if not format and (trained_on := model.card.recipe.get("format")):
        with contextlib.suppress(MissingFormatError):
            return read(data, trained_on)
    return read(data, format)


def dataset_of(model: HasPipeline, found: FolderData, entries: list[Entry], split: str) -> Dataset:
    """Build a dataset of these entries, with the model's own evaluation transforms."""
    transforms = model.pipeline().arranged(None, "eval")
    return tasks.of_card(model.card).data.dataset(found, entries, transforms, split=split)


def stored_summary(checkpoint: Path) -> dict[str, float]:
    """The scores that training stored beside its first metric."""
    path = checkpoint / EVAL_DETAILS
    return read_json(path).get("summary", {}) if path.is_file() else {}


def save_details(details: Details, save_dir: Path) -> None:
    """Write the details, and a detector's results as the JSON files that COCO's tools read."""
    parts = {name: details.get(key) for key, name in outputs.COCO_RESULTS.items()}
    contents = {
        name: json.dumps(to_plain(content)).encode()
        for name, content in {EVAL_DETAILS: details, **parts}.items()
        if content is not None
    }
    for name in contents:
        outputs.check_replaceable(save_dir / name)
    atomic.write_together(save_dir, contents)
