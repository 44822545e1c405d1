"""The int8 export, which measures what it costs and holds that within a budget."""

import copy
import dataclasses
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any, NamedTuple, TypedDict

import numpy as np

from paddlekit.data.loading.dataset import Dataset
from paddlekit.errors import DataError, ExportError, UsageError
from paddlekit.export import finishing, tiles
from paddlekit.export.quantizer import DYNAMIC_SCHEMES, SCHEMES, Quantizer, Scheme
from paddlekit.inference.evaluator import Details, evaluator_for, main_score, metrics_in
from paddlekit.inference.export_graph import graph_for
from paddlekit.inference.operating_point import RecallGoal
from paddlekit.inference.pipeline import Pipeline
from paddlekit.inference.runners import OnnxRunner, RunnerOptions
from paddlekit.inference.scoring import report_trained_images
from paddlekit.inference.timing import median_seconds
from paddlekit.io import native_paths
from paddlekit.runtime import checks, logging
from paddlekit.stored import folder as files
from paddlekit.stored.card import BEFORE_REFIT, ModelCard

_LEAST_INT8_SHARE = 0.5  # of the weights; with less it would be an int8 model only in name
_SMALL_LAST_LAYERS = 0.05
_MOST_PARTS, _PROBE_IMAGES = 16, 6


class Int8Report(TypedDict):
    """What an int8 export measured. Each list has the float model's value and then its own."""

    metrics: dict[str, list[float]]
    drop: float
    max_drop: float
    bytes: list[int]
    latency_ms: list[float]
    scheme: str
    int8_share: float
    calibration_images: int
    evaluation_images: int


class _Trial(NamedTuple):
    path: Path
    layers: Collection[str]
    scheme: Scheme
    metrics: dict[str, float]
    drop: float


