import errno
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
from support import (
    Recorder,
    Smooth,
    Tiny,
    distance,
    fit,
    nn,
    paddle,
    script_environment,
    shape_set,
    weights,
)

import paddlekit as pdx
from paddlekit.errors import TrainingError, UsageError
from paddlekit.parallel import loopback
from paddlekit.parallel.devices import resolve_devices


@pytest.mark.parametrize("compile", [False, True])
@pytest.mark.ranks
def test_two_ranks_of_b_equal_one_of_2b(compile, shapes):
    one, two = Recorder(), Recorder()
    alone = fit(Smooth, shapes, callbacks=[one], save_dir="alone")
    together = fit(Smooth, shapes, callbacks=[two], devices=2, compile=compile)
    assert distance(alone, together) < 1e-5
    assert distance(together, "output/epoch_2") == 0
    assert two.column("loss") == pytest.approx(one.column("loss"), abs=1e-5)


@pytest.mark.ranks
def test_users_optimizer_reaches_the_ranks(shapes):
    def run(devices):
        model = Smooth(3)
        optimizer = paddle.optimizer.Momentum(0.05, parameters=model.net.parameters())
        return fit(model, shapes, optimizer=optimizer, devices=devices)

    assert distance(run(1), run(2)) < 1e-5


@pytest.mark.ranks
def test_sharded_evaluation_of_an_odd_set_uses_rank_0s_statistics(shapes):
    class Details(pdx.Hook):
        def after_evaluation(self, trainer, metrics, details):
            np.save("scores.npy", details["pred_scores"])

    model, val = fit(Tiny, shapes, 1, devices=2, callbacks=[Details()]), shape_set(shapes, "val")
    assert len(val) % 2
    metrics, details = model.evaluate(val, return_details=True)
    np.testing.assert_allclose(np.load("scores.npy"), details["pred_scores"], atol=1e-6)
    sharded, sharded_details = model.evaluate(val, 4, return_details=True, devices=2)
    assert sharded == metrics and sharded_details["true_labels"] == details["true_labels"]
    np.testing.assert_allclose(sharded_details["pred_scores"], details["pred_scores"], atol=1e-6)


class Branching(nn.Layer):
    def __init__(self):
        super().__init__()
        self.always, self.sometimes, self.never = (nn.Linear(3, 3) for _ in range(3))

    def forward(self, image):
        logits = self.always(image.mean([2, 3]))
        return self.sometimes(logits) if os.environ.get("PADDLE_TRAINER_ID") == "1" else logits


class Branched(pdx.cls.BaseClassifier):
    def build_net(self):
        return Branching()


class DumpWeights(pdx.Hook):
    every_rank = True

    def after_train(self, trainer):
        np.savez(f"rank_{trainer.rank}.npz", **weights(trainer.model))


@pytest.mark.ranks
def test_ranks_stay_equal_when_a_branch_runs_on_one(shapes):
    model = Branched(3)
    model.net_initialize(seed=0)
    before = weights(model)
    fit(model, shapes, devices=2, callbacks=[DumpWeights()])
    first, second = np.load("rank_0.npz"), np.load("rank_1.npz")
    assert all((first[name] == second[name]).all() for name in before)
    assert (first["sometimes.weight"] != before["sometimes.weight"]).all()
    assert (first["never.weight"] == before["never.weight"]).all()


class Sabotage(pdx.Hook):
    every_rank = True

    def __init__(self, how):
        self.how = how

    def after_step(self, trainer, values):
        if trainer.rank == 1 and trainer.progress.step == 5:
            if self.how == "raise":
                raise LookupError("the first error")
            os.kill(os.getpid(), signal.SIGKILL) if self.how == "die" else time.sleep(3600)


@pytest.mark.parametrize(
    ("how", "error", "words"),
    [
        ("raise", LookupError, "the first error"),
        ("die", TrainingError, "Rank 1 was killed by SIGKILL"),
        ("hang", TrainingError, "Rank 1 made no progress for 6 s"),
    ],
)
@pytest.mark.ranks
def test_one_failing_rank_stops_all(how, error, words, shapes):
    with pytest.raises(error, match=words):
        fit(Smooth, shapes, devices=2, rank_timeout=6, callbacks=[Sabotage(how)])
    assert not psutil.Process().children()
    assert pdx.load_model("output/epoch_1").completed_epochs == 1


