"""`paddlekit.embed`: a unit vector for each image or frame of any source."""

import functools
import itertools
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, NamedTuple, cast, overload

import numpy as np

from paddlekit.errors import DataError, UsageError
from paddlekit.inference.decoder import Decoder, Outputs, Runner, Threshold
from paddlekit.inference.pipeline import Pipeline, Query
from paddlekit.inference.protocols import HasPipeline
from paddlekit.inference.result import Result
from paddlekit.io.imaging.images import ImageSource
from paddlekit.io.maps.geo import Coverage
from paddlekit.io.video.live import address_in
from paddlekit.preprocessing.base import Chain
from paddlekit.preprocessing.small_copies import PreparedImages, SmallCopies
from paddlekit.runtime import logging, stack
from paddlekit.runtime.names import PathLike
from paddlekit.structures.sample import Sample
from paddlekit.workflows.evaluation import as_model
from paddlekit.workflows.prediction import Source, predict

_DINOV2 = ("DINOv2_small", "DINOv2_base")
_SIDE = 224
_DECODED_SIDE = 4 * _SIDE  # A larger JPEG is decoded small, which hardly moves its vector.
_OUTPUT = "embedding"  # A model with an output of this name describes images by itself.


class Embeddings(np.ndarray):
    """A float32 array with a unit row for each image. Slices and products are plain arrays."""

    paths: list[Path | None]
    """Each row's file, or None for an image that was given in memory."""
    frames: list[int | None]
    """Each row's number in its video or among its file's pages, or None."""

    def __getitem__(self, key: object) -> np.ndarray:
        return self.view(np.ndarray)[key]  # type: ignore[call-overload]

    def __array_wrap__(  # type: ignore[override]
        self, array: np.ndarray, context: object = None, return_scalar: bool = False
    ) -> object:
        plain = array.view(np.ndarray)
        return plain[()] if return_scalar else plain

    def __reduce__(self) -> tuple[object, ...]:
        return _embeddings, (self.view(np.ndarray), vars(self))


def _embeddings(rows: np.ndarray, places: dict[str, object]) -> Embeddings:
    vars(named := rows.view(Embeddings)).update(places)
    return named


class Embedded(NamedTuple):
    vector: np.ndarray
    path: Path | None
    frame: int | None


@overload
def embed(
    source: Source, model: PathLike | HasPipeline | None = None, *, stream: Literal[False] = False
) -> Embeddings: ...
@overload
def embed(
    source: Source, model: PathLike | HasPipeline | None = None, *, stream: Literal[True]
) -> Iterator[Embedded]: ...
def embed(
    source: Source, model: PathLike | HasPipeline | None = None, *, stream: bool = False
) -> Embeddings | Iterator[Embedded]:
    """Describe each image, page and video frame by a unit vector, as a row of an array.

    The product of two rows is their images' cosine similarity. The array's `paths` and `frames`
    say which image each row is. Only a batch of images is held at a time. A damaged file in a
    folder is skipped with a warning.

    Args:
        source: Anything that `predict` takes, such as a folder, a video or a list of arrays.
        model: "DINOv2_small", which is the default, or "DINOv2_base". Or a model or a checkpoint,
            whose backbone then describes the images. Of exports, only a recognizer's can.
        stream: Yield a `vector`, `path` and `frame` for each image as it comes. A camera needs it.

    Example:
        >>> vectors = pdx.embed("new_photos", "output/best_model")
        >>> likest = vectors.paths[(vectors[1:] @ vectors[0]).argmax() + 1]
    """
    address = address_in(source)
    if not stream and address is not None and not str(address).lower().startswith("http"):
        raise UsageError("A camera's frames have no end. Pass stream=True, and loop over them.")
    results = cast(Iterator[_Vector], predict(_describer(model), source, tile=None))
    found = (Embedded(result.vector, result.path, result.frame) for result in results)
    return found if stream else _gathered(found)


