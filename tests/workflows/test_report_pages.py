"""What the report, `audit` and `compare` say and show, for small images and for large photos."""

import base64
import csv
import html
import json
import re
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
from labelling_support import NAMES, Colours, scatter

import paddlekit as pdx
from paddlekit.io import atomic
from paddlekit.io.imaging.images import write_image
from paddlekit.viz import zoom
from paddlekit.viz.pages import HIT, MISS
from paddlekit.workflows.labelling.comparing import _names

pytestmark = pytest.mark.usefixtures("narrow_dinov2")

RED, GREEN, BLUE = (np.eye(3, dtype=np.uint8)[::-1] * 255).tolist()


def label(image, *objects, size=(96, 64)):
    """Write a LabelMe file beside an image. An object is a name and a box."""
    shapes = [
        {"label": name, "shape_type": "polygon", "points": [[x1, y1], [x2, y1], [x2, y2], [x1, y2]]}
        for name, (x1, y1, x2, y2) in objects
    ]
    content = {"shapes": shapes, "imagePath": Path(image).name}
    content.update(imageWidth=size[0], imageHeight=size[1])
    Path(image).with_suffix(".json").write_text(json.dumps(content))


def paint(image, *objects, size=(96, 64), labelled=None):
    pixels = np.zeros((size[1], size[0], 3), np.uint8)
    for name, (x1, y1, x2, y2) in objects:
        pixels[y1:y2, x1:x2] = (RED, GREEN, BLUE)[NAMES.index(name)]
    write_image(Path(image), pixels)
    label(image, *(objects if labelled is None else labelled), size=size)


def text_of(page):
    return html.unescape(re.sub("<[^>]+>", " ", Path(page).read_text("utf-8")))


def pictures_in(page):
    found = re.findall('base64,([^"]+)', Path(page).read_text("utf-8"))
    return [cv2.imdecode(np.frombuffer(base64.b64decode(one), np.uint8), 1) for one in found]


def width_of(picture, colour):
    """How many columns of a picture have that colour."""
    return int((np.abs(picture - np.array(colour)).max(axis=2) < 45).any(axis=0).sum())


def sheet(path):
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture
def shifts():
    """Two folders whose images have the same names. Red is in nine of them, and blue in three."""
    for number in range(12):
        name, x = NAMES[0 if number % 4 else 2], 4 + 3 * number
        objects = (name, [x, 5, x + 24, 30]), (NAMES[1], [60, 36, 80, 56])
        paint(f"data/{'day' if number < 6 else 'night'}/{number % 6}.png", *objects)


@pytest.fixture
def boards():
    """Photos of 3,000 px with objects of 30 px."""
    for number in range(2):
        objects = [
            (name, [x, 900 + number, x + 30, 930])
            for name, x in zip(NAMES, (200, 1500, 2950), strict=True)
        ]
        paint(f"data/{number}.png", *objects, size=(3000, 1000))


def test_compare_counts_and_shows_the_wins_of_each(shifts):
    models = [Colours("det", blind=0), Colours("det", blind=2)]
    found = pdx.compare(models, "data", split="all", save_dir="out")
    assert [model["wins"] for model in found["models"]] == [3, 9]
    said = "Colours has the fewest mistakes on 3, and Colours (2) on 9."
    assert said in str(found) and said in (page := text_of("out/compare.html"))
    assert re.search(
        r"Where Colours wins\s+Here are 3 of 3 .*Where Colours \(2\) wins", page, re.DOTALL
    )
    files = {f"{shift}/{number}.png" for shift in ("day", "night") for number in range(6)}
    assert {row["file"] for row in sheet("out/differences.csv")} == files
    assert "day/0.png" in page and "night/2.png" in page


def test_models_of_one_name_keep_the_folders_that_differ():
    models = [Colours("det") for _ in range(3)]
    for model, folder in zip(models, ("a/out/best_model", "b/out/best_model", "c"), strict=True):
        Path(folder).mkdir(parents=True)
        model.card.folder = folder
    assert _names(models) == ["a/out/best_model", "b/out/best_model", "c"]