def test_auto_takes_threads_however_many_cores_there_are(shapes, monkeypatch):
    def stop(request):
        raise InterruptedError(len(request.start.devices))

    monkeypatch.setenv("OMP_NUM_THREADS", "16")
    monkeypatch.setattr("paddlekit.engine.running.resolve", stop)
    with pytest.raises(InterruptedError, match="1"):
        fit(pdx.cls.ResNet18, shapes, epochs=500, train_batch_size=16)


@pytest.mark.ranks
def test_what_cannot_be_handed_over_names_the_launcher(shapes):
    hook = pdx.Hook()
    hook.lock = threading.Lock()
    with pytest.raises(UsageError, match=r"paddle\.distributed\.launch"):
        fit(Smooth, shapes, devices=2, callbacks=[hook])


@pytest.mark.parametrize(
    ("devices", "gpus", "places"),
    [
        ("auto", 0, ["cpu"]),
        ("auto", 2, ["gpu:0", "gpu:1"]),
        ("cpu", 2, ["cpu"]),
        (2, 0, ["cpu", "cpu"]),
        (1, 4, ["gpu:0"]),
        ([3, 1], 4, ["gpu:3", "gpu:1"]),
    ],
)
def test_devices(devices, gpus, places):
    assert resolve_devices(devices, gpus) == places


LAUNCHED = """
import os, sys
from support import Smooth, fit
fit(Smooth, sys.argv[1], save_dir=f"launched_{os.environ['PADDLE_TRAINER_ID']}")
"""


def launch(shapes, *options, prefix=(), interface="lo"):
    Path("script.py").write_text(LAUNCHED)
    launcher = [*prefix, sys.executable, "-m", "paddle.distributed.launch", *options]
    environment = script_environment(GLOO_SOCKET_IFNAME=interface)
    return subprocess.Popen([*launcher, "script.py", shapes], env=environment)


def assert_launched_run_is_right(processes, shapes):
    try:
        assert [process.wait(240) for process in processes] == [0] * len(processes)
    finally:
        for process in processes:
            process.terminate()
    assert distance("launched_0/epoch_2", fit(Smooth, shapes)) < 1e-5
    assert not Path("launched_1").exists()


@pytest.mark.ranks
def test_under_the_launcher(shapes):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        master = f"127.0.0.1:{probe.getsockname()[1]}"
    process = launch(shapes, "--nproc_per_node", "2", "--host", "127.0.0.1", "--master", master)
    assert_launched_run_is_right([process], shapes)


@pytest.fixture
def two_hosts():
    """Two network namespaces joined by a cable, and to nothing else."""
    if os.geteuid() or not shutil.which("ip"):
        pytest.skip("Making network namespaces takes root and iproute2.")
    hosts = {f"paddlekit-{os.getpid()}-{n}": f"10.99.0.{n}" for n in (1, 2)}

    def ip(line):
        subprocess.run(["ip", *line.split()], check=True)

    try:
        for name in hosts:
            ip(f"netns add {name}")
        ip("link add cable netns {} type veth peer name cable netns {}".format(*hosts))
        for name, address in hosts.items():
            for line in (f"addr add {address}/24 dev cable", "link set cable up", "link set lo up"):
                ip(f"-n {name} {line}")
        yield hosts
    finally:
        for name in hosts:
            subprocess.run(["ip", "netns", "delete", name], check=False)


@pytest.mark.slow
@pytest.mark.ranks
def test_two_nodes(two_hosts, shapes):
    master = f"{next(iter(two_hosts.values()))}:6170"
    processes = [
        launch(
            shapes,
            *("--nnodes", "2", "--nproc_per_node", "1", "--master", master, "--host", address),
            *("--rank", str(rank), "--log_dir", f"log_{rank}"),
            prefix=("ip", "netns", "exec", name),
            interface="cable",
        )
        for rank, (name, address) in enumerate(two_hosts.items())
    ]
    assert_launched_run_is_right(processes, shapes)


