"""Turns a `devices=` argument into one Paddle device name for each rank."""

import os
from collections.abc import Sequence

from paddlekit.errors import UsageError
from paddlekit.options.kinds import Devices
from paddlekit.runtime import builds, checks, logging, stack


def launcher_world_size() -> int:
    """Count the ranks that a launcher started, this one among them, or 1 without a launcher."""
    return int(os.environ.get("PADDLE_TRAINERS_NUM", "1"))


def is_writer() -> bool:
    """Whether this process may write. Under a launcher all ranks run the script, and one writes."""
    return launcher_world_size() == 1 or os.environ.get("PADDLE_TRAINER_ID") == "0"


def resolve_devices(devices: Devices, gpus: int) -> list[str]:
    """'auto' is every GPU, or else the CPU. A count is GPUs if there are any. Ids are GPUs."""
    if isinstance(devices, str):
        use_gpus = (
            checks.one_of("devices, if not a count or ids,", devices, ("auto", "cpu")) == "auto"
        )
        return [f"gpu:{index}" for index in range(gpus if use_gpus else 0)] or ["cpu"]
    if not isinstance(devices, Sequence):
        count = checks.whole_number("devices, a count unless it is a list like [0],", devices)
        if not gpus:
            return ["cpu"] * count
        devices = range(count)
    ids = [checks.whole_number("A GPU id", index, 0) for index in devices]
    if not ids or len(set(ids)) < len(ids):
        raise UsageError(f"devices must list each GPU id once, not {ids}.")
    if not gpus and stack.is_installed("paddle") and (reason := builds.why_paddle_has_no_gpu()):
        raise UsageError(f"devices asks for GPU {max(ids)}. {reason}")
    if max(ids) >= gpus:
        cure = f"Use ids below {gpus}" if gpus else "Give a number of CPU processes, or 'auto'"
        raise UsageError(f"devices asks for GPU {max(ids)}, but {gpus} are visible. {cure}.")
    return [f"gpu:{index}" for index in ids]


def training_devices(devices: Devices) -> list[str]:
    """Resolve the devices, and check that this Paddle build can exchange gradients among them."""
    places = resolve_devices(devices, stack.gpu_count())
    is_auto = isinstance(devices, str) and devices.lower() == "auto"
    wants_cpu = isinstance(devices, str) and not is_auto
    if not wants_cpu and places[0] == "cpu" and (reason := builds.why_paddle_has_no_gpu()):
        logging.warning_once(f"Training runs on the CPU. {reason}")
    if len(places) > 1 and is_auto and not builds.has_collectives(places[0]):
        logging.warning_once(
            f"This Paddle build has no NCCL, so training uses one of the {len(places)} GPUs."
        )
        return places[:1]
    if len(places) > 1:
        check_collectives(places[0])
    return places


def check_collectives(device: str) -> None:
    if not builds.has_collectives(device):
        library, one = ("gloo", "every core") if device == "cpu" else ("NCCL", "one GPU")
        raise UsageError(
            f"Training in several processes needs {library}, which only Paddle's Linux builds "
            f"have. Run one process with devices=1 (--devices 1), which uses {one}."
        )
