"""A model folder: which files are in it, how it is opened, and how it is replaced."""

import base64
import contextlib
import dataclasses
import io
import os
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import BinaryIO

import numpy as np

from paddlekit.errors import DiskFullError, FileInUseError, ModelError, UsageError
from paddlekit.io import atomic
from paddlekit.io.files import checksum
from paddlekit.io.storage import receipts
from paddlekit.runtime import stack
from paddlekit.stored import checksums
from paddlekit.stored.card import BEFORE_REFIT, DETAILS_NAME, MAX_BYTES, METADATA_KEY, ModelCard
from paddlekit.stored.card import FILE_NAME as CARD
from paddlekit.stored.foreign.programs import WEIGHTS_SUFFIX, programs_in
from paddlekit.stored.foreign.reading import description_in

SUCCESS = ".success"
WEIGHTS = "model.pdparams"
FROZEN_WEIGHTS = "frozen.pdparams"  # the rest of the weights, while a run lasts
OPTIMIZER = "model.pdopt"
EVAL_DETAILS = DETAILS_NAME
TRAIN_STATE = "train_state.json"
PROGRAM = "model.json"
PROGRAM_WEIGHTS = "model.pdiparams"
PADDLEX_PROGRAM, PADDLEX_WEIGHTS = "__model__", "__params__"
BEST_MODEL = "best_model"
GALLERY = "model.gallery.npz"  # also its key in the metadata of an ONNX file that stands alone

CHECKPOINT_FILES = frozenset(
    {
        CARD,
        SUCCESS,
        WEIGHTS,
        FROZEN_WEIGHTS,
        GALLERY,
        OPTIMIZER,
        EVAL_DETAILS,
        TRAIN_STATE,
        receipts.FILE_NAME,
    }
)

# `evaluate` may write the details again, and then adds a receipt for them.
_WITHOUT_CHECKSUM = {CARD, SUCCESS, EVAL_DETAILS, receipts.FILE_NAME}
_KIND_NAMES = {"checkpoint": "a checkpoint", "paddle": "a Paddle export", "onnx": "an ONNX export"}


def needed_files(card: ModelCard) -> list[str]:
    return [*_network_files(card), *({GALLERY} & card.checksums.keys())]


def _network_files(card: ModelCard) -> list[str]:
    if card.kind == "checkpoint":
        return [WEIGHTS, *({FROZEN_WEIGHTS} & card.checksums.keys())]
    if card.kind == "paddlex":
        return [PADDLEX_PROGRAM, PADDLEX_WEIGHTS]
    file = card.export["file"]
    return [file] if card.kind == "onnx" else [file, weights_of(file)]


def weights_of(program: str) -> str:
    """The name of the file that holds a Paddle program's weights."""
    is_paddlex = program == PADDLEX_PROGRAM
    return PADDLEX_WEIGHTS if is_paddlex else Path(program).with_suffix(WEIGHTS_SUFFIX).name


def is_model_folder(folder: Path) -> bool:
    return (folder / CARD).is_file() or description_in(folder) is not None


def megabytes(folder: Path, card: ModelCard) -> float:
    return sum((folder / name).stat().st_size for name in needed_files(card)) / 1e6


def open_model_folder(model_dir: atomic.PathLike) -> tuple[Path, ModelCard]:
    """Return a model's folder and its card, after checking that the needed files are there.

    An ONNX file that holds its card stands for a folder. Checksums are left to whoever reads
    the files, as many callers want only the card.
    """
    if not isinstance(model_dir, str | os.PathLike):
        raise UsageError(f"A model folder is a path, not a {type(model_dir).__name__}.")
    folder = Path(model_dir)
    if folder.suffix.lower() == ".onnx" and folder.is_file():
        return folder.parent, _card_within(folder)
    if not is_model_folder(folder):
        raise ModelError(f"{folder} is not a model folder: {_why_not(folder)}")
    card = ModelCard.read(folder)
    # `.success` isn't asked for: copying with `*` drops hidden files from a whole folder.
    for name in needed_files(card):
        if not (folder / name).is_file():
            raise ModelError(f"{folder / name} is missing. Copy the whole model folder.")
    if (folder / GALLERY).is_file():
        checksums.verify(folder / GALLERY, card)
        card.gallery = _read_gallery(folder / GALLERY)
    return folder, card


def _read_gallery(path: Path, text: str | None = None) -> dict[str, np.ndarray]:
    """Read it from `path`, or from `text` if that came out of an ONNX file there."""
    try:
        with io.BytesIO(base64.b64decode(text)) if text else path.open("rb") as file:
            return dict(np.lib.npyio.NpzFile(file, allow_pickle=False))
    except (OSError, ValueError, EOFError, MemoryError, zipfile.BadZipFile) as error:
        raise ModelError(f"{path} is damaged ({error}). Copy or save the model again.") from error


def write_gallery(file: Path | BinaryIO, card: ModelCard) -> None:
    """An export leaves out the arrays whose names start with `private_`."""
    is_shared = card.kind != "checkpoint"
    names = [name for name in card.gallery if not (is_shared and name.startswith("private_"))]
    np.savez(file, **{name: card.gallery[name] for name in names})  # type: ignore[arg-type]


