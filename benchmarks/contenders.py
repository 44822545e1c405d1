"""Runs a workload in a fresh process, and finds the setting at which a peer is fastest."""

import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from paddlekit.runtime import cpu

WORKLOADS = Path(__file__).with_name("workloads")
CORES = cpu.usable_cores()
KEEP_MEMORY = {"MALLOC_MMAP_MAX_": 0, "MALLOC_TRIM_THRESHOLD_": 2**31 - 1}  # as our trainer does
Setting = dict[str, Any]  # capitalised keys go to the environment, and the others to the workload

_NO_NETWORK = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "CUDA_VISIBLE_DEVICES": ""}
_LONGEST_SECONDS = 3600


class Failure(RuntimeError):
    pass


def environment(extra: Setting | None = None) -> dict[str, str]:
    own = {name: value for name, value in os.environ.items() if name not in cpu.THREAD_VARIABLES}
    return {**own, **_NO_NETWORK, **{name: str(value) for name, value in (extra or {}).items()}}


def run(command: Sequence[Any], extra: Setting | None = None) -> tuple[str, float]:
    """Its output, and the seconds that it took."""
    started = time.perf_counter()
    done = subprocess.run(
        list(map(str, command)),
        env=environment(extra),
        capture_output=True,
        text=True,
        errors="replace",
        timeout=_LONGEST_SECONDS,
    )
    if done.returncode:
        raise Failure(f"{command} ended with {done.returncode}: {done.stderr[-2000:]}")
    return done.stdout, time.perf_counter() - started


def note(*words: Any) -> None:
    print(*words, file=sys.stderr, flush=True)


@dataclass
class Contender:
    name: str
    command: list[Any]
    variables: Setting = field(default_factory=dict)

    def __call__(self, work: str, **arguments: Any) -> dict[str, Any]:
        variables = {name: arguments.pop(name) for name in list(arguments) if name[0].isupper()}
        command = [*self.command, work, json.dumps(arguments, default=str)]
        output, seconds = run(command, {**self.variables, **variables})
        result = next(line for line in reversed(output.splitlines()) if line.startswith("{"))
        return {**json.loads(result), "seconds": seconds}

    def best(
        self,
        work: str,
        choices: Sequence[Sequence[Setting]],
        lowest: bool = False,
        **arguments: Any,
    ) -> Setting:
        """One setting from each of `choices`, decided in that order by short trials."""
        tried: dict[str, float] = {}

        def speed(setting: Setting) -> float:
            if (key := json.dumps(setting, sort_keys=True)) not in tried:
                try:
                    result = self(work, **arguments, **setting)
                    tried[key] = result.get("trial") or result["value"]
                except Failure as error:  # PaddleX crashes on some of its own flags
                    note("  failed:", str(error).strip().rsplit("\n", 1)[-1])
                    tried[key] = float("inf") if lowest else 0
                note(f"  {self.name} {work} {key}: {tried[key]:.1f}")
            return -tried[key] if lowest else tried[key]

        picked = [options[0] for options in choices]

        def merged(position: int, option: Setting) -> Setting:
            parts = [*picked[:position], option, *picked[position + 1 :]]
            return {name: value for part in parts for name, value in part.items()}

        for position, options in enumerate(choices):
            picked[position] = max(options, key=lambda option: speed(merged(position, option)))
        return merged(0, picked[0])


def in_turn(rounds: int, *measures: Callable[[], float]) -> list[float]:
    """Medians. They take turns, so that a busy spell slows all alike."""
    rows = [[measure() for measure in measures] for _ in range(rounds)]
    note("  rounds:", [[round(value, 3) for value in row] for row in rows])
    return [statistics.median(column) for column in zip(*rows, strict=True)]
