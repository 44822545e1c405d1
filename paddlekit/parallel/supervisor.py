"""Starts the ranks, watches them, and ends them all however the job ends."""

import codecs
import contextlib
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

from paddlekit.errors import TrainingError, UsageError
from paddlekit.io import workspaces
from paddlekit.parallel import handover, log_relay, loopback, worker
from paddlekit.parallel.watchdog import DEFAULT_TIMEOUT
from paddlekit.parallel.worker import Failure, Rank
from paddlekit.runtime import cpu, logging
from paddlekit.runtime.interpreter import python_command
from paddlekit.runtime.signals import StopSignals

Result = TypeVar("Result")

_POLL_SECONDS = 0.05
_TAIL_CHARACTERS = 2000


class RankTraceback(Exception):
    """Shown as the cause of an exception that a rank raised."""


def run_ranks(
    job: Callable[[Rank], Result],
    devices: Sequence[str],
    timeout: float = DEFAULT_TIMEOUT,
    signals: StopSignals | None = None,
) -> list[Result]:
    """Run `job` once on each device, and return each rank's result or raise the first error.

    A stop that `signals` has noted is passed on to the ranks.
    """
    if worker.WORKER_VARIABLE in os.environ:
        raise UsageError(
            "A rank tried to start ranks of its own, perhaps by importing a module that trains. "
            'Put that module\'s work under `if __name__ == "__main__":`.'
        )
    try:
        pickled = handover.dumps(job)
    except Exception as error:
        raise UsageError(
            f"The job can't be handed to other processes: {error}. {handover.LAUNCHER_ADVICE}"
        ) from error
    with contextlib.ExitStack() as cleanup:
        folder = cleanup.enter_context(workspaces.scratch())
        ports, ranks = loopback.free_ports(len(devices) + 1), []
        for index in range(len(devices)):
            worker.files_of(folder, index)[0].write_bytes(pickled)
            ranks.append(_RankProcess(folder, index, devices, ports, timeout))
            cleanup.callback(ranks[-1].end)
        del pickled
        log = log_relay.Receiver(folder)
        cleanup.callback(log.pass_on)
        return _supervise(ranks, signals, log)


def _supervise(
    ranks: list["_RankProcess"], signals: StopSignals | None, log: log_relay.Receiver
) -> list[Any]:
    reports: dict[int, Any] = {}
    forwarded = False
    while len(reports) < len(ranks):
        time.sleep(_POLL_SECONDS)
        log.pass_on()
        if signals and signals.received and not forwarded:
            forwarded = True
            for rank in ranks:
                rank.process.terminate()
        for rank in ranks:
            if rank.index not in reports and rank.report.exists():
                reports[rank.index] = pickle.loads(rank.report.read_bytes())
        failures = [(r.time, i) for i, r in reports.items() if isinstance(r, Failure)]
        if not failures and all(rank.process.poll() is None for rank in ranks):
            continue
        # A rank's death makes its peers fail or abort, so look for one before blaming them.
        time.sleep(2 * _POLL_SECONDS)
        dead = [rank for rank in ranks if rank.process.poll() is not None]
        if dead and signals and signals.received:
            raise KeyboardInterrupt
        if dead:
            raise min(dead, key=lambda rank: rank.process.returncode == -signal.SIGABRT).death()
        first = min(failures)[1]
        raise _rebuild_error(reports[first], first)
    return [reports[index] for index in range(len(ranks))]


def _rebuild_error(failure: Failure, index: int) -> BaseException:
    summary = failure.trace.strip().splitlines()[-1]
    error: BaseException = TrainingError(f"Rank {index} failed: {summary}")
    if failure.while_loading:
        error = UsageError(
            f"Rank {index} can't load the job: {summary}. {handover.LAUNCHER_ADVICE}"
        )
    elif failure.error is not None:
        with contextlib.suppress(Exception):
            original = pickle.loads(failure.error)
            error = original if isinstance(original, Exception) else error
    error.__cause__ = RankTraceback(f"on rank {index}:\n{failure.trace}")
    return error