def _gathered(found: Iterator[Embedded]) -> Embeddings:
    if (first := next(found, None)) is None:
        raise DataError("The source has no images. Give at least one.")
    paths, frames = list[Path | None](), list[int | None]()

    def vectors() -> Iterator[np.ndarray]:
        for vector, path, frame in itertools.chain([first], found):
            paths.append(path)
            frames.append(frame)
            yield vector

    rows = np.fromiter(vectors(), np.dtype((np.float32, len(first.vector))))
    return _embeddings(rows, {"paths": paths, "frames": frames})


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class _Vector(Result):
    vector: np.ndarray


class _Describing(Decoder):
    """Takes the place of a model's decoder, so that images reach it as they do in `predict`."""

    def __init__(self, own: Decoder, output: int) -> None:
        whole = {key: value for key, value in own.card.recipe.items() if key != "tile"}
        super().__init__(replace(own.card, recipe=whole))
        self._own, self._output = own, output
        is_large = own.gives_maps or whole != own.card.recipe
        vars(self).update(
            transforms=own.transforms, takes_one_image=own.takes_one_image, gives_maps=is_large
        )

    def own_transforms(self, given: Chain | None) -> Chain | None:
        return self._own.own_transforms(given)

    def run(self, runner: Runner, samples: list[Sample]) -> Outputs:
        return self._own.run(runner, samples)

    def result(self, outputs: Outputs, sample: Sample, score_map: bool = False) -> Result:
        vector = outputs[self._output].astype(np.float64)
        # All zeros have no direction. Images that give them are alike, and so get the same one.
        vector = vector if vector.any() else np.ones_like(vector)
        unit = (vector / np.sqrt(np.square(vector).sum())).astype(np.float32)
        return _Vector(names=self.names, size=sample.source_size, vector=unit)

    def select(self, result: Result, topk: int, score_threshold: Threshold) -> Result:
        return result

    def within_data(self, result: Result, coverage: Coverage) -> Result:
        return result


class _Describer(Pipeline):
    def pipeline(self, device: str | None = None) -> Pipeline:
        return self

    def results(
        self,
        images: Sequence[ImageSource],
        query: Query,
        transforms: Chain | None = None,
        prepared: PreparedImages | None = None,
    ) -> Iterator[Result]:
        """A chain decodes a JPEG small only if its path is text."""
        named = [os.fspath(image) if isinstance(image, Path) else image for image in images]
        return super().results(named, query, transforms, prepared)


def _describer(model: PathLike | HasPipeline | None) -> HasPipeline:
    if model is None:
        return _published(_DINOV2[0])
    if isinstance(model, str) and not Path(model).exists():
        for name in _DINOV2:
            if model.replace("-", "_").casefold() == name.casefold():
                return _published(name)
    model = as_model(model)
    own = model.pipeline()
    if _OUTPUT in own.decoder.output_names:
        runner, output = own.runner, own.decoder.output_names.index(_OUTPUT)
    elif model.card.kind != "checkpoint":
        raise UsageError(
            f"This export of {model.card.model} gives only its answers, and no embedding. Give its "
            "checkpoint, such as best_model, or leave the model out to use DINOv2."
        )
    else:
        runner, output = _backbone_of(model), 0
    return cast(
        HasPipeline, _Describer(_Describing(own.decoder, output), runner, own.default_transforms)
    )


def _backbone_of(model: HasPipeline) -> Runner:
    stack.import_paddle()
    from paddlekit.models.base import BaseAPI  # These need Paddle, which an ONNX export does not.
    from paddlekit.models.embedding import backbone_runner

    if not isinstance(model, BaseAPI) and model.card.folder:  # A Predictor hides its network.
        model = as_model(model.card.folder)
    return backbone_runner(cast(BaseAPI, model))


@functools.lru_cache(1)
def _published(name: str) -> HasPipeline:
    """It is kept, since loading takes far longer than describing a few images."""
    stack.import_paddle()
    from paddlekit.tasks.cls.families import dinov2
    from paddlekit.tasks.cls.transforms import Compose, Normalize, SmoothResize

    model = getattr(dinov2, name)(num_classes=2)
    with logging.at_most(logging.WARNING):
        model.net_initialize("IMAGENET", seed=0)
    transforms = Compose([SmoothResize([_SIDE, _SIDE]), Normalize()])
    transforms.small_copies = SmallCopies(_DECODED_SIDE, bound=0, is_smooth=True)
    model.test_transforms = transforms
    return _describer(model)
