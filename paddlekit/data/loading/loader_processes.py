"""Processes that load and transform for the loader's threads, which share Python's global lock.

A process only saves time. Whatever it fails at, the thread does again, and so raises any error.
"""

import contextlib
import hashlib
import logging.handlers as log_handlers
import os
import pickle
import queue
import subprocess
import sys
import weakref
from collections.abc import Callable
from pathlib import Path
from types import NotImplementedType
from typing import Any

import cv2

from paddlekit.io import workspaces
from paddlekit.runtime import cpu, logging
from paddlekit.runtime.interpreter import python_command

_DONE, _FAILED = b"1", b"0"


class _OnlyOurs(pickle.Pickler):
    """A user's step or dataset may keep state, or live in a script that must not run twice."""

    def reducer_override(self, value: object) -> NotImplementedType:
        home = getattr(value, "__module__", None) if callable(value) else None
        package = str(home or type(value).__module__).partition(".")[0]
        if package not in {"paddlekit", "numpy", *sys.stdlib_module_names}:
            raise pickle.PicklingError(f"{value!r} is not paddlekit's")
        return NotImplemented


class LoaderProcesses:
    """Each answers through a file of its own: a pipe would take the lock again for every 64 KB."""

    def __init__(self, count: int) -> None:
        cleanup = contextlib.ExitStack()
        self.close = weakref.finalize(self, _close_in, os.getpid(), cleanup)
        self._folder, self._version = cleanup.enter_context(workspaces.scratch()), ""
        self._idle: queue.SimpleQueue[tuple[subprocess.Popen[bytes], Path]] = queue.SimpleQueue()
        self._count, self._cleanup = count, cleanup

    def take_on(self, work: Callable[..., object]) -> None:
        """Make `work` what `run` calls. Raises if it holds anything of a user's."""
        job, is_first = self._folder / "job", not self._version
        with job.open("wb") as file:
            _OnlyOurs(file, pickle.HIGHEST_PROTOCOL).dump(work)
        self._version = hashlib.sha256(job.read_bytes()).hexdigest()
        for number in range(self._count if is_first else 0):
            answer = self._folder / f"answer-{number}"
            answer.touch()
            process = subprocess.Popen(
                python_command(__name__, job, answer),
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env={**os.environ, **dict.fromkeys(cpu.THREAD_VARIABLES, "1")},
                # Ctrl-C is the trainer's to handle, which first finishes its step.
                start_new_session=True,
                creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
            )
            self._cleanup.enter_context(process)
            self._cleanup.callback(process.kill)
            self._idle.put((process, answer))

    def run(self, *arguments: object) -> Any:
        """Returns the work's result, or None if the process failed."""
        process, answer = worker = self._idle.get()
        assert process.stdin and process.stdout
        try:
            process.stdin.write(pickle.dumps((self._version, arguments)))
            if (reply := process.stdout.read(1)) == _FAILED:
                return None
            if reply != _DONE:
                raise BrokenPipeError
            with answer.open("rb") as file:
                result, warnings = pickle.load(file)
        except (OSError, ValueError):
            if self.close.alive:
                logging.warning_once(
                    "A loader process has ended. Threads do its work, more slowly."
                )
            return None
        finally:
            self._idle.put(worker)
        for message in warnings:
            logging.warning_once(message)
        return result


def _close_in(owner: int, cleanup: contextlib.ExitStack) -> None:
    if os.getpid() == owner:  # not when a forked child exits
        cleanup.close()


def main(job: str, answer: str) -> None:
    """Answers until its input closes, as it does when the trainer is killed."""
    replies = os.fdopen(os.dup(1), "wb", buffering=0)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # a library's printing must not pass for a reply
    cv2.setNumThreads(1)
    logging.set_level(logging.WARNING)
    logging.LOGGER.handlers[:] = [heard := log_handlers.BufferingHandler(sys.maxsize)]
    loaded: dict[str, Callable[..., object]] = {}
    with cpu.reusing_freed_memory(), contextlib.suppress(EOFError, BrokenPipeError):
        while True:
            version, arguments = pickle.load(sys.stdin.buffer)
            try:
                if version not in loaded:
                    loaded = {version: pickle.loads(Path(job).read_bytes())}
                result = loaded[version](*arguments), [line.getMessage() for line in heard.buffer]
                with Path(answer).open("r+b") as file:
                    pickle.dump(result, file, pickle.HIGHEST_PROTOCOL)
            except Exception:  # noqa: BLE001 - the thread does it again, and raises it
                replies.write(_FAILED)
            else:
                replies.write(_DONE)
            heard.flush()
