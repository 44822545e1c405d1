"""`paddlekit train DATA` on every set in `shared/data`, beside its best reference. For Linux.

    python benchmarks/suite.py [ROW ...] [--seeds 0 1] [--time-limits 0 2400] [--one-core]

A ROW is a set, a cut of one such as `bees_cls:3each` (see cuts.py), or a pattern such as '*_seg'.
Each result is kept in --results with its commit, so the same command goes on where it was stopped.
The score is that of the last or the refitted model, which val did not choose.
"""

import argparse
import dataclasses
import fnmatch
import hashlib
import json
import os
import queue
import re
import shlex
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import cuts
import yaml
from contenders import Failure, environment, note

from paddlekit import tasks

ROOT = Path(__file__).resolve().parents[1]
SET_ASIDE = "clothing_cls", "masonry_seg", "cards_det", "paper_anomaly"
"""No setting is chosen on these, so they run only when they are named, or with --set-aside."""


class Row(NamedTuple):
    """`reference` is the best score of another program in shared/baselines.md."""

    metric: str
    reference: float | None = None
    target: float | None = None
    cuts: Sequence[str] = ("20images",)


_FEW = "3each", "10each", "20images"
ROWS = {
    "bees_cls": Row("acc1", 1.0, 0.99, (*_FEW, "rare=pollen")),
    "clothing_cls": Row("acc1", 0.945, 0.955, (*_FEW, "rare=shirt")),
    "digits_cls": Row("acc1", 0.56, 0.65, (*_FEW, "rare=six")),
    "groceries_cls": Row("acc1", 0.75, 0.80, ("3each",)),  # It has 8 images of each of 81 classes.
    "dubai_seg": Row("miou", 0.703, 0.74, ("20images", "rare=water")),
    "masonry_seg": Row("miou", 0.779, 0.83),
    "solarcells_seg": Row("miou", 0.556, 0.76),
    "bccd_det": Row("bbox_mmap", 0.53, 0.61, ("20images", "rare=Platelets")),
    "cards_det": Row("bbox_ap50", 0.60, 0.96),
    "fruits_det": Row("bbox_ap50", 0.32, 0.42, ("10each", "20images")),
    "thermal_obb": Row("obb_ap50", None, 0.55),
    "boards_ins": Row("segm_mmap"),
    "nuclei_ins": Row("segm_mmap", 0.505),
    "paper_anomaly": Row("image_auroc", 0.926, 0.99),
    "screws_anomaly": Row("image_auroc", 0.819, 0.92),
    "toys_anomaly": Row("image_auroc", 0.963, 0.99),
    "clothing_cls:10each": Row("acc1", 0.855),
    "masonry_seg:20images": Row("miou", None, 0.80),
}


@dataclasses.dataclass(frozen=True)
class Run:
    """All that decides a result. The seed draws the cut too."""

    row: str
    options: str
    with_val: bool
    cores: int
    isa: str
    commit: str
    seed: int

    @property
    def name(self) -> str:
        digest = hashlib.sha256(repr(self).encode()).hexdigest()[:8]
        return f"{re.sub('[:=]', '-', self.row)}-{self.seed}-{digest}"


class Outcome(NamedTuple):
    score: float
    metric: str
    weakest: tuple[str, float] | None  # a class, and its IoU or F1
    seconds: float
    cpu_seconds: float
    peak_gb: float
    model: str
    latency_ms: float | None


def row_of(name: str) -> Row:
    """A cut has its set's metric. A set that the table lacks gets its task's first metric."""
    return ROWS.get(name) or Row(ROWS.get(name.partition(":")[0], Row("")).metric)


def rows_named(patterns: Sequence[str], data: Path, with_set_aside: bool) -> list[str]:
    sets = sorted(p.name for p in data.iterdir() if p.name.rpartition("_")[2] in tasks.NAMES)
    known = [
        row
        for name in sorted(sets, key=lambda name: name.rpartition("_")[2])
        if with_set_aside or name not in SET_ASIDE
        for row in (name, *(f"{name}:{cut}" for cut in row_of(name).cuts))
    ]
    chosen = []
    for pattern in patterns:
        is_exact = pattern.partition(":")[0] in sets and "*" not in pattern
        if not (matches := [pattern] if is_exact else fnmatch.filter(known, pattern)):
            raise SystemExit(f"No row is like {pattern!r}. The rows are {', '.join(known)}.")
        chosen += matches
    return list(dict.fromkeys(chosen))


def snapshot(commit: str | None, scratch: Path) -> tuple[str, Path]:
    """Copy the package, so that edits can't reach a run. None is the working tree as it stands."""

    def git(*words: str) -> bytes:
        return subprocess.check_output(["git", *words], cwd=ROOT)

    folder = Path(tempfile.mkdtemp(dir=scratch))
    # Commits that leave the package alone keep the results of the last one that changed it.
    name = git("log", "-1", "--format=%h", commit or "HEAD", "--", "paddlekit").decode().strip()
    if commit:
        archive = git("archive", commit, "paddlekit")
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        return name, folder
    shutil.copytree(ROOT / "paddlekit", folder / "paddlekit")
    untracked = git("ls-files", "--others", "--exclude-standard", "paddlekit").decode().splitlines()
    edits = git("diff", "HEAD", "paddlekit") + b"".join((ROOT / n).read_bytes() for n in untracked)
    return name + (f"+{hashlib.sha256(edits).hexdigest()[:4]}" if edits else ""), folder


