"""Tables of boxes, as tools write them and as people save them again."""

import csv
import io
import itertools
from pathlib import Path

import pytest
from data_support import photo, write

from paddlekit.data.context import ReadContext
from paddlekit.data.discovery.layouts import read_folder
from paddlekit.data.files.survey import Survey
from paddlekit.data.formats.box_tables import find_box_tables
from paddlekit.errors import DataError

BOLT, NUT = (60, 40, 90, 70), (2, 4, 30, 20)
NAMED = {"a": [("bolt", *BOLT), ("nut", *NUT)], "b": []}
UNNAMED = {"a": [("object", *BOLT), ("object", *NUT)], "b": []}
CORNERS = "image,class,xmin,ymin,xmax,ymax\n"
TABLES = {
    "TensorFlow": "filename,width,height,class,xmin,ymin,xmax,ymax\n"
    "a.png,100,80,bolt,60,40,90,70\na.png,100,80,nut,2,4,30,20\nb.png,100,80,,,,,",
    "RetinaNet": "/old/a.png,60,40,90,70,bolt\n/old/a.png,2,4,30,20,nut\n/old/b.png,,,,,",
    "SKU-110K": "a.png,60,40,90,70,bolt,100,80\na.png,2,4,30,20,nut,100,80\nb.png,,,,,,100,80",
    "AutoML": "TRAIN,gs://b/a.png,bolt,.6,.5,,,.9,.875,,\nTRAIN,gs://b/a.png,nut,.02,.05,,,.3,.25,,"
    "\nTRAIN,gs://b/b.png",
    "Open Images": "ImageID,Source,LabelName,Confidence,XMin,XMax,YMin,YMax,IsGroupOf\n"
    "a,xclick,bolt,1,0.6,0.9,0.5,0.875,0\na,xclick,nut,1,0.02,0.3,0.05,0.25,0\nb,,,,,,,,",
    "VinBigData": "image_id,class_name,class_id,rad_id,x_min,y_min,x_max,y_max\n"
    "b,No finding,14,R1,NaN,NaN,NaN,NaN\na,bolt,0,R2,60.0,40.0,90.0,70.0\na,nut,1,R2,2,4,30,20",
    "makesense": "label_name,bbox_x,bbox_y,bbox_width,bbox_height,image_name,image_width,"
    "image_height\nbolt,60,40,30,30,a.png,100,80\nnut,2,4,28,16,a.png,100,80\n,,,,,b.png,100,80",
    "centres": ",file,xcenter,ycenter,width,height,class,name\n"
    "0,a.png,75,55,30,30,0,bolt\n1,a.png,16,12,28,16,1,nut\n2,b.png",
    "LISA": "Filename,Annotation tag,Upper left corner X,Upper left corner Y,Lower right corner X,"
    "Lower right corner Y\nday/a.png,bolt,60,40,90,70\nday/a.png,nut,2,4,30,20\nday/b.png,,,,,",
    "box's sides": "image,label,x1,y1,x2,y2,width,height\n"
    "a.png,bolt,60,40,90,70,30,30\na.png,nut,2,4,30,20,28,16\nb.png",
    "four corners": "image,label,x1,y1,x2,y2,x3,y3,x4,y4\n"
    "a.png,bolt,60,50,70,40,90,60,80,70\na.png,nut,2,4,30,4,30,20,2,20\nb.png",
}
WITHOUT_CLASSES = {
    "wheat": 'image_id,width,height,bbox,source\na,100,80,"[60.0, 40.0, 30.0, 30.0]",usask\n'
    'a,100,80,"[2, 4, 28, 16]",ethz\nb,100,80,[],ethz',
    "wheat 2021": "image_name,BoxesString,domain\na,60 40 90 70;2 4 30 20,0\nb,no_box,1",
    "reef": "image_id,annotations\nb,[]\na,\"[{'x': 60, 'y': 40, 'width': 30, 'height': 30}, "
    "{'x': 2, 'y': 4, 'width': 28, 'height': 16}]\"",
}


@pytest.fixture(autouse=True)
def images():
    photo("data/images/a.png")
    photo("data/images/b.png")


def read(text=None):
    if text:
        write("data/boxes.csv", text)
    return read_folder("data")


def boxes(text=None):
    return {
        image.stem: [(item.name, *(round(n, 3) for n in item.box)) for item in own.objects]
        for image, own in read(text).entries
    }


def saved_again(text, separator, title, has_gaps):
    rows, out = list(csv.reader(io.StringIO(text))), io.StringIO()
    if not any(".png" in cell for cell in rows[0]):
        rows[0] = [cell.upper() for cell in rows[0]]
    rows = [[title, *[""] * (len(rows[0]) - 1)], *rows]
    gaps = [[], [""] * len(rows[0])] if has_gaps else []
    csv.writer(out, delimiter=separator).writerows(r for row in rows for r in (row, *gaps))
    return out.getvalue()


@pytest.mark.parametrize("tool", [*TABLES, *WITHOUT_CLASSES])
def test_a_table_reads_the_same_however_it_is_saved(tool):
    text, expected = (TABLES[tool], NAMED) if tool in TABLES else (WITHOUT_CLASSES[tool], UNNAMED)
    assert boxes(text) == expected
    for way in itertools.product(",;\t|", ("", "Boxes of 2024"), (False, True)):
        assert boxes(saved_again(text, *way)) == expected, way


@pytest.mark.parametrize("tool", TABLES)
def test_a_plain_table_needs_no_word(tool, caplog):
    read(TABLES[tool])
    assert not caplog.text


def test_decimal_commas():
    text = "image;class;xmin;ymin;xmax;ymax\na.png;bolt;60,5;40,125;90;70"
    assert boxes(text) == {"a": [("bolt", 60.5, 40.125, 90, 70)]}


