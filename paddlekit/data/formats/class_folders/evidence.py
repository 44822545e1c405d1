"""Weighs class folders against tables, and stops where other label files lie unexplained."""

import collections
import contextlib
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from paddlekit.data.discovery.archives import is_archive
from paddlekit.data.discovery.documents import JSON_LINES, broken_json, with_likely_cause
from paddlekit.data.discovery.label_files import (
    BINARY,
    Holds,
    LabelFile,
    find_label_files,
    head,
    lists_classes,
    refuse_unclear_encoding,
    stated_classes,
)
from paddlekit.data.discovery.search import Evidence, Format, Search
from paddlekit.data.evidence.class_names import spelling_key
from paddlekit.data.files.survey import Survey
from paddlekit.data.formats.class_folders import doubts
from paddlekit.data.formats.class_folders.folders import (
    ClassFolders,
    find_class_folders,
    from_class_folders,
    write_class_folders,
)
from paddlekit.data.formats.class_folders.unnamed_masks import signs_of_masks
from paddlekit.data.formats.class_lists import CLASS_ID, from_lists
from paddlekit.data.formats.label_tables import table_evidence
from paddlekit.data.formats.tag_tables import class_columns, has_points, likely_columns
from paddlekit.data.formats.writing import Writer
from paddlekit.data.labels.folder_data import SPLIT_NAMES, LabelKind
from paddlekit.data.tabular.box_columns import has_boxes
from paddlekit.data.tabular.tables import (
    METADATA,
    TABLES,
    Table,
    UnclearTableError,
    first_rows,
    is_named_for_labels,
    read_table,
    refuse_empty,
    table_files,
)
from paddlekit.errors import DataError
from paddlekit.io.files import by_folder
from paddlekit.io.text.encodings import UnclearEncodingError, read_json
from paddlekit.runtime import checks, logging
from paddlekit.stored.sheets import WORKBOOKS

_FOLDERS_DECIDE = "If the folders are the classes, pass --format folders."
_CONVERT = "Convert them to COCO, VOC, YOLO or a table."
_NEARLY_ALL = 0.9
_FILES_TRIED = 5


class FoldersFormat(Format):
    name = "folders"
    writer = Writer((LabelKind.CLASS,), write_class_folders)

    def is_asked(self, search: Search) -> bool:
        """A folder that has lost its lists is read by the class folders that they named."""
        return search.format in ("folders", "subfolders", "lists")

    def evidence(self, search: Search) -> Evidence | None:
        survey = search.survey
        if search.format in ("folders", "subfolders"):
            folders = _named_folders(survey, is_inner=search.format == "subfolders")
            return Evidence(lambda: from_class_folders(folders, survey, use_lists=False))
        if not (search.format or search.accepts_classes):
            return None
        lines = (line for path in survey.lists.values() for _, line in survey.context.lines(path))
        if any(map(CLASS_ID.search, lines)):  # so the first line is wrong, which that reader says
            return Evidence(lambda: from_lists(survey))
        return _folders_or_table(search)

    def contest(self, search: Search, chosen: Format) -> str | None:
        if not _may_be_class_folders(search.survey):
            return None
        search.refuse_few_files(chosen, self.name)
        return (
            f"{search.survey.root} could also be class folders. Using its {chosen.name} labels, in "
            f"{checks.first_few(search.shapes[chosen].files, 2)}; --format folders decides."
        )


def _named_folders(survey: Survey, is_inner: bool) -> ClassFolders:
    """Returns the outer or the innermost folders, for a user who has said which are classes."""
    folders = find_class_folders(survey.root)
    if (inner := folders.innermost(is_asked=is_inner)) and not is_inner:
        action = f"Taking the {len(folders.names)} outer folders as classes"
        advice = f"--format subfolders takes the {len(inner.names)} innermost."
        survey.context.note(action, [survey.root], advice)
    return inner if inner and is_inner else folders


def _may_be_class_folders(survey: Survey) -> bool:
    if len({folder.name for folder in by_folder(survey.images)} - SPLIT_NAMES.keys()) < 2:
        return False
    try:
        folders = find_class_folders(survey.root)
    except DataError:
        return False
    is_direct = any(paths[0].parent == folder for folder, paths in folders.images.items())
    return len(folders.names) > 1 and is_direct and not doubts.of_names(folders)


