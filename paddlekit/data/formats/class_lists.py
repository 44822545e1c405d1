"""PaddleX's lists for classification: an image and a class id on each line."""

import collections
import re
from pathlib import Path

from paddlekit.data.context import ReadContext
from paddlekit.data.discovery.search import Evidence, Format, Search
from paddlekit.data.evidence.class_names import settle_heading
from paddlekit.data.files.survey import Survey
from paddlekit.data.labels.folder_data import Entry, FolderData, LabelKind, listed_labels
from paddlekit.data.tabular.lists import clean_label, find_listed_file
from paddlekit.errors import DataError
from paddlekit.runtime import checks

CLASS_ID = re.compile(r"\.\w+[\"']?\s+\d+$")


class ClassLists(Format):
    name = "lists"
    counts_by_ids = declares_classes = True

    def evidence(self, search: Search) -> Evidence | None:
        survey, is_asked = search.survey, self.is_asked(search)
        if not (survey.lists if is_asked else any(map(CLASS_ID.search, survey.first_lines))):
            return None
        if not (is_asked or search.accepts_classes):
            raise search.lack()  # the lists say that the folder is a classifier's
        return Evidence(lambda: from_lists(survey, is_asked))


def from_lists(survey: Survey, is_asked: bool = False) -> FolderData:
    """Unless this format `is_asked` for, lists that contradict their folders are refused."""
    root, labels = survey.root, listed_labels(survey.context, survey.root)
    if labels is None:
        raise DataError(
            f"{root} has list files ({checks.first_few(p.name for p in survey.lists.values())}) "
            "but no labels.txt. Add it, one class name a line."
        )
    splits = {
        split: read_list(survey.context, root, path, len(labels))
        for split, path in survey.lists.items()
    }
    if not is_asked:
        labels = settle_heading(
            survey.context, labels, {n for part in splits.values() for _, n in part}, root
        )
    for split, entries in splits.items():
        if not is_asked:
            _refuse_shifted_ids(survey.lists[split], entries, labels)
        first_id = dict(reversed(entries))
        twice = dict.fromkeys(image for image, class_id in entries if first_id[image] != class_id)
        survey.context.notice(
            f"Using each of the classes that {survey.lists[split]} gives one image", twice
        )
    return FolderData(
        survey.context, root, "PaddleX list files", LabelKind.CLASS, labels, splits, format="lists"
    )


def _refuse_shifted_ids(file_list: Path, entries: list[Entry], labels: list[str]) -> None:
    """A few images in another class's folder are corrected labels. Most of a folder are not."""
    by_folder = collections.defaultdict(list)
    for image, class_id in entries:
        by_folder[image.parent.name].append(labels[class_id])
    for folder, names in by_folder.items():
        name = collections.Counter(names).most_common(1)[0][0]
        is_named = clean_label(folder) in labels and not folder.isdecimal()
        if is_named and len(names) > 2 and 2 * names.count(clean_label(folder)) < len(names):
            raise DataError(
                f"By {file_list} and labels.txt, the images in the folder {folder!r} are {name!r}. "
                "If they are, pass --format lists. If not, put the names in the order of their "
                "ids, or pass --format folders."
            )


def read_list(
    context: ReadContext, data_dir: Path, file_list: Path, class_count: int | None
) -> list[Entry]:
    """Reads lines of `path class_id`. The id is the last word, so paths may hold spaces."""
    entries, missing = [], []
    for number, line in context.lines(file_list):
        *written, class_id = line.rsplit(maxsplit=1)
        if not written or not class_id.isdecimal() or len(class_id) > 9:
            raise DataError(
                f"{file_list}, line {number}: expected an image path, a space and a class id "
                f"from 0, but found {line[:200]!r}."
            )
        if class_count is not None and int(class_id) >= class_count:
            raise DataError(
                f"{file_list}, line {number}: class id {class_id} is not in the label list, whose "
                f"{class_count} names have the ids 0 to {class_count - 1}."
            )
        if path := find_listed_file(data_dir, written[0]):
            entries.append((path, int(class_id)))
        else:
            missing.append(f"{written[0]} (line {number})")
    context.refuse_missing_images(file_list, data_dir, missing)
    if not entries and not missing:
        raise DataError(f"{file_list} is empty. Write `path class_id` on a line for each image.")
    return entries