def test_the_images_settle_whether_x_and_y_are_a_centre(caplog):
    assert boxes("image,class,x,y,w,h\na.png,bolt,75,55,30,30")["a"] == [("bolt", *BOLT)]
    assert "which fits the images" in caplog.text
    assert boxes("image,class,x,y,w,h\na.png,bolt,40,30,20,20")["a"] == [("bolt", 40, 30, 60, 50)]
    with pytest.raises(DataError, match=r"both as `left top width height` and as `centre-x"):
        boxes("image,class,x,y,w,h\na.png,bolt,60,50,20,20")


def test_coordinates_are_not_taken_for_numbered_images():
    for number in range(1, 10):
        photo(f"data/images/{number}.png")
    rows = "".join(f"1,bolt,{number},40,90,70\n" for number in range(1, 10))
    assert list(map(len, boxes(CORNERS + rows).values())) == [9]


@pytest.mark.parametrize(
    ("ids", "name", "content"),
    [
        (("/m/01", "/m/0x"), "class-descriptions.csv", "/m/0x,nut\n/m/02,pin\n/m/01,bolt"),
        (("0", "1"), "classes.csv", "nut;1\nbolt;0"),
        (("0.0", "1.0"), "labels.txt", "bolt\nnut"),
        (("1", "2"), "labels.txt", "bolt\nnut"),
    ],
)
def test_ids_get_their_names(ids, name, content):
    write(f"data/{name}", content)
    assert boxes(CORNERS + "a,{},60,40,90,70\na,{},2,4,30,20\nb".format(*ids)) == NAMED


@pytest.mark.parametrize("row", ["a.png,60,40,90,70,3", "a.png,3,.75,.6875,.3,.375"])
def test_a_class_id_among_untitled_numbers(row):
    assert boxes(row) == {"a": [("3", *BOLT)]}


def test_untitled_classes_of_digits_and_letters():
    assert boxes("a.png,60,40,90,70,7\na.png,2,4,30,20,B")["a"] == [("7", *BOLT), ("B", *NUT)]


def test_a_table_of_all_boxes_beside_those_of_the_splits():
    rows = {"train": "a.png,bolt,60,40,90,70\n", "val": "b.png,bolt,2,4,30,20\n"}
    for split, row in rows.items():
        write(f"data/{split}_labels.csv", CORNERS + row)
    splits = read(CORNERS + "".join(rows.values())).splits
    assert {s: [image.stem for image, _ in part] for s, part in splits.items()} == {
        "train": ["a"],
        "val": ["b"],
    }
    write("data/val_labels.csv", CORNERS + "a.png,bolt,2,4,30,20")
    with pytest.raises(DataError, match="Keep all of an image's rows together"):
        read()


def test_flags_and_splits_in_columns():
    found = read(
        "image,split,class,xmin,ymin,xmax,ymax,IsGroupOf,difficult\n"
        "a.png,Train,bolt,60,40,90,70,0,True\nb.png,valid,bolt,60,40,90,70,1,False"
    )
    flags = {s: own.objects[0][2:4] for s, ((_, own),) in found.splits.items()}
    assert flags == {"train": (False, True), "val": (True, False)}


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (CORNERS + "a.png,bolt,60,40,90", "line 2: '' stands for a box's number"),
        (CORNERS + "a.png,bolt,60,40,90,7O", "line 2: '7O'"),
        (CORNERS + "a.png,bolt,60,40,90,1e999", "too large"),
        (CORNERS + 'a.png,bolt,60,40,90,"1,070"', "thousands"),
        (CORNERS + "a.png,bolt,60,5,40,90,70", "more cells than the header"),
        (CORNERS + "a.png,bolt,1,1,9,9\na.png,,60,40,90,70", "line 3: the box has no class"),
        (CORNERS + "gone,bolt,1,1,9,9\na,bolt,60,40,90,70", r"'gone' \(line 2\)"),
        (CORNERS + 'a.png,bolt,1,1,9,9\na.png,"bolt,1,1,9,9\nb.png,nut,1,1,9,9', "quote"),
        (CORNERS + "".join(f"a.png,bolt,{40 + n},40,9,9\n" for n in range(12)), "xmin, ymin, w, h"),
        ("image,cx,cy,w,h,angle\na.png,50,40,20,10,0.5", "four corners"),
        ("a.png,1,2,30,40,nut\na.png,#REF!,2,30,40,nut", "line 2: '#REF!'"),
        ("a.png,1,2,30,40,nut,checked", "no header"),
        ("a.png,100,80,1,2,30,40,nut", "no header"),
        pytest.param(CORNERS + "z,bolt,1,1,9,9\n" * 3000 + "a,bolt,1,1,9,9", "'z'", id="a subset"),
        ("a.png,1,2,30,40,50", "no header"),
        ('image,label\na.png,"[{""x"": 1, ""width"": 5, ""original_width"": 9}]"', "Export JSON"),
    ],
)
def test_what_is_unclear_is_refused(text, reason):
    with pytest.raises(DataError, match=rf"boxes\.csv.*{reason}"):
        read(text)


@pytest.mark.parametrize(
    "text",
    [
        "image,left,top,right,bottom\na.png,0,1,0,1",
        "a.png,0,1,0,1",
        'image,coordinates\na.png,"48.85, 2.35"',
        "a.png,3,7,12,15\nb.png,4\nb.png,5,9",
        "image,x,y\na.png,40,30",
        "image,x1,y1,x2,y2,x3,y3\na.png,1,2,3,4,5,6",
        "image,width,height,label\ngone.png,100,80,cat\na.png,100,80,dog",
    ],
)
def test_other_tables_hold_no_boxes(text):
    write("data/table.csv", text)
    assert not find_box_tables(Survey(Path("data"), ReadContext()))
