"""The int8 export, which measures what it costs and holds that within a budget."""

import copy
import dataclasses
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any, NamedTuple, TypedDict

import numpy as np

from paddlekit.data.loading.dataset import Dataset
from paddlekit.errors import DataError, ExportError, UsageError
from paddlekit.export import finishing, tiles
from paddlekit.export.learned import write_learned
from paddlekit.export.quantizer import DYNAMIC_SCHEMES, SCHEMES, Quantizer, Scheme
from paddlekit.inference.decoder import Decoder
from paddlekit.inference.evaluator import Details, evaluator_for, main_score, metrics_in
from paddlekit.inference.export_graph import graph_for
from paddlekit.inference.operating_point import RecallGoal
from paddlekit.inference.pipeline import Pipeline
from paddlekit.inference.probes import probe_batch, usual_size
from paddlekit.inference.runners import OnnxRunner, RunnerOptions
from paddlekit.inference.scoring import report_trained_images
from paddlekit.inference.timing import median_seconds
from paddlekit.io import native_paths
from paddlekit.runtime import checks, logging
from paddlekit.stored import folder as files
from paddlekit.stored.card import BEFORE_REFIT, LEARNED_GRIDS, ModelCard
from paddlekit.structures.int8 import LEAST_INT8_SHARE, SMALL_LAST_LAYERS

_MOST_PARTS, _PROBE_IMAGES = 16, 6
# Two runtimes round some values apart, so they differ about as much as each does from float.
_ALWAYS_NEAR, _ROUNDING_ALLOWANCE = 0.25, 10

WriteFloatOnnx = Callable[[Path], ModelCard]
Retrain = Callable[[str, Dataset], WriteFloatOnnx]
"""Gives a quantization-aware copy of the model, from the reason and the images to keep from it."""


class _Costs(TypedDict):
    bytes: list[int]
    latency_ms: list[float]


class Int8Report(_Costs):
    """What an int8 export measured. Each list has the float model's value and then its own."""

    metrics: dict[str, list[float]]
    drop: float
    max_drop: float
    scheme: str
    int8_share: float
    calibration_images: int
    evaluation_images: int


class _Trial(NamedTuple):
    path: Path
    int8_share: float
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


def _distance(decoder: Decoder, expected: list[np.ndarray], actual: list[np.ndarray]) -> float:
    pairs = zip(*graph_for(decoder).comparable(expected, actual), strict=True)
    return sum(float(np.square(a - b).mean() / (a.var() + 1e-12)) for a, b in pairs)


class _Search:
    def __init__(
        self, floating: Pipeline, source: Path, images: list[np.ndarray], dataset: Dataset
    ) -> None:
        self._floating, self._images, self.dataset = floating, images, dataset
        self._scratch, self._count = source.parent, 0
        self.quantizer = Quantizer(source, source.parent)
        self.before, self._details = self._scores(floating)

    def _scores(self, pipeline: Pipeline) -> tuple[dict[str, float], Details]:
        scored = [row for rows in pipeline.score(self.dataset, 1) for row in rows]
        metrics, details = pipeline.summarise(self.dataset, scored)
        return {
            name: metrics[name] for name, _ in metrics_in(type(pipeline.decoder), metrics)
        }, details

    def attempt(self, layers: Collection[str], scheme: Scheme) -> _Trial:
        self._count += 1
        path = self._scratch / f"{self._count}.onnx"
        self.quantizer.write(path, layers, self._images, scheme)
        return self._measured(self.quantizer, path, layers, scheme)

    def learned(self, source: Path, card: ModelCard) -> _Trial:
        """`source` is the float export of a quantization-aware model."""
        quantizer, path = Quantizer(source, source.parent), source.with_name("learned.onnx")
        return self._measured(quantizer, path, *write_learned(quantizer, card, path))

    def _measured(
        self, quantizer: Quantizer, path: Path, layers: Collection[str], scheme: Scheme
    ) -> _Trial:
        runner = OnnxRunner(path, RunnerOptions())
        after, details = self._scores(dataclasses.replace(self._floating, runner=runner))
        guarded = metrics_in(type(self._floating.decoder), after)
        drop = max((self.before[name] - after[name]) * (100 / best) for name, best in guarded)
        drop = max(
            drop, evaluator_for(self._floating.decoder).drift(self._details, details) or drop
        )
        floats = checks.counted(len(quantizer.layers) - len(layers), "layer")
        logging.info(f"With {scheme} and {floats} in float: {drop:.2f} points lost.")
        return _Trial(path, quantizer.share_of(layers), scheme, after, drop)

    def _by_harm(self, layers: list[str], scheme: Scheme) -> list[list[str]]:
        """Runs of layers, by how far the outputs move when only they are quantized. Worst first."""
        images, path = self._images[:_PROBE_IMAGES], self._scratch / "part.onnx"
        expected = [self._floating.runner(image) for image in images]

        def harm(part: list[str]) -> float:
            self.quantizer.write(path, part, images, scheme)
            runner = OnnxRunner(path, RunnerOptions())
            pairs = zip(expected, map(runner, images), strict=True)
            return sum(_distance(self._floating.decoder, *pair) for pair in pairs)

        logging.info("Finding the layers that int8 harms most.")
        parts = np.array_split(np.array(layers), min(_MOST_PARTS, len(layers)))
        return sorted((part.tolist() for part in parts), key=harm, reverse=True)

    def calibrated(self, max_drop: float) -> _Trial:
        """The first trial that is within the budget, or else the best."""
        layers, last = list(self.quantizer.layers), self.quantizer.last_layers
        if not layers:
            raise ExportError("This network has no convolution or linear layer to quantize.")
        is_small = self.quantizer.share_of(last) < SMALL_LAST_LAYERS
        if is_small or graph_for(self._floating.decoder).needs_exact_last_layer:
            layers = [name for name in layers if name not in last]
        trials, schemes = [], SCHEMES
        dense = [name for name in self.quantizer.transformer_layers() if name in layers]
        if self.quantizer.share_of(dense) >= LEAST_INT8_SHARE:
            layers, schemes = dense, DYNAMIC_SCHEMES
        for scheme in schemes:
            trials.append(self.attempt(layers, scheme))
            if trials[-1].drop <= max_drop:
                return trials[-1]
        scheme, tried = min(trials, key=lambda trial: trial.drop).scheme, 0
        floats = 0
        for part in self._by_harm(layers, scheme):
            rest = [name for name in layers if name not in part]
            if self.quantizer.share_of(rest) >= LEAST_INT8_SHARE:
                layers, floats = rest, floats + 1
            if floats > tried and floats & (floats - 1) == 0:  # after 1, 2, 4 and 8 parts
                trials.append(self.attempt(layers, scheme))
                tried = floats
                if trials[-1].drop <= max_drop:
                    return trials[-1]
        trials += [self.attempt(layers, scheme)] if floats > tried else []
        return min(trials, key=lambda trial: trial.drop)