def _environment(index: int, devices: Sequence[str], ports: list[int]) -> dict[str, str]:
    master, *endpoints = (f"{loopback.ADDRESS}:{port}" for port in ports)
    kind, _, gpu = devices[index].partition(":")
    threads = str(max(1, cpu.usable_cores() // len(devices)))
    inherited = {
        name: value
        for name, value in os.environ.items()
        if name not in ("MASTER_ADDR", "MASTER_PORT")
    }
    return {
        **inherited,
        **dict.fromkeys(cpu.THREAD_VARIABLES, threads),
        **({"FLAGS_selected_gpus": gpu} if gpu else {}),
        **({logging.TERMINAL_VARIABLE: "1"} if logging.on_terminal() else {}),
        worker.WORKER_VARIABLE: "1",
        "PADDLE_DISTRI_BACKEND": "nccl" if kind == "gpu" else "gloo",
        "PADDLE_TRAINER_ID": str(index),
        "PADDLE_TRAINERS_NUM": str(len(devices)),
        "PADDLE_LOCAL_SIZE": str(len(devices)),
        "PADDLE_MASTER": master,
        "PADDLE_CURRENT_ENDPOINT": endpoints[index],
        "PADDLE_TRAINER_ENDPOINTS": ",".join(endpoints),
        "PYTHONIOENCODING": "utf-8",
        "PYTHONUNBUFFERED": "1",
    }


class _RankProcess:
    def __init__(
        self, folder: Path, index: int, devices: Sequence[str], ports: list[int], timeout: float
    ) -> None:
        self.index, self._timeout, self._tail = index, timeout, ""
        _, self.report, self._stack = worker.files_of(folder, index)
        levels = logging.level() if index == 0 else logging.ERROR, *log_relay.levels()
        self.process = subprocess.Popen(
            python_command(
                worker.__name__, folder, index, len(devices), devices[index], timeout, *levels
            ),
            env=_environment(index, devices, ports),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,  # Ctrl-C comes to us alone, and we pass it on
        )
        # Relayed, not inherited: a notebook shows only what goes through sys.stdout and sys.stderr.
        self._relays = [
            threading.Thread(target=self._relay, args=(name,), daemon=True)
            for name in ("stdout", "stderr")
        ]
        for relay in self._relays:
            relay.start()

    def _relay(self, stream_name: str) -> None:
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        with getattr(self.process, stream_name) as pipe:
            while chunk := pipe.read1():
                text = decoder.decode(chunk)
                self._tail = (self._tail + text)[-_TAIL_CHARACTERS:]
                if self.index == 0:
                    with contextlib.suppress(OSError, ValueError):  # keep draining the pipe
                        print(text, end="", file=getattr(sys, stream_name), flush=True)

    def death(self) -> TrainingError:
        code = self.process.returncode
        stack = self._stack.read_text() if self._stack.exists() else ""
        if stack:
            main_thread = stack.strip().split("\n\n")[-1]
            error = TrainingError(
                f"Rank {self.index} made no progress for {self._timeout:g} s, so all ranks were "
                "stopped. If it was only slow, raise rank_timeout."
            )
            error.__cause__ = RankTraceback(main_thread)
            return error
        how = f"was killed by {signal.Signals(-code).name}" if code < 0 else f"exited with {code}"
        hint = " It may have run out of memory: lower the batch size." if code == -9 else ""
        error = TrainingError(f"Rank {self.index} {how}, so all ranks were stopped.{hint}")
        error.__cause__ = RankTraceback(f"its last output:\n{self._tail}")
        return error

    def end(self) -> None:
        if sys.platform != "win32" and self.process.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)  # with whatever it started
        self.process.kill()
        self.process.wait()
        if self.process.stdin:
            self.process.stdin.close()
        for relay in self._relays:
            relay.join(timeout=2)
