"""The life of one rank: load the job, run it, report, and wait to be ended."""

import contextlib
import ctypes
import os
import pickle
import signal
import sys
import threading
import time
import traceback
from dataclasses import dataclass
from pathlib import Path

from paddlekit.io import atomic
from paddlekit.parallel import handover, log_relay
from paddlekit.parallel.watchdog import STARTUP_SECONDS, Watchdog
from paddlekit.runtime import logging
from paddlekit.runtime.signals import StopSignals

WORKER_VARIABLE = "PADDLEKIT_WORKER"
_PR_SET_PDEATHSIG = 1


@dataclass(frozen=True)
class Rank:
    """What a job is told about the process that runs it."""

    index: int
    world_size: int
    device: str
    watchdog: Watchdog
    signals: StopSignals


@dataclass(frozen=True)
class Failure:
    time: float
    trace: str
    error: bytes | None  # pickled, if it could be
    while_loading: bool


def files_of(folder: Path, rank: int) -> tuple[Path, Path, Path]:
    """Name the files for a rank's job, for its report, and for its stack if it hangs."""
    return folder / f"job-{rank}", folder / f"report-{rank}", folder / f"stack-{rank}"


def _die_with_parent() -> threading.Thread:
    if sys.platform == "linux":  # works even while native code holds the GIL
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    # Only the parent holds the other end of stdin. The job itself must not read from it.
    lifeline = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)

    def watch() -> None:
        os.read(lifeline, 1)
        os._exit(0)

    thread = threading.Thread(target=watch, daemon=True)
    thread.start()
    return thread


def _failure(error: BaseException, while_loading: bool) -> Failure:
    pickled = None
    with contextlib.suppress(Exception):
        pickled = handover.dumps(error)
    return Failure(time.time(), "".join(traceback.format_exception(error)), pickled, while_loading)


def main(
    folder_name: str, rank: str, world_size: str, device: str, timeout: str, *levels: str
) -> None:
    lifeline, folder, index = _die_with_parent(), Path(folder_name), int(rank)
    job_file, report_file, stack_file = files_of(folder, index)
    logging.set_level(int(levels[0]))
    if index == 0:
        log_relay.start_sending(folder, int(levels[1]), int(levels[2]))
    with StopSignals() as signals, stack_file.open("w") as stack:
        watchdog = Watchdog(float(timeout), stack.fileno())
        watchdog.tick(STARTUP_SECONDS)
        job = None
        try:
            job = pickle.loads(_take_job(job_file))
            signals.rearm()
            report = handover.dumps(job(Rank(index, int(world_size), device, watchdog, signals)))
        except BaseException as error:  # noqa: BLE001 - the parent raises it
            report = pickle.dumps(_failure(error, while_loading=job is None))
        watchdog.stop()
        sys.stdout.flush()
        unfinished = report_file.with_suffix(".tmp")
        unfinished.write_bytes(report)
        atomic.rename(unfinished, report_file)
        # Leaving now would break the peers' connections and bury this report under their errors.
        lifeline.join()


def _take_job(path: Path) -> bytes:
    # The job holds the weights. Deleting it now leaves nothing large if the parent is killed.
    job = path.read_bytes()
    path.unlink()
    return job
