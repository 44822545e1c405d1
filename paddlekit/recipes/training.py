"""`paddlekit.train`: a folder of labelled images in, the best model out."""

import inspect
from pathlib import Path
from typing import Any

from paddlekit.core.card import ModelCard
from paddlekit.core.folder import open_model_folder
from paddlekit.datasets.imagenet import ClassificationDataset
from paddlekit.datasets.layouts import ClassificationData, read_folder
from paddlekit.engine.checkpoint import Checkpoint
from paddlekit.engine.group import Group
from paddlekit.engine.run_folder import RunFolder
from paddlekit.engine.session import LATEST, find_checkpoint
from paddlekit.errors import DataError, ModelError, UsageError
from paddlekit.models.classifier import BaseClassifier
from paddlekit.models.zoo import model_classes
from paddlekit.parallel.devices import Devices, resolve_devices
from paddlekit.recipes import classification as recipe
from paddlekit.utils import checks, logging, stack
from paddlekit.utils.atomic import PathLike

_OWN_NAMES = {
    "num_epochs": "epochs",
    "train_batch_size": "batch_size",
    "resume_checkpoint": "resume",
    "train_dataset": "data",
    "eval_dataset": "data",
}


def train(
    data: PathLike,
    model: str | type[BaseClassifier] | None = None,
    *,
    epochs: int | None = None,
    image_size: int | None = None,
    batch_size: int | None = None,
    devices: Devices = "auto",
    seed: int | None = None,
    resume: bool | PathLike = False,
    save_dir: PathLike = "output",
    **settings: Any,
) -> BaseClassifier:
    """Train on class folders or PaddleX list files, and return the best model.

    Whatever is left at None is chosen for the data and the device, or taken from the resumed run.
    `resume` is a checkpoint folder, or True for the newest in `save_dir`. `settings` are further
    arguments of a model's `train`, and override the recipe's.
    """
    for name in _OWN_NAMES.keys() & settings.keys():
        raise UsageError(f"paddlekit.train calls {name} `{_OWN_NAMES[name]}`.")
    group = Group.join()
    request = LATEST if resume is True else resume or None
    earlier = group.on_main(lambda: _earlier_choices(request, save_dir))
    split_seed = earlier.get("split_seed", checks.whole_number("seed", seed or 0, 0))
    found = _read_data(data, save_dir, split_seed)
    if earlier and earlier.get("split_digest") != found.split_digest:
        logging.warning(
            f"{found.root} has changed, so val may now hold images that were trained on."
        )

    places = resolve_devices(devices, stack.gpu_count())
    kind, images = places[0].partition(":")[0], len(found.splits["train"])
    ranks = group.world_size if group.world_size > 1 else len(places)
    network = _model_class(model or earlier.get("model") or recipe.choose_model(images, kind))(
        num_classes=len(found.labels)
    )
    if image_size is None:
        image_size = earlier.get("image_size") or recipe.choose_image_size(
            found.splits["train"], kind
        )
    image_size = checks.whole_number("image_size", image_size, recipe.SMALLEST_SIZE)
    if earlier:
        epochs = earlier["epochs"] if epochs is None else epochs
        given = {"train_batch_size": batch_size, "seed": seed}
        chosen = {name: value for name, value in given.items() if value is not None}
    else:
        if batch_size is None:
            batch_size = recipe.choose_batch_size(images, ranks)
        per_step = checks.whole_number("batch_size", batch_size) * checks.whole_number(
            "accumulate_steps", settings.get("accumulate_steps", 1)
        )
        steps = max(1, images // per_step)
        epochs = recipe.choose_epochs(steps, kind) if epochs is None else epochs
        published = network.published_weights(settings.get("pretrain_weights", "IMAGENET"))
        chosen = recipe.choose_settings(
            steps,
            checks.whole_number("epochs", epochs),
            per_step,
            kind,
            published is not None,
            settings.get("optimizer"),
        )
        chosen.update(train_batch_size=batch_size, seed=split_seed)
    chosen.update(settings)
    network.card.recipe = {
        "model": network.card.model,
        "image_size": image_size,
        "epochs": epochs,
        "split_seed": split_seed,
        "split_digest": found.split_digest,
    }
    if group.is_main:
        _report(found, network.card, chosen, f"{ranks} x {kind}")

    train_transforms = recipe.train_transforms(image_size)
    network.train(
        epochs,
        ClassificationDataset(found.splits["train"], found.labels, train_transforms, shuffle=True),
        eval_dataset=ClassificationDataset(
            found.splits["val"], found.labels, recipe.eval_transforms(image_size)
        ),
        save_dir=save_dir,
        devices=devices,
        resume_checkpoint=request,
        **chosen,
    )
    best = RunFolder(save_dir).best_model
    if stored := group.on_main(lambda: best.exists() and Checkpoint.read(best).to_plain()):
        network.adopt(Checkpoint.from_plain(stored))
    return network


def _model_class(model: Any) -> Any:
    if inspect.isclass(model) and issubclass(model, BaseClassifier):
        return model
    classes = model_classes("classifier")
    return classes[checks.one_of("model", model, classes)]


def _earlier_choices(request: PathLike | None, save_dir: PathLike) -> dict[str, Any]:
    folder = None if request is None else find_checkpoint(request, RunFolder(save_dir))
    if folder is None:
        return {}
    choices = open_model_folder(folder)[1].recipe
    if not {"model", "image_size", "epochs", "split_seed"} <= choices.keys():
        raise ModelError(
            f"{folder} was trained by a script with transforms of its own. Resume it there, with "
            "resume_checkpoint=, or start a new run with it as pretrain_weights."
        )
    return choices


def _read_data(data: PathLike, save_dir: PathLike, seed: int) -> ClassificationData:
    if Path(save_dir).resolve().is_relative_to(Path(data).resolve()):
        raise UsageError(
            f"save_dir {save_dir} is inside the dataset {data}, which is never written to. "
            "Choose one outside it."
        )
    found = read_folder(data).with_val_split(seed)
    if "train" not in found.splits:
        raise DataError(f"{found.root} has no train split. Add a train folder or train_list.txt.")
    present = {class_id for _, class_id in found.splits["train"]}
    if len(present) < 2:
        raise DataError(
            f"{found.root} has images of only one class. A classifier needs two or more."
        )
    if "val" not in found.splits:
        raise DataError(f"{found.root} has too few images to hold any out. Add more to each class.")
    if absent := [name for index, name in enumerate(found.labels) if index not in present]:
        logging.warning(f"These classes have no training images: {checks.first_few(absent)}.")
    return found


def _report(
    found: ClassificationData, card: ModelCard, chosen: dict[str, Any], devices: str
) -> None:
    counts = ", ".join(f"{len(found.splits[split])} {split}" for split in ("train", "val"))
    drawn = f" (val held out with seed {card.recipe['split_seed']})" if found.split_digest else ""
    logging.info(f"Data: {found.layout}, {len(found.labels)} classes, {counts} images{drawn}.")
    size, epochs = card.recipe["image_size"], card.recipe["epochs"]
    logging.info(f"Model: {card.model} at {size} px, {epochs} epochs on {devices}.")
    logging.info("Transforms: random crops and flips for training, the central square otherwise.")
    if chosen:
        logging.info(f"Settings: {', '.join(f'{name}={value}' for name, value in chosen.items())}.")
