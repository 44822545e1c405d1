"""CSV files and spreadsheets, which hold either boxes or the classes of whole images."""

from paddlekit.data.discovery.search import Evidence, Format, MissingFormatError, Search
from paddlekit.data.files.survey import Survey
from paddlekit.data.formats import box_tables, tag_tables
from paddlekit.data.labels.folder_data import LabelKind
from paddlekit.runtime import checks, logging


class LabelTables(Format):
    name = "table"

    def evidence(self, search: Search) -> Evidence | None:
        if not search.format and search.kind in (None, LabelKind.CLASS):
            return None  # class folders weigh the tables against themselves
        if not (found := table_evidence(search.survey, search.kind)) and search.format:
            raise MissingFormatError(
                f"{search.survey.root} has no CSV file or spreadsheet that names its images."
            )
        return found


def table_evidence(survey: Survey, kind: LabelKind | None) -> Evidence | None:
    """Finds the tables of boxes, or else those of classes, that give this kind of labels."""
    is_whole_image = kind in (LabelKind.CLASS, LabelKind.TAGS)
    if not is_whole_image and (boxes := box_tables.find_box_tables(survey)):
        if kind is None and (others := tag_tables.other_class_tables(survey, boxes)):
            logging.warning(
                f"{survey.root} has classes too, in {checks.first_few(others)}. Using the boxes in "
                f"{checks.first_few(boxes)}; --task cls or --task multilabel decides."
            )
        return Evidence(lambda: box_tables.from_box_tables(survey, boxes), boxes)
    if (is_whole_image or kind is None) and (tables := tag_tables.tag_tables(survey, kind)):
        paths = {table.path for table in tables}
        return Evidence(lambda: tag_tables.from_tables(survey, tables, kind), paths)
    return None
