"""Prunes a model to a share of its FLOPs, and fine-tunes it with the original as its teacher."""

import dataclasses
from pathlib import Path
from typing import Any

from paddlekit.core.folder import BEST_MODEL
from paddlekit.datasets.base import Dataset
from paddlekit.det import transforms as det_steps
from paddlekit.errors import UsageError
from paddlekit.loading import load_model
from paddlekit.models.base import BaseAPI
from paddlekit.parallel.devices import Devices, training_devices
from paddlekit.pruning.ranking import check_reachable
from paddlekit.pruning.routes import prune_to_share
from paddlekit.recipes.recipe import Recipe
from paddlekit.recipes.segmentation import SegmentationRecipe
from paddlekit.recipes.training import read_data, recipe_class
from paddlekit.transforms.base import Chain
from paddlekit.utils import checks, logging
from paddlekit.utils.atomic import PathLike

_RATE_SHARE = 0.5  # of the recipe's, as the weights need mending and not learning


def _training_chain(model: BaseAPI, recipe: Recipe, evaluating: Chain) -> Chain:
    """A script's own augmentation is not stored, so it gets the evaluation steps and flips."""
    if "image_size" in model.card.recipe:
        chain = recipe.train_transforms(model.card.recipe["image_size"])
    else:
        chain = evaluating.copy()
        chain.add_augmenters([det_steps.RandomHorizontalFlip()])
    chain.upright = evaluating.upright
    return chain


def prune(
    model_dir: PathLike,
    data: PathLike,
    flops: float = 0.5,
    *,
    save_dir: PathLike = "pruned",
    epochs: int | None = None,
    batch_size: int | None = None,
    devices: Devices = "auto",
    seed: int = 0,
    **settings: Any,
) -> Any:
    """Keep at most the share `flops` of a checkpoint's work, and return the best fine-tuned model.

    Its card's `pruning` has the FLOPs and parameters before and after, and the original's score.
    """
    share = checks.number("flops", flops, 0.01, 0.99)
    model, teacher = load_model(model_dir), load_model(model_dir)
    if not isinstance(model, BaseAPI):
        raise UsageError(f"{model_dir} is an export. Prune its checkpoint, such as best_model.")
    if Path(model_dir).resolve().is_relative_to(Path(save_dir).resolve()):
        raise UsageError(
            f"{save_dir} holds the original. Choose another folder for the pruned one."
        )
    channels, stored = model.channels(), model.card.recipe
    check_reachable(channels, share, model.card.model)
    found = read_data(
        data, model.model_type, save_dir, stored.get("split_seed", 0), stored.get("format")
    )
    places = training_devices(devices)
    recipe = recipe_class(found, None, model)(
        found, places[0].partition(":")[0], stored.get("bands", {}), stored.get("colours", {})
    )
    if isinstance(recipe, SegmentationRecipe):
        recipe = dataclasses.replace(recipe, tile=stored.get("tile"))
    if devices == "auto" and len(places) > 1 and batch_size is None:
        devices = recipe.gpus_filled(len(places))
        places = places[:devices]

    def dataset(split: str, chain: Chain) -> Dataset:
        entries = found.dataset(
            found.splits[split], chain, split == "train", split, stored.get("tile")
        )
        return model.pipeline().matched(entries)

    val_set = dataset("val", model.pipeline().arranged(None, "eval"))
    train_set = dataset("train", _training_chain(model, recipe, val_set.transforms))
    size = min(
        len(train_set),
        checks.whole_number("batch_size", batch_size or recipe.batch_size(len(places))),
    )
    steps = len(train_set) // size
    epochs = checks.whole_number("epochs", epochs or stored.get("epochs") or recipe.epochs(steps))
    chosen = recipe.settings(steps, epochs, size, model, {"pretrain_weights": None, **settings})
    chosen["learning_rate"] *= _RATE_SHARE
    chosen.update(freeze_bn=False, metric=model.card.metric, seed=seed)
    chosen["shrink_batch"] = batch_size is None
    chosen = {key: value for key, value in {**chosen, **settings}.items() if value is not None}

    model.move_to(places[0])
    name, original = next(iter(model._evaluate(val_set, size, None, None)[0].items()))
    prune_to_share(
        model, channels, model.build_train_data_loader(train_set, size, seed=seed), share
    )
    model.card.pruning["original_metrics"] = {name: original}
    model.card.recipe = {**stored, "epochs": epochs} if stored else {}
    model.train_loop(
        epochs,
        train_set,
        size,
        val_set,
        save_dir=save_dir,
        devices=devices,
        teacher=teacher,
        **chosen,
    )
    best = load_model(Path(save_dir, BEST_MODEL))
    logging.info(
        f"{name} was {original:.4f}, and is {best.card.eval_metrics[name]:.4f} after pruning."
    )
    return best