def _within(
    search: _Search, source: Path, card: ModelCard, max_drop: float, retrain: Retrain | None
) -> _Trial:
    """A retrained model is measured as the others are, against the original on the same images."""
    is_learned = LEARNED_GRIDS in card.quantization
    found = search.learned(source, card) if is_learned else search.calibrated(max_drop)
    if found.drop <= max_drop:
        return found
    over = f"{found.drop:.2f} points here, over max_drop={max_drop:g}"
    finding = f"int8 costs at least {over}, even with the most sensitive layers in float"
    cure = "Train it with quant_aware=True (--quant-aware), calibrate on more images"
    if is_learned:
        finding, cure = f"int8 costs {over}", "Train it for longer"
    elif retrain:
        folder = source.parent.with_name("retrained")
        card = retrain(finding, search.dataset)(folder)
        if (found := search.learned(folder / card.export["file"], card)).drop <= max_drop:
            return found
        finding += f", and {found.drop:.2f} after quantization-aware training"
        cure = "Train it for longer with --quant-aware"
    raise ExportError(
        f"{finding}, so nothing was written. {cure}, raise max_drop, or export in float."
    )


def _check_wanted(reference: Pipeline, target: Path, end_to_end: bool) -> None:
    if reference.card.status == "Quant":
        raise UsageError("This model is int8 already. Quantize its float original instead.")
    if reference.card.export.get("half"):
        raise UsageError("This model is in float16. Quantize its float32 original instead.")
    finishing.check_wanted(reference.decoder, end_to_end, half=False)
    if files.replaceable_files(target, "onnx") and ModelCard.read(target).status != "Quant":
        raise UsageError(
            f"{target} holds a float export, which would be lost. Choose another folder."
        )


def _costs(floating: Pipeline, source: Path, path: Path, image: np.ndarray) -> _Costs:
    runners = floating.runner, OnnxRunner(path, RunnerOptions())
    return {
        "bytes": [file.stat().st_size for file in (source, path)],
        "latency_ms": [round(1000 * s, 3) for s in median_seconds([(r, image) for r in runners])],
    }


def _in_onnx(
    reference: Pipeline, write_float_onnx: WriteFloatOnnx, scratch: Path
) -> tuple[Path, ModelCard, Pipeline]:
    card = write_float_onnx(scratch / "float").with_thresholds_of(reference.card)
    source = scratch / "float" / card.export["file"]
    runner = OnnxRunner(source, RunnerOptions())
    return source, card, Pipeline(reference.decoder.with_card(card), runner)