def last_model(output: Path) -> Path:
    """The newest checkpoint. A model that is fitted without steps has only best_model."""
    saved = [folder for kind in ("epoch", "step") for folder in output.glob(f"{kind}_*")]

    def step(folder: Path) -> int:
        return json.loads((folder / "train_state.json").read_text())["progress"]["step"]

    return max(saved, key=step, default=output / "best_model")


def weakest_class(details: dict, row: str) -> tuple[str, float] | None:
    """The class that the cut made rare, or else a label map's class with the lowest IoU."""
    scores = details.get("iou") or details.get("f1") or ()
    by_class = zip(details.get("labels", ()), scores, details.get("support", ()), strict=False)
    present = {name: score for name, score, support in by_class if support}
    if (rare := row.partition("rare=")[2]) in present:
        return rare, present[rare]
    return min(present.items(), key=lambda pair: pair[1]) if "iou" in details else None


def measure(run: Run, package: Path, source: Path, cores: Iterable[int], work: Path) -> Outcome:
    """Train in the folder `work`, which keeps the log and the run's files."""
    shutil.rmtree(work, ignore_errors=True)
    work.mkdir(parents=True)
    data, cut, log = source, run.row.partition(":")[2], work / "log.txt"
    if cut or not run.with_val:
        cuts.build(source, cut, data := work / "data", run.seed, run.with_val)

    def paddlekit(*words: object) -> tuple[float, float, float]:
        """Returns the seconds on the clock and of CPU time, and the peak memory in GB."""
        pinned = ["taskset", "-c", ",".join(map(str, cores)), sys.executable, "-m", "paddlekit"]
        started, variables = time.perf_counter(), environment({"PYTHONPATH": package})
        with log.open("a") as file:
            command = [*pinned, *map(str, words)]
            child = subprocess.Popen(command, cwd=work, env=variables, stdout=file, stderr=file)
            _, status, used = os.wait4(child.pid, 0)
        if status:
            raise Failure(f"{log} ends with: {log.read_text()[-1000:]}")
        return time.perf_counter() - started, used.ru_utime + used.ru_stime, used.ru_maxrss / 2**20

    cost = paddlekit("train", data, "--seed", run.seed, *shlex.split(run.options))
    # A run that never saw the set's val is judged by the model that it hands to its user.
    model = scored = last_model(work / "output") if run.with_val else work / "output/best_model"
    if not (run.with_val and (model / "eval_details.json").exists()):
        paddlekit("evaluate", model, source, "--save-dir", scored := work / "scored")
    details = json.loads((scored / "eval_details.json").read_text())
    card = yaml.safe_load((model / "model.yml").read_text())
    scores = details.get("summary", {})
    if "acc1" in card["_Attributes"].get("eval_metrics", {}) or row_of(run.row).metric == "acc1":
        pairs = zip(details["recall"], details["support"], strict=True)
        scores = {"acc1": sum(share * count for share, count in pairs) / sum(details["support"])}
    metric = row_of(run.row).metric or next(iter(scores))
    backbone = card.get("_init_params", {}).get("backbone")
    latency = re.search(r"takes (\d+) ms for an image", log.read_text())
    return Outcome(
        scores[metric],
        metric,
        weakest_class(details, run.row),
        *cost,
        card["Model"] + (f" on {backbone}" if backbone else ""),
        float(latency[1]) if latency else None,
    )


def read_results(path: Path) -> dict[Run, Outcome]:
    lines = map(json.loads, path.read_text().splitlines() if path.exists() else ())
    return {Run(**line["run"]): Outcome(**line["outcome"]) for line in lines}


def with_any_commit(runs: Iterable[Run], results: dict[Run, Outcome]) -> list[Run]:
    """Put in each run's place the newest kept one that differs only in its commit."""
    newest = {dataclasses.replace(run, commit=""): run for run in results}
    return [newest.get(dataclasses.replace(run, commit=""), run) for run in runs]


