import gc
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from filelock import FileLock
from server_support import serving

from paddlekit.datasets.generated import (
    generate_instances,
    generate_label_maps,
    generate_scenes,
    generate_shapes,
)
from paddlekit.runtime import builds, logging
from paddlekit.viz.curves import draw_curves, panels_of

# Test processes run side by side, and spinning OpenMP threads would starve each other.
os.environ.setdefault("OMP_NUM_THREADS", "1")
# Each machine then takes the same kernels and the same default precision, in child processes too.
os.environ.setdefault("ONEDNN_MAX_CPU_ISA", "AVX2")


def pytest_collection_finish():
    """Spares the collector a million objects of Paddle's modules, which never become garbage."""
    gc.freeze()
    gc.set_threshold(20_000)


def pytest_runtest_setup(item):
    if item.get_closest_marker("ranks") and not builds.has_collectives("cpu"):
        pytest.skip("this Paddle build has no gloo")


@pytest.fixture(scope="session")
def reference():
    """Real datasets and PaddleX's own outputs, kept in a folder `shared` beside the checkout."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not (folder / "data").is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"No reference data in {folder}")
    return folder


@pytest.fixture(scope="session")
def shapes(tmp_path_factory):
    """24 training and 15 validation images of three classes. Tests must not change them."""
    return generate_shapes(tmp_path_factory.mktemp("shapes"), train=8, val=5, side=40)


@pytest.fixture(scope="session")
def dead_end(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("nothing")) as server:
        yield server


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """A server that stands in for the publishers' hosts, and an empty cache."""
    with serving(tmp_path / "mirror") as server:
        server.root.mkdir()
        monkeypatch.setenv("PADDLEKIT_MIRROR", server.url)
        monkeypatch.setenv("PADDLEKIT_HOME", str(tmp_path / "home"))
        yield server
    for folder in ("mirror", "home"):  # all the zoo's weights would fill a disk
        shutil.rmtree(tmp_path / folder, ignore_errors=True)


@pytest.fixture
def bfloat16_cpu(monkeypatch):
    from bfloat16_support import give_bfloat16

    give_bfloat16(monkeypatch)


@pytest.fixture(autouse=True)
def _isolated(tmp_path, monkeypatch, dead_end):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PADDLEKIT_MIRROR", dead_end.url)  # no test may reach Paddle's hosts
    logging._said.clear()


@pytest.fixture(scope="session", autouse=True)
def _curves_drawn_once():
    """For each set of columns. A picture takes longer than most tests' training does."""
    pictures = {}

    def draw(rows):
        if (key := tuple(panels_of(rows))) not in pictures:
            pictures[key] = draw_curves(rows)
        return pictures[key]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("paddlekit.engine.logs.history.draw_curves", draw)
        yield


@pytest.fixture
def narrow_dinov2(monkeypatch, tmp_path_factory):
    """A sixth of its width, with generated weights in place of the published ones."""
    import dinov2_support

    return dinov2_support.narrowed(monkeypatch, tmp_path_factory.getbasetemp())


@pytest.fixture
def shallow_backbone(monkeypatch, request):
    """Six convolutions stand in for the backbone of the small detectors, but not in slow tests."""
    import backbone_support

    if not request.node.get_closest_marker("slow"):
        backbone_support.replace_backbone(monkeypatch)


@pytest.fixture
def constant_weights():
    """For tests of shapes. Drawing random weights takes most of the time to build a network."""
    from support import nn

    nn.initializer.set_global_initializer(nn.initializer.Constant(0.01))
    yield
    nn.initializer.set_global_initializer(None)


@pytest.fixture(scope="session")
def peer(request):
    """Installs other projects' packages, apart from ours, and gives the folder that holds them."""

    def install(name, *groups):
        folder = request.config.cache.mkdir(f"peer-{name}")
        with FileLock(folder / "lock"):
            for group in () if (folder / "installed").exists() else groups:
                pip = [sys.executable, "-m", "pip", "install", "--quiet", "--target", folder]
                subprocess.run([*pip, *group.split()], check=True)
            (folder / "installed").touch()
        return folder

    return install


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    """A VOC set of 8 training and 5 validation images. The fourth of each has no objects."""
    return generate_scenes(tmp_path_factory.mktemp("scenes"), train=8, val=5, side=64)


@pytest.fixture(scope="session")
def instances(tmp_path_factory):
    """The same scenes, as COCO with masks."""
    return generate_instances(tmp_path_factory.mktemp("instances"), train=8, val=5, side=64)


@pytest.fixture(scope="session")
def label_maps(tmp_path_factory):
    """The same scenes, each with a mask of four classes."""
    return generate_label_maps(tmp_path_factory.mktemp("label_maps"), train=8, val=5, side=64)
