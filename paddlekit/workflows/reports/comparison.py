"""A comparison of models, for the terminal and as a page."""

import collections
import functools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from paddlekit.data.loading.dataset import Dataset
from paddlekit.inference.protocols import HasPipeline
from paddlekit.runtime.checks import counted
from paddlekit.runtime.tables import PrintableDict, table
from paddlekit.stored import outputs
from paddlekit.tasks.review import Mistake, Review
from paddlekit.viz.pages import Figure, Page
from paddlekit.workflows.labelling.bootstrap import LEAST_IMAGES
from paddlekit.workflows.reports.model_page import caveats, predicted

PAGE = "compare.html"
_MOST_PRINTED, _MOST_DRAWN = 5, 8
_VERDICTS = {
    "equal": "{model} is equal to {against} in {metric} on these images.",
    "better": "{model} is better than {against}, by more than noise: {figures}.",
    "worse": "{model} is worse than {against}, by more than noise: {figures}.",
    "unclear": "{model} and {against} differ by no more than noise could explain: {figures}. "
    "More labelled images would narrow that.",
}


@dataclass
class Contender:
    name: str
    model: HasPipeline
    dataset: Dataset  # as it was scored
    metrics: dict[str, float]
    review: Review

    @functools.cached_property
    def _samples(self) -> dict[str, list[int]]:
        """Map each file to its samples, since a large image is scored in several tiles."""
        found = collections.defaultdict(list)
        for index, file in enumerate(self.review.files):
            found[file].append(index)
        return found

    def _worst_in(self, file: str) -> Mistake | None:
        return max(filter(None, map(self.review.mistake_in, self._samples[file])), default=None)

    def description_of(self, file: str) -> str:
        return worst.description if (worst := self._worst_in(file)) else "right"

    def picture_of(self, file: str) -> np.ndarray:
        index = worst.image_index if (worst := self._worst_in(file)) else self._samples[file][0]
        predict = functools.partial(predicted, self.model.pipeline(), self.dataset, index)
        return list(self.review.pictures(index, self.dataset, predict).values())[-1]


class Comparison(PrintableDict):
    """`models` has each one's figures, and `differences` each later one's lead over the first.

    A difference has its `interval`, whether it is `significant`, and a `verdict`: 'better',
    'worse', 'equal' or 'unclear'. `differing_images` are those with other mistakes.
    """

    def verdicts(self) -> list[str]:
        sentences = []
        for row in self["differences"]:
            lead, low, high = (f"{100 * n:+.1f}" for n in (row["difference"], *row["interval"]))
            figures = f"{lead} points of {self['metric']}, with a 95% interval of {low} to {high}"
            words = _VERDICTS[row["verdict"]]
            if row["verdict"] == "unclear" and self["images"] < LEAST_IMAGES:
                words = (
                    "Under {least} images are too few to tell {model} from {against}: {figures}."
                )
            facts = {"figures": figures, "metric": self["metric"], "least": LEAST_IMAGES}
            sentences.append(words.format(**row, **facts))
        return sentences

    def totals(self) -> list[list[object]]:
        models = self["models"]
        shared = [key for key in models[0]["metrics"] if all(key in m["metrics"] for m in models)]
        rows = [[key, *(model["metrics"][key] for model in models)] for key in shared]
        for key, words in (("latency_ms", "ms for an image"), ("size_mb", "size in MB")):
            rows.append([words, *("-" if m[key] is None else f"{m[key]:.1f}" for m in models)])
        return [["metric", *(model["model"] for model in models)], *rows]

    def classes(self) -> list[list[object]]:
        models = self["models"]
        names = dict.fromkeys(name for model in models for name in model["by_class"])
        rows = [[name, *(model["by_class"].get(name, "-") for model in models)] for name in names]
        heading = f"{self['class_metric']} of the class"
        return [[heading, *(model["model"] for model in models)], *rows]

    def lines(self) -> list[str]:
        differing = self["differing_images"]
        lines = [*table(self.classes()), "", *table(self.totals()), ""]
        lines.append(f"They differ on {len(differing):,} of {counted(self['images'], 'image')}.")
        if differing:
            rows = [[image["file"], *image["errors"].values()] for image in differing]
            lines += [*table([["errors in", *differing[0]["errors"]], *rows[:_MOST_PRINTED]]), ""]
        lines += [f"Skipped {row['file']}." for row in self["skipped"][:_MOST_PRINTED]]
        if self["page"]:
            lines.append(f"Pictures: {self['page']}. Every image: {self['sheet']}.")
        return [*lines, *self.verdicts()]


def comparison_page(report: Comparison, contenders: Sequence[Contender]) -> Page:
    page = Page(f"{len(contenders)} models on {counted(report['images'], 'image')}")
    for sentence in report.verdicts():
        page.paragraph(sentence, "lead")
    page.paragraph(
        "The interval shows how much the difference changes with the choice of images. It leaves "
        "out the luck of training: another seed would give a slightly different model."
    )
    for contender in contenders:
        for line in caveats(dict(contender.review.details)):
            page.paragraph(f"{contender.name}: {line}", "warning")
    page.heading("Scores")
    page.table(totals := report.totals())
    meanings = contenders[0].review.meanings
    page.definitions({name: meanings[name] for row in totals if (name := str(row[0])) in meanings})
    page.heading("Classes")
    page.table(report.classes())
    differing = report["differing_images"]
    page.heading("Where they differ")
    page.paragraph(
        f"Here are {min(_MOST_DRAWN, len(differing))} of {counted(len(differing), 'image')}. "
        f"{outputs.DIFFERENCES}, beside this page, lists every one."
    )
    page.key(contenders[0].review.legend)
    page.gallery(
        Figure(
            {
                f"{c.name}: {image['descriptions'][c.name]}": c.picture_of(image["file"])
                for c in contenders
            },
            Path(image["file"]).name,
        )
        for image in differing[:_MOST_DRAWN]
    )
    return page
