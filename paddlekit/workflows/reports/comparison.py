"""A comparison of models, for the terminal and as a page."""

import collections
import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from paddlekit.data.loading.dataset import Dataset
from paddlekit.inference.protocols import HasPipeline
from paddlekit.runtime.checks import counted
from paddlekit.runtime.tables import PrintableDict, table
from paddlekit.stored import outputs
from paddlekit.tasks.review import Mistake, Review, View
from paddlekit.viz.pages import Figure, Page
from paddlekit.workflows.labelling.bootstrap import LEAST_IMAGES
from paddlekit.workflows.reports.model_page import NOT_SCORED, caveats
from paddlekit.workflows.reports.predicting import PagePredictor

PAGE = "compare.html"
_MOST_PRINTED, _MOST_DRAWN = 6, 10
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

    @functools.cached_property
    def predictor(self) -> PagePredictor:
        return PagePredictor(self.model.pipeline(), self.dataset)

    def view_of(self, file: str, like: "Contender") -> View:
        """Take the sample that is worst for `like`, if the two have cut the image alike."""
        own, theirs = self._samples[file], like._samples[file]
        if len(own) != len(theirs):
            return self.view_of(file, self)
        index = own[theirs.index(worst.image_index) if (worst := like._worst_in(file)) else 0]
        return View(self.review, index, self.dataset, self.predictor.later(index), self.name)


class Comparison(PrintableDict):
    """`models` has each one's figures, and `differences` each later one's lead over the first.

    A difference has its `interval`, whether it is `significant`, and a `verdict`: 'better',
    'worse', 'equal' or 'unclear'. `differing_images` are those with other mistakes. The
    `winners` of one have its fewest mistakes, unless all have as many. Each model counts its
    `wins`.
    """

    def wins(self) -> str:
        differing, (first, *rest) = self["differing_images"], self["models"]
        said = f"They differ on {len(differing):,} of {counted(self['images'], 'image')}."
        if not differing:
            return said
        counts = [f"{first['model']} has the fewest mistakes on {first['wins']:,}"]
        counts += [f"{model['model']} on {model['wins']:,}" for model in rest]
        if tied := sum(not image["winners"] for image in differing):
            counts.append(f"on {tied:,} they have as many, but other ones")
        return f"{said} {', '.join(counts[:-1])}, and {counts[-1]}."

    def examples(self, most: int) -> list[tuple[str | None, dict[str, Any]]]:
        """Choose images with their winner, taking each model's clearest wins in turn, then ties."""
        differing = self["differing_images"]
        chosen: dict[str, tuple[str | None, dict[str, Any]]] = {}
        queues = [
            [(name, image) for image in differing if name in image["winners"]]
            for name in (model["model"] for model in self["models"])
        ]
        ties = ((None, image) for image in differing if not image["winners"])
        in_turns = itertools.chain.from_iterable(itertools.zip_longest(*queues))
        for name, image in itertools.chain(filter(None, in_turns), ties):
            chosen.setdefault(image["file"], (name, image))
        return list(chosen.values())[: max(most, len(queues))]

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
        rows.append(["images won", *(model["wins"] for model in models)])
        return [["metric", *(model["model"] for model in models)], *rows]

    def classes(self) -> list[list[object]]:
        models = self["models"]
        names = dict.fromkeys(name for model in models for name in model["by_class"])
        rows = [
            [name, *(model["by_class"].get(name, NOT_SCORED) for model in models)] for name in names
        ]
        heading = f"{self['class_metric']} of the class"
        return [[heading, *(model["model"] for model in models)], *rows]

    def lines(self) -> list[str]:
        differing = self["differing_images"]
        lines = [*table(self.classes()), "", *table(self.totals()), ""]
        lines.append(self.wins())
        if differing:
            examples = self.examples(_MOST_PRINTED)
            rows = [[image["file"], *image["errors"].values()] for _, image in examples]
            lines += [*table([["errors in", *differing[0]["errors"]], *rows]), ""]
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
    _add_differences(page, report, contenders)
    return page


def _figure(image: dict[str, Any], contenders: Sequence[Contender]) -> Figure:
    worst = max(contenders, key=lambda contender: image["errors"][contender.name])
    views = {
        f"{c.name}: {image['descriptions'][c.name]}": c.view_of(image["file"], worst)
        for c in contenders
    }
    return Figure(contenders[0].review.side_by_side(views), image["file"])


def _add_differences(page: Page, report: Comparison, contenders: Sequence[Contender]) -> None:
    page.heading("Where they differ")
    page.paragraph(f"{report.wins()} {outputs.DIFFERENCES}, beside this page, lists every one.")
    figures = collections.defaultdict(list)
    for winner, image in report.examples(_MOST_DRAWN):
        if winner not in figures or not contenders[0].predictor.is_spent:
            figures[winner].append(_figure(image, contenders))
    counts = {model["model"]: model["wins"] for model in report["models"]}
    counts[None] = sum(not image["winners"] for image in report["differing_images"])
    for winner, count in counts.items():
        if winner in figures:
            page.heading(f"Where {winner} wins" if winner else "Where none wins")
            page.paragraph(f"Here are {len(figures[winner])} of {counted(count, 'image')}.")
            page.key(contenders[0].review.legend)
            page.gallery(figures[winner])
