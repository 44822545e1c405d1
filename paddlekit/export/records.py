"""Keeps on this machine what an export does not say of its training images."""

from pathlib import Path

from paddlekit.stored import image_records
from paddlekit.stored.card import ModelCard


def keep_image_record(card: ModelCard, export: Path) -> None:
    """`export` is the folder or the lone ONNX file that was just written from `card`."""
    if record := card.image_record:
        image_records.keep(record, ModelCard.read(export).checksums if export.is_dir() else export)
