"""One call of `train()`: settle the arguments, prepare, then run here or on several ranks."""

import contextlib
import functools
import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import cv2
import paddle

from paddlekit.data.labels.class_ids import report_ids
from paddlekit.data.loading.dataset import Dataset
from paddlekit.engine import freezing, lineage, memory, preflight, training_sets
from paddlekit.engine.checkpoint import Checkpoint, Progress, TrainState
from paddlekit.engine.group import Group
from paddlekit.engine.hooks import hook_names, users_hooks
from paddlekit.engine.optimizers import backbone_rate, fitting_backbone_factor
from paddlekit.engine.priors import fit_priors
from paddlekit.engine.run_folder import RunFolder, set_aside_versions
from paddlekit.engine.schedules import Schedule
from paddlekit.engine.teaching.choice import (
    LoadModel,
    as_teacher,
    check_teacher,
    names_own_teacher,
    resumed_teacher,
)
from paddlekit.engine.teaching.teacher import Teacher
from paddlekit.engine.trainable import Trainable
from paddlekit.engine.trainer import Trainer, TrainJob
from paddlekit.errors import UsageError
from paddlekit.inference.pipeline import check_class_count, check_dataset
from paddlekit.io import atomic
from paddlekit.nn.programs import on_device
from paddlekit.options.effects import Circumstances
from paddlekit.options.settings import TrainSettings, merge_settings
from paddlekit.parallel.devices import training_devices
from paddlekit.parallel.supervisor import run_ranks
from paddlekit.parallel.watchdog import Watchdog
from paddlekit.parallel.worker import Rank
from paddlekit.preprocessing.base import Chain
from paddlekit.pruning.routes import prune_by_sensitivities
from paddlekit.runtime import clock, cpu, logging
from paddlekit.runtime.memory import explained
from paddlekit.runtime.signals import StopSignals
from paddlekit.stored.card import ModelCard
from paddlekit.stored.folder import WEIGHTS
from paddlekit.stored.pixels import Pixels
from paddlekit.weights.inputs import expected_input, fit_to_transforms
from paddlekit.weights.state import load_state, state_of

LATEST = "latest"
_STDERR = 2


@dataclass(frozen=True)
class Call:
    """What `train()` was called with."""

    model: Trainable
    train_set: Dataset
    val_set: Dataset | None
    given: Mapping[str, Any]
    defaults: Mapping[str, Any]  # for each option that this model takes
    load_model: LoadModel


@clock.running()
def train(call: Call) -> None:
    group, model, defaults, given = Group.join(), call.model, call.defaults, call.given
    users_hooks(fresh := merge_settings(defaults, {}, given))
    save_dir = fresh.save_dir
    group.on_main(lambda: atomic.check_folder_path(Path(save_dir)))
    check_dataset(call.train_set, model.card, "train_dataset")
    if call.val_set is not None:
        check_dataset(call.val_set, model.card, "eval_dataset")
    folder, signals = RunFolder(save_dir), StopSignals()
    with contextlib.ExitStack() as cleanup:
        request = given.get("resume_checkpoint")
        if request is not None:
            group.on_main(lambda: cleanup.enter_context(folder.locked()))
        resumed_path, resumed = _read_resumed(request, folder, group)
        state = resumed.state if resumed else None
        call = replace(call, given=(given := with_moved_models(given, state, folder)))
        stored = state.settings if state else {}
        settings = merge_settings(defaults, stored, given)
        if resumed and resumed.card.format_version == 0:
            model.decoder_class.complete_paddlex_card(resumed.card)
        earlier = _earlier_card(call, settings, resumed, group)
        call = _with_checked_datasets(call, earlier)
        if request is None:  # only now, so that a refused dataset leaves no folder behind
            group.on_main(lambda: cleanup.enter_context(folder.locked()))
        if resumed and resumed_path:
            preflight.check_resumable(resumed.card, model, call.train_set.labels, resumed_path)
        check_class_count(call.train_set, model.decoder_class(model.card))
        if group.is_main and (known := lineage.earlier_labels(model, earlier)):
            report_ids(call.train_set.labels, known, model.decoder_class.first_class)
        devices = _devices(settings, group)
        job = _prepare(call, settings, resumed, devices, group)
        del resumed, state
        best = group.on_main(lambda: folder.prepare(job.progress, resumed_path))
        job.progress.best_score, job.progress.best_epoch = best
        if job.teacher and (source := job.teacher.card.folder):
            group.on_main(lambda: folder.preserve(Path(source)))
        with signals:
            last, interrupted = _run_within_memory(job, group, devices, signals)
        model.adopt(last)
        model.card.folder = None  # these weights are new
    if interrupted or signals.received:
        logging.warning(
            f"Interrupted. resume_checkpoint='{LATEST}' (or --resume) continues the run."
        )
        signals.deliver()
    if last.state and last.state.progress.best_score is not None:
        progress = last.state.progress
        logging.info(
            f"{folder.best_model} is epoch {progress.best_epoch}, at {progress.best_score:.4f}."
        )


