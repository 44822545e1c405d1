"""Ways in which files and disks fail. Nothing here needs Paddle."""

import contextlib
import itertools
import os
import pkgutil
import shutil
import signal
from pathlib import Path
from unittest import mock

import cv2
import numpy as np
import pytest
import yaml

STORED = Path(__file__).parent / "stored/release-3d08261/models"


def stored_copy(name, target="model"):
    """A folder that the first release wrote, such as 'cls/onnx'."""
    return Path(shutil.copytree(STORED / name, target))


@contextlib.contextmanager
def editing_card(folder):
    path = Path(folder, "model.yml")
    card = yaml.safe_load(path.read_text("utf-8"))
    yield card
    path.write_text(yaml.safe_dump(card, allow_unicode=True, sort_keys=False), "utf-8")


def drop_checksums(folder):
    with editing_card(folder) as card:
        del card["checksums"]


@contextlib.contextmanager
def files_limited_to(size):
    """As on a full disk, a write past `size` fails. That holds in child processes too."""
    resource = pytest.importorskip("resource")
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        # Python would keep a cut-off bytecode file.
        with (
            mock.patch("sys.dont_write_bytecode", True),
            mock.patch.dict(os.environ, PYTHONDONTWRITEBYTECODE="1"),
        ):
            yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def all_below(folder):
    """Hidden entries too."""
    return sorted(path.relative_to(folder).as_posix() for path in Path(folder).rglob("*"))


def in_child(work, seconds=60):
    """Run `work` in a fork, and give its exit status: 0 if it gave something true."""
    if not hasattr(os, "fork"):
        pytest.skip("this system has no fork")
    if not (child := os.fork()):
        status = 1
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(seconds)
            status = 0 if work() else 1
        finally:
            os._exit(status)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def kill_at(function, call, work):
    """Run `work` in a fork that is killed at that `call`, from 1, of `function`.

    False if it ended before.
    """

    def dying():
        real, calls = pkgutil.resolve_name(function), itertools.count(1)

        def counted(*arguments, **keywords):
            if next(calls) == call:
                os.kill(os.getpid(), signal.SIGKILL)
            return real(*arguments, **keywords)

        with mock.patch(function, counted):
            work()
        return True

    status = in_child(dying)
    assert status in (0, -signal.SIGKILL)
    return status != 0


def write_clip(path, frames, side=48, codec="mp4v"):
    """Of noise, which does not compress."""
    rng, plain_name = np.random.default_rng(0), f"unnamed{Path(path).suffix}"
    writer = cv2.VideoWriter(plain_name, cv2.VideoWriter.fourcc(*codec), 10, (side, side))
    for _ in range(frames):
        writer.write(rng.integers(0, 256, (side, side, 3), np.uint8))
    writer.release()
    return Path(plain_name).replace(path)