def test_compare_gives_a_class_one_colour_in_every_map():
    scatter("photos", 3)
    pdx.label(Colours("seg"), "photos", "data", "masks")
    pdx.confirm("data")
    other = Colours("seg", blind=0, names=NAMES[::-1])
    other.run = lambda images, run=other.run: [run(images)[0][:, [0, 3, 2, 1]]]
    pdx.compare([Colours("seg"), other], "data", split="all", save_dir="out")
    truth, first, second = (p[:320] for p in pictures_in("out/compare.html")[:3])
    is_other = np.abs(first.astype(int) - second).max(axis=2) > 40
    photo = cv2.resize(
        cv2.imread(f"photos/{Path(sheet('out/differences.csv')[0]['file']).name}"), (480, 320)
    )
    is_red, is_rest = photo[..., 2] > 200, photo[..., :2].max(axis=2) > 200
    assert (
        (truth == first).all() and is_other[is_red].mean() > 0.9 and is_other[is_rest].mean() < 0.01
    )
    assert len(set(re.findall(r"Errors of (\S+) in", text_of("out/compare.html"))[:2])) == 1


@pytest.mark.parametrize("task", ["det", "seg"])
def test_a_class_without_images_is_not_scored(task):
    scatter("photos", 6)
    pdx.label(Colours(task), "photos", "data", "voc" if task == "det" else "masks")
    pdx.confirm("data")
    for image in Path("photos").iterdir():
        if NAMES[2] in Colours(task)(image):
            for file in Path("data").rglob(f"{image.stem}.*"):
                file.unlink()
    found = pdx.evaluate(Colours(task), "data", split="all", report="report.html")
    assert re.search(f"{NAMES[2]} +not scored", str(found))
    assert re.search(f"{NAMES[2]} +0 +not scored, as no image here has it", text_of("report.html"))


def test_an_audit_names_the_file_to_edit_and_shows_the_other_labels(shifts):
    label("data/night/1.png", (NAMES[2], [25, 5, 49, 30]), (NAMES[1], [60, 36, 80, 56]))
    Path("out").mkdir()
    earlier = "file,given,suggested,score,reason,x1,y1,x2,y2\r\n"  # before it named the file
    atomic.write_unless_held(Path("out/suspects.csv"), earlier.encode("utf-8-sig"))
    found = pdx.audit("data", Colours("det"), save_dir="out")
    (suspect,), (row, *_) = found["suspects"], sheet("out/suspects.csv")
    assert Path(suspect["label_file"]).samefile("data/night/1.json") and "1.json" in str(found)
    assert "1 label may well be wrong" in found.verdict
    assert row["label_file"] == "night/1.json" and row["x1"] == "25.0"
    assert "Edit night/1.json" in text_of("out/audit.html")
    assert width_of(pictures_in("out/audit.html")[0], HIT.bgr) >= 140


def test_parts_of_a_label_are_no_missing_labels(shifts):
    pieces = (NAMES[0], [4, 5, 24, 30]), (NAMES[0], [40, 5, 60, 30]), (NAMES[0], [70, 5, 90, 30])
    paint("data/day/broken.png", *pieces, labelled=[(NAMES[0], [4, 5, 90, 30])])
    assert not pdx.audit("data", Colours("det"))["suspects"]
    pdx.evaluate(Colours("det"), "data", split="all", report="report.html")
    assert [row["mistake"] for row in sheet("report_mistakes.csv")] == ["part of an object"] * 3
    assert "No label is missing there" in text_of("report.html")


def tiled(task, **options):
    """A model that has learned from tiles, and fails if it is ever shown a whole photo."""
    model = Colours(task, **options)
    model.card.recipe.update(tile=1000, tile_overlap=100)

    def run(images, run=model.run):
        assert max(images.shape[2:]) <= 1100
        return run(images)

    model.run = run
    return model


def test_small_objects_in_large_photos_are_seen_in_close_ups(boards):
    pdx.evaluate(tiled("det", blind=2), "data", split="all", report="report.html")
    whole, close = pictures_in("report.html")[:2]
    assert whole.shape[1] == 720 and width_of(close, BLUE) >= 60 and width_of(close, MISS.bgr) >= 30
    assert f"1. {NAMES[2]} not seen, at x 29" in text_of("report.html")
    pdx.compare([tiled("det"), tiled("det", blind=2)], "data", split="all", save_dir="out")
    hit, miss = pictures_in("out/compare.html")[:2]
    assert min(width_of(hit, HIT.bgr), width_of(hit, BLUE), width_of(miss, MISS.bgr)) >= 30
    label(
        "data/0.png",
        (NAMES[0], [200, 900, 230, 930]),
        (NAMES[0], [2950, 900, 2980, 930]),
        size=(3000, 1000),
    )
    pdx.audit("data", tiled("det"), save_dir="out")
    assert max(width_of(picture, BLUE) for picture in pictures_in("out/audit.html")) >= 60
    assert max(Path(page).stat().st_size for page in ("report.html", "out/audit.html")) < 200_000


