"""Gives a model the weights that it starts training from."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import ClassVar, Protocol

import paddle

from paddlekit.engine.lineage import card_of_weights, earlier_labels
from paddlekit.engine.teaching.choice import LoadModel
from paddlekit.engine.trainable import Trainable
from paddlekit.errors import ModelError, UsageError
from paddlekit.nn.branches import has_branches
from paddlekit.nn.quantization.network import without_roundings
from paddlekit.paddlex.checkpoints import check_loadable
from paddlekit.runtime import checks, logging
from paddlekit.stored import folder as files
from paddlekit.stored.card import ModelCard
from paddlekit.weights import own_classes
from paddlekit.weights.first_layer import InputForm
from paddlekit.weights.inputs import (
    IMAGENET_FORM,
    folder_of_weights,
    form_of,
    form_of_library,
    form_of_record,
)
from paddlekit.weights.pretrained import Weights
from paddlekit.weights.state import State, assign, read_state, state_of
from paddlekit.weights.surplus import PublishedName

_PUBLISHED_NAMES = ("IMAGENET", "COCO", "CITYSCAPES", "DOTA", "PASCALVOC", "BAIDU10W", "PADDLECLAS")


class Initialisable(Trainable, Protocol):
    weights: ClassVar[Mapping[str, Weights]]
    stand_ins: ClassVar[Mapping[str, str]]
    backbone: str

    @property
    def is_built(self) -> bool: ...
    def build_net(self) -> paddle.nn.Layer: ...
    def published_weights(self, name: object) -> Weights | None: ...
    def convert_state(self, state: State) -> State: ...
    def variant_of(self, state: State) -> dict[str, str]: ...
    def head_names(self) -> list[str]: ...
    def head_rows(self, name: str, classes: int) -> list[int | None]: ...
    def load_pretrained(self, state: State, source: str) -> None: ...
    def note_input_form(self, form: InputForm | None) -> None: ...


def initialise(
    model: Initialisable, source: object, seed: int | None, load: LoadModel, labels: Sequence[str]
) -> None:
    state, name, form = (None, "", None) if source is None else _read(model, source, load)
    if seed is not None and not model.has_weights:
        _draw_again(model, seed)
    if state is None and labels and model.card.labels and model.has_weights:  # which it keeps
        tensors = model.net.state_dict()
        head = {key: tensors[key].numpy() for key in model.head_names()}
        for key, array in _head_by_name(model, head, model.card, labels).items():
            assign(tensors[key], array)
    if state is not None:
        parent = None if model.published_weights(source) else card_of_weights(source)
        earlier_variant = model.card.variant
        model.set_variant(model.variant_of(state))
        try:
            state = _fitted_to_roundings(model, state, name)
            if (card := _pruned_card(model, source)) is not None:
                model.narrow_to(state, card)
            model.load_pretrained(state | _head_by_name(model, state, parent, labels), name)
        except ModelError:
            model.set_variant(earlier_variant)
            raise
        model.card.completed_epochs, model.card.eval_metrics = 0, {}
        model.card.score_threshold = model.card.class_thresholds = None
        model.card.operating_point = {}
        model.card.trained_on = parent.trained_on if parent else None
        model.card.trained_fingerprints = parent.trained_fingerprints if parent else None
        model.note_input_form(form)
        logging.info(f"Loaded {name}.")
    model.mark_weights_chosen()


def _fitted_to_roundings(model: Initialisable, state: State, name: str) -> State:
    """A new run calibrates its own ranges. Merged branches, though, have no float form to go to."""
    floats = without_roundings(state)
    if len(floats) < len(state) and has_branches(model.net):
        model.add_roundings(state)
    if not model.card.is_quant_aware:
        return floats
    if len(floats) == len(state):
        raise ModelError(
            f"This {model.card.model} is quantization-aware, and {name} is in float. Load it into "
            "a new model, and train that with quant_aware=True."
        )
    return state


def _head_by_name(
    model: Initialisable, state: State, parent: ModelCard | None, labels: Sequence[str]
) -> State:
    """Return the head in `parent`'s `state` with rows for `labels`, if they share a class."""
    is_same_task = parent is not None and parent.model_type == model.card.model_type
    earlier = earlier_labels(model, parent) if is_same_task else None
    if not earlier or list(labels) == earlier:
        return {}
    if not (shared := own_classes.earlier_ids(labels, earlier)):
        return {}
    tensors, head = model.net.state_dict(), {}
    for key in (key for key in model.head_names() if key in state):
        rows = model.head_rows(key, len(earlier)), model.head_rows(key, len(labels))
        head[key] = own_classes.rearranged(state[key], tensors[key].shape, *rows, shared)
    if head and all(list(array.shape) == tensors[key].shape for key, array in head.items()):
        logging.info(own_classes.in_words(labels, shared))
    return head


