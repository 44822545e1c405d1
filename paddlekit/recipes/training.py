"""`paddlekit.train`: a folder of labelled images in, the best model out."""

import dataclasses
import functools
import inspect
from pathlib import Path
from typing import Any

from paddlekit.core.card import ModelCard
from paddlekit.core.folder import EVAL_DETAILS, open_model_folder
from paddlekit.datasets.base import Dataset
from paddlekit.datasets.checking import check_splits
from paddlekit.datasets.folder_data import FolderData
from paddlekit.datasets.instance_masks import mask_counts
from paddlekit.datasets.layouts import model_type_of, read_folder
from paddlekit.datasets.leaks import report_leaks
from paddlekit.engine.checkpoint import Checkpoint
from paddlekit.engine.group import Group
from paddlekit.engine.run_folder import CURVES_FILE, REPORT_FILE, RunFolder
from paddlekit.engine.session import LATEST, find_checkpoint
from paddlekit.errors import ModelError, PaddlekitError, UsageError
from paddlekit.models.base import BaseAPI
from paddlekit.models.picodet import SIZES, PicoDet
from paddlekit.models.rcnn import FasterRCNN
from paddlekit.models.zoo import model_classes
from paddlekit.parallel.devices import Devices, training_devices
from paddlekit.recipes.bands import measure_bands
from paddlekit.recipes.classification import ClassificationRecipe
from paddlekit.recipes.detection import DetectionRecipe, InstanceRecipe
from paddlekit.recipes.fallback import RESNETS, first_reachable
from paddlekit.recipes.recipe import SMALLEST_SIZE, Recipe, card_of
from paddlekit.recipes.report import save_report
from paddlekit.recipes.segmentation import SegmentationRecipe
from paddlekit.transforms.base import Chain
from paddlekit.utils import checks, logging, stack
from paddlekit.utils.atomic import PathLike
from paddlekit.utils.text import read_json
from paddlekit.weights.inputs import IMAGENET_FORM, expected_input

_RECIPES = {
    "classifier": ClassificationRecipe,
    "detector": DetectionRecipe,
    "segmenter": SegmentationRecipe,
}
_SIZED_MODELS = {f"PicoDet-{size}": (PicoDet, {"size": size}) for size in SIZES}
_OWN_NAMES = {
    "num_epochs": "epochs",
    "train_batch_size": "batch_size",
    "resume_checkpoint": "resume",
    "train_dataset": "data",
    "eval_dataset": "data",
}


