"""`paddlekit.label`: a model's drafts for a labelling tool, the most worth correcting first."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, cast

from paddlekit import tasks
from paddlekit.data.formats.registry import WRITERS
from paddlekit.data.pairs.sources import PairOrLone
from paddlekit.data.splits.drafts import confirm_drafts
from paddlekit.data.splits.trained import trained_among
from paddlekit.errors import DataError, UsageError
from paddlekit.inference.decoder import Threshold
from paddlekit.inference.protocols import HasPipeline
from paddlekit.io import atomic
from paddlekit.io.imaging.images import own_path
from paddlekit.loading import FINDER, finds_by_name
from paddlekit.options.find import Find
from paddlekit.runtime import checks, logging
from paddlekit.runtime.names import PathLike, WrittenFormatName
from paddlekit.tasks import TaskName
from paddlekit.workflows.evaluation import as_model, name_of
from paddlekit.workflows.finding.by_name import LabelRequest, drafts_by_name, has_only_words
from paddlekit.workflows.finding.second_opinion import better_drafts
from paddlekit.workflows.labelling.destination import Destination
from paddlekit.workflows.labelling.drafts import (
    Batch,
    Draft,
    Drafts,
    images_in,
    kind_for,
    save_drafts,
)
from paddlekit.workflows.labelling.order import looks_of
from paddlekit.workflows.labelling.outline_forms import task_of_masks
from paddlekit.workflows.labelling.outlined_folder import outline_folder, sam_in
from paddlekit.workflows.pair_sources import as_model_takes
from paddlekit.workflows.sound_data import Skipped, sound_results

if TYPE_CHECKING:
    from paddlekit.outlining.sam import SAM


def label(
    model: "PathLike | HasPipeline | SAM",
    images: PathLike | None = None,
    save_dir: PathLike = "drafts",
    to: WrittenFormatName = "labelme",
    *,
    most: int | None = None,
    score_threshold: Threshold = "model",
    find: Find | None = None,
    task: TaskName | None = None,
    data: PathLike | None = None,
    alone: bool = False,
) -> Drafts:
    """Write a model's labels for new images, for a person to correct.

    A detector that has learned from few images is first compared with OWLViT, on labelled images
    that did not train it. The better one drafts, or both together.

    Args:
        model: A model, a Predictor or a model's folder. With `find` it may be left out, and this
            argument is then the images. "SAM" outlines the boxes and points that the images have.
        images: A folder, a file or a pattern. For SAM, a labelled folder in any format.
        save_dir: Where to write. An image that has a label there is left out, so a second call
            drafts the next ones.
        to: 'labelme', 'cvat', 'labelstudio', 'coco', 'voc', 'yolo', 'dota', 'masks', 'folders'
            or 'deeplabcut'.
        most: Keep only this many images, the most worth correcting.
        score_threshold: The lowest score that is kept, or 'model' for the model's own thresholds.
            A classifier and a segmenter label everything, whatever it is.
        find: What OWLViT is to find, such as "raccoon,cat". Beside a detector of your own, it
            describes that model's classes, as in "RBC=red blood cell".
        task: 'ins', 'seg' or 'obb', for SAM's outlines. With `find`, it outlines what was found.
        data: A folder with a few true labels, from which OWLViT learns and by which it is judged.
            Those in `images` and `save_dir`, and in the model's training folder, count anyway.
        alone: True lets your model draft without comparing it with OWLViT.

    Example:
        >>> drafts = pdx.label("output/best_model", "new_photos", "drafts", to="cvat", most=200)
    """
    checks.one_of("to", to, WRITERS)
    atomic.check_folder_path(folder := Path(save_dir))
    most = None if most is None else checks.whole_number("most", most)
    if score_threshold != "model":
        checks.number("score_threshold, if not 'model',", score_threshold, 0, 1)
    if sam := sam_in(model):
        if find is not None and sam == "tiny":
            model, task = FINDER, task or task_of_masks()
        else:
            given = dict[str, object](most=most, find=find, data=data, alone=alone or None)
            given["score_threshold"] = None if score_threshold == "model" else score_threshold
            return outline_folder(sam, _only_data(images, given), folder, to, task)
    model = cast(PathLike | HasPipeline, model)
    if images is None:
        model, images = FINDER, _only_images(model, find)
    if not finds_by_name(model):
        model = as_model(model)
        if not has_only_words(model):
            _refuse_other_task(model, task)
            kind_for(to, tasks.of_card(model.card).data)
    destination = Destination(folder, to, source := Path(images))
    every = images_in(source, None if destination.is_beside else folder)
    labelled = None if data is None else Path(data)
    request = LabelRequest(source, destination, find, task, labelled, score_threshold, Skipped())
    if has_only_words(model):
        waiting = destination.unlabelled(every)
        batch, notes = drafts_by_name(model, request, waiting)
    else:
        model = as_model(model)
        sources = {own_path(i): i for i in as_model_takes([(source, every)], model.card)}
        waiting = destination.unlabelled(every := list(sources))  # a pair goes by its second image
        better, notes = (None, {}) if alone else better_drafts(model, request, waiting)
        batch = better or _own_drafts(model, request, [sources[path] for path in waiting])
    if waiting and not batch.drafts and len(waiting) == len(every):
        raise DataError(f"No image of {images} can be used. {request.skipped[0]['reason']}")
    report = save_drafts(batch, destination, source, most)
    report.update(already_labelled=len(every) - len(waiting), skipped=request.skipped, **notes)
    return report


def _only_images(first: PathLike | HasPipeline, find: Find | None) -> PathLike:
    if find is None or finds_by_name(first) or not isinstance(first, str | os.PathLike):
        raise UsageError(
            'label takes a model and then images, or images and what to find: --find "raccoon,cat" '
            "(`find=` in Python)."
        )
    return first


def _only_data(images: PathLike | None, options: Mapping[str, object]) -> Path:
    for name in (name for name, value in options.items() if value is not None):
        flag = name.replace("_", "-")
        raise UsageError(f"SAM outlines every box and point of a folder, so leave --{flag} out.")
    if images is None:
        raise UsageError("label takes SAM and then a folder that is labelled with boxes or points.")
    return Path(images)


def _refuse_other_task(model: HasPipeline, task: str | None) -> None:
    if task and (own := tasks.of_card(model.card)) is not tasks.named(task):
        raise UsageError(
            f"This model drafts for the task {own.name!r}, so leave --task out. To outline its "
            "boxes, correct its drafts, and then run `paddlekit label SAM` on them."
        )


def _own_drafts(model: HasPipeline, request: LabelRequest, images: list[PairOrLone]) -> Batch:
    pipeline, data = model.pipeline(), tasks.of_card(model.card).data
    decoder, kind = pipeline.decoder, kind_for(request.destination.to, data)
    drafts, drafted = [], []
    for index, whole in sound_results(pipeline, images, "Drafting", request.skipped):
        meant = data.draft_of(whole, decoder, request.threshold)
        image = own_path(images[index])
        labels, doubt = data.labels_from(meant, image), decoder.doubt(whole)
        drafts.append(Draft(image, labels, doubt, looks_of(meant), meant.summary()))
        drafted.append(images[index])
    if known := sorted(trained_among(drafted, model.card) if drafted else ()):
        logging.info(f"{len(known)} of the images trained the model, and so come last.")
    return Batch(
        drafts,
        name_of(model),
        data.kind,
        model.card.class_names[decoder.first_class :],
        lambda found: data.as_drafts(found, kind),
        known,
        {own_path(pair): pair[0] for pair in images if isinstance(pair, tuple)},
    )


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
    return confirm_drafts([image for path in paths for image in images_in(Path(path), None)])