def _apart(dataset: Dataset, count: int, eval_dataset: Dataset | None) -> tuple[list[int], Dataset]:
    """The samples to calibrate on, and a dataset that has none of their images."""
    source = eval_dataset or dataset
    shares_images = {e[0] for e in source.file_list} & {e[0] for e in dataset.file_list}
    count = min(count, len(dataset) // 2 if shares_images else len(dataset))
    chosen = np.random.default_rng(0).permutation(len(dataset))[:count].tolist()
    used, rest = {dataset.file_list[index][0] for index in chosen}, copy.copy(source)
    rest.file_list = [entry for entry in source.file_list if entry[0] not in used]
    if not chosen or not rest.file_list:
        raise DataError("int8 needs images to calibrate on, and others to measure on. Add some.")
    return chosen, rest


class _Search:
    def __init__(
        self, floating: Pipeline, source: Path, images: list[np.ndarray], dataset: Dataset
    ) -> None:
        self._floating, self._images, self._dataset = floating, images, dataset
        self._scratch, self._count = source.parent, 0
        self.quantizer = Quantizer(source, source.parent)
        self.before, self._details = self._scores(floating)

    def _scores(self, pipeline: Pipeline) -> tuple[dict[str, float], Details]:
        scored = [row for rows in pipeline.score(self._dataset, 1) for row in rows]
        metrics, details = pipeline.summarise(self._dataset, scored)
        return {
            name: metrics[name] for name, _ in metrics_in(type(pipeline.decoder), metrics)
        }, details

    def attempt(self, layers: Collection[str], scheme: Scheme) -> _Trial:
        self._count += 1
        path = self._scratch / f"{self._count}.onnx"
        self.quantizer.write(path, layers, self._images, scheme)
        runner = OnnxRunner(path, RunnerOptions())
        after, details = self._scores(dataclasses.replace(self._floating, runner=runner))
        guarded = metrics_in(type(self._floating.decoder), after)
        drop = max((self.before[name] - after[name]) * (100 / best) for name, best in guarded)
        drop = max(
            drop, evaluator_for(self._floating.decoder).drift(self._details, details) or drop
        )
        floats = checks.counted(len(self.quantizer.layers) - len(layers), "layer")
        logging.info(f"With {scheme} and {floats} in float: {drop:.2f} points lost.")
        return _Trial(path, layers, scheme, after, drop)

    def int8_share(self, layers: Collection[str]) -> float:
        sizes = self.quantizer.layers
        return sum(sizes[name] for name in layers) / sum(sizes.values())

    def _by_harm(self, layers: list[str], scheme: Scheme) -> list[list[str]]:
        """Runs of layers, by how far the outputs move when only they are quantized. Worst first."""
        images, path = self._images[:_PROBE_IMAGES], self._scratch / "part.onnx"
        expected = [self._floating.runner(image) for image in images]

        def harm(part: list[str]) -> float:
            self.quantizer.write(path, part, images, scheme)
            runner = OnnxRunner(path, RunnerOptions())
            return sum(map(self._distance, expected, map(runner, images)))

        logging.info("Finding the layers that int8 harms most.")
        parts = np.array_split(np.array(layers), min(_MOST_PARTS, len(layers)))
        return sorted((part.tolist() for part in parts), key=harm, reverse=True)

    def _distance(self, expected: list[np.ndarray], actual: list[np.ndarray]) -> float:
        pairs = zip(*graph_for(self._floating.decoder).comparable(expected, actual), strict=True)
        return sum(float(np.square(a - b).mean() / (a.var() + 1e-12)) for a, b in pairs)

    def within(self, max_drop: float) -> _Trial:
        layers, last = list(self.quantizer.layers), self.quantizer.last_layers
        if not layers:
            raise ExportError("This network has no convolution or linear layer to quantize.")
        is_small = self.int8_share(last) < _SMALL_LAST_LAYERS
        if is_small or graph_for(self._floating.decoder).needs_exact_last_layer:
            layers = [name for name in layers if name not in last]
        trials, schemes = [], SCHEMES
        dense = [name for name in self.quantizer.transformer_layers() if name in layers]
        if self.int8_share(dense) >= _LEAST_INT8_SHARE:
            layers, schemes = dense, DYNAMIC_SCHEMES
        for scheme in schemes:
            trials.append(self.attempt(layers, scheme))
            if trials[-1].drop <= max_drop:
                return trials[-1]
        scheme, tried = min(trials, key=lambda trial: trial.drop).scheme, 0
        floats = 0
        for part in self._by_harm(layers, scheme):
            rest = [name for name in layers if name not in part]
            if self.int8_share(rest) >= _LEAST_INT8_SHARE:
                layers, floats = rest, floats + 1
            if floats > tried and floats & (floats - 1) == 0:  # after 1, 2, 4 and 8 parts
                trials.append(self.attempt(layers, scheme))
                tried = floats
                if trials[-1].drop <= max_drop:
                    return trials[-1]
        trials += [self.attempt(layers, scheme)] if floats > tried else []
        best = min(trials, key=lambda trial: trial.drop)
        if best.drop > max_drop:
            raise ExportError(
                f"int8 costs at least {best.drop:.2f} points here, over max_drop={max_drop:g}, "
                "even with the most sensitive layers in float, so nothing was written. Calibrate "
                "on more images, raise max_drop, or export in float."
            )
        return best


def export_int8(
    reference: Pipeline,
    write_float_onnx: Callable[[Path], ModelCard],
    dataset: Dataset,
    eval_dataset: Dataset | None,
    count: int,
    max_drop: float,
    target: Path,
    end_to_end: bool = False,
    min_recall: float | None = None,
) -> dict[str, Any]:
    max_drop = checks.number("max_drop", max_drop, 0, 100)
    if reference.card.status == "Quant":
        raise UsageError("This model is int8 already. Quantize its float original instead.")
    if reference.card.export.get("half"):
        raise UsageError("This model is in float16. Quantize its float32 original instead.")
    finishing.check_wanted(reference.decoder, end_to_end, half=False)
    if files.replaceable_files(target, "onnx") and ModelCard.read(target).status != "Quant":
        raise UsageError(
            f"{target} holds a float export, which would be lost. Choose another folder."
        )
    matched = reference.matched(dataset)
    photos = tiles.photos_to_calibrate(reference.card, count)
    chosen, held_out = _apart(matched, photos, eval_dataset and reference.matched(eval_dataset))
    # The model's own transforms, if it has any: `dataset` may be a training set, with random ones.
    transforms = None if reference.has_transforms else held_out.transforms
    chain = held_out.transforms = reference.arranged(transforms, "eval")
    images = tiles.calibration_inputs(reference.card, matched, chosen, count, chain)
    with native_paths.scratch_folder() as scratch:
        card = write_float_onnx(Path(scratch, "float")).with_thresholds_of(reference.card)
        source = Path(scratch, "float", card.export["file"])
        floating = Pipeline(reference.decoder.with_card(card), OnnxRunner(source, RunnerOptions()))
        search = _Search(floating, source, images, held_out)
        if max(search.before.values()) <= 0 and max_drop < 100:
            raise ExportError(
                "The float model scores 0 on these images, so what int8 would cost can't be "
                "measured, and nothing was written. Give labelled images of the kind that it was "
                "trained on, or pass max_drop=100 (--max-drop 100) to accept any loss."
            )
        found = search.within(max_drop)
        runners = floating.runner, OnnxRunner(found.path, RunnerOptions())
        report: Int8Report = {
            "metrics": {key: [value, found.metrics[key]] for key, value in search.before.items()},
            "drop": found.drop,
            "max_drop": max_drop,
            "bytes": [path.stat().st_size for path in (source, found.path)],
            "latency_ms": [
                round(1000 * s, 3) for s in median_seconds([(r, images[0]) for r in runners])
            ],
            "scheme": str(found.scheme),
            "int8_share": round(search.int8_share(found.layers), 4),
            "calibration_images": len(images),
            "evaluation_images": len(held_out),
        }
        card.status, card.quantization, card.export["file"] = "Quant", dict(report), "model.onnx"
        # A model that has learned from val too keeps the score from before it did.
        if not (BEFORE_REFIT in card.recipe and report_trained_images(reference.card, held_out)):
            card.eval_metrics = dict([main_score(type(floating.decoder), found.metrics)])
        goal = RecallGoal(min_recall, held_out) if min_recall else None
        finishing.write_finished(found.path, floating, card, target, end_to_end, goal=goal)
    _announce(report, target)
    return dict(report)


def _announce(report: Int8Report, target: Path) -> None:
    scores = ", ".join(f"{key} {a:.4f} to {b:.4f}" for key, (a, b) in report["metrics"].items())
    (large, small), (before, after) = report["bytes"], report["latency_ms"]
    logging.info(
        f"Exported {target}: {scores} on {report['evaluation_images']} images, {large / 1e6:.2f} "
        "to "
        f"{small / 1e6:.2f} MB, {before:.1f} to {after:.1f} ms."
    )
    if after > before:
        logging.warning(f"On this machine int8 is slower than float, by {after / before - 1:.0%}.")