def _card_within(path: Path) -> ModelCard:
    checksums.verify(path)
    runtime = stack.import_onnxruntime()
    options = runtime.SessionOptions()
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level, options.intra_op_num_threads = 3, 1
    try:
        session = runtime.InferenceSession(path.read_bytes(), options, ["CPUExecutionProvider"])
    except Exception as error:  # its exceptions share no narrower base
        raise ModelError(f"{path} is not a whole ONNX model. Copy or export it again.") from error
    text = session.get_modelmeta().custom_metadata_map.get(METADATA_KEY, "")
    if not 0 < len(text) <= MAX_BYTES:
        raise ModelError(
            f"{path} does not describe itself. Give the folder that holds its {CARD}, or export "
            "it again."
        )
    card = ModelCard.from_file(path, text)
    card.export.update(format="onnx", file=path.name)
    if stored := session.get_modelmeta().custom_metadata_map.get(GALLERY):
        card.gallery = _read_gallery(path, stored)
    return card


def _why_not(folder: Path) -> str:
    if not folder.exists():
        return "it does not exist. Check the path."
    if folder.is_file():
        return f"it is a file. Give the folder that holds {CARD}."
    if programs := programs_in(folder):
        return (
            f"it has the network {programs[0].name}, but no {CARD}, inference.yml, infer_cfg.yml "
            "or deploy.yaml to say how it takes images. Copy the whole folder. For PaddleClas, "
            "copy the YAML that its predict_cls.py takes there, as inference.yml."
        )
    # PaddleX 3 puts a run's export into best_model/inference.
    places = [*sorted(folder.glob("*/")), folder / BEST_MODEL / "inference"]
    if not (inside := list(filter(is_model_folder, places))):
        return f"it has no {CARD}. Give a folder that training or export wrote."
    best = folder / BEST_MODEL
    return f"it has no {CARD}. Did you mean {best if best in inside else inside[-1]}?"


def replaceable_files(target: Path, kind: str) -> frozenset[str]:
    """Name the files in `target` that a new model of this kind replaces, or raise if it can't."""
    atomic.check_folder_path(target)
    if not (target / CARD).exists():
        if description_in(target) and programs_in(target):  # which our model.yml would hide
            raise UsageError(f"{target} holds another tool's export. Choose another folder.")
        return frozenset()
    try:
        old = ModelCard.read(target)
    except ModelError as error:
        raise UsageError(f"{target / CARD} would be overwritten. Choose another folder.") from error
    if old.kind != kind or old.format_version == 0:
        held = _KIND_NAMES[old.kind] if old.format_version else "a PaddleX model"
        raise UsageError(
            f"{target} holds {held}, which {_KIND_NAMES[kind]} would destroy. "
            "Choose another folder."
        )
    if kind == "checkpoint":
        return CHECKPOINT_FILES
    return frozenset({CARD, SUCCESS, *needed_files(old)})


def edited_files(folder: Path) -> list[Path]:
    """List the files of a model folder that someone has changed since it was saved.

    `.success` holds the card's checksum, and the card holds those of the other files.
    """
    card, success = folder / CARD, folder / SUCCESS
    if not (card.is_file() and success.is_file()):
        return []
    try:
        stored = ModelCard.read(folder)
    except ModelError:
        return [card]
    # In folders that earlier releases stored, `.success` is empty.
    is_card_edited = success.read_bytes() not in (b"", receipts.file_checksum(card))
    # Whoever changes weights on purpose takes their checksum out of the card.
    names = {*stored.checksums, *(needed_files(stored) if is_card_edited else ())}
    # Weights are large, so only those that were written after the folder was finished are read.
    saved_at = success.stat().st_mtime_ns
    later = (f for f in folder.iterdir() if f.name in names and f.stat().st_mtime_ns > saved_at)
    edited = [file for file in later if checksum(file) != stored.checksums.get(file.name)]
    return [*edited, card] if is_card_edited else edited


@contextlib.contextmanager
def writing_model_folder(
    target: Path, card: ModelCard, known_checksums: Mapping[str, str] = {}
) -> Iterator[Path]:
    """Yield a folder to fill. It appears at `target`, with `card`, once the block succeeds.

    The files that are in `known_checksums` by then are not read again.
    """
    try:
        atomic.check_folder_path(target)
        atomic.finish_interrupted_swap(target.resolve(), {*CHECKPOINT_FILES, *needed_files(card)})
        with atomic.staged_folder(target, replaceable_files(target, card.kind), CARD) as staging:
            yield staging
            if card.gallery:
                write_gallery(staging / GALLERY, card)
            names = sorted({file.name for file in staging.iterdir()} - _WITHOUT_CHECKSUM)
            sums = {name: known_checksums.get(name) or checksum(staging / name) for name in names}
            dataclasses.replace(card, checksums=sums).write(staging)
            (staging / SUCCESS).write_bytes(receipts.file_checksum(staging / CARD))
            for file in edited_files(target):
                atomic.keep_edited(file)
    except FileInUseError as error:
        raise ModelError(
            f"Can't write {target}: {error} Models saved earlier are whole."
        ) from error
    except DiskFullError as error:
        raise ModelError(f"{error} Models saved earlier are whole.") from error
    except OSError as error:
        raise ModelError(
            f"Can't write {target}: {error.strerror or error}. Free some space or choose another "
            "folder. Models saved earlier are whole."
        ) from error


def before_refit(card: ModelCard) -> Path | None:
    """The checkpoint that a refitted one was made from, if it still lies beside it."""
    checksum = card.recipe.get(BEFORE_REFIT)
    if not (checksum and card.folder and card.kind == "checkpoint"):
        return None
    folder = Path(card.folder).with_name(f"epoch_{card.completed_epochs}")
    if not (folder / CARD).is_file():
        return None
    return folder if ModelCard.read(folder).checksums.get(WEIGHTS) == checksum else None
