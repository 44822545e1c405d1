"""How a task reads, checks and shows a dataset folder."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np

from paddlekit.data.context import ReadContext
from paddlekit.data.discovery.layouts import read_folder
from paddlekit.data.formats.writing import Writer
from paddlekit.data.labels.folder_data import Entry, FolderData, LabelKind
from paddlekit.data.loading.dataset import Dataset
from paddlekit.errors import DataError
from paddlekit.inference.decoder import Decoder, Threshold
from paddlekit.inference.result import Result
from paddlekit.preprocessing.base import Chain
from paddlekit.runtime.names import Folders
from paddlekit.stored.card import ModelCard
from paddlekit.tasks.auditing import Auditor
from paddlekit.viz.pages import PICTURE_SIDE
from paddlekit.viz.predictions import thumbnail


class TaskData:
    kind: ClassVar[LabelKind]
    auditor: ClassVar[type[Auditor]]
    dataset_class: ClassVar[Callable[..., Dataset]]
    """The default `dataset` calls this with the entries, labels, transforms and `shuffle`."""
    checks_each_image: ClassVar[bool] = False
    """Whether `prepared` can fail on one image's labels, so that `check` tries each alone."""
    outlines: ClassVar[Literal["masks", "rotated boxes"] | None] = None
    """The form in which it learns an object that SAM has outlined, if it learns outlines."""
    learns_keypoints: ClassVar[bool] = False
    """If not, a folder that is read for this task gives its objects without their points."""

    # Reading.

    def read(
        self, root: Folders, format: str | None, context: ReadContext | None = None
    ) -> FolderData:
        """Read a folder for a user who has named this task."""
        return self.adapted(read_folder(root, self.kind, format, self.informed(context)))

    def adapted(self, found: FolderData) -> FolderData:
        """What the readers found, as this task takes it."""
        return found

    def informed(self, context: ReadContext | None) -> ReadContext:
        """Tell the readers whether this task has a use for keypoints."""
        context = context or ReadContext()
        context.wants_keypoints = self.learns_keypoints
        return context

    def read_for_model(self, root: Folders, format: str | None, context: ReadContext) -> FolderData:
        """Read a folder for a user who has named only a model, which may not suit the folder.

        It asks for this task's kind of labels, since a folder such as VOC's has several.
        """
        return self.read(root, format, context)

    def claims(self, found: FolderData) -> bool:
        """Whether this is the task for a folder, if the user names none."""
        return found.kind is self.kind

    def updates(self, card: ModelCard, read: Callable[[], FolderData]) -> bool:
        """Whether training on the folder that `read` gives is an update of this earlier model.

        If so, the run keeps this task although the user names none.
        """
        return False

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
    ) -> Dataset:
        """Build a dataset of some of `found`'s entries, which come from that `split`."""
        dataset = type(self).dataset_class(entries, found.labels, transforms, shuffle=shuffle)
        return dataset.under(found)

    def entries_to_score(self, found: FolderData, card: ModelCard) -> list[Entry] | None:
        """Return what to score by default, or None if that is simply the val split."""
        return None

    def prepared(self, dataset: Any) -> Dataset:
        """Return `dataset` as a model would get it, with all of its labels read."""
        return dataset

    def labels_from(self, result: Result, image: Path) -> object:
        """Convert a model's result for that image to labels, in the form that an entry holds."""
        raise NotImplementedError

    def generate(self, folder: Path) -> Path:
        """Write the demo's dataset."""
        raise NotImplementedError

    # Checking.

    def check_splits(self, found: FolderData) -> None:
        """Raise DataError unless the splits, once val is drawn, are enough to train on."""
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
        """List the class names that `check` counts in one image's labels."""
        return [found.labels[n] for n in found.classes_of(target) if 0 <= n < len(found.labels)]

    def sizes(self, found: FolderData) -> dict[str, np.ndarray]:
        """Return lengths in pixels, such as the objects' sizes, for `check` to summarise."""
        return {}

    # Drafting.

    def draft_kind(self, writer: Writer) -> LabelKind | None:
        """Return the kind of labels in which that writer takes this task's drafts, or None."""
        suits = writer.skeleton_fields if self.learns_keypoints else not writer.needs_keypoints
        return self.kind if suits and self.kind in writer.kinds else None

    def draft_of(self, result: Result, decoder: Decoder, threshold: Threshold) -> Result:
        """Select the rows of a whole result that go into a draft."""
        return decoder.select(result, 1, threshold)

    def as_drafts(self, found: FolderData, wanted: LabelKind) -> FolderData:
        """Convert a model's labels to the `wanted` kind, simple enough for a person to edit."""
        return found

    # Showing and converting.

    def draw_truth(self, dataset: Any, index: int) -> np.ndarray:
        """Draw an image with its labels, as a model gets them. The default draws no labels."""
        return thumbnail(dataset.image(index), PICTURE_SIDE // 2)

    def caption(self, dataset: Any, index: int) -> str:
        """Name the labels that `draw_truth` can't draw, such as the image's class."""
        return ""

    def for_writer(self, found: FolderData, wanted: LabelKind) -> FolderData:
        """Convert `found` to the `wanted` kind of labels, if this task knows how."""
        return found
