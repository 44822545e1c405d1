"""Image, transforms, runner, post-processing: `predict`, `evaluate` and the Predictor share it."""

import collections
import functools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, cast

import numpy as np

from paddlekit.data.loading.dataset import Dataset
from paddlekit.data.splits.origin import lacks_transforms, remade
from paddlekit.errors import ModelError, OutOfMemoryError, UsageError
from paddlekit.inference.decoder import (
    Decoder,
    LargeImage,
    Outputs,
    Runner,
    Threshold,
    TiledDecoding,
    Tiles,
)
from paddlekit.inference.evaluator import Scored, Scores, evaluator_for
from paddlekit.inference.result import Result, with_source
from paddlekit.inference.scales import LEAST_TILE, MARGINS_IN_A_TILE, announce_tiles, windows_to_try
from paddlekit.inference.stored_details import with_files
from paddlekit.inference.unnamed_classes import lacks_names, matched_by_ids
from paddlekit.io.imaging.images import ImageSource, own_path, read_image, source_name
from paddlekit.io.maps import geo
from paddlekit.preprocessing.base import Chain, global_rng
from paddlekit.preprocessing.small_copies import PreparedImages
from paddlekit.preprocessing.transform_set import USERS_STEP
from paddlekit.runtime import checks, logging, memory
from paddlekit.runtime.threads import prefetch
from paddlekit.stored.card import ModelCard
from paddlekit.structures.sample import Sample

Tile = int | Literal["model"] | None
_Tiling = Callable[..., Tiles]  # It takes the function that runs the network on windows.

PREDICT_BATCH = 16
_PIXELS_AT_ONCE = 2**20  # for outputs that are as large as the image
_TILES_AT_ONCE, _USUAL_TILE = 8, 1024


@dataclass(frozen=True)
class Query:
    """What is asked about each image. 'model' stands for what the model's card says."""

    topk: int = 1
    score_threshold: Threshold = "model"
    tile: Tile = "model"
    score_map: bool = False
    white_level: float | None = None

    def __post_init__(self) -> None:
        if self.score_threshold not in (None, "model"):
            checks.number("score_threshold, if not 'model',", self.score_threshold, 0, 1)
        if self.tile not in (None, "model"):
            checks.whole_number("tile, if not 'model',", self.tile, LEAST_TILE)
        if self.white_level is not None:
            checks.number("white_level", self.white_level, 1)


