"""What labelling tools share: finding their files, and making a dataset of their drawings."""

import collections
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Generic, TypeGuard, TypeVar

from paddlekit.data.context import ReadContext
from paddlekit.data.discovery.documents import Document
from paddlekit.data.discovery.search import Evidence, Format, NoTagsError, Search
from paddlekit.data.evidence.placing import Written, annotate_all
from paddlekit.data.files.pairing import split_of
from paddlekit.data.files.survey import Labelled, Survey
from paddlekit.data.formats import shapes
from paddlekit.data.formats.drawn_points import with_keypoints
from paddlekit.data.formats.shapes import POINTS, Drawing
from paddlekit.data.labels.annotations import (
    Annotation,
    Object,
    Repairs,
    box_outline,
    check_classes,
)
from paddlekit.data.labels.folder_data import (
    Entry,
    FolderData,
    LabelKind,
    listed_labels,
    with_boxes,
)
from paddlekit.data.labels.instance_masks import with_read_masks
from paddlekit.data.labels.rasterize import BACKGROUNDS, IGNORED, as_label_maps
from paddlekit.data.labels.skeletons import by_class, with_skeletons
from paddlekit.errors import DataError
from paddlekit.io.text.encodings import read_json
from paddlekit.runtime import checks, logging
from paddlekit.structures.rle import RLE
from paddlekit.structures.skeleton import Skeleton

_NOT_OBJECTS = (IGNORED, BACKGROUNDS[0])

IntoSplits = Callable[[Sequence[Labelled]], dict[str, list[Entry]]]
Locate = Callable[..., Path | None]
Content = TypeVar("Content", bound=Mapping[str, object])
Export = TypeVar("Export")


class Tool(Format):
    """A labelling tool. Its module only makes Drawings, from which any kind of labels follows."""

    title: str  # as messages spell it
    has_shapes = has_tags = True
    paints_outlines = False  # in a label map, the pixels under a polygon's outline are inside it


class PerImageTool(Tool, Generic[Content]):
    """A tool that saves a JSON file for each image, under that image's name."""

    is_per_image = lists_name_label_files = True

    def owns(self, content: object) -> TypeGuard[Content]:
        raise NotImplementedError

    def drawing(self, content: Content, image: Path, source: Path) -> Drawing | None:
        """Returns None for an image that nobody has labelled yet."""
        raise NotImplementedError

    def embedded_image(self, content: Content, source: Path) -> Path | None:
        """Returns the image that the file itself holds, if the tool can store one."""
        return None

    def claim(self, document: Document) -> object:
        return True if document.is_per_image and self.owns(document.json) else None

    def label_files(self, search: Search) -> list[Path]:
        return search.documents.per_image(self.claim)

    def evidence(self, search: Search) -> Evidence | None:
        files = self.label_files(search)
        return Evidence(lambda: self._read(search, files), files) if files else None

    def _read(self, search: Search, files: list[Path]) -> FolderData:
        survey, context = search.survey, search.survey.context
        labels = listed_labels(context, survey.root)
        pairs = [(survey.image_of(path), path) for path in files]
        drawings = self.drawings(context, pairs)
        context.notice(
            "Not using images without a JSON file",
            survey.others_beside(image for image, _ in pairs if image),
            "To train on one as background, save it with no shapes.",
        )
        return assemble(
            context, survey.root, self, drawings, labels, search.kind, survey.into_splits
        )

    def drawings(
        self, context: ReadContext, pairs: Sequence[tuple[Path | None, Path]]
    ) -> list[Drawing]:
        """Reads pairs of an image and its JSON file. The image is None if none has that name."""
        drawings, repairs = [], Repairs()
        for image, source in logging.with_progress(pairs, "Reading labels"):
            with context.reading(source, f"{self.title} JSON"):
                content = read_json(source, context.encoding)
                if not self.owns(content):
                    repairs.note(f"Not using JSON files that are not {self.title}'s", source)
                    continue
                named = Path(str(content.get("imagePath") or "").replace("\\", "/"))
                if image and named.name and named.stem != image.stem:
                    action = "These name another image, but belong to the one of their name"
                    repairs.note(action, source)
                if (found := image or self.embedded_image(content, source)) is None:
                    repairs.note("Not using JSON files with no image of their name", source)
                elif drawing := self.drawing(content, found, source):
                    drawings.append(drawing)
                else:
                    repairs.note("Not using images that are marked as unlabelled", source)
        repairs.report(context)
        return drawings


