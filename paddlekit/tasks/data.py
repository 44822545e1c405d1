"""How a task reads, checks and shows a dataset folder."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from paddlekit.data.context import ReadContext
from paddlekit.data.discovery.layouts import read_folder
from paddlekit.data.formats.writing import Writer
from paddlekit.data.labels.folder_data import Entry, FolderData, LabelKind
from paddlekit.data.loading.dataset import Dataset
from paddlekit.errors import DataError
from paddlekit.inference.decoder import Decoder, Threshold
from paddlekit.inference.result import Result
from paddlekit.io.atomic import PathLike
from paddlekit.preprocessing.base import Chain
from paddlekit.stored.card import ModelCard
from paddlekit.tasks.auditing import Auditor


class TaskData:
    kind: ClassVar[LabelKind]
    auditor: ClassVar[type[Auditor]]
    checks_each_image: ClassVar[bool] = False
    """Whether `prepared` can fail on one image's labels, so that `check` tries each alone."""

    # Reading.

    def read(
        self, root: PathLike, format: str | None, context: ReadContext | None = None
    ) -> FolderData:
        """For a user who has named this task."""
        return read_folder(root, self.kind, format, context)

    def read_for_model(
        self, root: PathLike, format: str | None, context: ReadContext
    ) -> FolderData:
        """For a user who has named only a model, which may be the wrong one for the folder."""
        return read_folder(root, None, format, context)

    def claims(self, found: FolderData) -> bool:
        """Whether this is the task for a folder, if the user names none."""
        return found.kind is self.kind

    def explain_claim(self, found: FolderData) -> None:
        """Say why the folder is taken for this task, if it would suit another."""

    def dataset(
        self,
        found: FolderData,
        entries: Sequence[Entry],
        transforms: Chain,
        *,
        split: str = "train",
        shuffle: bool = False,
        tile: int | None = None,
    ) -> Dataset:
        raise NotImplementedError

    def entries_to_score(self, found: FolderData, card: ModelCard) -> list[Entry] | None:
        """For a task whose default is not simply the val split."""
        return None

    def prepared(self, dataset: Any) -> Dataset:
        """`dataset` as a model would get it, with all of its labels read."""
        return dataset

    def labels_from(self, result: Result, image: Path) -> Any:
        """A model's result for that image, as an entry holds its labels."""
        raise NotImplementedError

    def generate(self, folder: Path) -> Path:
        """Write the demo's dataset."""
        raise NotImplementedError

    # Checking.

    def check_splits(self, found: FolderData) -> None:
        """What training needs of the splits, once val is drawn."""
        if "train" not in found.splits:
            raise DataError(
                f"{found.root} has no train split. Add a train folder or train_list.txt."
            )
        self.check_classes(found)
        if "val" not in found.splits:
            raise DataError(
                f"{found.root} has too few images to hold any out. Add more to each class."
            )

    def check_classes(self, found: FolderData) -> None:
        """Raise DataError if the train split has too few classes."""

    def counted_classes(self, found: FolderData, target: Any) -> list[str]:
        """The names that `check` counts in one image's labels."""
        return [found.labels[n] for n in found.classes_of(target) if 0 <= n < len(found.labels)]

    def sizes(self, found: FolderData) -> dict[str, np.ndarray]:
        """Lengths in pixels, whose spread `check` gives."""
        return {}

    # Drafting.

    def draft_kind(self, writer: Writer) -> LabelKind | None:
        """The form in which that writer takes this task's drafts, if it can."""
        return self.kind if self.kind in writer.kinds else None

    def draft_of(self, result: Result, decoder: Decoder, threshold: Threshold) -> Result:
        """The rows of an unselected result that are drafted."""
        return decoder.select(result, 1, threshold)

    def as_drafts(self, found: FolderData, wanted: LabelKind) -> FolderData:
        """A model's labels, in a `draft_kind` and simple enough for a person to edit."""
        return found

    # Showing and converting.

    def draw_truth(self, dataset: Any, index: int) -> np.ndarray:
        """An image with its labels, as a model gets them."""
        raise NotImplementedError

    def caption(self, dataset: Any, index: int) -> str:
        """The labels that `draw_truth` can't draw."""
        return ""

    def for_writer(self, found: FolderData, wanted: LabelKind) -> FolderData:
        """`found`, as a writer of that kind of labels takes it, if it can be made so."""
        return found
