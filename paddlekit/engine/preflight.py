"""Checks and adjustments before the first step, so that no mistake costs an epoch."""

import dataclasses
import secrets
from collections.abc import Collection
from pathlib import Path
from typing import cast

from paddlekit.data.loading.dataset import Dataset
from paddlekit.engine import freezing
from paddlekit.engine.checkpoint import Checkpoint, Progress, TrainState
from paddlekit.engine.early_stopping import EarlyStopping
from paddlekit.engine.hooks import hook_names, users_hooks
from paddlekit.engine.logs.console import ConsoleLog
from paddlekit.engine.logs.history import History
from paddlekit.engine.logs.visual_log import VisualLog
from paddlekit.engine.rebalancing import Rebalancing
from paddlekit.engine.trainable import Trainable
from paddlekit.errors import ModelError, UsageError
from paddlekit.nn.cpu import fusing, precision
from paddlekit.options.kinds import DetectionMetric
from paddlekit.options.settings import TrainSettings
from paddlekit.runtime import checks, logging
from paddlekit.stored.card import ModelCard


def new_seed() -> int:
    return secrets.randbelow(2**31)


def choose_metric(settings: TrainSettings, train: Dataset, resumed: Checkpoint | None) -> None:
    earlier = resumed.card.metric if resumed else None
    metric = settings.metric or earlier or train.default_metric
    settings.metric = cast(DetectionMetric | None, metric)
    if earlier not in (None, settings.metric):
        raise UsageError(
            f"That run's best score is by the {earlier} metric, which can't be compared with "
            f"{settings.metric}'s. Leave metric out."
        )


def fit_batch_size(settings: TrainSettings, samples: int, ranks: int) -> None:
    size = settings.train_batch_size
    if samples < ranks:
        raise UsageError(f"{samples} images can't be shared by {ranks} ranks. Use fewer devices.")
    if size > samples:
        settings.train_batch_size = samples - samples % ranks
        logging.warning(
            f"There are only {samples} training images, so the batch size is "
            f"{settings.train_batch_size} instead of {size}."
        )
    elif size % ranks:
        raise UsageError(
            f"train_batch_size is the total over {ranks} devices and must be divisible by {ranks}. "
            f"Use {size + -size % ranks} instead of {size}."
        )


def fit_to_cpu(settings: TrainSettings, from_user: Collection[str]) -> None:
    """Turn off what this CPU can't do. Only the user may ask for bfloat16 that is emulated."""
    if settings.sync_bn:
        logging.warning("sync_bn needs a GPU, so it is off.")
        settings.sync_bn = False
    if not settings.amp:
        return
    is_asked = "amp" in from_user
    has_bfloat16 = fusing.has_bfloat16(or_emulated=is_asked)
    if settings.compile is True or not has_bfloat16:
        lacking = "compiled programs have" if has_bfloat16 else "this CPU's kernels have"
        (logging.warning if is_asked else logging.info)(f"amp is off, since {lacking} no bfloat16.")
        settings.amp = False
    elif not precision.is_native():
        logging.warning("This CPU only emulates bfloat16, so amp makes training slower.")


def warn_of_likely_mistakes(val: Dataset | None, settings: TrainSettings, is_kept: bool) -> None:
    """Warn of settings that waste time or leave something out, but keep the scores true."""
    if settings.warmup == "constant" and settings.warmup_steps and not settings.warmup_start_lr:
        logging.warning("A constant warm-up at warmup_start_lr=0 learns nothing. Set that rate.")
    if settings.warmup_steps and settings.warmup_start_lr > settings.learning_rate:
        logging.warning("warmup_start_lr is above learning_rate, so the warm-up cools down.")
    if settings.time_limit and settings.has_users_optimizer:
        logging.warning("time_limit ends the run, but can't fit your optimizer's schedule to it.")
    if val is None and is_kept:
        if settings.early_stop:
            raise UsageError("early_stop needs an eval_dataset.")
        logging.warning("Without an eval_dataset there is no best_model, and no stored transforms.")


