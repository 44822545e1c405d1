"""paddlekit against PaddleX 1.3 and PyTorch, in turn and on the same work. For an idle Linux CPU.

The peers are installed in --home the first time. The table goes to stdout, and trials to stderr.
"""

import argparse
import compileall
import csv
import functools
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import environments
from contenders import (
    CORES,
    KEEP_MEMORY,
    WORKLOADS,
    Contender,
    Failure,
    environment,
    in_turn,
    note,
    run,
)

import paddlekit as pdx
from paddlekit.nn.cpu import precision
from paddlekit.nn.flops import multiply_adds
from paddlekit.runtime import stack

ROOT = Path(__file__).resolve().parents[1]
COMMAND = Path(sys.executable).with_name("paddlekit")

THREADS = {"FLAGS_paddle_num_threads": CORES}
PADDLEX_CORES = [{"CPU_NUM": CORES}, THREADS, {**THREADS, "FLAGS_use_mkldnn": 1}]
PADDLEX_LOADING = [
    {"parallel_method": "thread", "num_workers": max(1, CORES // 2)},
    {"parallel_method": "thread", "num_workers": CORES},
    {"parallel_method": "process", "num_workers": CORES},
]
# PyTorch emulates bfloat16 on a CPU that lacks it, far too slowly for a trial.
PRECISIONS = [{"amp": True}, {"amp": False}] if precision.is_native() else [{"amp": False}]
PYTORCH_CHOICES = [
    PRECISIONS,
    [{"processes": 1}, {"processes": CORES}],
    [{"workers": 0}, {"workers": 1}],
    [{"channels_last": True}, {"channels_last": False}],
    [KEEP_MEMORY, {}],
]
# Torchvision's name, enough epochs for starting and saving to be a small part, and the ratio to
# PyTorch that is aimed at.
TRAINED = {
    "ResNet18": ("resnet18", 1, 1.2),
    "MobileNetV2": ("mobilenet_v2", 1, 1.4),
    "MobileNetV3_small": ("mobilenet_v3_small", 2, 1.2),
}
# Our options, the column of metrics.csv, and what the peer's recipe has scored before.
RACES = {
    "clothing_cls": ("--model ResNet18 --epochs 5 --image-size 128", "val_acc1", 0.741),
    "bccd_det": ("--epochs 8 --image-size 320", "val_bbox_mmap", 0.525),
    "dubai_seg": ("--backbone ResNet18 --epochs 6 --image-size 128", "val_miou", 0.609),
}
RESNET_MODELS = {
    "clothing_cls": "--model=ResNet18",
    "bccd_det": "--backbone=ResNet18",
    "nuclei_ins": "--backbone=ResNet18",
    "dubai_seg": "--backbone=ResNet18",
}


class Row(NamedTuple):
    work: str
    ours: float
    against: str
    theirs: float
    target: float | None
    at_most: bool = False  # whether the target is a largest ratio
    is_time: bool = False  # whether the ratio is theirs to ours

    def __str__(self) -> str:
        ratio = self.theirs / self.ours if self.is_time else self.ours / self.theirs
        target = ""
        if self.target is not None:
            is_met = ratio <= self.target if self.at_most else ratio >= self.target
            target = (
                f"{'≤' if self.at_most else '≥'} {self.target}{'' if is_met else ', **missed**'}"
            )
        cells = self.work, f"{self.ours:.3g}", f"{self.theirs:.3g}, {self.against}", f"{ratio:.2f}"
        return f"| {' | '.join([*cells, target])} |"


class Benchmark:
    def __init__(self, reference: Path, home: Path, scratch: Path, rounds: int) -> None:
        self.data, self.scratch, self.rounds = reference / "data", scratch, rounds
        self.photos = self.data / "clothing_cls"
        self.image = self.data / "bccd_det/JPEGImages/BloodImage_00001.jpg"  # 640x480
        script = WORKLOADS / "paddlex_api.py"
        self.home, self.pins = home, reference / "paddlex-1.3/requirements.txt"
        weights = {
            "RESNET18_WEIGHTS": str(pdx.cls.ResNet18.weights["IMAGENET"].fetch()),
            "DINOV2_WEIGHTS": str(pdx.cls.DINOv2_small.weights["IMAGENET"].fetch()),
        }
        self.ours = Contender("paddlekit", [sys.executable, script, "paddlekit"])
        command = [environments.pytorch(home), WORKLOADS / "pytorch.py"]
        self.pytorch = Contender("PyTorch", command, weights)

    @functools.cached_property
    def paddlex(self) -> Contender:
        python = environments.paddlex(self.home, self.pins)
        return Contender("PaddleX", [python, WORKLOADS / "paddlex_api.py", "paddlex"])

    def values(self, work: str, *entries: tuple[Contender, dict[str, Any]]) -> list[float]:
        measures = [
            lambda who=who, given=given: who(work, **given)["value"] for who, given in entries
        ]
        return in_turn(self.rounds, *measures)

    def training_job(self, model: str) -> dict[str, Any]:
        epochs = TRAINED[model][1]
        return {"folder": self.photos, "model": model, "size": 128, "batch": 16, "epochs": epochs}

    def training(self) -> Iterator[Row]:
        peak = self.pytorch("matrix_products")["value"]
        for model, (torch_name, _, target) in TRAINED.items():
            job = self.training_job(model)
            theirs = {**job, "model": torch_name}
            best = self.pytorch.best(
                "train", PYTORCH_CHOICES, **{**theirs, "epochs": 1, "images": 192}
            )
            ours, pytorch = self.values(
                "train", (self.ours, {**job, **PRECISIONS[0]}), (self.pytorch, {**theirs, **best})
            )
            yield Row(f"Training {model}, images/s", ours, "PyTorch", pytorch, target)
            yield Row(
                "The same in GFLOP/s", ours * training_work(model), "matrix products", peak, None
            )

    def features(self) -> Iterator[Row]:
        ours = Contender("paddlekit", [sys.executable, WORKLOADS / "features.py"])
        for side, count in ((224, 64), (448, 16)):
            job = {"side": side, "count": count}
            choices = [PRECISIONS, [{"batch": 8}, {"batch": 1}], [KEEP_MEMORY, {}]]
            best = self.pytorch.best("features", choices, **{**job, "count": 8})
            own, pytorch = self.values(
                "features", (ours, {**job, **PRECISIONS[0]}), (self.pytorch, {**job, **best})
            )
            yield Row(f"DINOv2's features at {side} px, images/s", own, "PyTorch", pytorch, 1.2)

    def paddlex_training(self) -> Iterator[Row]:
        for model in TRAINED:
            job, choices = self.training_job(model), [PADDLEX_CORES, PADDLEX_LOADING[::2]]
            best = self.paddlex.best("train", choices, **{**job, "epochs": 1, "images": 128})
            ours, paddlex = self.values("train", (self.ours, job), (self.paddlex, {**job, **best}))
            yield Row(f"Training {model}, images/s", ours, "PaddleX", paddlex, 2)

    def races(self) -> Iterator[Row]:
        for name, (options, column, earlier) in RACES.items():
            folder = self.data / name
            setting = self.pytorch.best(
                "reach", PYTORCH_CHOICES[:-1], folder=folder, steps=10, **KEEP_MEMORY
            )
            peer = self.pytorch("reach", folder=folder, **setting, **KEEP_MEMORY)
            goal = max(peer["score"], earlier)
            scores, total = timed_scores(folder, options, column, self.scratch / name)
            note(f"  {name}: the peer scores {peer['score']:.3f}; ours {scores}, in {total:.0f} s")
            reached = next((seconds for seconds, score in scores if score >= goal), float("inf"))
            work = f"Seconds to {goal:.3f} on {name} (ends at {scores[-1][1]:.3f} in {total:.0f} s)"
            yield Row(work, reached, f"PyTorch ({peer['score']:.3f})", peer["seconds"], 0.7, True)

    def limited_races(self) -> Iterator[Row]:
        """With no option but a time limit, which is a share of the time that the peer took."""
        for name in ("clothing_cls", "dubai_seg"):
            job = {"folder": self.data / name, **KEEP_MEMORY}
            setting = self.pytorch.best("reach", PYTORCH_CHOICES[:-1], steps=10, **job)
            for network, share, work, own in (
                ("DINOv2", 0.8, "frozen", {}),
                ("ResNet18", 0.3, "reach", setting),
            ):
                peer = self.pytorch(work, **job, **own)
                option, run_folder = f"--time-limit {share * peer['seconds']:.0f}", name + network
                scores, total = timed_scores(
                    self.data / name, option, RACES[name][1], self.scratch / run_folder
                )
                note(f"  {name}: the peer scores {peer['score']:.3f}; ours {scores}")
                against = f"{network} in PyTorch, in {peer['seconds']:.0f} s"
                best = max(score for _, score in scores)
                yield Row(f"Score on {name} in {total:.0f} s", best, against, peer["score"], 1)

    def prediction(self) -> Iterator[Row]:
        for model, target in (("ResNet18", 1.2), ("MobileNetV2", 1.5)):
            ours, theirs = (
                {"folder": self.photos, "save_dir": self.scratch / f"{model}{n}"} for n in "01"
            )
            self.ours("prepare", model=model, size=224, **ours)
            self.paddlex("prepare", model=model, size=224, **theirs)
            threads = [{"use_mkl": True, "mkl_thread_num": count} for count in (CORES, 1)]
            for work, title, choices, job, least in (
                ("predictor", "Predictor, {}, ms", [threads], {"count": 100}, target),
                ("predict", "Checkpoint's `predict`, {}, ms", [PADDLEX_CORES], {"count": 60}, 2),
                (
                    "evaluate",
                    "`evaluate`, {}, images/s",
                    [PADDLEX_CORES, PADDLEX_LOADING[::2]],
                    {"count": 128, "size": 224, "batch": 16},
                    2,
                ),
            ):
                is_time = work != "evaluate"
                best = self.paddlex.best(work, choices, is_time, **{**theirs, **job, "count": 32})
                pair = self.values(
                    work, (self.ours, {**ours, **job}), (self.paddlex, {**theirs, **job, **best})
                )
                yield Row(title.format(model), pair[0], "PaddleX", pair[1], least, is_time=is_time)

    def loader(self) -> Iterator[Row]:
        job = {"folder": self.data / "bccd_det", "batch": 8, "epochs": 1}
        choices = [PADDLEX_LOADING[1:], [KEEP_MEMORY, {}]]
        entries = [
            (who, {**job, **who.best("loader", choices, **job)})
            for who in (self.ours, self.paddlex)
        ]
        ours, theirs = self.values("loader", *entries)
        yield Row("Detection loader, images/s", ours, "PaddleX", theirs, 2)

    @functools.cache  # noqa: B019  there is one Benchmark
    def resnet_export(self, name: str) -> Path:
        """Of the recipe's model on ResNet18. One epoch gives results enough to post-process."""
        trained, exported = self.scratch / name, self.scratch / f"{name}_onnx"
        if name != "bccd_det" or not trained.exists():  # that race has this model
            run(
                [
                    COMMAND,
                    "train",
                    self.data / name,
                    RESNET_MODELS[name],
                    "--epochs=1",
                    "--save-dir",
                    trained,
                ]
            )
        run([COMMAND, "export", trained / "best_model", "--format=onnx", "--save-dir", exported])
        return exported

    def overheads(self) -> Iterator[Row]:
        for name in RESNET_MODELS:
            command = [sys.executable, WORKLOADS / "around_network.py", self.resnet_export(name)]
            times = json.loads(run([*command, self.image])[0])
            work = f"Outside the network, {times['model']}, ms"
            yield Row(work, times["value"], "the prediction", times["whole"], 0.2, True)

    def start_up(self) -> Iterator[Row]:
        compileall.compile_dir(Path(pdx.__file__).parent, quiet=2)  # as installing it would
        first = "import paddlekit, sys\n"
        first += "paddlekit.deploy.Predictor(sys.argv[1], False).predict(sys.argv[2])"
        commands = {
            "`import paddlekit`": ([sys.executable, "-c", "import paddlekit"], 0.1),
            "`paddlekit --help`": ([COMMAND, "--help"], 0.2),
            "First ONNX result": (
                [sys.executable, "-c", first, self.resnet_export("clothing_cls"), self.image],
                0.5,
            ),
        }
        timed = [[sys.executable, "-c", "import paddle"], *(c for c, _ in commands.values())]
        paddle, *ours = in_turn(7, *(lambda command=command: run(command)[1] for command in timed))
        for (work, (_, most)), seconds in zip(commands.items(), ours, strict=True):
            yield Row(f"{work}, s", seconds, "`import paddle`", paddle, most, True)


def training_work(model: str) -> float:
    """GFLOP for an image: two to a multiply-add, in each of three passes."""
    network, image = getattr(pdx.cls, model)(10).net, stack.import_paddle().zeros([1, 3, 128, 128])
    return 6 * sum(multiply_adds(network, lambda: network(image)).values()) / 1e9


def timed_scores(data: Path, options: str, column: str, save_dir: Path) -> tuple[list, float]:
    """Each epoch's score with the second at which its checkpoint was there, and the whole time."""
    command = [COMMAND, "train", data, *options.split(), "--save-dir", save_dir]
    command += ["--save-interval-epochs", "1"]  # so that every checkpoint has a score
    started, saved, log = time.perf_counter(), [], []
    with subprocess.Popen(
        command, env=environment(), stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    ) as child:
        for line in child.stderr:
            log.append(line)
            if f"Saved {save_dir / 'epoch_'}" in line:
                saved.append(round(time.perf_counter() - started, 1))
    total = time.perf_counter() - started
    if child.returncode:
        raise Failure("".join(log[-20:]))
    with (save_dir / "metrics.csv").open() as file:
        scores = [round(float(row[column]), 4) for row in csv.DictReader(file) if row[column]]
    return list(zip(saved, scores, strict=True)), total


PARTS = (
    "training",
    "features",
    "paddlex_training",
    "races",
    "limited_races",
    "prediction",
    "overheads",
    "loader",
    "start_up",
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--rounds", type=int, default=3, help="for all but the races")
    parser.add_argument("--reference", type=Path, default=ROOT.parent / "shared")
    parser.add_argument("--home", type=Path, default=ROOT / ".peers")
    parser.add_argument("--keep", type=Path, help="a new folder in which to leave the models")
    options = parser.parse_args()
    if not (options.reference / "data").is_dir():
        parser.error(f"{options.reference} has no folder `data`. Give its place with --reference.")
    with tempfile.TemporaryDirectory(prefix="paddlekit-") as scratch:
        folders = options.reference, options.home, options.keep or Path(scratch)
        benchmark = Benchmark(*(folder.absolute() for folder in folders), options.rounds)
        print("| Work | paddlekit | Against | Ratio | Target |\n|---|---|---|---|---|")
        for part in options.parts:
            note(part)
            for row in getattr(benchmark, part)():
                print(row, flush=True)


if __name__ == "__main__":
    main()
