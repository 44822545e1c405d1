"""Holds an evaluation to its requirements, at the thresholds that the model ships with."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from paddlekit import tasks
from paddlekit.data.formats.good_parts import Condition
from paddlekit.data.loading.dataset import Dataset
from paddlekit.inference.decoder import Decoder
from paddlekit.inference.evaluator import evaluator_for
from paddlekit.structures.operating_point import ClassScores
from paddlekit.tasks.review import OWN_COLUMNS, Review
from paddlekit.workflows import verdicts
from paddlekit.workflows.requirements import Outcome, Requirement
from paddlekit.workflows.verdicts import ClassRow

Rows = dict[str, ClassRow]


@dataclass(frozen=True)
class Gate:
    decoder: Decoder
    requirements: list[Requirement]

    def check_metrics(self) -> None:
        """Refuse a metric that this model never has, before any image is read."""
        evaluator, explained = evaluator_for(self.decoder), self._explained
        names = [name for name in explained if evaluator.may_give(name)]
        columns = [*verdicts.SHARES, *verdicts.COUNTS, *set(OWN_COLUMNS) & set(names)]
        for requirement in self.requirements:
            requirement.check_metric([*names, *verdicts.REJECTIONS], columns)

    @property
    def _explained(self) -> list[str]:
        """The task's metrics, which are those that its report explains."""
        names = tasks.of_card(self.decoder.card).review.meanings
        return [name for name in names if name.isidentifier() and name.islower()]

    def check_classes(self, dataset: Dataset) -> None:
        """Refuse a class that nobody has, before the network is run."""
        if not any(own.class_name for own in self.requirements):
            return
        kinds = (entry[1].defect for entry in dataset.file_list if isinstance(entry[1], Condition))
        names = [*(self.decoder.dataset_labels or ()), *dataset.labels, *filter(None, kinds)]
        for requirement in self.requirements:
            requirement.check_class(list(dict.fromkeys(names)))

    def _of_defects(self, review: Review) -> dict[int, ClassScores]:
        """The scores of a model that gives each image one class, and does so by a threshold."""
        evaluator = evaluator_for(self.decoder)
        return evaluator.class_scores(dict(review.details)) if review.gives_one_class else {}

    def defect_rows(self, review: Review) -> Rows:
        rows = Rows()
        for number, scores in self._of_defects(review).items():
            rows.update(verdicts.kind_rows(scores, float(self.decoder.own_thresholds()[number])))
        return rows

    def outcomes(
        self,
        review: Review,
        totals: Mapping[str, float | None],
        rows: Rows,
        ignored: Collection[str],
    ) -> list[Outcome]:
        details, exempt = review.details, set(ignored)
        # An anomaly detector's recall is of its defects. That of the good is another metric.
        if defective := self._of_defects(review):
            exempt |= {name for n, name in enumerate(review.labels) if n not in defective}
        unlisted = {n: details[n] for n in self._explained if isinstance(details.get(n), float)}
        every = {name: row for name, row in rows.items() if name not in exempt}
        return [
            own.judged({**unlisted, **totals}, rows if own.class_name else every)
            for own in self.requirements
        ]
