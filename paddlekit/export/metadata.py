"""What an ONNX file says of itself, so that it is of use without its folder."""

import dataclasses
import json
from pathlib import Path
from typing import TYPE_CHECKING

from paddlekit.inference.decoder import Decoder
from paddlekit.inference.export_graph import graph_for
from paddlekit.stored.card import METADATA_KEY, ModelCard

if TYPE_CHECKING:
    from onnx import ModelProto


def describe(model: "ModelProto", decoder: Decoder, card: ModelCard) -> None:
    """Other programs read the plain keys. paddlekit reads the whole card."""
    import onnx

    own = decoder.with_card(card)
    facts = {
        "task": own.task_name,
        "model": card.model,
        "labels": json.dumps(card.class_names, ensure_ascii=True),
        METADATA_KEY: dataclasses.replace(card, checksums={}).to_text(),
    }
    if card.pair:
        facts["pair"] = json.dumps(card.pair)
    onnx.helper.set_model_props(model, {**facts, **graph_for(own).metadata()})


def described_file(path: Path, decoder: Decoder, card: ModelCard) -> bytes:
    import onnx

    describe(model := onnx.load_from_string(path.read_bytes()), decoder, card)
    return model.SerializeToString()