@pytest.mark.ranks
def test_the_ranks_of_one_machine_listen_only_on_loopback(shapes):
    class Sockets(pdx.Hook):
        def after_step(self, trainer, values):
            found = [[own.status, own.laddr.ip] for own in psutil.Process().net_connections()]
            Path("sockets.json").write_text(json.dumps(found))

    fit(Smooth, shapes, 1, devices=2, callbacks=[Sockets()])
    # Gloo closes its listeners once the ranks have met, but its connections show where they were.
    found = {tuple(own) for own in json.loads(Path("sockets.json").read_bytes())}
    assert found == {("LISTEN", "127.0.0.1"), ("ESTABLISHED", "127.0.0.1")}


@pytest.mark.parametrize(
    ("local_size", "master", "ranks", "is_one"),
    [
        ("2", "10.0.0.1:1", "10.0.0.1:2,10.0.0.1:3", True),
        ("1", "10.0.0.1:1", "10.0.0.1:2,10.0.0.2:2", False),
        ("1", "127.0.1.1:1", "127.0.1.1:2,127.0.1.1:2", False),  # as Debian resolves its own name
        ("", "localhost:1", "127.0.0.1:2,127.0.0.1:3", True),
        ("", "", "127.0.0.1:2,127.0.0.1:3", True),
        ("", "127.0.0.1:1", "127.0.0.1:2,10.0.0.2:2", False),
        ("", "node1:1", "", False),
    ],
)
def test_which_ranks_are_on_one_machine(local_size, master, ranks, is_one, monkeypatch):
    monkeypatch.setenv("PADDLE_TRAINERS_NUM", "2")
    monkeypatch.setenv("PADDLE_LOCAL_SIZE", local_size)
    monkeypatch.setenv("PADDLE_MASTER", master)
    monkeypatch.setenv("PADDLE_TRAINER_ENDPOINTS", ranks)
    assert loopback.is_one_machine() is is_one


# At its first step, the run has the other namespace connect to each listener of its ranks.
VISITED = """
import json, socket, subprocess, sys
from pathlib import Path
import psutil
import paddlekit as pdx
from support import Smooth, fit

shapes, neighbour, address, devices = sys.argv[1:]
VISIT = "import socket, sys; sys.exit(socket.socket().connect_ex((sys.argv[1], int(sys.argv[2]))))"

class Visits(pdx.Hook):
    def after_step(self, trainer, values):
        if trainer.progress.step == 1:
            ranks = psutil.Process().parent().children()
            found = [own for rank in ranks for own in rank.net_connections()]
            ports = [own.laddr.port for own in found if own.status == psutil.CONN_LISTEN]
            with socket.create_server(("0.0.0.0", 0)) as control:
                command = ["ip", "netns", "exec", neighbour, sys.executable, "-c", VISIT, address]
                errors = [
                    subprocess.run([*command, str(port)]).returncode
                    for port in [control.getsockname()[1], *ports]
                ]
            Path("visits.json").write_text(json.dumps([errors, [own.laddr.ip for own in found]]))

fit(Smooth, shapes, 1, callbacks=[Visits()], **({"devices": 2} if devices == "2" else {}))
"""


@pytest.mark.slow
@pytest.mark.ranks
@pytest.mark.parametrize("has_launcher", [False, True])
def test_another_host_cannot_reach_the_ranks_of_one_machine(has_launcher, two_hosts, shapes):
    (own, address), (neighbour, _) = two_hosts.items()
    Path("script.py").write_text(VISITED)
    launcher = ["-m", "paddle.distributed.launch", "--nproc_per_node", "2", "--host", address]
    script = ["script.py", shapes, neighbour, address, "" if has_launcher else "2"]
    command = ["ip", "netns", "exec", own, sys.executable, *(launcher if has_launcher else [])]
    environment = script_environment(GLOO_SOCKET_IFNAME="cable")
    subprocess.run([*command, *script], env=environment, check=True, timeout=300)
    (control, *errors), addresses = json.loads(Path("visits.json").read_bytes())
    assert control == 0 and set(errors) == {errno.ECONNREFUSED}
    assert set(addresses) == {"127.0.0.1"}  # gloo's too, though it was told to use the cable