def with_moved_models(
    given: Mapping[str, Any], resumed: TrainState | None, folder: RunFolder
) -> dict[str, Any]:
    """The options of a command that is given again, after its first run has moved its sources.

    A run sets aside the checkpoints that it finds in its folder, even its own teacher.
    """
    options = dict(given)
    if resumed and names_own_teacher(options.get("teacher"), resumed, folder):
        del options["teacher"]  # The resumed run then finds that teacher by its weights.
    for name in ("teacher", "pretrain_weights"):
        if not isinstance(source := options.get(name), str | os.PathLike) or Path(source).exists():
            continue
        model = Path(source).parent if Path(source).name == WEIGHTS else Path(source)
        if folder.holds(model) and (moved := set_aside_versions(model)):
            options[name] = str(moved[0] / Path(source).relative_to(model))
            logging.info(f"An earlier run has moved {source}, so {name} is {options[name]}.")
    return options


def _weights_source(call: Call, settings: TrainSettings, resumed: Checkpoint | None) -> Any:
    keeps_weights = resumed or (call.model.has_weights and "pretrain_weights" not in call.given)
    return None if keeps_weights else settings.pretrain_weights


def _earlier_card(
    call: Call, settings: TrainSettings, resumed: Checkpoint | None, group: Group
) -> ModelCard | None:
    """That of the model whose classes the run goes on with. Another task's has none to give."""
    model, source = call.model, _weights_source(call, settings, resumed)
    if resumed:
        return resumed.card
    if source is None:
        return model.card if model.has_weights else None
    fields = group.on_main(lambda: (card := lineage.card_of_weights(source)) and vars(card))
    return ModelCard(**fields) if fields and fields["model_type"] == model.card.model_type else None


def _with_checked_datasets(call: Call, earlier: ModelCard | None) -> Call:
    model, teacher = call.model, call.given.get("teacher")
    train_set, val_set = lineage.inheriting(model, earlier, teacher, call.train_set, call.val_set)
    prepared = model.decoder_class(model.card).prepared
    train_set = prepared(train_set)
    train_set.check_trainable()
    train_set = training_sets.with_mixed_batches(train_set)
    model.arrange_transforms(train_set.transforms, "train")
    if val_set is not None:
        model.arrange_transforms(val_set.transforms, "eval")
        training_sets.check_same_pixels(train_set.transforms, val_set.transforms)
        val_set = prepared(training_sets.without_augmentation(val_set)).matched_to(train_set)
    return replace(call, train_set=train_set, val_set=val_set)


def find_checkpoint(request: object, folder: RunFolder) -> Path | None:
    """`request` is 'latest', a checkpoint folder, or another run's save_dir."""
    if not isinstance(request, str | os.PathLike):
        raise UsageError(f"resume_checkpoint must be a folder or {LATEST!r}, not {request!r}.")
    return folder.newest() if request == LATEST else RunFolder(request).newest() or Path(request)


def _read_resumed(
    request: object, folder: RunFolder, group: Group
) -> tuple[Path | None, Checkpoint | None]:
    def read() -> tuple[str, dict[str, Any]] | None:
        path = find_checkpoint(request, folder)
        if path is None:
            logging.warning(f"{folder.path} has no checkpoint to resume, so training starts anew.")
            return None
        return str(path), Checkpoint.read(path).to_plain()

    found = None if request is None else group.on_main(read)
    return (Path(found[0]), Checkpoint.from_plain(found[1])) if found else (None, None)


def _devices(settings: TrainSettings, group: Group) -> list[str]:
    if group.world_size > 1:
        return [paddle.get_device()] * group.world_size  # the launcher has decided
    return training_devices(settings.devices)


def _teacher(call: Call, settings: TrainSettings, resumed: Checkpoint | None) -> Teacher | None:
    teacher: object = settings.teacher
    if resumed and resumed.state and "teacher" not in call.given:
        teacher = resumed_teacher(resumed.state, call.load_model)
    if teacher is None:
        return None
    opened = as_teacher(teacher, call.load_model)
    check_teacher(opened, call.model, call.train_set.labels)
    return opened


