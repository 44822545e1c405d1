"""OWLViT for a command: built for what is to be found, with thresholds that suit the images."""

import contextlib
import dataclasses
import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, cast

import numpy as np

from paddlekit import tasks
from paddlekit.data.context import ReadContext
from paddlekit.data.labels.folder_data import Entry, FolderData, LabelKind
from paddlekit.data.loading.dataset import Dataset
from paddlekit.data.splits.drafts import with_drafts_marked
from paddlekit.data.spreading import spread_over
from paddlekit.errors import DataError, UsageError
from paddlekit.inference.methods import places_for
from paddlekit.inference.pipeline import Query
from paddlekit.inference.streaming import is_video
from paddlekit.io.imaging.images import ImageSource, find_images
from paddlekit.io.video import videos
from paddlekit.loading import FINDER, check_takes_find, load_model
from paddlekit.options.find import (
    Find,
    Marked,
    Wanted,
    is_readable,
    named,
    phrase_of,
    wanted_in,
)
from paddlekit.options.kinds import Devices
from paddlekit.runtime import checks, logging
from paddlekit.workflows.finder_tiles import at_best_scale, tiles_of
from paddlekit.workflows.finding.thresholds import choose_thresholds

if TYPE_CHECKING:
    from paddlekit.tasks.det.owlvit.model import OWLViT

_FEW_IMAGES = 4  # take less time than loading the model does, so they get float32's digits
_BOXES_SHOWN = 8
_MOST_VIDEOS, _FRAMES, _FRAMES_READ = 8, 24, 3000


def without_weights(model: object) -> "OWLViT":
    """A model by whose card the inputs are read, so that a wrong path costs no download."""
    check_takes_find(model)
    from paddlekit.tasks.det.owlvit.model import OWLViT  # it needs Paddle

    return OWLViT(1)


def _built(find: Find | Sequence[Wanted] | None) -> "OWLViT":
    return cast("OWLViT", load_model(FINDER, find=cast(Find, find)))


def _some_frames(path: Path, count: int) -> list[np.ndarray]:
    """Keep frames at even steps, without knowing how many will come. A fault is told later."""
    kept, step = list[np.ndarray](), 1
    with contextlib.suppress(DataError):
        for number, pixels in enumerate(
            itertools.islice(videos.Video(path).frames(), _FRAMES_READ)
        ):
            if number % step == 0:
                kept.append(pixels)
            if len(kept) > count:
                kept, step = kept[::2], step * 2
    return kept