def check_resumable(stored: ModelCard, model: Trainable, labels: list[str], folder: Path) -> None:
    card = model.card
    arguments = {**stored.init_params, **card.init_params}
    differences = [
        f"{name}={stored.init_params[name]!r}, not {value!r}"
        for name, value in arguments.items()
        if stored.init_params.get(name, value) != value
    ]
    if stored.model != card.model:
        differences = [f"a {stored.model}, not a {card.model}"]
    earlier = stored.labels and stored.labels[model.decoder_class.first_class :]
    if earlier and earlier != labels:
        changed = [f"{a!r}, not {b!r}" for a, b in zip(earlier, labels, strict=False) if a != b]
        count = f"{len(earlier)}, not {len(labels)}"
        differences.append(f"other labels ({checks.first_few(changed or [count], 3, '; ')})")
    if differences:
        raise ModelError(
            f"Can't resume from {folder}: it has {' and '.join(differences)}. "
            "To start a new run from its weights, pass it as pretrain_weights."
        )


def learns_batch_norm(model: Trainable, settings: TrainSettings) -> bool:
    """Whether BatchNorm layers take their statistics from each device's own images."""
    is_spared = settings.freeze_bn or model.frozen_bn or settings.sync_bn
    return not is_spared and freezing.has_batch_norm(model.net)


def spare_batch_norm(settings: TrainSettings, device: str, has_statistics: bool) -> None:
    """Avoid statistics from one image a device, which would not hold in prediction."""
    start = "Each device gets one image, which is too few for BatchNorm"
    if device != "cpu":
        settings.sync_bn = True
        logging.info(f"{start}, so it takes its statistics from all of them.")
    elif has_statistics:
        settings.freeze_bn = True
        logging.info(f"{start}, so it stays as it was trained.")
    else:
        logging.warning(f"{start} to learn at its best. Use fewer devices, or a larger batch.")


def warn_of_dropped_hooks(state: TrainState, settings: TrainSettings) -> None:
    ours = [hook.__name__ for hook in (ConsoleLog, History, VisualLog, EarlyStopping, Rebalancing)]
    if dropped := sorted(state.hooks.keys() - {*ours, *hook_names(users_hooks(settings))}):
        logging.warning(
            f"That run had the callbacks {checks.first_few(dropped)}, and this has not. "
            "Pass them again with callbacks=."
        )


def _fit_to_time_limit(
    progress: Progress, state: TrainState | None, limit: float, total_steps: int
) -> None:
    earlier = state.settings.get("time_limit") if state else None
    if earlier is None:  # its time so far is unknown. A schedule that has ended starts again.
        progress.seconds = 0.0
        progress.share_done = progress.step / total_steps if progress.step < total_steps else 0.0
    elif limit > earlier:
        progress.share_done *= earlier / limit


def starting_point(
    resumed: Checkpoint | None, settings: TrainSettings, samples: int, steps_per_epoch: int
) -> Progress:
    if resumed is None:
        return Progress.of_new_run()
    if resumed.optimizer is None:
        logging.warning("The checkpoint has no model.pdopt of ours, so the optimizer starts fresh.")
    state, epoch = resumed.state, resumed.card.completed_epochs
    progress = dataclasses.replace(state.progress) if state else Progress.of_new_run(epoch)
    if state and (state.num_samples, state.steps_per_epoch) != (samples, steps_per_epoch):
        logging.warning(
            f"That run had {state.num_samples} images and {state.steps_per_epoch} steps an epoch, "
            f"and this has {samples} and {steps_per_epoch}. Epoch {epoch + 1} starts from its top."
        )
        progress.step_in_epoch = progress.updates_in_epoch = 0
    progress.step = epoch * steps_per_epoch + progress.step_in_epoch
    if settings.time_limit:
        _fit_to_time_limit(
            progress, state, settings.time_limit, settings.num_epochs * steps_per_epoch
        )
    if settings.time_limit and progress.share_done >= 1 and not progress.step_in_epoch:
        logging.warning("That run has used its time already. Raise time_limit to go on.")
    elif epoch >= settings.num_epochs and not settings.time_limit:
        logging.warning(f"That run has done {epoch} epochs already. Raise the count to go on.")
    else:
        logging.info(f"Resuming in epoch {epoch + 1}, after step {progress.step_in_epoch} of it.")
    return progress