def cells_of(seeds: Sequence[Run], results: dict[Run, Outcome]) -> dict[str, str]:
    """One line of the table, from the runs that differ in their seed."""
    run, row = seeds[0], row_of(seeds[0].row)
    done = [results[own] for own in seeds if own in results]

    def mean(values: Iterable[float | None], digits: int) -> str:
        known = [value for value in values if value is not None]
        return f"{statistics.mean(known):.{digits}f}" if known else ""

    def distinct(words: Iterable[str]) -> str:
        return ", ".join(dict.fromkeys(words))

    return {
        "Data": run.row + (" (set aside)" if run.row in SET_ASIDE else ""),
        "Options": run.options,
        "Metric": distinct(own.metric for own in done) or row.metric,
        "Each seed": ", ".join(f"{results[s].score:.3f}" if s in results else "-" for s in seeds),
        "Mean": mean((own.score for own in done), 3),
        "Best reference": mean([row.reference], 3),
        "Target": mean([row.target], 3),
        "Weakest class": distinct("{} {:.2f}".format(*own.weakest) for own in done if own.weakest),
        "Minutes": mean((own.seconds / 60 for own in done), 1),
        "CPU minutes": mean((own.cpu_seconds / 60 for own in done), 1),
        "Peak GB": f"{max(own.peak_gb for own in done):.1f}" if done else "",
        "Model": distinct(own.model for own in done),
        "ms an image": mean((own.latency_ms for own in done), 0),
        "Commit": distinct(own.commit for own in seeds if own in results),
    }


def table(lines: Sequence[dict[str, str]]) -> str:
    columns = [name for name in lines[0] if any(line[name] for line in lines)]
    rows = [columns, ["---"] * len(columns), *([line[name] for name in columns] for line in lines)]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("rows", nargs="*", default=["*"])
    add("--seeds", nargs="+", type=int, default=[0, 1])
    add("--time-limits", nargs="+", type=int, default=[0], help="In seconds, or 0 for none.")
    add("--options", action="append", help="One variant, as in --options=--no-amp. Repeat it.")
    add("--commits", nargs="+", default=[None], help="By default the working tree.")
    add("--one-core", action="store_true", help="Give each run one core, and not two.")
    add("--jobs", type=int, help="Runs side by side. By default as many as the cores hold.")
    add("--set-aside", action="store_true", help=f"Also run {', '.join(SET_ASIDE)}.")
    add("--without-val", action="store_true", help="Hide val from training, and score best_model.")
    add("--any-commit", action="store_true", help="Take the kept results of other commits too.")
    add("--no-runs", action="store_true", help="Only print the results that are kept.")
    add("--keep", action="store_true", help="Keep each run's models, and not just its log.")
    add("--results", type=Path, default=ROOT / "output/suite", help="A folder.")
    add("--reference", type=Path, default=cuts.SHARED)
    return parser.parse_args()


def run_all(runs: Sequence[Run], packages: dict[str, Path], given: argparse.Namespace) -> None:
    """Add each result to the file as it comes. A failed run is named, and tried again next time."""
    folder, cores = given.results.resolve(), sorted(os.sched_getaffinity(0))
    free: queue.SimpleQueue[list[int]] = queue.SimpleQueue()
    jobs = given.jobs or len(cores) // runs[0].cores
    for job in range(jobs):
        free.put([cores[(job * runs[0].cores + n) % len(cores)] for n in range(runs[0].cores)])

    def do(run: Run) -> None:
        own, work = free.get(), folder / run.name
        source = given.reference.resolve() / "data" / run.row.partition(":")[0]
        try:
            outcome = measure(run, packages[run.commit], source, own, work)
        except Failure as error:
            return note(f"{run.name} failed. {error}")
        finally:
            free.put(own)
        with (folder / "results.jsonl").open("a") as file:
            file.write(json.dumps({"run": vars(run), "outcome": outcome._asdict()}) + "\n")
        for part in () if given.keep else ("data", "output", "scored"):
            shutil.rmtree(work / part, ignore_errors=True)
        note(f"{run.name}: {outcome.metric} {outcome.score:.3f} in {outcome.seconds:.0f} s")

    with ThreadPoolExecutor(jobs) as pool:
        list(pool.map(do, runs))


def main() -> None:
    given = arguments()
    rows = rows_named(given.rows, given.reference / "data", given.set_aside)
    variants = [
        f"{options} {f'--time-limit {limit}' if limit else ''}".strip()
        for options in given.options or [""]
        for limit in given.time_limits
    ]
    cores = 1 if given.one_core else min(2, len(os.sched_getaffinity(0)))
    machine = not given.without_val, cores, os.environ.get("ONEDNN_MAX_CPU_ISA", "")
    results = read_results(path := given.results / "results.jsonl")
    with tempfile.TemporaryDirectory() as scratch:
        packages = dict(snapshot(commit, Path(scratch)) for commit in given.commits)
        lines = [
            [Run(row, options, *machine, commit, seed) for seed in given.seeds]
            for row in rows
            for options in variants
            for commit in packages
        ]
        lines = [with_any_commit(line, results) for line in lines] if given.any_commit else lines
        # Every row gets its first seed before any gets a second, in case the time runs out.
        wanted = [run for seed in zip(*lines, strict=True) for run in seed]
        if not given.no_runs and (missing := [run for run in wanted if run not in results]):
            run_all(missing, packages, given)
    results = read_results(path)
    print(table([cells_of(line, results) for line in lines]))
    sys.exit(not given.no_runs and any(run not in results for run in wanted))


if __name__ == "__main__":
    main()
