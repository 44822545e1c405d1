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
        return ModelCard.read(path) if (path / files.CARD).is_file() else None
    try:
        return card_of_weights(path.parent)
    except ModelError:  # a weights file is usable alone, and the card may be another library's
        return None


def card_of_teacher(teacher: object) -> ModelCard | None:
    """A student learns its outputs by position, so it needs the teacher's order of classes."""
    card = card_of_weights(teacher) or getattr(teacher, "card", None)
    return card if isinstance(card, ModelCard) and card.labels else None


def earlier_labels(model: Trainable, earlier: ModelCard | None) -> list[str] | None:
    """As a dataset has them."""
    labels = earlier.labels if earlier else None
    return labels[model.decoder_class.first_class :] if labels else None


def _transforms(model: Trainable, earlier: ModelCard | None) -> Chain | None:
    """Those with which the earlier model predicts, if they are known and suit this one."""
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
    teacher: object,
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
        order = earlier_labels(model, card_of_teacher(teacher) or earlier)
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
    """The card's `trained_on` with this run's images. Says first how many of val are in it.

    It also gives the card their fingerprints, which only the rank that saves checkpoints needs.
    """
    if val_set is not None:
        report_trained_images(card, val_set)
    images, val = train_set.used_images(), [] if val_set is None else val_set.used_images()
    card.trained_fingerprints = with_fingerprints_of(card, images, val)
    return packed([*unpacked(card.trained_on), *digests_of(images)])
