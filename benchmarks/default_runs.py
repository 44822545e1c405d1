"""The CPU time and score of `paddlekit train DATA`, against an earlier commit. For Linux.

    python benchmarks/default_runs.py 6d41a4e [--data bees_cls ...] [--seeds 0 1]

Each run has one core to itself, and the two versions run side by side. On a CPU with bfloat16 this
version also runs with --no-amp. ONEDNN_MAX_CPU_ISA=AVX2 shows both as on a CPU without it.
"""

import argparse
import os
import queue
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import yaml
from contenders import Failure, environment

from paddlekit.nn.cpu import precision

ROOT = Path(__file__).resolve().parents[1]
METRICS = {
    "bees_cls": "acc1",
    "toys_anomaly": "image_auroc",
    "bccd_det": "bbox_mmap",
    "dubai_seg": "miou",
}
free_cores: queue.SimpleQueue[int] = queue.SimpleQueue()


def timed_run(package: Path, data: Path, seed: int, options: list[str]) -> tuple[float, float]:
    """Returns the run's seconds of CPU time, and the score of its best model."""
    core = free_cores.get()
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryFile("w+") as log:
        command = ["taskset", "-c", str(core), sys.executable, "-m", "paddlekit", "train", data]
        child = subprocess.Popen(
            [*command, "--seed", str(seed), *options],
            cwd=scratch,
            env=environment({"PYTHONPATH": package}),
            stdout=log,
            stderr=log,
        )
        _, status, used = os.wait4(child.pid, 0)
        free_cores.put(core)
        if status:
            log.seek(0)
            raise Failure(log.read()[-2000:])
        card = yaml.safe_load(Path(scratch, "output/best_model/model.yml").read_text())
    return used.ru_utime + used.ru_stime, card["_Attributes"]["eval_metrics"][METRICS[data.name]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit")
    parser.add_argument("--data", nargs="+", choices=METRICS, default=list(METRICS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--reference", type=Path, default=ROOT.parent / "shared")
    given = parser.parse_args()
    for core in (cores := os.sched_getaffinity(0)):
        free_cores.put(core)
    with tempfile.TemporaryDirectory() as earlier, ThreadPoolExecutor(len(cores)) as pool:
        archive = subprocess.check_output(["git", "archive", given.commit, "paddlekit"], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", earlier], input=archive, check=True)
        versions = {given.commit: (Path(earlier), []), "now": (ROOT, [])}
        if precision.is_native():
            versions["now, --no-amp"] = ROOT, ["--no-amp"]
        runs = {
            (name, seed, version): pool.submit(
                timed_run, package, given.reference.absolute() / "data" / name, seed, options
            )
            for seed in given.seeds
            for name in given.data
            for version, (package, options) in versions.items()
        }
        print("| Data | Seed | Version | Score | CPU s | Ratio |\n|---|---|---|---|---|---|")
        for (name, seed, version), run in runs.items():
            (seconds, score), before = run.result(), runs[name, seed, given.commit].result()[0]
            cells = name, seed, version, f"{score:.3f}", f"{seconds:.0f}", f"{seconds / before:.2f}"
            print("|", " | ".join(map(str, cells)), "|", flush=True)


if __name__ == "__main__":
    main()
