"""Turns a finished job into a short one that goes on from its weights, and learns val too."""

import math
import time
from dataclasses import replace
from pathlib import Path

from paddlekit.data.loading.dataset import Dataset
from paddlekit.engine import lineage
from paddlekit.engine.checkpoint import Checkpoint, Progress, TrainState
from paddlekit.engine.job import Job
from paddlekit.engine.rebalancing import Rebalancing
from paddlekit.engine.run_folder import RunFolder
from paddlekit.engine.schedules import Schedule
from paddlekit.engine.start import ResumedRun

# The rate must rise again, since at the end of its schedule it would teach nothing of new images.
_RATE_SHARE, _WARMUP_SHARE = 0.5, 0.1


def last_stretch(job: Job, whole_set: Dataset, state: TrainState, scratch: Path) -> Job:
    """`state` is the finished job's. The new one writes its checkpoints into `scratch`."""
    settings, share, card = job.settings, job.refit_share, job.model.card
    # The batch may have been made smaller to fit in memory.
    batch = {name: state.settings[name] for name in ("train_batch_size", "accumulate_steps")}
    steps_per_epoch = Schedule.fitted(replace(settings, **batch), len(whole_set)).steps_per_epoch
    epochs = math.ceil(state.progress.step * share / (1 - share) / steps_per_epoch)
    limit = settings.time_limit
    if limit and not job.resumed:
        limit = min(limit * share, limit - (time.monotonic() - job.started))
    elif limit:
        limit *= share
    settings = replace(
        settings,
        **batch,
        num_epochs=epochs,
        time_limit=limit and max(1, limit),
        learning_rate=settings.learning_rate * _RATE_SHARE,
        lr_schedule="cosine",
        lr_decay_epochs=(),
        warmup="linear",
        warmup_steps=int(_WARMUP_SHARE * epochs * steps_per_epoch),
        warmup_start_lr=0.0,
        early_stop=False,
        shrink_batch=False,
        save_interval_epochs=epochs,
        save_interval_steps=None,
        keep_checkpoints=1,
        save_optimizer=False,
        use_vdl=False,
    )
    card.trained_on = lineage.remember_images(card, whole_set, None)
    progress = Progress.of_new_run()
    # A class that needed help keeps it, or the model could forget that class again.
    hooks = {name: own for name, own in state.hooks.items() if name == Rebalancing.__name__}
    carried = Checkpoint(card, {}, state=replace(state, progress=progress, hooks=hooks))
    return replace(
        job,
        settings=settings,
        train_set=whole_set,
        folder=RunFolder(scratch),
        progress=progress,
        resumed=ResumedRun(scratch, carried),
        beats=None,
        refit_share=0.0,
        started=time.monotonic(),
    )
