"""What a run takes over from the model that it starts from: transforms, split, ids and images."""

import os
from pathlib import Path

from paddlekit.data.labels.class_ids import in_earlier_order
from paddlekit.data.loading.dataset import Dataset
from paddlekit.data.splits.memory import digests_of, packed, unpacked
from paddlekit.data.splits.origin import drawn_with, lacks_transforms, origin_of, remade
from paddlekit.data.splits.trained import trained_among, with_fingerprints_of
from paddlekit.engine.trainable import Trainable
from paddlekit.errors import ModelError, UsageError
from paddlekit.inference.scoring import report_trained_images
from paddlekit.preprocessing.base import Chain
from paddlekit.preprocessing.transform_set import USERS_STEP
from paddlekit.runtime import logging
from paddlekit.stored import folder as files
from paddlekit.stored.card import ModelCard


def card_of_weights(source: object) -> ModelCard | None:
    """The card of `pretrain_weights`, if they are a model folder or the weights in one."""
    if not isinstance(source, str | os.PathLike):
        return None
    path = Path(source)
    if path.name != files.WEIGHTS:
        card = ModelCard.read(path) if files.is_model_folder(path) else None
        if card and card.kind == "foreign":
            raise ModelError(f"{path} is an export. It can be a teacher, but gives no weights.")
        return card
    try:
        return card_of_weights(path.parent)
    except ModelError:  # a weights file is usable alone, and the card may be another library's
        return None


def earlier_labels(model: Trainable, earlier: ModelCard | None) -> list[str] | None:
    """The earlier model's classes without its background, which a dataset does not list."""
    labels = earlier.labels if earlier else None
    return labels[model.decoder_class.first_class :] if labels else None


def _transforms(model: Trainable, earlier: ModelCard | None) -> Chain | None:
    """The transforms that the earlier model predicts with, if they are known and suit `model`."""
    if earlier is model.card:
        return model.test_transforms if model.pipeline().has_transforms else None
    if not earlier or earlier.model != model.card.model or not earlier.transforms:
        return None
    if any(USERS_STEP in entry for entry in earlier.transforms):
        return None
    chain = model.decoder_class.transforms.build(earlier.transforms, earlier.to_rgb)
    chain.upright = earlier.upright
    return chain


def inheriting(
    model: Trainable,
    earlier: ModelCard | None,
    teacher: ModelCard | None,
    train_set: Dataset,
    val_set: Dataset | None,
) -> tuple[Dataset, Dataset | None]:
    """Datasets from `datasets.load` follow the earlier model. Others stay as the user made them."""
    if not origin_of(train_set) and not origin_of(val_set):
        return train_set, val_set
    known = _transforms(model, earlier)
    # Both splits are drawn again or neither, so that they never overlap.
    keeps_images = val_set is None or drawn_with(train_set) != drawn_with(val_set)

    def fitted(dataset: Dataset) -> Dataset:
        chain = known if lacks_transforms(dataset) else None
        return remade(dataset, earlier or model.card, chain, keeps_images=keeps_images)

    is_val_bare = val_set is not None and lacks_transforms(val_set)
    if is_val_bare and not (known or lacks_transforms(train_set)):
        raise UsageError(
            "train_dataset has transforms and eval_dataset has none, so the model could be scored, "
            "and predict, on other input than it learns from. Pass transforms to "
            "datasets.load for both: those of training, without their random steps."
        )
    training = fitted(train_set)
    if origin_of(train_set):
        # A student learns its teacher's outputs by position, so it needs the same order.
        order = earlier_labels(model, teacher) or earlier_labels(model, earlier)
        training = training.with_labels(in_earlier_order(training.labels, order))
    return training, None if val_set is None else fitted(val_set)


def report_teachers_images(teacher: ModelCard, val_set: Dataset) -> None:
    images = val_set.used_images()
    if count := len(trained_among(images, teacher)):
        logging.warning(
            f"The teacher was trained on {count} of the {len(images)} val images, which may "
            "flatter the student's scores."
        )


def remember_images(card: ModelCard, train_set: Dataset, val_set: Dataset | None) -> str:
    """Return the card's `trained_on` with this run's training images added.

    It first says how many val images trained the model before. It also gives the card the new
    images' fingerprints, which only the rank that saves checkpoints needs.
    """
    if val_set is not None:
        report_trained_images(card, val_set)
    images, val = train_set.used_images(), [] if val_set is None else val_set.used_images()
    card.trained_fingerprints = with_fingerprints_of(card, images, val)
    return packed([*unpacked(card.trained_on), *digests_of(images)])