def _prepare(
    call: Call,
    settings: TrainSettings,
    resumed: Checkpoint | None,
    devices: list[str],
    group: Group,
) -> TrainJob:
    model, train_set, val_set, given = call.model, call.train_set, call.val_set, call.given
    if settings.seed is None:
        settings.seed = group.share(preflight.new_seed())
    teacher = _teacher(call, settings, resumed)
    if resumed and resumed.state and group.is_main:
        preflight.warn_of_dropped_hooks(resumed.state, settings)
    preflight.choose_metric(settings, train_set, resumed)
    if devices[0] == "cpu":
        preflight.drop_gpu_options(settings)
    preflight.fit_batch_size(settings, len(train_set), len(devices))
    schedule = _schedule(settings, train_set)
    source, had_weights = _weights_source(call, settings, resumed), model.has_weights
    if settings.freeze_bn is None:  # statistics are worth keeping only if they were learned
        settings.freeze_bn = source is not None or model.has_weights
    expected = expected_input(model, source) if group.is_main else None
    preflight.warn_of_likely_mistakes(val_set, settings)
    pixels = Pixels._make(group.on_main(lambda: list(_check_images(model, train_set, val_set))))
    if resumed:
        model.adopt(resumed)
    else:
        group.on_main(lambda: model.net_initialize(source, seed=settings.seed))
        group.on_main(lambda: model.fit_classes(source, train_set.labels))
        group.on_main(lambda: fit_priors(model, train_set, settings.seed or 0))
        group.on_main(lambda: model.fit_inputs(train_set.transforms))
        if expected:  # Only rank 0 has it, and the others get its weights below.
            fit_to_transforms(model, expected, train_set.transforms)
        if settings.sensitivities_file is not None:
            group.on_main(lambda: _prune(model, settings, (val_set or train_set).transforms))
        if group.world_size > 1:
            fields, state = group.on_main(lambda: (vars(model.card), state_of(model.net)))
            model.set_variant(fields["variant"])
            if fields["status"] == "Prune":
                model.narrow_to(state, ModelCard(**fields))
            load_state(model.net, state, "Rank 0's network")
    freezing.check_prefixes(model.net, settings.freeze)
    has_norm = freezing.has_batch_norm(model.net)
    is_frozen = freezing.covers_backbone(model.net, settings.freeze)
    circumstances = Circumstances(len(devices), bool(resumed), has_norm, call.defaults, is_frozen)
    preflight.warn_of_idle_options(settings, given, circumstances)
    settings.shrink_batch &= resumed is None  # a resumed run's position counts its own batches
    if settings.backbone_lr_factor == "auto":
        settings.backbone_lr_factor = fitting_backbone_factor(model.net)
        logging.info(f"The backbone learns at {settings.backbone_lr_factor} of the rate.")
    if settings.train_batch_size == len(devices) > 1 and _learns_batch_norm(model, settings):
        _spare_batch_norm(settings, devices, has_statistics=source is not None or had_weights)
    model.decoder_class(model.card).learn_labels(train_set.labels)
    model.decoder_class(model.card).learn_data(train_set)
    model.card.trained_on = group.on_main(
        lambda: lineage.remember_images(model.card, train_set, val_set)
    )
    if teacher and val_set is not None and group.is_main:
        lineage.report_teachers_images(teacher.card, val_set)
    model.card.metric, model.card.pixels = settings.metric, pixels
    if val_set is not None:
        model.test_transforms = val_set.transforms
    start = preflight.starting_point(resumed, settings, len(train_set), schedule.steps_per_epoch)
    progress = Progress(**group.share(vars(start)))
    return TrainJob(model, settings, train_set, val_set, schedule, progress, resumed, teacher)