def export_unmeasured(
    reference: Pipeline, write_float_onnx: WriteFloatOnnx, target: Path, end_to_end: bool
) -> dict[str, Any]:
    """A quantization-aware model brings its ranges, and its scores were measured with them."""
    _check_wanted(reference, target, end_to_end)
    if not reference.card.is_quant_aware:
        raise UsageError(
            "int8 needs images to calibrate on. Only a model that was trained with "
            "quant_aware=True does without."
        )
    with native_paths.scratch_folder() as scratch:
        source, card, floating = _in_onnx(reference, write_float_onnx, scratch)
        quantizer, path = Quantizer(source, source.parent), scratch / "learned.onnx"
        layers, scheme = write_learned(quantizer, card, path)
        image = probe_batch(1, usual_size(reference), card.input_channel)
        if reference.card.kind == "checkpoint":  # which rounds as the file should
            expected = reference.runner(image)
            runners = floating.runner, OnnxRunner(path, RunnerOptions())
            usual, found = (_distance(floating.decoder, expected, run(image)) for run in runners)
            if not found <= max(_ALWAYS_NEAR, _ROUNDING_ALLOWANCE * usual):
                raise ExportError(
                    "The int8 file does not give what the model gives, so nothing was written. "
                    "Pass labelled images, so that its loss is measured, or export in float."
                )
        report = {
            "metrics": {},
            **_costs(floating, source, path, image),
            "scheme": str(scheme),
            "int8_share": round(quantizer.share_of(layers), 4),
        }
        card.status, card.quantization, card.export["file"] = "Quant", dict(report), "model.onnx"
        finishing.write_finished(path, reference, card, target, end_to_end)
    _announce(target, "with the ranges that it learned", report)
    return report


def export_int8(
    reference: Pipeline,
    write_float_onnx: WriteFloatOnnx,
    dataset: Dataset,
    eval_dataset: Dataset | None,
    count: int,
    max_drop: float,
    target: Path,
    end_to_end: bool = False,
    min_recall: float | None = None,
    retrain: Retrain | None = None,
) -> dict[str, Any]:
    max_drop = checks.number("max_drop", max_drop, 0, 100)
    _check_wanted(reference, target, end_to_end)
    matched = reference.matched(dataset)
    photos = tiles.photos_to_calibrate(reference.card, count)
    chosen, held_out = _apart(matched, photos, eval_dataset and reference.matched(eval_dataset))
    # The model's own transforms, if it has any: `dataset` may be a training set, with random ones.
    transforms = None if reference.has_transforms else held_out.transforms
    chain = held_out.transforms = reference.arranged(transforms, "eval")
    images = tiles.calibration_inputs(reference.card, matched, chosen, count, chain)
    with native_paths.scratch_folder() as scratch:
        source, card, floating = _in_onnx(reference, write_float_onnx, scratch)
        search = _Search(floating, source, images, held_out)
        if max(search.before.values()) <= 0 and max_drop < 100:
            raise ExportError(
                "The float model scores 0 on these images, so what int8 would cost can't be "
                "measured, and nothing was written. Give labelled images of the kind that it was "
                "trained on, or pass max_drop=100 (--max-drop 100) to accept any loss."
            )
        found = _within(search, source, card, max_drop, retrain)
        report: Int8Report = {
            "metrics": {key: [value, found.metrics[key]] for key, value in search.before.items()},
            "drop": found.drop,
            "max_drop": max_drop,
            **_costs(floating, source, found.path, images[0]),
            "scheme": str(found.scheme),
            "int8_share": round(found.int8_share, 4),
            "calibration_images": len(images),
            "evaluation_images": len(held_out),
        }
        card.status, card.quantization, card.export["file"] = "Quant", dict(report), "model.onnx"
        # A model that has learned from val too keeps the score from before it did.
        if not (BEFORE_REFIT in card.recipe and report_trained_images(reference.card, held_out)):
            card.eval_metrics = dict([main_score(type(floating.decoder), found.metrics)])
        goal = RecallGoal(min_recall, held_out) if min_recall else None
        finishing.write_finished(found.path, floating, card, target, end_to_end, goal=goal)
    scores = ", ".join(f"{key} {a:.4f} to {b:.4f}" for key, (a, b) in report["metrics"].items())
    _announce(target, f"{scores} on {len(held_out)} images", report)
    return dict(report)


def _announce(target: Path, scores: str, report: Mapping[str, Any]) -> None:
    (large, small), (before, after) = report["bytes"], report["latency_ms"]
    logging.info(
        f"Exported {target}: {scores}, {large / 1e6:.2f} to {small / 1e6:.2f} MB, "
        f"{before:.1f} to {after:.1f} ms."
    )
    if after > before:
        logging.warning(f"On this machine int8 is slower than float, by {after / before - 1:.0%}.")
