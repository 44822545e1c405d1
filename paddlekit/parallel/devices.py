"""Turns a `devices=` argument into one Paddle device name for each rank."""

import os
from collections.abc import Sequence

from paddlekit.errors import UsageError
from paddlekit.utils import checks

Devices = str | int | Sequence[int]


def launcher_world_size() -> int:
    """How many ranks a launcher started, this one among them. 1 without a launcher."""
    return int(os.environ.get("PADDLE_TRAINERS_NUM", "1"))


def is_writer() -> bool:
    """Under a launcher every rank runs the whole script, and only the first may write."""
    return launcher_world_size() == 1 or os.environ.get("PADDLE_TRAINER_ID") == "0"


def resolve_devices(devices: Devices, gpus: int) -> list[str]:
    """'auto' is every GPU, or else the CPU. A count is GPUs if there are any. Ids are GPUs."""
    if isinstance(devices, str):
        use_gpus = (
            checks.one_of("devices, if not a count or ids,", devices, ("auto", "cpu")) == "auto"
        )
        return [f"gpu:{index}" for index in range(gpus * use_gpus)] or ["cpu"]
    if not isinstance(devices, Sequence):
        count = checks.whole_number("devices", devices)
        if not gpus:
            return ["cpu"] * count
        devices = range(count)
    ids = [checks.whole_number("A GPU id", index, 0) for index in devices]
    if not ids or len(set(ids)) < len(ids):
        raise UsageError(f"devices must list each GPU id once, not {ids}.")
    if max(ids) >= gpus:
        cure = f"Use ids below {gpus}" if gpus else "Give a number of CPU processes, or 'auto'"
        raise UsageError(f"devices asks for GPU {max(ids)}, but {gpus} are visible. {cure}.")
    return [f"gpu:{index}" for index in ids]
