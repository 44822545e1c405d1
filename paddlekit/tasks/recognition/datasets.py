"""Images with one class each, of which those that a model lacks should be unknown to it."""

import copy
from collections.abc import Sequence

from typing_extensions import Self

from paddlekit.data.evidence.class_names import case_may_matter, spelling_key
from paddlekit.errors import DataError
from paddlekit.runtime import checks, logging
from paddlekit.tasks.cls.datasets import ClassificationDataset
from paddlekit.tasks.recognition.gallery import UNKNOWN, means_unknown

NO_CLASSES = "has no photos of a class to recognize. Put them in a folder with the class's name."


class RecognitionDataset(ClassificationDataset):
    model_type = "recognizer"
    has_names = False  # so that a class which the model lacks is not reported as missed

    def with_unknown(self) -> Self:
        return self if UNKNOWN in self.labels else self.with_labels([*self.labels, UNKNOWN])

    def check_trainable(self) -> None:
        if all(means_unknown(self.labels[number]) for _, number in self.file_list):
            raise DataError(f"The training set {NO_CLASSES}")

    def with_labels(self, labels: Sequence[str]) -> Self:
        if list(labels) == self.labels:
            return self
        ids = {name: number for number, name in enumerate(labels)}
        # A label that the data has too is another class, however alike the two are spelt.
        spelt = {spelling_key(name): name for name in ids.keys() - self.labels}

        def id_of(name: str) -> int:
            other = None if name in ids else spelt.get(spelling_key(name))
            is_same = other is not None and not case_may_matter(name, other)
            return ids.get(other if other and is_same else name, ids.get(UNKNOWN, len(ids) - 1))

        table = list(map(id_of, self.labels))
        used = sorted({number for _, number in self.file_list})
        lacking = [self.labels[n] for n in used if labels[table[n]] == UNKNOWN]
        if lacking := [name for name in lacking if not means_unknown(name)]:
            logging.info_once(
                f"The model lacks {checks.counted(len(lacking), 'class')} of the data, whose "
                f"images should be {UNKNOWN}: {checks.first_few(lacking)}."
            )
        renumbered = copy.copy(self)
        renumbered.labels = list(labels)
        renumbered.file_list = [[path, table[number]] for path, number in self.file_list]
        return renumbered
