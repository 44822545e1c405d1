"""Finds the normalisation that weights expect, from their record, model.yml or library."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from paddlekit.errors import ModelError
from paddlekit.preprocessing.base import Chain
from paddlekit.preprocessing.shared import HALF, IMAGENET_MEAN, IMAGENET_STD
from paddlekit.runtime import logging
from paddlekit.stored.card import ModelCard
from paddlekit.stored.folder import WEIGHTS, open_model_folder
from paddlekit.weights import paddleclas, paddledet, paddleseg
from paddlekit.weights.first_layer import InputForm, can_change_form, change_form
from paddlekit.weights.pretrained import Weights
from paddlekit.weights.state import State, read_state

IMAGENET_FORM = InputForm(True, IMAGENET_MEAN, IMAGENET_STD)

_TRANSFORMERS_VIT, _TORCH_RESNET = "vit.layernorm.weight", "bn1.running_mean"


def folder_of_weights(path: Path) -> Path:
    """PaddleX 2's scripts name a checkpoint by its weights file, which then stands for its folder.

    Only the card there says what input the weights expect. Any other path comes back as it is.
    """
    if path.name != WEIGHTS or not path.is_file():
        return path
    try:
        card = ModelCard.read(path.parent)
    except ModelError:  # a weights file is usable alone
        return path
    return path.parent if card.written_by and card.kind == "checkpoint" else path


def expected_input(model: Any, source: object) -> InputForm | None:
    """Return the input that `model` must get with `source` as its `pretrain_weights`.

    It is None if that is unknown, or if the model fits its first layer to whatever it is fed.
    """
    if model.adapts_to_normalisation or model.card.input_channel != 3:
        return None
    if record := model.published_weights(source):
        return form_of_record(record)
    if not isinstance(source, str | os.PathLike):
        return None
    try:
        if (folder := folder_of_weights(Path(source))).is_dir():
            card = open_model_folder(folder)[1]
            form = form_of(card.transforms, card.to_rgb)
            return form if form and form.mean else None
        # A user's own network may well name its layers as some library does.
        return None if model.card.custom_class else form_of_library(read_state(Path(source)))
    except ModelError:
        return None  # loading them says what is wrong


def fit_to_transforms(model: Any, expected: InputForm, transforms: Chain) -> None:
    """Refit the first layer of pretrained weights to a usual input that is not the expected one.

    A mean of the user's own is left to act, as it may well bring unusual images nearer to photos.
    """
    if any(getattr(step, "white_level", None) not in (None, 255) for step in transforms.transforms):
        return  # deeper images are standardised on their own scale
    given = form_of(model.decoder_class.transforms.describe(transforms), transforms.to_rgb)
    if given is None or given == expected:
        return
    is_usual = given[1:] in (expected[1:], IMAGENET_FORM[1:], (HALF, HALF))
    # Nothing says that the first convolution of a user's network reads the image as it comes.
    if is_usual and not model.card.custom_class and can_change_form(model.net):
        change_form(model.net, expected, given)
        logging.info(
            f"The pretrained weights expect {_in_words(expected)}, so their first layer is fitted "
            "to the training transforms."
        )
    else:
        logging.warning(
            f"The pretrained weights expect {_in_words(expected)}. The training transforms differ, "
            "so the model may learn more slowly."
        )


def _in_words(form: InputForm) -> str:
    order = "RGB" if form.is_rgb else "BGR"
    return f"Normalize(mean={list(form.mean)}, std={list(form.std)}) on {order}"


def form_of_record(record: Weights) -> InputForm:
    return InputForm(record.colour_order == "RGB", list(record.mean), list(record.std))


def form_of_library(state: State) -> InputForm | None:
    """Infer the normalisation from the library whose names the tensors have, if it is known."""
    if paddleseg.is_official(state) or _TRANSFORMERS_VIT in state:
        return InputForm(True, HALF, HALF)
    tests = paddleclas.is_official, paddledet.is_official, paddleseg.is_stdc
    is_known = _TORCH_RESNET in state or any(is_theirs(state) for is_theirs in tests)
    return IMAGENET_FORM if is_known else None


def form_of(entries: list[dict[str, Any]] | None, is_rgb: bool) -> InputForm | None:
    """Read the normalisation from model.yml's transforms. Only a range of 0..255 gives a mean."""
    if not entries:
        return None
    found = [entry["Normalize"] for entry in entries if entry.get("Normalize")]
    if (
        len(found) != 1
        or set(found[0].get("max_val", [255])) != {255}
        or any(found[0].get("min_val", ()))
    ):
        return InputForm(is_rgb, (), ())
    return InputForm(is_rgb, *(np.resize(found[0][key], 3).tolist() for key in ("mean", "std")))