def for_images(
    find: Find, sources: Sequence[object], query: Query, devices: Devices | None = None
) -> "OWLViT":
    """Build it for these images and videos. A live source tells nothing in advance."""
    finder = _built(find)
    if places := places_for(devices, finder.card):
        finder.move_to(places[0])
    finder.white_level = query.white_level
    stills = [cast(ImageSource, source) for source in sources if not is_video(source)]
    finder.amp = not 0 < len(stills) == len(sources) <= _FEW_IMAGES
    if query.score_threshold == "model":
        films = [source for source in sources if isinstance(source, Path) and is_video(source)]
        films = spread_over(films, _MOST_VIDEOS)
        frames = [frame for film in films for frame in _some_frames(film, _FRAMES // len(films))]
        images: Sequence[ImageSource] = [*stills, *frames]
        if query.tile == "model":
            images = at_best_scale(finder, images)
        elif query.tile:
            images = tiles_of(finder, images, query.tile)
        choose_thresholds(finder, images)
    return finder


def _as_in_data(find: Find | None, labels: Sequence[str]) -> list[Wanted]:
    """List the classes to find, each under the name that the data has for it, if any."""
    if find is None:
        return list(map(named, labels))
    spellings = {phrase_of(name): name for name in labels} | {name: name for name in labels}
    return [
        own._replace(name=spellings.get(own.name) or spellings.get(phrase_of(own.name), own.name))
        for own in wanted_in(find)
    ]


def _narrowed(found: FolderData, names: Sequence[str]) -> FolderData:
    """Keep the labels that were asked for. One word that is no class stands for them all."""
    others = [name for name in found.labels if name not in names]
    if len(others) < len(found.labels):
        if others:
            logging.info(f"Only what --find names is scored, and not {checks.first_few(others)}.")
        kept = found.with_targets(
            lambda _, own: dataclasses.replace(
                own, objects=[item for item in own.objects if item.name not in others]
            )
        )
        return dataclasses.replace(kept, labels=[n for n in found.labels if n in names])
    if len(names) > 1:
        raise UsageError(
            f"--find names none of the data's classes ({checks.first_few(others, 10)}). Leave it "
            f'out, or describe each class, as in --find "{others[0]}={names[0]}".'
        )
    logging.info(f"The data has no class {names[0]!r}, so every labelled object counts as one.")
    merged = found.with_targets(lambda _, own: own.renamed(dict.fromkeys(others, names[0])))
    return dataclasses.replace(merged, labels=list(names), category_ids={})


def _shown_if_unreadable(wanted: Wanted, train: Sequence[Entry]) -> Wanted:
    """A name such as `0` says nothing, so the class's training boxes stand in for it."""
    if all(map(is_readable, wanted.phrases)):
        return wanted
    boxes = ((image, [o.box for o in own.objects if o.name == wanted.name]) for image, own in train)
    examples = [Marked(image, own[0]) for image, own in boxes if own]
    if not examples:
        return wanted
    logging.info(f"{wanted.name!r} is no English word, so its training boxes show what it means.")
    return Wanted(wanted.name, (), (*wanted.examples, *spread_over(examples, _BOXES_SHOWN)))


def for_dataset(find: Find | None, data: Dataset, chooses: bool) -> "OWLViT":
    """Build it to be scored on `data`, whose labels therefore set no threshold."""
    finder = _built(_as_in_data(find, data.labels))
    if chooses:
        choose_thresholds(finder, data.used_images())
    return finder


def for_folder(
    find: Find | None, found: FolderData, scored: str | None, chooses: bool = True
) -> tuple["OWLViT", FolderData]:
    """Build it for a labelled folder, and give the labels that concern it.

    The train split's labels set the thresholds, unless they are among the `scored` split's.
    """
    if found.kind is not LabelKind.OBJECTS:
        raise UsageError(f"{FINDER} finds objects, but {found.root} gives {found.kind.value}.")
    classes = _as_in_data(find, found.labels)
    found = _narrowed(found, [own.name for own in classes])
    is_apart = scored is None or (scored != "train" and scored in found.splits)
    drafts = with_drafts_marked(found).drafts
    train = [entry for entry in found.splits.get("train", ()) if entry[0] not in drafts]
    finder = _built([_shown_if_unreadable(own, train) for own in classes] if is_apart else classes)
    if chooses and is_apart and train:
        pipeline = finder.pipeline()
        data = tasks.of_card(finder.card).data.dataset(
            found, train, pipeline.arranged(None, "eval")
        )
        choose_thresholds(finder, data.used_images(), data.with_labels(finder.card.class_names))
    elif chooses:
        choose_thresholds(
            finder, [image for image, _ in found.splits.get(scored or "", found.entries)]
        )
    return finder, found


def to_ship(
    model: object, find: Find | None, folders: Sequence[Path], chooses: bool = True
) -> "OWLViT":
    """Build it to be served or exported. `folders` are like what it will see, labelled or not."""
    reader = tasks.of_card(without_weights(model).card).data
    try:
        with logging.at_most(logging.ERROR):
            found = reader.read(folders, None, ReadContext()) if folders else None
    except DataError:
        if find is None:
            raise
        found = None
    if found and any(own.name in found.labels for own in _as_in_data(find, found.labels)):
        return for_folder(find, found, None, chooses)[0]
    images = [image for folder in folders for image in find_images(folder)]
    if folders and not images:
        raise DataError(f"There are no images in {checks.first_few(folders)}. Check the path.")
    if images and chooses:
        logging.info("No labels of these classes were read, so the images alone set thresholds.")
    finder = _built(find)
    if chooses:
        choose_thresholds(finder, at_best_scale(finder, images))
    return finder