def _folders_or_table(search: Search) -> Evidence:
    """Chooses the source of the classes, in a folder that has no shapes and no masks."""
    survey, kind = search.survey, search.kind
    files = find_label_files(survey)
    tables = _tables(survey)
    refuse_unclear_encoding(
        survey.context, files, *((Holds.CLASSES,) if kind else (Holds.CLASSES, Holds.SHAPES))
    )
    try:
        folders = find_class_folders(survey.root)
    except DataError as error:
        return _without_folders(search, tables, files, error)
    has_labels = any(class_columns(table) or has_boxes(table) for table in tables)
    if doubt := doubts.of_names(folders) or (has_labels and doubts.of_parts(folders)):
        if not any(_agrees(table, folders) for table in tables if class_columns(table)):
            return _without_folders(search, tables, files, _refusal(survey, doubt))
    elif not any(_agrees(table, folders) for table in tables):
        if found := _table_instead(survey, kind, tables, folders):
            return found
        if kind is None and len(folders.names) == 1 and (fault := broken_json(survey)):
            raise DataError(f"{fault} Without it, {survey.root} has only one class.")
        if not lists_classes(survey, folders.names):
            if kind is None:
                _refuse_faulty(search, files)
            _refuse_unread(search, _weighty(survey, kind, files, folders))
            _refuse_other_classes(survey, files, folders)
            _weigh_doubts(survey, kind, folders)
        if not doubts.of_copies(folders):
            folders = _outer_or_inner(survey, folders)
    elif kind is None and (boxes := next(filter(has_boxes, tables), None)):
        logging.warning(f"{boxes.path} has boxes too. Using the class folders; --task det decides.")
    if doubt := doubts.of_copies(folders):
        raise _refusal(survey, doubt, "If it is a second copy, give that folder, or move it away.")
    if kind is not LabelKind.TAGS and (doubt := doubts.of_links(folders)):
        raise _refusal(survey, doubt, "Remove the link.")
    return Evidence(lambda: from_class_folders(folders, survey))


def _outer_or_inner(survey: Survey, outer: ClassFolders) -> ClassFolders:
    """Where classes lie within classes, a list of the classes may say which are meant."""
    if (inner := outer.innermost()) is None:
        return outer
    if lists_classes(survey, inner.names, also=(".csv", ".tsv")):
        survey.context.note(
            "The innermost folders are the classes, as its list says", [survey.root]
        )
        return inner
    if lists_classes(survey, outer.names):
        return outer
    counts = [
        f"{checks.counted(len(one.names), 'class')} ({checks.first_few(one.names)})"
        for one in (outer, inner)
    ]
    raise DataError(
        f"{survey.root} has classes within classes. --format folders learns the outer "
        f"{counts[0]}, and --format subfolders the innermost {counts[1]}."
    )


def _refusal(survey: Survey, doubt: str, cure: str = "") -> DataError:
    cure = cure or (
        "Put each class's images in a folder named after it, add a table with the columns `image` "
        "and `label`, or put masks in a folder `masks`."
    )
    return DataError(
        f"The folders in {survey.root} may not be classes: {doubt}. {cure} {_FOLDERS_DECIDE}"
    )


def _tables(survey: Survey) -> list[Table]:
    """Reads the tables that name images. Their faults are not reported, as they may be unused."""
    found: dict[Path, Table | None] = {}
    try:
        for path in table_files(survey):
            with _unless_unclear(), survey.context.collecting(survey.root):
                found[path] = read_table(survey, path)
        has_values = any(any(t.values(c)) for t in found.values() if t for c in t.other_columns)
        for path in () if has_values else found:
            with _unless_unclear():
                refuse_empty(survey.context, path)
    except (UnclearTableError, UnclearEncodingError) as error:
        raise DataError(f"{error} {_FOLDERS_DECIDE}") from error
    return list(filter(None, found.values()))


@contextlib.contextmanager
def _unless_unclear() -> Iterator[None]:
    """Passes over a table's fault, unless it leaves open whether the table has the labels."""
    try:
        yield
    except (UnclearTableError, UnclearEncodingError):
        raise
    except DataError:
        pass


def _without_folders(
    search: Search, tables: Sequence[Table], files: Sequence[LabelFile], error: DataError
) -> Evidence:
    """Falls back on a table. Without one it raises the likeliest cause, or else `error`."""
    survey, kind = search.survey, search.kind
    _refuse_points(tables)
    has_table = any(file.path.suffix.lower() in TABLES for file in files)
    if (tables or has_table) and (found := table_evidence(survey, kind)):
        return found
    _refuse_faulty(search, files)
    if broken_json(survey):
        raise DataError(with_likely_cause(survey, error))
    if not survey.images and (archives := [p for p in survey.tree.files if is_archive(p)]):
        raise DataError(f"{survey.root} has no images. Give the archive itself: {archives[0]}.")
    labelling = [file for file in files if file.holds in (Holds.SHAPES, Holds.CLASSES)]
    _refuse_unread(search, labelling, str(error))
    if unread := dict.fromkeys([*(file.path for file in files), *table_files(survey)]):
        raise DataError(f"{error} Found, but not read: {checks.first_few(unread)}.")
    raise error


