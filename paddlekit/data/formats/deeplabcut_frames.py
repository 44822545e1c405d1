"""Finds the frames that DeepLabCut's rows and lists name. Every video has an img001.png."""

from collections.abc import Collection, Sequence
from pathlib import Path

from paddlekit.data.files.pairing import split_and_affix, split_of
from paddlekit.data.files.survey import Survey, name_unlisted
from paddlekit.data.labels.folder_data import Entry, by_split
from paddlekit.data.tabular.lists import folded
from paddlekit.errors import DataError

FRAMES, CONFIG = "labeled-data", "config.yaml"
UNIQUE = "single"  # the individual that holds the points which belong to no animal


class Frames:
    def __init__(self, survey: Survey) -> None:
        self.survey = survey
        self._by_end: dict[tuple[str, str], list[Path]] = {}
        for image in survey.images:
            self._by_end.setdefault((folded(image.parent.name), folded(image.name)), []).append(
                image
            )
        self._folders = {folder for folder, _ in self._by_end}

    def locate(self, source: Path, written: str) -> Path | None:
        """A frame that its own video lacks is never taken from another's folder."""
        folder, name = ["", *written.strip("\"'").replace("\\", "/").split("/")][-2:]
        if len(exact := self._by_end.get((folded(folder), folded(name)), [])) == 1:
            return exact[0]
        found = self.survey.find_image(source, written)
        is_of_another = found and folded(found.parent.name) != folded(folder)
        return None if is_of_another and folder and folded(folder) in self._folders else found

    def into_splits(
        self, entries: Sequence[Entry], unlabelled: Collection[Path]
    ) -> dict[str, list[Entry]]:
        """Splits by lists, or else by the tables' names. The lists may name `unlabelled` frames."""
        by_image: dict[Path, Entry] = {}
        for image, annotation in entries:
            if (first := by_image.setdefault(image, (image, annotation))[1]) != annotation:
                raise DataError(
                    f"{image} is labelled twice, in {first.source} and {annotation.source}. Keep "
                    "one of the two."
                )
        lists = self._lists()
        named = self._listed(lists, by_image.keys(), unlabelled) or self._by_names(entries)
        rest = by_image.keys() - {image for part in named.values() for image in part}
        if "train" in lists:
            name_unlisted(self.survey.context, sorted(rest), lists)
        else:
            named = {"train": [image for image in by_image if image in rest], **named}
        return {split: [by_image[image] for image in own] for split, own in named.items() if own}

    def _lists(self) -> dict[str, Path]:
        """Any text file that is named after a split and starts with a frame is a list."""
        survey, context = self.survey, self.survey.context
        if survey.lists or not context.follows_lists:
            return survey.lists
        files = (path for path in survey.files(".txt") if path.parent == survey.root)
        return by_split(
            {
                path: split
                for path in files
                if (split := split_and_affix(path.stem)[0])
                and any(self.locate(path, line) for _, line in context.lines(path)[:2])
            }
        )

    def _listed(
        self, lists: dict[str, Path], labelled: Collection[Path], unlabelled: Collection[Path]
    ) -> dict[str, list[Path]]:
        context, named = self.survey.context, {split: list[Path]() for split in lists}
        for split, path in lists.items():
            for number, line in context.lines(path):
                if (image := self.locate(path, line)) and image in labelled:
                    named[split].append(image)
                elif image not in unlabelled:
                    message = f"{path}, line {number}: {line!r:.200} is no labelled frame."
                    context.refuse(path, f"{message} Label it, or remove the line.")
        return named

    def _by_names(self, entries: Sequence[Entry]) -> dict[str, list[Path]]:
        """A video or a scorer may be called `test`, so that counts only beside a `train`."""
        root, named = self.survey.root, dict[str, dict[Path, None]]()
        of_table = {p: split_of(root, p, with_name=True) for p in {a.source for _, a in entries}}
        for image, annotation in entries:
            split = of_table[annotation.source] or split_of(root, image) or ""
            named.setdefault(split, {})[image] = None
        rest = named.pop("", {})
        if "train" not in named and not (rest and "val" in named):
            return {}
        named["train"] = named.get("train", {}) | rest
        return {split: list(images) for split, images in named.items()}