@dataclass(frozen=True)
class Pipeline:
    """Runs images through a model's transforms, its runner and its decoder.

    `default_transforms` stand in for the card's where those hold a user's own code.
    """

    decoder: Decoder
    runner: Runner
    default_transforms: Chain | None = None

    @property
    def card(self) -> ModelCard:
        return self.decoder.card

    @property
    def has_transforms(self) -> bool:
        entries = self.card.transforms
        is_stored = bool(entries) and not any(USERS_STEP in entry for entry in entries or ())
        return is_stored or self.default_transforms is not None

    @property
    def can_tile(self) -> bool:
        return isinstance(self.decoder, TiledDecoding) and self.decoder.takes_tiles

    def arranged(self, transforms: Chain | None, mode: str) -> Chain:
        card, known = self.card, self.decoder.transforms
        # A dataset always comes with transforms, which an end-to-end export has no use for.
        is_idle = mode == "eval" and card.is_end_to_end
        transforms = self.decoder.own_transforms(None if is_idle else transforms)
        if transforms is None:
            transforms = self.default_transforms
        if transforms is None:
            if not card.transforms:
                raise UsageError(
                    "This model stores no transforms, because it was not trained with an "
                    "eval_dataset. Pass them with transforms=."
                )
            transforms = known.build(card.transforms, card.to_rgb)
            transforms.upright = card.upright
        return known.arranged_copy(card, transforms, mode)

    def tile_side(self, query: Query) -> int | None:
        """A model that has learned from windows would find nothing in a shrunken photo."""
        is_own = query.tile == "model" or (query.tile is None and self.card.windows)
        return self.card.recipe.get("tile") if is_own else cast(int | None, query.tile)

    def _tiling(self, side: int) -> _Tiling:
        own = self.card.windows
        own = own if own and own.side == side else None
        margin = own.overlap // 2 if own else side // MARGINS_IN_A_TILE
        tile = np.full(2, side - 2 * margin)
        # A batch of large windows would take gigabytes, and save no time.
        seen = self.card.recipe.get("image_size", side) if own else 1
        count = int(np.clip(_PIXELS_AT_ONCE // seen**2, 1, _TILES_AT_ONCE))
        return functools.partial(Tiles, tile, np.full(2, margin), count, windows=own)

    def _side_for_large(self, source: ImageSource) -> int:
        """Tiles as large as the training images keep the scale that the model knows."""
        recipe = self.card.recipe
        side = max(LEAST_TILE, recipe.get("source_side") or recipe.get("image_size") or _USUAL_TILE)
        logging.info(f"{source_name(source)} is predicted in tiles of {side}. --tile sets another.")
        return side

    def results(
        self,
        images: Sequence[ImageSource],
        query: Query,
        transforms: Chain | None = None,
        prepared: PreparedImages | None = None,
    ) -> Iterator[Result]:
        """Yields a Result for each image. `prepared` may have some of them transformed already."""
        chain, rng = self.arranged(transforms, "test"), global_rng()
        chain.white_level = query.white_level
        decoder = self.decoder.asked(query.score_threshold, self.run)
        side = self.tile_side(query)
        if not side and query.tile and self.can_tile and any(map(geo.is_large, images)):
            if len(images) > 1:
                yield from (r for image in images for r in self.results([image], query, transforms))
                return
            side = self._side_for_large(images[0])
        if side:
            for image in images:
                result = self._in_tiles(decoder, image, self._tiling(side), chain, query.score_map)
                yield self._answer(result, query, image, chain)
            return
        for start in range(0, len(images), PREDICT_BATCH):
            batch = images[start : start + PREDICT_BATCH]
            samples = [
                (prepared and prepared.with_any_targets(image)) or chain.load(image, rng)
                for image in batch
            ]
            for image, sample, outputs in zip(batch, samples, self.run(samples), strict=True):
                may_tile = query.tile == "model" and transforms is None
                if may_tile and (large := self._as_large(image, sample, chain)):
                    result = _at_own_scale(decoder, outputs, sample, large, query.score_map)
                else:
                    result = decoder.result(outputs, sample, query.score_map)
                yield self._answer(result, query, image, chain)

    def _as_large(self, source: ImageSource, sample: Sample, chain: Chain) -> LargeImage | None:
        """The tilings to try, if the image is far larger than the training images."""
        windows = np.array(windows_to_try(self.card, sample.source_size) if self.can_tile else [])
        if not len(windows):
            return None
        pixels = functools.cache(lambda: read_image(source, chain.reading))
        run = self._window_runner(chain, source, pixels)
        tilings = [
            Tiles(window - 2 * margin, margin, _TILES_AT_ONCE, run)
            for window, margin in zip(windows, windows // MARGINS_IN_A_TILE, strict=True)
        ]
        return LargeImage(sample.source_size, pixels, tilings)

    def _window_runner(
        self, chain: Chain, source: ImageSource, whole: Callable[[], np.ndarray]
    ) -> Callable[[list[np.ndarray]], list[tuple[Outputs, Sample]]]:
        """The `whole` image sets the scale of values, which a dark window alone would not show."""
        rng, settled = global_rng(), functools.cache(lambda: chain.settled_on(whole(), source))

        def run(windows: list[np.ndarray]) -> list[tuple[Outputs, Sample]]:
            samples = [settled().load(window, rng) for window in windows]
            return list(zip(self.run(samples), samples, strict=True))

        return run

    def tiled(
        self,
        source: ImageSource,
        tile_size: int | Sequence[int],
        pad_size: int | Sequence[int],
        batch_size: int,
        query: Query,
        transforms: Chain | None = None,
    ) -> Result:
        """Predicts an image that is too large to shrink in tiles, each with a margin around it."""
        decoder = self.decoder.asked(query.score_threshold, self.run)
        chain = self.arranged(transforms, "test")
        chain.white_level = query.white_level
        tiling = functools.partial(
            Tiles,
            np.array(checks.size_pair("tile_size", tile_size, 16)),
            np.array(checks.size_pair("pad_size", pad_size, 0)),
            checks.whole_number("batch_size", batch_size),
        )
        result = self._in_tiles(decoder, source, tiling, chain, query.score_map)
        return self._answer(result, query, source, chain)

    def _in_tiles(
        self, decoder: Decoder, source: ImageSource, tiling: _Tiling, chain: Chain, score_map: bool
    ) -> Result:
        if not isinstance(decoder, TiledDecoding):
            raise UsageError(
                f"Tiled prediction is for detectors and segmenters, not a {self.card.model_type}."
            )
        if geo.is_large(source):
            with geo.windows_of(source, chain.reading) as windows:
                run = self._window_runner(chain, source, windows.overview)
                return decoder.result_of_tiles(cast(np.ndarray, windows), tiling(run), score_map)
        image = read_image(source, chain.reading)
        run = self._window_runner(chain, source, lambda: image)
        return decoder.result_of_tiles(image, tiling(run), score_map)

    def _answer(self, result: Result, query: Query, source: ImageSource, chain: Chain) -> Result:
        result = self.decoder.select(result, query.topk, query.score_threshold)
        with geo.coverage_of(source) as coverage:
            if coverage is not None:
                result = self.decoder.within_data(result, coverage)
        return with_source(result, source, chain.reading)

    def run(self, samples: list[Sample]) -> list[Outputs]:
        """Gives each sample's outputs. Padding would change them, so only equal sizes batch."""
        by_shape: dict[object, list[int]] = collections.defaultdict(list)
        for position, sample in enumerate(samples):
            self._check_shape(sample)
            is_alone = self.decoder.takes_one_image or self.card.takes_one_image
            by_shape[position if is_alone else sample.image.shape].append(position)
        found = {}
        for positions in self._batches(by_shape.values(), samples):
            rows = self._run_within_memory([samples[position] for position in positions])
            for position, outputs in zip(positions, rows, strict=True):
                found[position] = outputs
                if any(np.isnan(output).any() for output in outputs):
                    raise ModelError(
                        f"The network gives NaN for {samples[position].name}. Check the "
                        "transforms; if they are right, training diverged and needs a lower rate."
                    )
        return [found[position] for position in range(len(samples))]

    def _run_within_memory(self, samples: list[Sample]) -> list[Outputs]:
        """Runs the samples as one batch, or in halves if that does not fit in memory."""
        try:
            outputs = self.run_batch(samples)
            return [[output[row] for output in outputs] for row in range(len(samples))]
        except Exception as error:
            if not memory.is_out_of_memory(error):
                raise
            if len(samples) == 1:
                raise OutOfMemoryError(
                    "{} does not fit in memory at {}x{}. Predict it in tiles (--tile), or on the "
                    "CPU (--devices cpu).".format(samples[0].name, *samples[0].size)
                ) from error
        half = len(samples) // 2
        return self._run_within_memory(samples[:half]) + self._run_within_memory(samples[half:])

    def _batches(self, groups: Iterable[list[int]], samples: list[Sample]) -> Iterator[list[int]]:
        for group in groups:
            count = len(group)
            if self.decoder.gives_maps:
                count = max(1, _PIXELS_AT_ONCE // math.prod(samples[group[0]].size))
            yield from (group[start : start + count] for start in range(0, len(group), count))

    def run_batch(self, samples: list[Sample]) -> Outputs:
        return self.decoder.run(self.runner, samples)

    def _check_shape(self, sample: Sample) -> None:
        fixed, channels = self.card.fixed_input_shape, self.card.input_channel
        fixed = None if self.card.is_end_to_end else fixed
        if sample.image.shape[2] != channels or (fixed and list(sample.size) != fixed):
            wanted = f"({fixed[1]}, {fixed[0]}, {channels})" if fixed else f"(H, W, {channels})"
            raise UsageError(
                f"The transforms turn {sample.name} into shape {sample.image.shape}, but the "
                f"model takes {wanted}. Change the transforms."
            )

    def suited(self, dataset: Dataset) -> Dataset:
        """Gives `dataset` this task's targets, and the model's transforms if it has none."""
        check_dataset(dataset, self.card, "eval_dataset")
        is_known = self.card.transforms or self.default_transforms
        chain = self.arranged(None, "eval") if is_known and lacks_transforms(dataset) else None
        return self.decoder.prepared(remade(dataset, self.card, chain))

    def matched(self, dataset: Dataset) -> Dataset:
        """Suits `dataset` to the model, and renumbers its classes as the model has them."""
        dataset = self.suited(dataset)
        if (labels := self.decoder.dataset_labels) is not None:
            return dataset.with_labels([*labels, *dataset.unlearned])
        if lacks_names(self.card):
            return matched_by_ids(dataset, self.card)
        check_class_count(dataset, self.decoder)
        return dataset

    def score(
        self,
        dataset: Dataset,
        batch_size: int,
        rank: int = 0,
        world_size: int = 1,
        *,
        query: Query | None = None,
    ) -> Iterator[list[Scored]]:
        """Predict this rank's share of a `matched` dataset, a batch at a time.

        With a `query`, a crowded or large image gets the further looks that `results` would give
        it. Without one, as in training, the network runs once for each image, or for each tile of a
        model that has learned from tiles.
        """
        size = checks.whole_number("batch_size", batch_size)
        chain = self.arranged(dataset.transforms, "eval")
        decoder = self.decoder.asked(None, self.run) if query else self.decoder
        evaluator = evaluator_for(decoder)
        may_tile = query is not None and query.tile == "model"

        def to_score(index: int, outputs: Outputs, sample: Sample, result: Result | None) -> object:
            source = dataset.image(index)
            if result is None and may_tile and (large := self._as_large(source, sample, chain)):
                result = _at_own_scale(decoder, outputs, sample, large, score_map=False)
            # A label map's truth leaves nodata out already, and a whole image's label holds anyway.
            if not decoder.gives_maps and not decoder.labels_whole_images:
                with geo.coverage_of(source) as coverage:
                    if coverage is not None and not coverage.is_full():
                        result = decoder.result(outputs, sample) if result is None else result
                        result = decoder.within_data(result, coverage)
            if result is None:
                return evaluator.score_outputs(outputs, sample)
            return evaluator.score_result(result, sample)

        mine = dataset.order(np.random.default_rng(0)).tolist()[rank::world_size]
        if side := self.tile_side(query or Query()):
            for index in mine:
                sample, source = dataset.labels_alone(index), dataset.image(index)
                own = evaluator.tile_decoder(sample)
                result = self._in_tiles(own, source, self._tiling(side), chain, score_map=False)
                self.after_tiles(dataset, index, chain, side)
                yield [(index, to_score(index, [], sample, result))]
            return
        batches = [mine[start : start + size] for start in range(0, len(mine), size)]

        def load(indices: list[int]) -> list[Sample]:
            return [dataset.load(index, chain, np.random.default_rng(index)) for index in indices]

        loaded = prefetch(load, batches, dataset.num_workers, dataset.num_workers + 1)
        for indices, samples in zip(batches, loaded, strict=True):
            rows = zip(indices, self.run(samples), samples, strict=True)
            yield [(n, to_score(n, outputs, sample, None)) for n, outputs, sample in rows]

    def after_tiles(self, dataset: Dataset, index: int, chain: Chain, side: int) -> None:
        """Called for each image that was scored in tiles, none of which had labels."""

    def summarise(
        self, dataset: Dataset, scored: list[Scored], metric: str | None = None
    ) -> Scores:
        """Metrics and details, in the dataset's order however the work was shared."""
        in_order = sorted(scored, key=lambda row: row[0])
        metrics, details = evaluator_for(self.decoder).summarise(dataset, in_order, metric)
        files = [str(own_path(dataset.file_list[index][0])) for index, _ in in_order]
        return metrics, with_files(details, files, dataset.root)


def _at_own_scale(
    decoder: Decoder,
    outputs: Outputs,
    sample: Sample,
    large: LargeImage,
    score_map: bool,
) -> Result:
    assert isinstance(decoder, TiledDecoding)
    result, tiles = decoder.result_at_own_scale(outputs, sample, large, score_map)
    if tiles is not None:
        announce_tiles(large.size, tuple(np.minimum(tiles.window, large.size).tolist()))
    return result


def check_dataset(dataset: object, card: ModelCard, name: str) -> None:
    if not isinstance(dataset, Dataset) or dataset.model_type != card.model_type:
        raise UsageError(
            f"{name} must be a dataset from paddlekit.datasets for a {card.model_type}, not a "
            f"{type(dataset).__name__}. To train on a folder, call paddlekit.train(folder)."
        )


def check_class_count(dataset: Dataset, decoder: Decoder) -> None:
    card, background = decoder.card, decoder.first_class
    if (wanted := len(dataset.labels) + background) != card.num_classes:
        note = ", and this model counts the background too" if background else ""
        raise UsageError(
            f"The model has num_classes={card.num_classes}, but the dataset has "
            f"{len(dataset.labels)} labels{note}. Build {card.model}(num_classes={wanted})."
        )
