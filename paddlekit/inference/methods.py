"""Calls a model on an image, or scores it on a dataset, whether it is live or exported."""

import functools
import os
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from paddlekit.data.loading.dataset import Dataset
from paddlekit.errors import UsageError
from paddlekit.inference.decoder import USUAL_THRESHOLD, Threshold
from paddlekit.inference.evaluator import Details, Scored, Scores
from paddlekit.inference.pipeline import Pipeline, Query, Tile
from paddlekit.inference.protocols import HasPipeline
from paddlekit.inference.result import Result
from paddlekit.inference.scoring import report_trained_images, with_unlearned_classes
from paddlekit.inference.streaming import is_video
from paddlekit.io.imaging.images import ImageSource, own_copy
from paddlekit.options.kinds import Devices
from paddlekit.parallel.devices import resolve_devices
from paddlekit.parallel.supervisor import run_ranks
from paddlekit.parallel.worker import Rank
from paddlekit.preprocessing.base import Chain
from paddlekit.runtime import builds, checks, cpu, logging, stack
from paddlekit.stored.card import ModelCard


class GivesResults:
    """The base of models and the Predictor, which can be called on an image to get a Result."""

    card: ModelCard

    def pipeline(self, device: str | None = None) -> Pipeline:
        """Return the prediction path, on `device` or else where the network already is."""
        raise NotImplementedError

    def __call__(
        self,
        image: ImageSource,
        *,
        score_threshold: Threshold = "model",
        topk: int = 1,
        tile: Tile = "model",
        white_level: float | None = None,
        transforms: Chain | None = None,
    ) -> Result:
        """Predict one image, and return a Result.

        Args:
            image: A path, encoded bytes, a BGR array or a PIL image. For a model of pairs, it is
                a tuple of two.
            score_threshold: The lowest score that is kept, or 'model' for the model's own
                thresholds. A segmenter takes no notice of it.
            topk: For a classifier, how many of the best classes to give.
            tile: Predict in overlapping tiles of this side. 'model' does so if the model was
                trained on tiles, or if the image is a far larger scene than those that it learned
                from. None never does.
            white_level: The value that stands for white in an image that is not 8-bit, such as
                4095 for 12 bits. It is needed only where its values leave that unclear.
            transforms: A `Compose` for this call, in place of the model's own.

        Example:
            >>> model = pdx.load_model("output/best_model")
            >>> counts = model("photo.jpg").counts()
        """
        is_many = isinstance(image, list) or (
            isinstance(image, str | os.PathLike) and (is_video(image) or Path(image).is_dir())
        )
        if is_many:
            raise UsageError(
                "A model is called with one image. For a list, a folder or a video, loop over "
                "paddlekit.predict(model, source)."
            )
        query = Query(topk, score_threshold, tile, white_level=white_level)
        (result,) = self.pipeline().results([own_copy(image)], query, transforms)
        return result

    def __repr__(self) -> str:
        card = self.card
        facts = [
            f"{checks.counted(card.num_classes, 'class')} ({checks.first_few(card.class_names)})"
        ]
        facts += [f"{k} {v:.4g}" for k, v in card.eval_metrics.items() if isinstance(v, float)]
        form = "" if card.kind == "checkpoint" else f", {card.kind} export"
        kind = "" if type(self).__name__ == card.model else f"{type(self).__name__} of "
        return f"<{kind}{card.model} {card.model_type}{form}: {', '.join(facts)}>"


class Predictions(NamedTuple):
    """What an evaluation has kept of a dataset's images, before that is summed up."""

    pipeline: Pipeline
    dataset: Dataset
    scored: list[Scored]
    remarks: Details

    def scores(self, metric: str | None = None) -> Scores:
        metrics, details = self.pipeline.summarise(self.dataset, self.scored, metric)
        return metrics, {**details, **self.remarks}


def assess(
    model: HasPipeline,
    dataset: Dataset,
    batch_size: int,
    devices: Devices | None = None,
    metric: str | None = None,
    *,
    tile: Tile = "model",
) -> tuple[Dataset, Scores]:
    """Score the model at the thresholds that it predicts with, and say what would mislead.

    It also returns the dataset as it was scored, since the details refer to its images by index.
    """
    made = predictions_for(model, dataset, batch_size, devices, tile)
    return made.dataset, made.scores(metric)


def predictions_for(
    model: HasPipeline,
    dataset: Dataset,
    batch_size: int,
    devices: Devices | None = None,
    tile: Tile = "model",
) -> Predictions:
    places = places_for(devices, model.card)
    pipeline = model.pipeline(places[0] if len(places) == 1 else None)
    if not pipeline.card.has_thresholds:  # Else the evaluator would choose the best for this data.
        usual = replace(pipeline.card, score_threshold=USUAL_THRESHOLD)
        pipeline = replace(pipeline, decoder=pipeline.decoder.with_card(usual))
    labels = pipeline.decoder.dataset_labels
    dataset = pipeline.suited(dataset)
    if ignored := set(model.card.recipe.get("ignore", ())) & set(dataset.labels):
        dataset = dataset.ignoring(ignored)
    dataset, unscored = with_unlearned_classes(dataset, labels)
    dataset = pipeline.matched(dataset)
    trained = report_trained_images(model.card, dataset)
    query = Query(tile=tile)
    if len(places) > 1:
        score = functools.partial(_score_share, model, dataset, batch_size, query)
        scored = [row for share in run_ranks(score, places) for row in share]
    else:
        scored = _score_here(pipeline, dataset, batch_size, query)
    return Predictions(pipeline, dataset, scored, {**unscored, "trained_on": trained})


def run_evaluation(
    model: HasPipeline, dataset: Dataset, batch_size: int, metric: str | None = None
) -> Scores:
    """Score the model on its own device, without remarks. This suits a repeated search."""
    pipeline = model.pipeline()
    dataset = pipeline.matched(dataset)
    return pipeline.summarise(dataset, _score_here(pipeline, dataset, batch_size, None), metric)


def _score_here(
    pipeline: Pipeline, dataset: Dataset, batch_size: int, query: Query | None
) -> list[Scored]:
    scored = []
    with cpu.reusing_freed_memory(), logging.progress_bar(len(dataset), "Evaluating") as bar:
        for rows in pipeline.score(dataset, batch_size, query=query):
            scored += rows
            bar.update(len(rows))
    return scored


def places_for(devices: Devices | None, card: ModelCard) -> list[str]:
    """Return the devices that were asked for. An empty list leaves the model where it is."""
    if devices is None:
        return []
    gpus = stack.gpu_count() if stack.is_installed("paddle") else 0
    if card.kind == "onnx":  # whose runtime finds GPUs for itself, or says why it can't
        if builds.onnx_gpu_providers() or isinstance(devices, list | tuple):
            gpus = gpus or builds.nvidia_gpu_count()
        elif devices == "auto":
            gpus = min(gpus or builds.nvidia_gpu_count(), 1)
    return resolve_devices(devices, gpus)


def _score_share(
    model: HasPipeline, dataset: Dataset, batch_size: int, query: Query | None, rank: Rank
) -> list[Scored]:
    scored = []
    pipeline = model.pipeline(rank.device)
    for rows in pipeline.score(dataset, batch_size, rank.index, rank.world_size, query=query):
        scored += rows
        rank.watchdog.tick()
    return scored
