"""Ways in which files and disks fail. Nothing here needs Paddle."""

import contextlib
import shutil
from pathlib import Path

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
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def all_below(folder):
    """Hidden entries too."""
    return sorted(path.relative_to(folder).as_posix() for path in Path(folder).rglob("*"))