class ExportTool(Tool, Generic[Export]):
    """A tool that exports one file for many images."""

    def claim(self, document: Document) -> Export | None:
        raise NotImplementedError

    def drawings(
        self, context: ReadContext, content: Export, source: Path, locate: Locate
    ) -> list[Drawing]:
        """`locate` takes one or more spellings of an image's path, and reports a missing one."""
        raise NotImplementedError

    def declared_labels(self, content: Export) -> list[str]:
        return []

    def declared_skeletons(self, content: Export) -> dict[str, Skeleton]:
        return {}

    def exports(self, search: Search) -> dict[Path, Export]:
        return search.documents.common(self.claim)

    def evidence(self, search: Search) -> Evidence | None:
        files = self.exports(search)
        return Evidence(lambda: self._read(search, files), files) if files else None

    def _read(self, search: Search, files: Mapping[Path, Export]) -> FolderData:
        survey, drawings, declared = search.survey, list[Drawing](), list[str]()
        context, labels = survey.context, listed_labels(survey.context, survey.root)
        skeletons: list[tuple[str, Skeleton]] = []
        for source, content in files.items():
            drawings += self._read_export(survey, source, content)
            with context.reading(source, self.title):
                declared += self.declared_labels(content)
                skeletons += self.declared_skeletons(content).items()
        labels = list(dict.fromkeys(declared)) or labels
        found = assemble(
            context, survey.root, self, drawings, labels, search.kind, survey.into_splits
        )
        return with_skeletons(found, by_class(skeletons)) if found.skeletons else found

    def _read_export(self, survey: Survey, source: Path, content: Export) -> list[Drawing]:
        context, missing, drawings = survey.context, list[str](), []

        def locate(*spellings: str) -> Path | None:
            found = next(filter(None, (survey.locate(source, one) for one in spellings)), None)
            missing.extend([] if found else spellings[:1])
            return found

        with context.reading(source, self.title):
            drawings = self.drawings(context, content, source, locate)
        if missing:
            summary = f"{source} names images that can't be found: {checks.first_few(missing)}."
            context.refuse_missing(f"{summary} Put them in {survey.root}.", source, missing)
        # labelImg writes such a file for each image, under the image's name.
        is_own = len(drawings) == 1 and drawings[0].image.stem == source.stem
        for drawing in drawings:
            drawing.split = drawing.split or split_of(survey.root, source, with_name=not is_own)
        return drawings


def _all_in_train(labelled: Sequence[Labelled]) -> dict[str, list[Entry]]:
    return {"train": [entry for entry, _, _ in labelled]}