def stand_in_for(model: Initialisable, name: str) -> str | None:
    key = name.upper()
    return model.stand_ins.get(f"{key} for {model.backbone}") or model.stand_ins.get(key)


def _pruned_card(model: Initialisable, source: object) -> ModelCard | None:
    is_path = isinstance(source, str | os.PathLike) and not model.published_weights(source)
    if not is_path or not Path(str(source)).is_dir():
        return None
    card = files.open_model_folder(str(source))[1]
    if card.status == "Prune" and card.model != model.card.model:
        raise ModelError(f"{source} is pruned, so it can start only another {card.model}.")
    return card if card.status == "Prune" else None


def _draw_again(model: Initialisable, seed: int) -> None:
    earlier = paddle.get_rng_state()
    paddle.seed(seed % 2**31 + 1)  # to Paddle, 0 means unseeded
    try:
        if not model.is_built:
            model.net  # noqa: B018 - builds it
            return
        # Copied in, because a user's optimizer may already hold the parameters.
        fresh = model.build_net().state_dict()
        for name, tensor in model.net.state_dict().items():
            assign(tensor, fresh[name].numpy())
    finally:
        paddle.set_rng_state(earlier)


def _read(
    model: Initialisable, source: object, load: LoadModel
) -> tuple[State, str, InputForm | None]:
    if weights := model.published_weights(source):
        form = form_of_record(weights)
        if stand_in := stand_in_for(model, str(source)):
            logging.warning(
                f"{model.card.model} has no {source} weights today, so it takes the nearest: "
                f"{stand_in}."
            )
        return model.convert_state(weights.load()), PublishedName(weights.name), form
    if not isinstance(source, str | os.PathLike):
        raise UsageError(f"pretrain_weights must be a name, a path or None, not {source!r}.")
    path = Path(source)
    if isinstance(source, str) and source.upper() in _PUBLISHED_NAMES and not path.is_file():
        raise ModelError(
            f"This {model.card.model} has no {source} weights. {_offers(model, source.upper())} "
            "See "
            "`paddlekit models`, give a weights file or checkpoint folder, or train from scratch "
            "with pretrain_weights=None "
            "(--pretrain-weights none)."
        )
    if not path.exists():
        hint = checks.did_you_mean(str(source), _PUBLISHED_NAMES) or " Check the path."
        raise ModelError(f"pretrain_weights {path} does not exist.{hint}")
    if not (path := folder_of_weights(path)).is_dir():
        state = read_state(path)
        return model.convert_state(state), str(path), _form_of_file(state)
    card = files.open_model_folder(path)[1]
    if card.kind != "checkpoint":
        raise ModelError(f"{path} is an export. Give a checkpoint, such as best_model.")
    if card.format_version == 0:
        check_loadable(card, path)
    path /= files.WEIGHTS
    state = read_state(path)
    if card.format_version == 0 and not card.written_by:
        state = state_of(load(path.parent).net)  # Only 1.3's own network shows which is which.
    return model.convert_state(state), str(path), form_of(card.transforms, card.to_rgb)


def _offers(model: Initialisable, wanted: str) -> str:
    usable = [name for name in _PUBLISHED_NAMES if model.published_weights(name)]
    forms = [key.partition(" for ")[2] for key in model.weights if key.startswith(f"{wanted} for ")]
    others = f" {wanted} exists for {', '.join(forms)}." if forms else ""
    return f"As built, it has {', '.join(usable) or 'none'}.{others}"


def _form_of_file(state: State) -> InputForm | None:
    """A bare file of ours is taken for a classifier's, unless it is a segmenter's."""
    is_our_segmenter = any(name.startswith(("classes.", "head.classes.")) for name in state)
    return form_of_library(state) or (None if is_our_segmenter else IMAGENET_FORM)
