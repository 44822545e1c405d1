"""`load_model`, for checkpoints and exports alike."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import cast, get_args

from paddlekit import tasks
from paddlekit.errors import ModelError, UsageError
from paddlekit.inference.decoder import Decoder
from paddlekit.inference.pipeline import Pipeline
from paddlekit.inference.probes import input_size
from paddlekit.io.atomic import PathLike
from paddlekit.options.find import Find, wanted_in
from paddlekit.paddlex.models import Model
from paddlekit.runtime import checks, logging, stack
from paddlekit.runtime.names import SamSize
from paddlekit.stored.folder import BEST_MODEL, CARD, is_model_folder, open_model_folder

FINDER = "OWLViT"
"""The name of the model that finds objects by words or by examples."""
_MOST_RESCALING = 1.25


def load_model(
    model_dir: PathLike, fixed_input_shape: Sequence[int] | None = None, *, find: Find | None = None
) -> Model:
    """Open a model. One from a checkpoint can be trained further.

    Args:
        model_dir: A checkpoint, an export, or a published name such as "DETR".
        fixed_input_shape: [width, height], the only size that its exports will then take. A
            detector's or segmenter's transforms are changed to give that size.
        find: For "OWLViT", what to find: words such as "raccoon,cat", or a dictionary from each
            class to its words or its example crops.

    Example:
        >>> pdx.load_model("output/best_model").labels
        ['circle', 'cross', 'triangle']
    """
    if find is not None:
        return _finder(model_dir, fixed_input_shape, find)
    folder, decoder = open_folder(model_dir)
    card = decoder.card
    if fixed_input_shape is not None:
        _fix_shape(folder, decoder, fixed_input_shape)
    if card.kind == "checkpoint":
        from paddlekit.tasks.zoo import load_checkpoint  # it needs Paddle

        return cast(Model, load_checkpoint(folder, card))
    model = tasks.of_card(card).exported_model(folder, decoder)
    model.pipeline()  # a damaged file fails here, not at the first prediction
    return cast(Model, model)


def finds_by_name(model: object) -> bool:
    """Whether `model` is the name OWLViT, however it is spelled, and no model's folder."""
    if not isinstance(model, str | os.PathLike):
        return False
    is_named = os.fspath(model).replace("-", "").casefold() == FINDER.casefold()
    return is_named and not Path(model, CARD).exists()


def names_a_model(place: PathLike) -> bool:
    """Whether an argument is a model's name, folder or file, and so no place of images."""
    path = Path(place)
    if finds_by_name(place) or path.suffix == ".onnx" or path.name == CARD:
        return True
    if path.is_dir():
        return is_model_folder(path) or (path / BEST_MODEL).is_dir()
    return os.fspath(place).casefold() in map(str.casefold, tasks.published_names())


def sam_size(model: object) -> SamSize | None:
    """The size that a name such as SAM or SAM_large means. A model's folder has none."""
    if not isinstance(model, str | os.PathLike) or Path(model, CARD).exists():
        return None
    sizes: dict[str, SamSize] = {"": "tiny", **{f"_{size}": size for size in get_args(SamSize)}}
    named = re.fullmatch(r"sam(?:2|2\.1)?(_\w+)?", os.fspath(model).casefold().replace("-", "_"))
    return sizes.get(named[1] or "") if named else None


def check_takes_find(model: object) -> None:
    if not finds_by_name(model):
        name = model if isinstance(model, str | os.PathLike) else "This model"
        raise UsageError(
            f"{name} has its classes already, so it takes no --find (`find=`). Leave that out, or "
            f"give {FINDER} as the model."
        )


def _finder(model: PathLike, shape: Sequence[int] | None, find: Find) -> Model:
    check_takes_find(model)
    classes = wanted_in(find)
    stack.import_paddle()
    from paddlekit.tasks.det.owlvit.building import model_for

    finder = model_for(classes)
    if shape is not None:
        finder.fixed_input_shape = shape
    return cast(Model, finder)


def open_folder(model_dir: PathLike) -> tuple[Path, Decoder]:
    """Return a model's folder, and the postprocessor that its card describes."""
    folder, card = open_model_folder(located(model_dir))
    return folder, tasks.of_card(card).decoder_for(card)


def located(model: PathLike) -> PathLike:
    """Return the folder of the published checkpoint that `model` names, or else `model` itself."""
    if not isinstance(model, str | os.PathLike) or os.fspath(model) != Path(model).name:
        return model
    if finds_by_name(model):
        raise UsageError(
            f'{FINDER} must be told what to find, as in --find "raccoon,cat" (`find=` in Python).'
        )
    if sam_size(model):
        raise UsageError(
            f"{model} finds nothing by itself: it outlines boxes or points. Run `paddlekit label "
            f"{model} DATA`, or call `pdx.SAM()(image, boxes=...)` in Python."
        )
    text, names = os.fspath(model), tasks.published_names()
    name = next((name for name in names if name.casefold() == text.casefold()), None)
    if Path(text).exists():
        if name:
            logging.warning_once(f"Using the folder {text}, not the published model of that name.")
        return model
    if name is None:
        raise ModelError(
            f"{text} is not a model folder: it does not exist. Check the path, or give a name "
            f"that `paddlekit models` lists.{checks.did_you_mean(text, [*names, FINDER, 'SAM'])}"
        )
    from paddlekit.tasks.published import checkpoint_folder  # it needs Paddle

    return checkpoint_folder(name)


def _fix_shape(folder: Path, decoder: Decoder, shape: Sequence[int]) -> None:
    card = decoder.card
    if not isinstance(shape, list | tuple) or len(shape) != 2:
        raise UsageError(f"fixed_input_shape must be [width, height], not {shape!r}.")
    if card.kind in ("paddlex", "foreign") and card.fixed_input_shape not in (None, list(shape)):
        raise UsageError(f"{folder} was exported for {card.fixed_input_shape}, and takes no other.")
    shape = [checks.whole_number("A side", side) for side in shape]
    if card.recipe.get("tile") and card.transforms and not card.is_end_to_end:
        _check_keeps_scale(decoder, shape)
    card.fixed_input_shape = shape
    if (resizing_to := decoder.transforms.resizing_to) and card.transforms:
        card.transforms = resizing_to(card.transforms, card.fixed_input_shape)


def _check_keeps_scale(decoder: Decoder, shape: Sequence[int]) -> None:
    """Each tile is fitted into the shape, so the shape of a whole photo would enlarge it."""
    side, idle = decoder.card.recipe["tile"], Pipeline(decoder, runner=list)  # which is never run
    width, height = input_size(idle, (side, side))
    if not 1 / _MOST_RESCALING <= min(shape) / min(width, height) <= _MOST_RESCALING:
        raise UsageError(
            f"This model takes a photo in tiles of {side}, and "
            f"fixed_input_shape is the network's input for one tile. Give {width},{height}: "
            f"{shape[0]},{shape[1]} would change the scale that it learned."
        )