def assemble(
    context: ReadContext,
    root: Path,
    tool: Tool,
    drawings: Sequence[Drawing],
    labels: list[str] | None,
    kind: LabelKind | None,
    into_splits: IntoSplits = _all_in_train,
) -> FolderData:
    """Makes the wanted kind of labels from drawings, or without a `kind` the richest one."""
    layout = tool.title
    if context.takes_points:
        drawings = _with_clicks(context, drawings, layout)
    elif kind in (None, LabelKind.OBJECTS):
        drawings = with_keypoints(context, drawings)
        labels = labels and _with_classes_of_points(labels, drawings)
    drawn = sorted({item.name for drawing in drawings for item, _ in drawing.shapes})
    tags = sorted({tag for drawing in drawings for tag in drawing.tags})
    has_several = any(len(set(drawing.tags) - {IGNORED}) > 1 for drawing in drawings)
    if tags and (kind is LabelKind.TAGS or (kind is None and has_several and not drawn)):
        # A tool's own list of labels has those of shapes too.
        names = [n for n in labels or tags if n != IGNORED and (n in tags or n not in drawn)]
        names = _with_unlisted(context, names, drawings)
        labelled = _all_tags(context, drawings, names)
        return FolderData(context, root, layout, LabelKind.TAGS, names, into_splits(labelled))
    if kind is LabelKind.CLASS or (kind is None and tags and not drawn):
        names = _with_unlisted(
            context, [name for name in labels or tags if name != IGNORED], drawings
        )
        if not (labelled := _tagged(context, drawings, names)):
            raise NoTagsError(f"The {layout} files in {root} give no image a class. Tag them.")
        return FolderData(context, root, layout, LabelKind.CLASS, names, into_splits(labelled))
    is_painted = kind is LabelKind.LABEL_MAP
    of_points = {name for drawing in drawings for name in drawing.left_out_names} - set(drawn)
    skipped = of_points.union([IGNORED] if is_painted else _NOT_OBJECTS)
    names = [name for name in labels or drawn if name not in skipped]
    labelled = _annotated(context, _with_areas(context, root, drawings), names, layout, is_painted)
    if not is_painted:
        return with_skeletons(with_boxes(context, root, layout, names, into_splits(labelled)), {})
    found = FolderData(context, root, layout, LabelKind.OBJECTS, names, into_splits(labelled))
    return as_label_maps(found, with_outlines=tool.paints_outlines)


def _with_classes_of_points(labels: list[str], drawings: Sequence[Drawing]) -> list[str]:
    """A tool's list has the points' names, and not the class of an object that has only those."""
    objects = [item for drawing in drawings for item, _ in drawing.shapes]
    made = dict.fromkeys(item.name for item in objects if not item.has_own_box)
    has_boxes = any(item.has_own_box and item.name != IGNORED for item in objects)
    return list(dict.fromkeys([*(n for n in labels if has_boxes or not made or n in made), *made]))


def _with_clicks(context: ReadContext, drawings: Sequence[Drawing], layout: str) -> list[Drawing]:
    found = []
    for drawing in drawings:
        with context.reading(drawing.source, layout):
            found.append(shapes.with_clicks(drawing))
    return found


def _with_unlisted(
    context: ReadContext, labels: list[str], drawings: Sequence[Drawing]
) -> list[str]:
    """Adds to the labels the tags that will later be merged into one or be ignored."""
    found = dict.fromkeys(labels)
    for drawing in drawings:
        with context.reading(drawing.source):
            tags = [tag for tag in drawing.tags if tag != IGNORED]
            check_classes(tags, labels, drawing.source, context.unlisted)
            found.update(dict.fromkeys(tags))
    return list(found)


def _with_areas(context: ReadContext, root: Path, drawings: Sequence[Drawing]) -> list[Drawing]:
    """Leaves out the images that have only points or lines, which are surely no background."""
    bare = [drawing for drawing in drawings if drawing.left_out and not drawing.shapes]
    if bare and not any(drawing.shapes for drawing in drawings):
        kinds = sorted({kind for drawing in bare for kind in drawing.left_out})
        what = "points" if POINTS.issuperset(kinds) else "points or lines"
        raise DataError(
            f"{root} has only {what} ({checks.first_few(kinds)}), as in {bare[0].source}, which "
            "mark no area. Draw a box or a polygon around each object, or have "
            "`paddlekit label SAM` outline the objects at the points."
        )
    context.notice("Not using images that have only points or lines", [d.image for d in bare])
    drawn = {item.name for drawing in drawings for item, _ in drawing.shapes if item.has_own_box}
    kept, with_lines = list[Drawing](), list[Drawing]()
    for drawing in (drawing for drawing in drawings if drawing.shapes or not drawing.left_out):
        has_lines = drawing.left_out - POINTS and drawing.left_out_names & drawn
        (with_lines if has_lines else kept).append(drawing)
    context.notice(
        "Not using images in which an object is drawn as a line",
        [drawing.image for drawing in with_lines],
        "It would be learned as background. Draw a box or a polygon around it.",
    )
    return kept