def _schedule(settings: TrainSettings, train_set: Dataset) -> Schedule:
    batches = len(train_set) // settings.train_batch_size
    return Schedule.fitted(settings, -(-batches // settings.accumulate_steps))


def _prune(model: Trainable, settings: TrainSettings, transforms: Chain) -> None:
    if isinstance(settings.optimizer, paddle.optimizer.Optimizer):
        raise UsageError(
            "Pruning replaces the parameters that this optimizer holds. Pass its name, or a "
            "function that makes it from a list of parameters."
        )
    source, limit = settings.sensitivities_file, settings.eval_metric_loss
    assert source is not None
    prune_by_sensitivities(model, model.channels(transforms), source, limit)


def _check_images(model: Trainable, train_set: Dataset, val_set: Dataset | None) -> Pixels:
    pixels = train_set.check_images(model.arrange_transforms(train_set.transforms, "train"))
    if val_set is not None:
        transforms = model.arrange_transforms(val_set.transforms, "eval")
        transforms.pixels = pixels
        val_set.check_images(transforms)
    return pixels


def _run(job: TrainJob, group: Group, device: str, signals: StopSignals) -> tuple[Checkpoint, bool]:
    model, settings = job.model, job.settings
    model.move_to(device)
    freeze_bn = settings.freeze_bn or model.frozen_bn
    sync_bn = settings.sync_bn and group.world_size > 1
    with (
        on_device(device),
        cpu.reusing_freed_memory(),
        freezing.adjusted(model.net, settings.freeze, freeze_bn, sync_bn),
        backbone_rate(model.net, float(settings.backbone_lr_factor)),
        contextlib.ExitStack() as cleanup,
    ):
        cleanup.callback(paddle.set_rng_state, paddle.get_rng_state())
        # The loader has its own threads, and OpenCV's would take cores from the network.
        cleanup.callback(cv2.setNumThreads, cv2.getNumThreads())
        cv2.setNumThreads(1)
        trainer = Trainer(job, group, signals)
        return trainer.run(), trainer.interrupted


def _learns_batch_norm(model: Trainable, settings: TrainSettings) -> bool:
    """From each device's own images."""
    is_spared = settings.freeze_bn or model.frozen_bn or settings.sync_bn
    return not is_spared and freezing.has_batch_norm(model.net)


def _spare_batch_norm(settings: TrainSettings, devices: list[str], has_statistics: bool) -> None:
    """For devices that get one image each, whose statistics would not hold in prediction."""
    start = "Each device gets one image, which is too few for BatchNorm"
    if devices[0] != "cpu":
        settings.sync_bn = True
        logging.info(f"{start}, so it takes its statistics from all of them.")
    elif has_statistics:
        settings.freeze_bn = True
        logging.info(f"{start}, so it stays as it was trained.")
    else:
        logging.warning(f"{start} to learn at its best. Use fewer devices, or a larger batch.")


def _run_within_memory(
    job: TrainJob, group: Group, devices: list[str], signals: StopSignals
) -> tuple[Checkpoint, bool]:
    while True:
        try:
            with explained(memory.advice(job.settings, len(devices))):
                if len(devices) > 1 and group.world_size == 1:
                    return _run_on_ranks(job, devices, signals)
                return _run_here(job, group, devices[group.rank], signals)
        except memory.BatchTooLargeError:
            learns_bn = _learns_batch_norm(job.model, job.settings)
            if (smaller := memory.smaller_batch(job.settings, len(devices), learns_bn)) is None:
                raise
        job.settings, job.schedule = smaller, _schedule(smaller, job.train_dataset)
        memory.release()


def _run_here(
    job: TrainJob, group: Group, device: str, signals: StopSignals
) -> tuple[Checkpoint, bool]:
    if group.world_size == 1:
        return _run(job, group, device, signals)
    # No supervisor of ours is watching: a stuck rank must end itself, for the launcher to notice.
    group.watchdog = Watchdog(job.settings.rank_timeout, _STDERR)
    try:
        last, interrupted = _run(job, group, device, signals)
        return Checkpoint.from_plain(group.on_main(last.to_plain)), interrupted
    finally:
        group.watchdog.stop()


def _run_as_rank(job: TrainJob, rank: Rank) -> tuple[Checkpoint, bool] | None:
    outcome = _run(job, Group.join(rank.watchdog), rank.device, rank.signals)
    return outcome if rank.index == 0 else None


def _run_on_ranks(
    job: TrainJob, devices: list[str], signals: StopSignals
) -> tuple[Checkpoint, bool]:
    logging.info(f"Starting {len(devices)} ranks on {', '.join(dict.fromkeys(devices))}.")
    work = functools.partial(_run_as_rank, job)
    outcome = run_ranks(work, devices, job.settings.rank_timeout, signals)[0]
    assert outcome is not None and outcome[0].state is not None
    # The ranks ran copies of the caller's hooks.
    callbacks = users_hooks(job.settings)
    for name, hook in zip(hook_names(callbacks), callbacks, strict=True):
        hook.load_state_dict(outcome[0].state.hooks[name])
    return outcome
