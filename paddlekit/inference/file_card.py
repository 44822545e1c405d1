"""Compares an ONNX export's model.yml with the copy of it that the ONNX file holds."""

from pathlib import Path

from paddlekit.errors import ModelError
from paddlekit.runtime import logging
from paddlekit.stored.card import FILE_NAME, ModelCard

_EXPORT_AGAIN = "`paddlekit export CHECKPOINT --score-threshold T` (or --min-recall R --data DATA)"


def _in_graph(card: ModelCard) -> dict[str, object]:
    """What an end-to-end graph has built in, and paddlekit would also read from model.yml."""
    return {
        "thresholds": card.thresholds.in_effect,
        "postprocess": card.postprocess,
        "tiles": card.windows or card.recipe.get("tile"),
    }


def check_against_file(card: ModelCard, path: Path, text: str | None) -> None:
    """Refuse an edit that would give one answer here, and another in ONNX Runtime alone.

    `text` is the card that the file at `path` holds, if it holds one.
    """
    if not text:
        return
    own, edited = ModelCard.from_file(path, text), path.with_name(FILE_NAME)
    given, built_in = _in_graph(card), _in_graph(own)
    if card.fixed_input_shape == own.fixed_input_shape:  # A caller's shape changes the transforms.
        given["transforms"], built_in["transforms"] = card.transforms, own.transforms
    for name in given if card.is_end_to_end else ():
        if given[name] != built_in[name]:
            raise ModelError(
                f"{edited} gives the {name} as {given[name]}, but the graph in {path.name} has "
                f"{built_in[name]} built in, and other programs get those. Undo the edit. For "
                f"other thresholds, run {_EXPORT_AGAIN} with --end-to-end."
            )
    if given["thresholds"] != built_in["thresholds"]:
        logging.info_once(
            f"Using the thresholds in {edited}. The metadata of {path.name}, which other programs "
            "may read, has the earlier ones until it is exported again."
        )
    elif card.class_thresholds and card.score_threshold not in (None, own.score_threshold):
        # An earlier release's model.yml can't show by itself that it was edited.
        raise ModelError(
            f"score_threshold was edited in {edited}, where class_thresholds would override it. "
            f"Delete class_thresholds to give every class {card.score_threshold:g}."
        )