def _annotated(
    context: ReadContext,
    drawings: Sequence[Drawing],
    labels: list[str],
    layout: str,
    is_painted: bool,
) -> list[Labelled]:
    repairs, written = Repairs(), []
    for drawing in drawings:
        with context.reading(drawing.source, layout):
            written.append(_written(context, drawing, labels, is_painted, repairs))
    repairs.report(context)
    return [
        ((one.image, found if is_painted else found.ignoring([IGNORED])), one.source, one.split)
        for one, found in annotate_all(context, written)
    ]


def _all_tags(
    context: ReadContext, drawings: Sequence[Drawing], labels: list[str]
) -> list[Labelled]:
    labelled, ids = [], {name: number for number, name in enumerate(labels)}
    for drawing in (drawing for drawing in drawings if IGNORED not in drawing.tags):
        with context.reading(drawing.source):
            check_classes(drawing.tags, ids, drawing.source, context.unlisted)
            tags = tuple(sorted({ids[tag] for tag in drawing.tags}))
            labelled.append(((drawing.image, tags), drawing.source, drawing.split))
    untagged = [image for (image, tags), _, _ in labelled if not tags]
    context.notice("Images without a tag are taken to show no class", untagged)
    return labelled


def _tagged(context: ReadContext, drawings: Sequence[Drawing], labels: list[str]) -> list[Labelled]:
    labelled, untagged = [], []
    for drawing in drawings:
        tags = sorted(set(drawing.tags))
        if not tags or IGNORED in tags:
            untagged.append(drawing.image)
            continue
        with context.reading(drawing.source):
            if len(tags) > 1:
                raise DataError(
                    f"{drawing.source} gives {drawing.image.name} the classes "
                    f"{checks.first_few(tags)}. A classifier takes one for each image, so use "
                    "--task multilabel."
                )
            check_classes(tags, labels, drawing.source, context.unlisted)
            labelled.append(((drawing.image, labels.index(tags[0])), drawing.source, drawing.split))
    context.notice("Not using images without a class", untagged)
    return labelled


def _written(
    context: ReadContext, drawing: Drawing, labels: list[str], is_painted: bool, repairs: Repairs
) -> Written:
    place = f"{drawing.image.name} in {drawing.source}"
    for kind in sorted(drawing.left_out - POINTS):
        repairs.note(f"Not using shapes of the kind {kind!r}, which has no area", place)
    groups = collections.defaultdict(list)
    for number, (item, group) in enumerate(drawing.shapes):
        if item.name not in _NOT_OBJECTS:
            check_classes([item.name], labels, drawing.source, context.unlisted)
        elif not is_painted and item.name != IGNORED:
            repairs.note(f"Shapes called {item.name} are not objects", place)
            continue
        groups[number if group is None or is_painted else (item.name, group)].append(item)
    objects = [_joined(parts, drawing) for parts in groups.values()]
    if is_painted and BACKGROUNDS[0] not in labels:
        objects = [
            o._replace(name="background") if o.name == BACKGROUNDS[0] else o for o in objects
        ]
    return Written(drawing.image, drawing.size, objects, place, drawing.source, split=drawing.split)


def _joined(parts: list[Object], drawing: Drawing) -> Object:
    if len(parts) == 1:
        return parts[0]
    x1, y1, x2, y2 = zip(*(part.box for part in parts), strict=True)
    whole = parts[0]._replace(box=(min(x1), min(y1), max(x2), max(y2)))
    if not any(part.segmentation for part in parts):
        return whole
    masks = [part.segmentation or box_outline(part.box) for part in parts]
    bitmaps = [mask for mask in masks if isinstance(mask, dict)]
    if not bitmaps:
        return whole._replace(segmentation=[ring for mask in masks for ring in mask])
    size = bitmaps[0]["size"][1], bitmaps[0]["size"][0]
    filled = [part._replace(segmentation=mask) for part, mask in zip(parts, masks, strict=True)]
    read = with_read_masks(Annotation(size, filled), str(drawing.image), Repairs()).objects
    return whole._replace(segmentation=RLE.union([o.segmentation for o in read], size).to_coco())
