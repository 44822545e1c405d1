"""Ends a recipe's run: says how good its model is, writes its report, and saves a refitted one."""

from dataclasses import replace
from pathlib import Path

from paddlekit.data.loading.dataset import Dataset
from paddlekit.data.splits.trained import trained_among
from paddlekit.engine.checkpoint import TrainState
from paddlekit.engine.run_folder import METRICS_FILE, REPORT_FILE
from paddlekit.errors import PaddlekitError
from paddlekit.inference.evaluator import Details
from paddlekit.inference.methods import assess
from paddlekit.inference.stored_details import details_json, load_details
from paddlekit.io import atomic
from paddlekit.runtime import logging
from paddlekit.stored.folder import EVAL_DETAILS
from paddlekit.workflows import remarks
from paddlekit.workflows.folds import FoldScores
from paddlekit.workflows.plans.plan import Plan
from paddlekit.workflows.refit import Refitted
from paddlekit.workflows.reports.model_page import (
    CHOSE_NOTHING,
    CHOSE_THE_EPOCH,
    review_of,
    save_report,
)


def _resemblance(plan: Plan, val_set: Dataset) -> Details:
    is_drawn = bool(plan.recipe.data.split_digest)
    return remarks.resemblance_of(val_set.used_images(), plan.train_set.used_images(), is_drawn)


def _with_groups(folds: FoldScores) -> Details:
    return {**folds.scores[1], **remarks.look_alikes_in(folds.dataset.used_images())}


def _noted_of_val(plan: Plan, val_set: Dataset, details: Details) -> Details:
    """What flatters val's scores."""
    noted = remarks.look_alikes_in(val_set.used_images()) | _resemblance(plan, val_set)
    noted |= remarks.thresholds_set_by(plan.model.pipeline().decoder, {**details, **noted})
    if trained := trained_among(val_set.used_images(), plan.model.card):  # in an earlier run
        noted["trained_on"] = len(trained)
    if teacher := plan.model.card.agreement_with:
        noted["agreement_with"] = teacher
    folder = plan.start.folder
    last = TrainState.read(folder.newest() or folder.best_model)
    if last and last.progress.evaluations > 1 and last.progress.best_epoch != last.progress.epoch:
        noted["chosen_among"] = last.progress.evaluations
    return noted


def _noted_of_refit(plan: Plan, final: Refitted | None) -> Details:
    if final is None or final.folds is None:
        return {"is_before_refit": True} if final else {}
    said = review_of(plan.model.card, _with_groups(final.folds)).findings()[0]
    return {"is_before_refit": True, "part_by_folds": said}


def _details_of_val(plan: Plan, val_set: Dataset, best: Path, final: Refitted | None) -> Details:
    """The evaluation that training stored. Remarks are added there, for `evaluate` to find."""
    if "files" not in (details := load_details(best)):  # The first release stored less.
        return assess(plan.model, val_set, 1)[1][1]
    noted = _noted_of_val(plan, val_set, details) | _noted_of_refit(plan, final)
    if any(details.get(key) != value for key, value in noted.items()):
        atomic.write_unless_held(best / EVAL_DETAILS, details_json({**details, **noted}).encode())
    return {**details, **noted}


def _report(plan: Plan, dataset: Dataset, details: Details, standing: str) -> None:
    card, folder = plan.model.card, plan.start.folder.path
    if card.agreement_with:  # which the scores of folds have not noted
        details = {**details, "agreement_with": card.agreement_with}
    metrics, page = {**card.eval_metrics, **details.get("summary", {})}, folder / REPORT_FILE
    if not card.operating_point or card.agreement_with:  # The first has a table of its own.
        logging.info(review_of(card, details).verdict())
    if save_report(page, plan.model, dataset, metrics, details, folder / METRICS_FILE, standing):
        logging.info(f"{page} shows the scores and the worst mistakes.")


def _save(plan: Plan, final: Refitted, details: Details) -> None:
    folder, epoch = plan.start.folder, final.checkpoint.card.completed_epochs
    with folder.locked():
        replace(final.checkpoint, eval_details=details).write(folder.best_model)
    source = "folds" if final.is_scored_by_folds else folder.path / f"epoch_{epoch}"
    logging.info(f"{folder.best_model} has learned from all images. Its scores come from {source}.")


def finish(plan: Plan, final: Refitted | None) -> None:
    """The plan's model must be best_model as val scored it, since the report predicts with it."""
    if (val_set := plan.val_set) is None:
        return
    best, folds = plan.start.folder.best_model, final and final.is_scored_by_folds and final.folds
    if final and folds:
        _save(plan, final, _with_groups(folds) | _resemblance(plan, val_set))
        plan.model.adopt(final.checkpoint)
    try:
        if folds:
            _report(plan, folds.dataset, load_details(best), "")
        else:
            standing = CHOSE_THE_EPOCH if plan.takes_steps else CHOSE_NOTHING
            _report(plan, val_set, _details_of_val(plan, val_set, best, final), standing)
    except (PaddlekitError, OSError, LookupError) as error:  # A resumed run's data may differ.
        page = best.with_name(REPORT_FILE)
        logging.warning(f"No {page} was written ({error}). Use `paddlekit evaluate --report`.")
    if final and not folds:
        _save(plan, final, load_details(best))
