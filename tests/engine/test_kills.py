"""Real processes, ended by real signals."""

import os
import signal
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
from support import distance, run_script, start_script

EPOCHS = 12
TRAIN = f"""
import os, signal, sys, time
from pathlib import Path
from support import Tiny, fit, pdx

signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's `&` turns it off

class Pace(pdx.Hook):
    def after_step(self, trainer, values):
        Path(f"reached_{{trainer.progress.step}}").touch()
        time.sleep(0.02)
        if Path("stall").exists():
            os.fsync = stall

def stall(descriptor):
    # Stands still within the next save, so that a kill is sure to fall there.
    if any(Path("output").glob(".*.tmp-*/model.pdparams")):
        Path("stalled").touch()
        time.sleep(600)

fit(Tiny, sys.argv[1], {EPOCHS}, save_dir=sys.argv[2], devices=int(sys.argv[3]), optimizer="adam",
    use_ema=True, use_vdl=True, save_interval_steps=2, keep_checkpoints=2, callbacks=[Pace()],
    resume_checkpoint="latest")
"""


def wait_for(condition, process):
    deadline = time.monotonic() + 200
    while not condition():
        assert process.poll() is None, process.communicate()[1]
        assert time.monotonic() < deadline
        time.sleep(0.0002)


def start_and_reach(step, shapes, ranks):
    for marker in Path().glob("reached_*"):
        marker.unlink()
    process = start_script(TRAIN, shapes, "output", ranks)
    wait_for(Path(f"reached_{step}").exists, process)
    return process, psutil.Process(process.pid).children(recursive=True)


def assert_all_end(processes):
    def is_running(process):
        try:
            return process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    deadline = time.monotonic() + 10
    while any(map(is_running, processes)):
        assert time.monotonic() < deadline
        time.sleep(0.05)


def unfinished_saves():
    return [path for path in Path("output").glob(".*.tmp-*") if path.is_dir()]


@pytest.fixture(scope="module")
def unbroken(shapes, tmp_path_factory):
    folders = {}

    def result(ranks):
        if ranks not in folders:
            folders[ranks] = tmp_path_factory.mktemp("unbroken")
            run_script(TRAIN, shapes, folders[ranks], ranks)
        return folders[ranks]

    return result


def assert_finishes_as(expected, shapes, ranks):
    run_script(TRAIN, shapes, "output", ranks)
    for name in (f"epoch_{EPOCHS}", "best_model"):
        assert distance(expected / name, f"output/{name}") == 0
    assert (expected / "metrics.csv").read_text("utf-8") == Path("output/metrics.csv").read_text(
        "utf-8"
    )
    assert not unfinished_saves() and not list(Path("output").glob("previous_run*/*/model.yml"))


@pytest.mark.parametrize(
    ("kills", "ranks"),
    [
        (3, 1),
        pytest.param(20, 1, marks=pytest.mark.slow),
        pytest.param(20, 2, marks=[pytest.mark.slow, pytest.mark.ranks]),
    ],
)
def test_sigkill_at_random_moments(kills, ranks, shapes, unbroken):
    rng, during_a_save = np.random.default_rng(kills + ranks), 0
    for number, step in enumerate(sorted(rng.choice(np.arange(1, 30), kills, replace=False))):
        done = [int(path.name.split("_")[1]) for path in Path().glob("reached_*")]
        process, children = start_and_reach(max(step, max(done, default=0) + 1), shapes, ranks)
        if number == 0:
            Path("stall").touch()
            wait_for(Path("stalled").exists, process)
            Path("stall").unlink()
        elif number % 3 == 2:
            time.sleep(rng.uniform(0, 0.03))
        else:
            wait_for(unfinished_saves, process) if number % 3 == 0 else None
            time.sleep(rng.uniform(0, 0.002))
        process.kill()
        process.communicate()
        assert_all_end(children)
        during_a_save += bool(unfinished_saves())
    print(f"{during_a_save} of {kills} kills fell within a save")
    assert during_a_save
    assert_finishes_as(unbroken(ranks), shapes, ranks)


@pytest.mark.skipif(os.name == "nt", reason="Windows can't send a signal to one process")
@pytest.mark.parametrize(
    ("ranks", "number"),
    [(1, signal.SIGINT), pytest.param(2, signal.SIGTERM, marks=pytest.mark.ranks)],
)
def test_a_stop_signal_saves_first(ranks, number, shapes, unbroken):
    process, children = start_and_reach(5, shapes, ranks)
    process.send_signal(number)
    log = process.communicate(timeout=60)[1]
    assert log.count("Stopping, once the run is saved") == 1 and "Interrupted" in log
    assert process.returncode == -number
    assert_all_end(children)
    last_step = max(int(path.name.split("_")[1]) for path in Path().glob("reached_*"))
    assert (
        Path(f"output/step_{last_step}").is_dir() or Path(f"output/epoch_{last_step // 3}").is_dir()
    )
    assert_finishes_as(unbroken(ranks), shapes, ranks)