def train(
    data: PathLike,
    model: str | type[BaseAPI] | BaseAPI | None = None,
    *,
    task: str | None = None,
    backbone: str | None = None,
    epochs: int | None = None,
    image_size: int | None = None,
    batch_size: int | None = None,
    devices: Devices = "auto",
    seed: int | None = None,
    resume: bool | PathLike = False,
    save_dir: PathLike = "output",
    tile: int | None = None,
    upright: bool | None = None,
    format: str | None = None,
    **settings: Any,
) -> Any:
    """Train on a folder of labelled images, and return the best model.

    `model` is a name, a class or a model that you built. `task` is 'cls', 'det', 'ins' or 'seg'.
    What is left at None is chosen for the data and the device, or taken from the resumed run.
    `resume` is a checkpoint folder, or True for the newest in `save_dir`. For a segmenter, `tile`
    cuts images into parts of that side instead of shrinking them. `upright=False` ignores EXIF
    tags. `format` is for data that can be read in two ways.
    `settings` are further arguments of a model's `train`, and override the recipe's.
    """
    for name in _OWN_NAMES.keys() & settings.keys():
        raise UsageError(f"paddlekit.train calls {name} `{_OWN_NAMES[name]}`.")
    group = Group.join()
    request = LATEST if resume is True else resume or None
    earlier = group.on_main(lambda: _earlier_choices(request, save_dir))
    split_seed = earlier.get("split_seed", checks.whole_number("seed", seed or 0, 0))
    model_type = model_type_of(task) or _segmenter_type(model) or earlier.get("model_type")
    format = format or earlier.get("format")
    found = read_data(data, model_type, save_dir, split_seed, format)
    is_classifier = model and _resolved(model)[0].model_type == "classifier"
    has_shapes = found.model_type == "detector" and found.format not in ("voc", "coco")
    if is_classifier and has_shapes and not (model_type or format):  # as in class folders
        found = read_data(data, "classifier", save_dir, split_seed)
    report_leaks(found)
    if earlier and earlier.get("split_digest") != found.split_digest:
        logging.warning(f"{found.root} has changed, so val may hold images that were trained on.")

    places = training_devices(devices) if group.world_size == 1 else [_launched_device()]
    ranks = group.world_size if group.world_size > 1 else len(places)
    weights, model = settings.get("pretrain_weights", "IMAGENET"), model or earlier.get("model")
    if (
        not (model or task)
        and (card := card_of(weights))
        and card.model_type == found.model_type != "classifier"
    ):
        model = card.model
    bands = earlier.get("bands", {}) if earlier else _bands_for(model, found)
    recipe = recipe_class(found, task, model)(found, places[0].partition(":")[0], bands)
    if (tile := earlier.get("tile") if tile is None else tile) is not None:
        if not isinstance(recipe, SegmentationRecipe):
            raise UsageError(f"tile is for segmenters, and {found.root} is a {found.model_type}'s.")
        recipe = dataclasses.replace(recipe, tile=checks.whole_number("tile", tile, SMALLEST_SIZE))
    gpus_used = None
    if devices == "auto" and len(places) > 1 and batch_size is None:
        devices = ranks = gpus_used = _gpus_to_use(recipe, len(places), earlier)
    upright = earlier.get("upright", True) if upright is None else upright
    if image_size is None:
        image_size = earlier.get("image_size") or recipe.image_size()
    size = checks.whole_number("image_size", image_size, SMALLEST_SIZE)

    @functools.cache
    def build(other: str | None) -> Any:
        if recipe.data.model_type == "classifier":
            return _build(recipe, other or model, earlier, size, backbone, weights)
        return _build(recipe, model, earlier, size, other or backbone, weights)

    network = build(None)
    if not earlier and "pretrain_weights" not in settings and not network.has_weights:
        is_named = model if found.model_type == "classifier" else backbone or network is model
        others = RESNETS if network.backbone in RESNETS and not is_named else ()
        other, weights = group.on_main(lambda: list(first_reachable(build, others)))
        network, settings = build(other), {**settings, "pretrain_weights": weights}
    colours = (
        earlier.get("colours", {}) if earlier else group.on_main(lambda: _colours(network, weights))
    )
    recipe = dataclasses.replace(recipe, colours=colours)
    if earlier:
        epochs = earlier["epochs"] if epochs is None else epochs
        given = {"train_batch_size": batch_size, "seed": seed}
        chosen = {name: value for name, value in given.items() if value is not None}
    else:
        may_shrink = batch_size is None
        batch_size = recipe.batch_size(ranks) if batch_size is None else batch_size
        per_step = checks.whole_number("accumulate_steps", settings.get("accumulate_steps", 1))
        per_step *= checks.whole_number("batch_size", batch_size)
        steps = max(1, recipe.images // per_step)
        epochs = recipe.epochs(steps) if epochs is None else checks.whole_number("epochs", epochs)
        chosen = recipe.settings(steps, epochs, per_step, network, settings)
        chosen.update(train_batch_size=batch_size, seed=split_seed, shrink_batch=may_shrink)
    chosen.update(settings)
    network.card.recipe = {
        "model": network.card.model,
        "image_size": size,
        "epochs": epochs,
        "split_seed": split_seed,
        "split_digest": found.split_digest,
        **{
            k: v
            for k, v in {
                "bands": dict(bands),
                "colours": colours,
                "tile": recipe.tile_size(),
                "format": format,
                "gpus": gpus_used,
            }.items()
            if v
        },
    }
    if group.is_main:
        _report(recipe, network.card, chosen)

    def dataset(split: str, transforms: Chain) -> Dataset:
        transforms.upright = upright
        return found.dataset(
            found.splits[split], transforms, split == "train", split, recipe.tile_size()
        )

    val_set = dataset("val", recipe.eval_transforms(size))
    network.train(
        epochs,
        dataset("train", recipe.train_transforms(size)),
        eval_dataset=val_set,
        save_dir=save_dir,
        devices=devices,
        resume_checkpoint=request,
        **chosen,
    )
    best = RunFolder(save_dir).best_model
    if stored := group.on_main(lambda: best.exists() and Checkpoint.read(best).to_plain()):
        network.adopt(Checkpoint.from_plain(stored))
        if group.is_main:
            _save_report(network, val_set, best)
    return network


def _launched_device() -> str:
    return "gpu" if stack.gpu_count() else "cpu"


def _gpus_to_use(recipe: Recipe, available: int, earlier: dict[str, Any]) -> int:
    if earlier:  # whose batch was made for the GPUs that it started on
        return min(earlier.get("gpus", available), available)
    if (count := recipe.gpus_filled(available)) < available:
        logging.info(f"{recipe.images} images fill {count} of the {available} GPUs.")
    return count


def _save_report(network: Any, val_set: Dataset, best: Path) -> None:
    """From the evaluation that training stored. The model is saved, so a fault is no error."""
    page, curves = best.with_name(REPORT_FILE), best.with_name(CURVES_FILE)
    try:
        details = read_json(best / EVAL_DETAILS)
        metrics = {**network.card.eval_metrics, **details.get("summary", {})}
        save_report(page, network, val_set, metrics, details, curves)
    except (PaddlekitError, OSError, LookupError) as error:  # a resumed run's data may differ
        logging.warning(f"No {page} was written ({error}). Use `paddlekit evaluate --report`.")
    else:
        logging.info(f"{page} shows the scores and the worst mistakes.")


def _resolved(model: Any) -> tuple[Any, dict[str, Any]]:
    """A model or its class, and the arguments that its name implies."""
    if isinstance(model, BaseAPI) or (inspect.isclass(model) and issubclass(model, BaseAPI)):
        return model, {}
    choices = {**{name: (kind, {}) for name, kind in model_classes().items()}, **_SIZED_MODELS}
    return choices[checks.one_of("model", model, choices)]


def _segmenter_type(model: Any) -> str | None:
    """VOC has boxes and masks side by side, so a segmenter must ask for the masks."""
    return "segmenter" if model and _resolved(model)[0].model_type == "segmenter" else None


def _colours(network: BaseAPI, weights: Any) -> dict[str, Any]:
    form = expected_input(network, weights)
    if form is None or form == IMAGENET_FORM or not form.is_rgb:
        return {}
    return {"mean": list(form.mean), "std": list(form.std)}


def _bands_for(model: Any, found: FolderData) -> dict[str, Any]:
    sources = [image for image, _ in found.splits["train"]]
    return measure_bands(sources, model.card.input_channel if isinstance(model, BaseAPI) else None)


def recipe_class(found: FolderData, task: str | None, model: Any) -> type[Recipe]:
    """Boxes or masks: the model decides, else the task, else whether the objects have masks."""
    if found.model_type != "detector":
        return _RECIPES[found.model_type]
    if model:
        learns_masks = getattr(_resolved(model)[0], "has_masks", False)
        if task and learns_masks != (task == "ins"):
            raise UsageError(
                f"That model {'gives' if learns_masks else 'has no'} masks, so it can't do "
                f"the task {task!r}. Leave out one of the two."
            )
    elif task:
        learns_masks = task == "ins"
    else:
        splits = (found.splits[split] for split in ("train", "val"))
        masked, bare = mask_counts(
            [o for part in splits for _, entry in part for o in entry.objects]
        )
        learns_masks = masked > 0 and not bare
        if masked and bare:
            logging.warning(
                f"{bare} of {masked + bare} objects have no mask, so only boxes are learned."
            )
        elif masked:
            logging.info(
                "The objects have masks, so those are learned. --task det learns boxes alone, "
                "and --task seg label maps."
            )
    return InstanceRecipe if learns_masks else DetectionRecipe


def _build(
    recipe: Recipe,
    model: Any,
    earlier: dict[str, Any],
    size: int,
    backbone: str | None,
    weights: Any,
) -> Any:
    found, (model, arguments) = recipe.data, _resolved(model or recipe.model_name())
    name = model.card.model if isinstance(model, BaseAPI) else model.__name__
    if model.model_type != found.model_type:
        raise UsageError(
            f"{name} is a {model.model_type}, but {found.root} was read as data for a "
            f"{found.model_type} ({found.layout}). Choose another model, or set the task."
        )
    if isinstance(model, BaseAPI):
        if backbone is not None:
            raise UsageError(f"That {name} has its backbone already. Leave backbone out.")
        return model
    if earlier.get("model") == name:
        usual = {**earlier["init_params"], **({"backbone": backbone} if backbone else {})}
    else:
        usual = recipe.model_arguments(name, size, backbone, weights)
        if recipe.channels != usual.get("input_channel", 3):
            usual["input_channel"] = recipe.channels
    counts_background = issubclass(model, FasterRCNN)
    return model(**{**usual, **arguments, "num_classes": len(found.labels) + counts_background})


def _earlier_choices(request: PathLike | None, save_dir: PathLike) -> dict[str, Any]:
    folder = None if request is None else find_checkpoint(request, RunFolder(save_dir))
    if folder is None:
        return {}
    card = open_model_folder(folder)[1]
    if not {"model", "image_size", "epochs", "split_seed"} <= card.recipe.keys():
        raise ModelError(
            f"{folder} was trained by a script with transforms of its own. Resume it there, with "
            "resume_checkpoint=, or start a new run with it as pretrain_weights."
        )
    return {
        **card.recipe,
        **{k: getattr(card, k) for k in ("model_type", "init_params", "upright")},
    }


def read_data(
    data: PathLike, model_type: str | None, save_dir: PathLike, seed: int, format: str | None = None
) -> FolderData:
    if Path(save_dir).resolve().is_relative_to(Path(data).resolve()):
        raise UsageError(
            f"save_dir {save_dir} is inside the dataset {data}, which is never written to. "
            "Choose one outside it."
        )
    found = read_folder(data, model_type, format).with_val_split(seed)
    check_splits(found)
    return found


def _report(recipe: Recipe, card: ModelCard, chosen: dict[str, Any]) -> None:
    found = recipe.data
    counts = ", ".join(f"{len(found.splits[split])} {split}" for split in ("train", "val"))
    drawn = f" (val held out with seed {card.recipe['split_seed']})" if found.split_digest else ""
    logging.info(f"Data: {found.layout}, {len(found.labels)} classes, {counts} images{drawn}.")
    size, epochs = card.recipe["image_size"], card.recipe["epochs"]
    arguments = ", ".join(f"{name}={value!r}" for name, value in card.init_params.items())
    logging.info(f"Model: {card.model}({arguments}).")
    logging.info(f"Run: {epochs} epochs at {size} px, on {recipe.kind.upper()}.")
    logging.info(f"Transforms: {recipe.transforms_in_words}.")
    if recipe.bands:
        logging.info(f"Bands: {recipe.channels}, each normalised by its own mean and deviation.")
    if tile := recipe.tile_size():
        logging.info(f"Tiles: the images are cut into {recipe.images} parts of up to {tile} px.")
    if chosen:
        logging.info(f"Settings: {', '.join(f'{name}={value}' for name, value in chosen.items())}.")
