"""An exported recognizer, whose classes can change although its network can't."""

import contextlib
import os
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from paddlekit.errors import ModelError, UsageError
from paddlekit.export.exported import ExportedModel
from paddlekit.export.metadata import describe
from paddlekit.export.records import keep_image_record
from paddlekit.io import atomic
from paddlekit.runtime import stack
from paddlekit.stored import checksums
from paddlekit.stored import folder as files
from paddlekit.stored.card import ModelCard
from paddlekit.tasks.recognition.decoder import IS_EDITED, Recognition
from paddlekit.tasks.recognition.editing import GalleryMethods
from paddlekit.tasks.recognition.gallery import Gallery, Photos
from paddlekit.tasks.recognition.graph import RecognitionGraph


class ExportedRecognizer(ExportedModel, GalleryMethods):
    def __init__(self, folder: Path, decoder: Recognition) -> None:
        Gallery.of(decoder.card)  # A model without its photos fails now.
        super().__init__(folder, decoder)

    def _change(self, photos: Photos, names: Sequence[str], parts: np.ndarray) -> None:
        super()._change(photos, names, parts)
        if self.card.is_end_to_end:
            self.card.export[IS_EDITED] = True

    def save_model(self, save_dir: atomic.PathLike) -> None:
        """Write this export with its present classes. It may replace the one that was opened.

        Args:
            save_dir: The folder to write. For an end-to-end export, it may be an .onnx file.
        """
        target, card = Path(save_dir), self.card
        card = replace(card, export={k: v for k, v in card.export.items() if k != IS_EDITED})
        if target.name in _files_of_model_in(target.parent):  # whose checksum must follow it
            target = target.parent
        if target.suffix.lower() == ".onnx" and not target.is_dir():
            if not card.is_end_to_end:
                raise UsageError(f"Only an end-to-end export fits in {target}. Give a folder.")
            atomic.write_file(target, self._rewritten_graph(card))
        else:
            known: dict[str, str] = {}
            with files.writing_model_folder(target, card, known) as staging:
                if card.is_end_to_end:
                    (staging / card.export["file"]).write_bytes(self._rewritten_graph(card))
                else:
                    known.update(self._put_network(staging, target))
        keep_image_record(card, target)
        if target.is_dir() and target.samefile(self._folder):
            self.card.checksums = ModelCard.read(target).checksums

    def _put_network(self, staging: Path, target: Path) -> dict[str, str]:
        """Gives the files' checksums. A folder that is saved in place keeps the very files."""
        names = set(files.needed_files(self.card))
        is_in_place = target.resolve() == self._folder.resolve()
        for name in names - {files.GALLERY}:
            self._check_unchanged(source := self._folder / name)
            with contextlib.suppress(OSError):
                if is_in_place:
                    os.link(source, staging / name)
            if not (staging / name).exists():
                shutil.copyfile(source, staging / name)
        return {name: own for name, own in self.card.checksums.items() if name != files.GALLERY}

    def _check_unchanged(self, source: Path) -> None:
        """The stored embeddings mean nothing to another network, such as a later export's."""
        stored = ModelCard.read(self._folder).checksums.get(source.name)
        if stored != self.card.checksums.get(source.name):
            raise ModelError(f"{source} was replaced after this model was opened. Open it again.")
        checksums.verify(source, self.card)

    def _rewritten_graph(self, card: ModelCard) -> bytes:
        stack.require("onnx")
        import onnx  # Deployment may lack it.

        source, decoder = self._folder / card.export["file"], self._decoder.with_card(card)
        if card.checksums:  # which a lone file lacks
            self._check_unchanged(source)
        assert isinstance(decoder, Recognition)
        model = onnx.load_from_string(source.read_bytes())
        constants = RecognitionGraph(decoder).constants()
        for tensor in model.graph.initializer:
            if tensor.name in constants:
                tensor.CopyFrom(onnx.numpy_helper.from_array(constants[tensor.name], tensor.name))
        describe(model, decoder, card)
        return model.SerializeToString()


def _files_of_model_in(folder: Path) -> list[str]:
    return files.needed_files(ModelCard.read(folder)) if (folder / files.CARD).is_file() else []
