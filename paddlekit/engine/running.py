"""Runs a job: holds its folder, and trains in this process or on several ranks."""

import contextlib
import functools
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import cv2
import paddle

from paddlekit.data.loading.dataset import Dataset
from paddlekit.engine import freezing, gradient_free, memory, min_recall, preflight
from paddlekit.engine.checkpoint import Checkpoint, TrainState
from paddlekit.engine.group import Group
from paddlekit.engine.hooks import hook_names, users_hooks
from paddlekit.engine.job import Job, Request
from paddlekit.engine.optimizers import backbone_rate
from paddlekit.engine.refitting import last_stretch
from paddlekit.engine.resolver import resolve, with_checked_datasets
from paddlekit.engine.start import LATEST
from paddlekit.engine.trainer import Trainer
from paddlekit.io import workspaces
from paddlekit.nn.programs import on_device
from paddlekit.parallel.supervisor import run_ranks
from paddlekit.parallel.watchdog import Watchdog
from paddlekit.parallel.worker import Rank
from paddlekit.runtime import cpu, logging
from paddlekit.runtime.memory import explained
from paddlekit.runtime.signals import StopSignals

_STDERR = 2


class Ending(NamedTuple):
    last: Checkpoint
    was_interrupted: bool


def train(request: Request) -> Job:
    """Resolve the request and run its job. The model ends with the run's last weights."""
    job, group = resolve(request), request.start.group
    with contextlib.ExitStack() as cleanup:
        group.on_main(lambda: cleanup.enter_context(job.folder.locked()))
        if isinstance(job.model, gradient_free.GradientFree):
            group.on_main(lambda: gradient_free.fit_and_save(job))
            group.on_main(lambda: min_recall.settle_best(job))
            job.model.adopt(Checkpoint.read_on_main(job.folder.best_model, group))
        else:
            _take_steps(job, group)
    return job


def refit(request: Request, job: Job, whole_set: Dataset, state: TrainState) -> Checkpoint:
    """Go on from the model's weights with `whole_set`, after `job` has ended in that `state`.

    The run's folder is not touched. The log is silent, since val's scores now mean nothing.
    """
    group = request.start.group
    with workspaces.scratch() as scratch, StopSignals() as signals, logging.at_most(logging.ERROR):
        checked = with_checked_datasets(replace(request, train_set=whole_set)).train_set
        stretch = last_stretch(job, checked, state, scratch)
        last, was_interrupted = _run_within_memory(stretch, group, signals)
    if was_interrupted or signals.received:
        logging.warning(
            f"Interrupted. {job.folder.best_model} has not learned from the val images. "
            f"resume_checkpoint='{LATEST}' (or --resume) does that."
        )
        signals.deliver()
    return last


def _take_steps(job: Job, group: Group) -> None:
    folder, resumed = job.folder, job.resumed.folder if job.resumed else None
    best = group.on_main(lambda: folder.prepare(job.progress, resumed))
    job.progress.best_score, job.progress.best_epoch = best
    if job.teacher and (source := job.teacher.card.folder):
        group.on_main(lambda: folder.preserve(Path(source)))
    with StopSignals() as signals:
        last, was_interrupted = _run_within_memory(job, group, signals)
    if job.settings.min_recall and not (was_interrupted or signals.received):
        group.on_main(lambda: min_recall.settle_best(job))
    job.model.adopt(last)
    job.model.card.folder = None  # No folder is known to hold these weights.
    if was_interrupted or signals.received:
        logging.warning(
            f"Interrupted. resume_checkpoint='{LATEST}' (or --resume) continues the run."
        )
        signals.deliver()
    if last.state and last.state.progress.best_score is not None:
        progress = last.state.progress
        said = f"{folder.best_model} is epoch {progress.best_epoch}, at {progress.best_score:.4f}."
        if job.beats and progress.evaluations > 1 and last.card.eval_metrics:
            is_last = progress.best_epoch == progress.epoch
            said += " No earlier epoch beats it" if is_last else " It beats the last epoch"
            said += " on val by more than chance."
        logging.info(said)


def _run_within_memory(job: Job, group: Group, signals: StopSignals) -> Ending:
    """Start again with a smaller batch for as long as the first step does not fit in memory."""
    ranks = len(job.devices)
    while True:
        try:
            with explained(memory.advice(job.settings, ranks)):
                if group.world_size > 1:
                    return _run_under_launcher(job, group, signals)
                if ranks > 1:
                    return _run_on_ranks(job, signals)
                return _run(job, group, job.devices[0], signals)
        except memory.BatchTooLargeError:
            learns_bn = preflight.learns_batch_norm(job.model, job.settings)
            if (smaller := memory.smaller_batch(job.settings, ranks, learns_bn)) is None:
                raise
        job = replace(job, settings=smaller)
        memory.release()


def _run(job: Job, group: Group, device: str, signals: StopSignals) -> Ending:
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
        return Ending(trainer.run(), trainer.interrupted)


def _run_under_launcher(job: Job, group: Group, signals: StopSignals) -> Ending:
    # No supervisor of ours is watching: a stuck rank must end itself, for the launcher to notice.
    group.watchdog = Watchdog(job.settings.rank_timeout, _STDERR)
    try:
        last, was_interrupted = _run(job, group, job.devices[group.rank], signals)
        return Ending(Checkpoint.from_plain(group.on_main(last.to_plain)), was_interrupted)
    finally:
        group.watchdog.stop()


def _run_as_rank(job: Job, rank: Rank) -> Ending | None:
    ending = _run(job, Group.join(rank.watchdog), rank.device, rank.signals)
    return ending if rank.index == 0 else None


def _run_on_ranks(job: Job, signals: StopSignals) -> Ending:
    logging.info(f"Starting {len(job.devices)} ranks on {', '.join(dict.fromkeys(job.devices))}.")
    work = functools.partial(_run_as_rank, replace(job, features=None))
    ending = run_ranks(work, job.devices, job.settings.rank_timeout, signals)[0]
    assert ending is not None and ending.last.state is not None
    # The ranks ran copies of the caller's hooks, so the originals take over their state.
    callbacks = users_hooks(job.settings)
    for name, hook in zip(hook_names(callbacks), callbacks, strict=True):
        hook.load_state_dict(ending.last.state.hooks[name])
    return ending