def _refuse_points(tables: Sequence[Table]) -> None:
    for table in tables:
        if has_points(table) and not class_columns(table):
            raise DataError(
                f"{table.path} holds keypoints, which are read from a table only with "
                "DeepLabCut's rows `scorer`, `bodyparts` and `coords` above them. For classes, "
                f"add a column `label`. {_FOLDERS_DECIDE}"
            )


def _agrees(table: Table, folders: ClassFolders) -> bool:
    """Tells whether one of the table's columns sorts the images just as the folders do."""
    class_of = folders.class_of_each()
    classes = [class_of.get(row.image) for row in table.rows]
    marks = [table.values(column) for column in class_columns(table)]
    columns = [*map(table.values, table.other_columns), list(map(str, zip(*marks, strict=True)))]
    for values in filter(None, columns):
        pairs = {(name, value) for name, value in zip(classes, values, strict=True) if name}
        names, distinct = {name for name, _ in pairs}, {value for _, value in pairs}
        if len(pairs) == len(names) == len(distinct) > 1 and len(pairs) < len(values):
            return True
        if pairs and all(_is_same(name, value) for name, value in pairs):
            return True
    return False


def _is_same(name: str, value: str) -> bool:
    """GTSRB has the class 7 in the folder 00007."""
    return name.casefold().lstrip("0") == value.casefold().lstrip("0") and bool(value)


def _table_instead(
    survey: Survey, kind: LabelKind | None, tables: Sequence[Table], folders: ClassFolders
) -> Evidence | None:
    """Prefers the tables to the folders, unless they label few of the images or none."""
    labelling = [t for t in tables if _has_classes(t, folders) or has_boxes(t) or has_points(t)]
    named = {row.image for table in labelling for row in table.rows}
    touched = [paths for paths in folders.images.values() if named.intersection(paths)]
    if not named or 2 * len(named) < sum(map(len, touched)):
        return None
    of_classes = [t for t in labelling if _has_classes(t, folders) and not has_boxes(t)]
    if kind is None:
        _refuse_points(labelling)
    if len(folders.names) > 1 and of_classes and _outranks_folders(of_classes, folders):
        names = checks.first_few(folders.names)
        action = f"Taking the classes from a table, and not from the folders ({names})"
        survey.context.note(action, [table.path for table in of_classes], _FOLDERS_DECIDE)
        return table_evidence(survey, kind)
    if len(folders.names) > 1 and of_classes:
        raise DataError(
            f"{checks.first_few(t.path for t in of_classes)} gives the images other classes than "
            f"their folders ({checks.first_few(folders.names)}) do. --format table or --format "
            "folders decides."
        )
    if kind is not None and len(folders.names) > 1:
        return None
    found = table_evidence(survey, kind)
    if found and len(folders.names) > 1:
        logging.warning(
            f"{survey.root} could also be class folders. Using the boxes in {labelling[0].path}; "
            "--format folders decides."
        )
    return found


def _outranks_folders(tables: Sequence[Table], folders: ClassFolders) -> bool:
    """Tells whether tables, by name and title, give nearly all images other classes.

    A table that only moves images between the folders' classes may be older than the folders.
    """
    if not all(is_named_for_labels(table.path) and class_columns(table) for table in tables):
        return False
    values = {value for t in tables for column in class_columns(t) for value in t.values(column)}
    is_other = set(map(spelling_key, values)).isdisjoint(map(spelling_key, folders.names))
    # Numbers may be the ids of the folders' own classes.
    are_ids = all(value.isdecimal() for value in values if value)
    named, images = {row.image for t in tables for row in t.rows}, folders.class_of_each()
    return is_other and not are_ids and len(named & images.keys()) >= _NEARLY_ALL * len(images)


def _has_classes(table: Table, folders: ClassFolders) -> bool:
    """Looks for a title like `label`, or a likely or lone column that cuts across folders."""
    if class_columns(table):
        return True
    filled = [column for column in table.other_columns if any(table.values(column))]
    columns = likely_columns(table) or filled
    if len(columns) != 1 or METADATA.fullmatch(table.key(columns[0])):
        return False
    images = (row.image for row in table.rows)
    return _cut_across(dict(zip(images, table.values(columns[0]), strict=True)), folders)


