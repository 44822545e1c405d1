"""Paddle and ONNX exports of a live network, or of an earlier Paddle export."""

import contextlib
import dataclasses
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

from paddlekit.errors import ExportError, ModelError, UsageError
from paddlekit.export import onnx_converter
from paddlekit.export.metadata import described_file
from paddlekit.export.records import keep_image_record
from paddlekit.export.verify import verify
from paddlekit.inference.old_programs import mended
from paddlekit.inference.pipeline import Pipeline
from paddlekit.inference.probes import other_size, probe_batch, usual_size
from paddlekit.inference.runners import OnnxRunner, PaddleRunner, RunnerOptions
from paddlekit.io import atomic, native_paths
from paddlekit.preprocessing.transform_set import USERS_STEP
from paddlekit.runtime import checks, logging
from paddlekit.stored import checksums
from paddlekit.stored import folder as files
from paddlekit.stored.card import FORMAT_VERSION, ModelCard, is_file_name
from paddlekit.stored.foreign.programs import OLD_SUFFIX

WriteProgram = Callable[[Path, ModelCard], None]


def onnx_file_name(name: str | None) -> str:
    name = "model.onnx" if name is None else name
    if not isinstance(name, str) or not is_file_name(name):
        raise UsageError(f"onnx_name must be a file name without a folder, not {name!r}.")
    return name if name.endswith(".onnx") else f"{name}.onnx"


def copying(source: Path, program: str) -> WriteProgram:
    """A program writer for an earlier Paddle export, which may be another tool's."""
    is_old = program.endswith(OLD_SUFFIX)

    def write(folder: Path, card: ModelCard) -> None:
        if is_old and card.kind != "onnx":
            raise UsageError(
                f"{source} is in Paddle 2's format. It predicts as it is, or converts to ONNX."
            )
        if is_old:
            (folder / onnx_converter.OLD_PROGRAM).write_bytes(mended(source / program)[0])
        else:
            checksums.copy_verified(source / program, folder / files.PROGRAM)
        checksums.copy_verified(source / files.weights_of(program), folder / files.PROGRAM_WEIGHTS)

    return write


def copying_paddlex(source: Path, converts: bool) -> WriteProgram:
    """A program writer for PaddleX 1.3's export, whose old format paddle2onnx can translate."""

    def write(folder: Path, card: ModelCard) -> None:
        if card.kind != "onnx" or not converts:
            raise UsageError(
                f"{source} is PaddleX 1.3's export, and predicts as it is. Of those, only "
                "classifiers convert, and only to ONNX."
            )
        shutil.copyfile(source / files.PADDLEX_PROGRAM, folder / onnx_converter.OLD_PROGRAM)
        shutil.copyfile(source / files.PADDLEX_WEIGHTS, folder / files.PROGRAM_WEIGHTS)

    return write


@dataclasses.dataclass(frozen=True)
class Exporter:
    """Whatever it writes has been run against `reference` first."""

    reference: Pipeline
    write_program: WriteProgram

    def to_paddle(self, save_dir: atomic.PathLike) -> None:
        card, size = self._plan("paddle", files.PROGRAM)
        with self._writing(Path(save_dir), card) as staging:
            self.write_program(staging, card)
            self._prove(card, size, lambda: PaddleRunner(staging, RunnerOptions()))
        keep_image_record(card, Path(save_dir))

    def to_onnx(self, save_dir: atomic.PathLike, name: str | None, opset: int) -> None:
        keep_image_record(self.write_onnx_folder(save_dir, name, opset), Path(save_dir))

    def write_onnx_folder(
        self, save_dir: atomic.PathLike, name: str | None, opset: int
    ) -> ModelCard:
        """The card that it gives still has the record of the images, which the folder lacks."""
        onnx_converter.check_available()
        name = onnx_file_name(name)
        card, size = self._plan("onnx", name)
        with self._writing(Path(save_dir), card) as staging:
            (staging / name).write_bytes(self._as_onnx(card, size, opset))
        return card

    def to_onnx_file(self, save_file: atomic.PathLike, opset: int) -> None:
        target = Path(save_file)
        if target.is_dir() or (target.exists() and target.suffix != ".onnx"):
            raise UsageError(f"{target} exists and is not an .onnx file. Choose another name.")
        card, size = self._plan("onnx", target.name)
        atomic.write_file(target, self._as_onnx(card, size, opset))
        keep_image_record(card, target)
        logging.info(f"Exported and checked {target}.")

    def _as_onnx(self, card: ModelCard, size: tuple[int, int], opset: int) -> bytes:
        """The libraries write only to the temporary folder, so it is clear which disk is full."""
        opset = checks.whole_number("opset_version", opset, 7)
        with native_paths.scratch_folder() as scratch:
            self.write_program(scratch, card)
            path = scratch / "model.onnx"
            card.export["opset"] = onnx_converter.convert(scratch / files.PROGRAM, path, opset)
            # In here, since a wrong file may come from a full temporary folder.
            self._prove(card, size, lambda: OnnxRunner(path, RunnerOptions()))
            return described_file(path, self.reference.decoder, card)

    def _plan(self, kind: str, file: str) -> tuple[ModelCard, tuple[int, int]]:
        """The export's card, and the input size to check it at."""
        card = dataclasses.replace(
            self.reference.card,
            status="Infer",
            export={"format": kind, "file": file},
            format_version=FORMAT_VERSION,
        )
        size = usual_size(self.reference)
        if card.fixed_input_shape and card.fixed_input_shape != list(size):
            raise UsageError(
                f"fixed_input_shape is {card.fixed_input_shape}, but the model's transforms give "
                f"{list(size)}, so the export could predict nothing. Make them agree."
            )
        if not card.fixed_input_shape:
            try:
                self.reference.runner(probe_batch(1, other_size(size), card.input_channel))
            except (ValueError, RuntimeError):
                logging.info(f"The network takes only {list(size)}, so the export has that size.")
                card.fixed_input_shape = list(size)
        return card, size

    def _prove(
        self,
        card: ModelCard,
        size: tuple[int, int],
        open_runner: Callable[[], OnnxRunner | PaddleRunner],
    ) -> None:
        try:
            runner = open_runner()
        except ModelError as error:
            raise ExportError(
                f"The export does not load, so nothing was written: {error}"
            ) from error
        verify(self.reference.decoder.with_card(card), size, self.reference.runner, runner)
        keys = self.reference.decoder.output_names
        card.inputs_outputs = {
            "test_inputs": [["image", runner.input_name]],
            "test_outputs": [list(pair) for pair in zip(keys, runner.output_names, strict=True)],
        }

    @contextlib.contextmanager
    def _writing(self, target: Path, card: ModelCard) -> Iterator[Path]:
        with files.writing_model_folder(target, card) as staging:
            yield staging
        logging.info(f"Exported and checked {target}.")
        if not card.transforms or any(USERS_STEP in entry for entry in card.transforms):
            logging.warning(f"{target} lacks some or all transforms; pass transforms= to predict.")