def test_a_label_map_of_a_large_photo_is_predicted_in_tiles_and_seen_in_a_close_up(boards):
    Path("data/1.png").unlink(), Path("data/1.json").unlink()
    pdx.evaluate(tiled("seg", blind=2), "data", split="all", report="report.html")
    assert re.search(r"Truth, in a close-up at x 27\d\d, y 7\d\d", text_of("report.html"))
    errors = pictures_in("report.html")[2]
    assert 40 <= (errors.max(axis=2) > 100).any(axis=0).sum() <= 50


@pytest.mark.parametrize("seed", range(30))
def test_a_close_up_holds_its_box_and_stays_in_the_image(seed):
    rng = np.random.default_rng(seed)
    size = rng.integers(1, 10 ** rng.integers(2, 5), 2).tolist()
    corners = np.sort(rng.uniform(0, 1, (2, 2)) ** rng.choice([1, 8]) * size, axis=0)
    window = np.reshape(zoom.window_around(corners.ravel().tolist(), size), (2, 2))
    assert (window[0] >= 0).all() and (window[1] <= size).all() and (window[1] > window[0]).all()
    assert (window[0] <= corners[0] + 1).all() and (window[1] >= corners[1] - 1).all()


@pytest.fixture
def browser():
    from playwright.sync_api import sync_playwright

    chromium = shutil.which("chromium") or pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


def opened(browser, path, width):
    page = browser.new_page(viewport={"width": width, "height": 800})
    page.goto(Path(path).resolve().as_uri())
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.evaluate("[...document.images].every(image => image.naturalWidth)")
    return page


# For each row: whether its first and last cells can be seen, with no other cell on top of them.
_ENDS_ARE_SEEN = """table => [...table.rows].map(row => {
    row.scrollIntoView({block: "center", inline: "nearest"});
    table.parentElement.scrollLeft = table.dataset.left;
    return [row.cells[0], row.cells[row.cells.length - 1]].every(cell => {
        const {x, y, width, height} = cell.getBoundingClientRect();
        return cell.contains(document.elementFromPoint(x + width / 2, y + height / 2));
    });
})"""


@pytest.mark.slow
@pytest.mark.parametrize("classes", [6, 45])
def test_a_phone_shows_the_names_and_the_misses_of_a_confusion_matrix(classes, browser):
    names = [*NAMES, *(f"solder_bridge_between_pins_{n}" for n in range(classes - 3))]
    for number, name in enumerate(names):
        box = [5 + number, 5, 30 + number, 30]
        paint(
            f"data/{number}.png",
            (NAMES[number % 3], box),
            labelled=[(name, box), (name, [5, 40, 25, 60])],
        )
    model = Colours("det", names=names)

    def run(images, run=model.run):
        boxes, scores = run(images)
        return [boxes, np.pad(scores, ((0, 0), (0, 0), (0, classes - 3)))]

    model.run = run
    pdx.evaluate(model, "data", split="all", report="report.html")
    matrix = opened(browser, "report.html", 360).locator("table.matrix")
    assert matrix.locator("th").last.inner_text() == "(nothing)"
    hidden = matrix.evaluate("table => table.scrollWidth - table.parentElement.clientWidth")
    assert (hidden > 0) == (classes > 6)
    for left in (0, hidden // 2, hidden):
        matrix.evaluate("(table, left) => table.dataset.left = left", left)
        assert all(matrix.evaluate(_ENDS_ARE_SEEN))


@pytest.mark.slow
@pytest.mark.parametrize("width", [360, 1200])
def test_the_pages_of_large_photos_in_chromium(width, boards, browser):
    models = [tiled("det", blind=0), tiled("det", blind=2)]
    paint("data/2.png", (NAMES[0], [50, 50, 80, 80]), size=(3000, 1000))
    paint("data/3.png", (NAMES[2], [90, 50, 120, 80]), size=(3000, 1000))
    pdx.evaluate(models[0], "data", split="all", report="report.html")
    pdx.compare(models, "data", split="all", save_dir="out")
    label("data/3.png", (NAMES[1], [90, 50, 120, 80]), size=(3000, 1000))
    pdx.audit("data", models[0], save_dir="out")
    for path, words in (
        ("report.html", ["not seen at all", "the area is ap50", f"1. {NAMES[0]} not seen, at x"]),
        ("out/compare.html", ["Where Colours wins", "Where Colours (2) wins", "Close-up at x"]),
        ("out/audit.html", [f"looks like {NAMES[2]}", "Edit 3.json"]),
    ):
        page = opened(browser, path, width)
        assert all(word in page.inner_text("body") for word in words), path
        assert page.evaluate("Math.min(...[...document.images].map(image => image.width))") >= 300