def _cut_across(values: Mapping[Path, str], folders: ClassFolders) -> bool:
    """Tells whether values repeat as classes do, and are not the folders or parts of them."""
    class_of, distinct = folders.class_of_each(), set(values.values())
    pairs = {(class_of[image], value) for image, value in values.items() if image in class_of}
    names = {name for name, _ in pairs}
    if not 1 < len(distinct) <= len(values) / 2 or distinct <= SPLIT_NAMES.keys():
        return False
    return len(pairs) > len(names) and (len(names) == 1 or len(pairs) > len(distinct))


def _refuse_other_classes(
    survey: Survey, files: Sequence[LabelFile], folders: ClassFolders
) -> None:
    for file in files:
        is_read = file.is_per_image or file.path.suffix.lower() in (*TABLES, *BINARY)
        if not is_read and _cut_across(stated_classes(survey, file), folders):
            raise DataError(
                f"{file.path} gives the images other classes than their folders "
                f"({checks.first_few(folders.names)}) do. To use it, save it as a CSV file with "
                f"the columns `image` and `label`. {_FOLDERS_DECIDE}"
            )


def _weighty(
    survey: Survey, kind: LabelKind | None, files: Sequence[LabelFile], folders: ClassFolders
) -> list[LabelFile]:
    """Picks the files that are likelier to be the dataset's labels than its folders are."""
    is_series = len({re.sub(r"\d+", "", name) for name in folders.names}) == 1
    is_series = is_series and not any(name.isdecimal() for name in folders.names)
    if kind and not is_series:
        return []
    weighty = (Holds.SHAPES, Holds.CLASSES) if is_series else (Holds.SHAPES,)
    found = [f for f in files if f.holds in weighty and f.path.suffix.lower() not in TABLES]
    counts = collections.Counter(file.is_per_image for file in found)
    return [f for f in found if not f.is_per_image or 2 * counts[True] >= len(survey.images)]


def _refuse_faulty(search: Search, files: Sequence[LabelFile]) -> None:
    """Stops at faulty labels in a known format, such as a COCO file that is cut short."""
    try:
        for file in files:
            is_json = file.path.suffix.lower() == ".json" and not file.is_per_image
            if is_json and not JSON_LINES.match(head(file.path)):
                read_json(file.path, search.survey.context.encoding)
        if fault := search.near_miss():
            raise fault
    except DataError as error:
        raise DataError(f"{error} {_FOLDERS_DECIDE}") from error


def _how_to_convert(survey: Survey, files: Sequence[LabelFile]) -> str:
    for path in (file.path for file in files[:_FILES_TRIED] if not file.is_per_image):
        if path.suffix.lower() in WORKBOOKS:
            return f"No sheet of {path.name} names these images. Give it a column `image`."
        with contextlib.suppress(DataError):
            if path.suffix.lower() == ".txt" and first_rows(survey, path):
                return f"If {path.name} is a table, give it the ending .csv. {_CONVERT}"
    return _CONVERT


def _refuse_unread(search: Search, files: Sequence[LabelFile], cure: str = _FOLDERS_DECIDE) -> None:
    if not files:
        return
    survey = search.survey
    with survey.context.collecting(survey.root):
        known = Search(survey, search.formats).shapes
    if known:  # passed over because classes were asked for
        format, evidence = next(iter(known.items()))
        raise DataError(
            f"{survey.root} has {format.name} annotations, such as "
            f"{next(iter(evidence.files))}, and those give no one class for each image. Use --task "
            f"det or --task multilabel, or leave the task out. {cure}"
        )
    # One of each folder first, so that thousands of a kind don't hide the others.
    firsts = {file.path.parent: file.path for file in reversed(files)}
    shown = list(dict.fromkeys([*sorted(firsts.values()), *(f.path for f in files)]))
    raise DataError(
        f"{survey.root} has files that seem to hold {files[0].holds.value}, in no format that is "
        f"read: {checks.first_few(shown)}. {_how_to_convert(survey, files)} {cure}"
    )


def _weigh_doubts(survey: Survey, kind: LabelKind | None, folders: ClassFolders) -> None:
    # With several classes for each image, one in two folders has both.
    paired = [] if kind is LabelKind.TAGS else doubts.paired_folders(folders)
    if doubt := doubts.of_pairs(folders, paired) or doubts.of_side_folders(folders):
        raise _refusal(survey, doubt)
    signs = list(signs_of_masks(folders))
    if strong := [sign.phrase for sign in signs if sign.is_strong]:
        raise _refusal(survey, strong[0])
    for doubt in (*doubts.slight(folders, paired), *(sign.phrase for sign in signs[:1])):
        logging.warning(
            f"The folders in {survey.root} are taken for classes, though {doubt}. If that is "
            "meant, --format folders says so."
        )
