"""Keeps the ranks of one machine out of the network's reach.

Ranks meet at Paddle's store, which asks for no key, and listens on every interface whatever address
it is given. Gloo and NCCL then open listeners of their own, on the interface that a variable names.
"""

import contextlib
import ipaddress
import os
import socket
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple, Protocol

from paddlekit.errors import TrainingError

ADDRESS = "127.0.0.1"
_INTERFACES = {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "=lo"}  # '=' asks for that name
_MASTER, _WORLD_SIZE = "PADDLE_MASTER", "PADDLE_TRAINERS_NUM"
_ESTABLISHED, _LISTENING = "01", "0A"  # as /proc writes these states


def free_ports(count: int) -> list[int]:
    with contextlib.ExitStack() as stack:
        sockets = [stack.enter_context(socket.socket()) for _ in range(count)]
        for listener in sockets:
            listener.bind((ADDRESS, 0))
        return [listener.getsockname()[1] for listener in sockets]


def _endpoints() -> list[str]:
    """Return the address of Paddle's store, and then that of each rank."""
    ranks = os.environ.get("PADDLE_TRAINER_ENDPOINTS", "").split(",")
    return [os.environ.get(_MASTER) or ranks[0], *filter(None, ranks)]


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def is_one_machine() -> bool:
    """Whether all the ranks that the environment describes run here.

    Paddle's launcher says how many it started. Without it, only their addresses can tell.
    """
    if local_size := os.environ.get("PADDLE_LOCAL_SIZE"):
        return local_size == os.environ.get(_WORLD_SIZE)
    return all(is_loopback(endpoint.rpartition(":")[0]) for endpoint in _endpoints())


class Store(Protocol):
    def add(self, key: str, value: int, /) -> int: ...


def confine_ranks(create_store: Callable[[], Store]) -> None:
    """Have this rank meet the others over loopback. Call it before `init_parallel_env`.

    `create_store` makes the process's one store from the environment, as Paddle does.
    """
    port = int(_endpoints()[0].rpartition(":")[2])
    os.environ.update({**_INTERFACES, _MASTER: f"{ADDRESS}:{port}"})
    if os.environ.get("PADDLE_TRAINER_ID") == "0":
        _serve_store(create_store, port)


def _serve_store(create_store: Callable[[], Store], port: int) -> None:
    """Start the store on a spare port, and at once swap its listener for one on loopback.

    Binding Paddle's own socket to the loopback device would be shorter, but before Linux 5.7 only
    root may do that.
    """
    try:
        listener = socket.create_server((ADDRESS, port), backlog=socket.SOMAXCONN)
    except OSError as error:
        raise TrainingError(
            f"The ranks can't meet at {ADDRESS}:{port}: {error.strerror}. Start the run again."
        ) from error
    with listener:
        listener.setblocking(True)  # as Paddle's is, whatever default the program has set
        (spare,) = free_ports(1)
        # As the only rank, it does not wait for the others with its port open.
        with _environment({_MASTER: f"{ADDRESS}:{spare}", _WORLD_SIZE: "1"}):
            store = create_store()
        descriptor = _listening_descriptor(spare)
        with socket.socket(fileno=os.dup(descriptor)) as exposed:
            os.dup2(listener.fileno(), descriptor, inheritable=False)
            exposed.shutdown(socket.SHUT_RDWR)
    if strangers := [s.peer for s in _sockets_at(spare) if not is_loopback(s.peer)]:
        raise TrainingError(
            f"{strangers[0]} connected to Paddle's store in the moment before its port was closed "
            "to the network, so the run can't be trusted. Start it again."
        )
    store.add("paddlekit/loopback", 1)  # wakes its thread, which still watches the old listener


@contextlib.contextmanager
def _environment(changes: dict[str, str]) -> Iterator[None]:
    """Give environment variables that are already set other values during the block."""
    before = {name: os.environ[name] for name in changes}
    os.environ.update(changes)
    try:
        yield
    finally:
        os.environ.update(before)


class _Socket(NamedTuple):
    is_listening: bool
    peer: str
    inode: str


def _sockets_at(port: int) -> Iterator[_Socket]:
    """The open TCP sockets with that local port. Only Linux builds train in several processes."""
    for line in Path("/proc/self/net/tcp").read_bytes().decode().splitlines()[1:]:
        _, local, remote, state, *_, inode = line.split()[:10]
        if int(local.partition(":")[2], 16) == port and state in (_ESTABLISHED, _LISTENING):
            peer = socket.inet_ntoa(int(remote.partition(":")[0], 16).to_bytes(4, sys.byteorder))
            yield _Socket(state == _LISTENING, peer, inode)


def _listening_descriptor(port: int) -> int:
    targets = {f"socket:[{own.inode}]" for own in _sockets_at(port) if own.is_listening}
    for link in Path("/proc/self/fd").iterdir():
        with contextlib.suppress(OSError):  # it was closed since the folder was listed
            if str(link.readlink()) in targets:
                return int(link.name)
    raise TrainingError(
        "The port of Paddle's store can't be found, so it can't be closed to the network. Train "
        "in one process, with devices=1 (--devices 1)."
    )
