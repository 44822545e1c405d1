"""Any raster's place and mask are found, every task leaves nodata out, and areas are true."""

import json
import math
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
import rasterio
import rasterio.shutil
import shapely
from rasterio.control import GroundControlPoint
from rasterio.crs import CRS
from rasterio.rpc import RPC
from rasterio.transform import from_origin
from support import run_script

import paddlekit as pdx
from paddlekit import tasks
from paddlekit.data.discovery.layouts import read_folder
from paddlekit.errors import DataError, UsageError
from paddlekit.inference.pipeline import Pipeline
from paddlekit.io.imaging.images import DecodeOptions, read_image
from paddlekit.io.maps import features, geo
from paddlekit.stored.card import ModelCard
from paddlekit.structures.masks import Mask, mask_array
from paddlekit.structures.rle import Patch
from paddlekit.structures.sample import Instances
from paddlekit.tasks.det.nms import Suppression

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")

UTM, CORNER = CRS.from_epsg(32633), from_origin(500_000, 4_000_000, 1, 1)
UTM_SCALE = 0.9996  # on the central meridian, where that corner lies
WORLD = "1\n0\n0\n-1\n500000.5\n3999999.5\n"
LEFT_HALF = np.tile(np.repeat(np.uint8([255, 0]), 48), (96, 1))
SQUARES = np.float32([[8, 8, 24, 24], [40, 60, 56, 76], [64, 8, 80, 24], [70, 70, 86, 86]])


def scene():
    """Four white squares: one on the left, one across the middle and two on the right."""
    pixels = np.full((96, 96, 3), 60, np.uint8)
    for x1, y1, x2, y2 in SQUARES.astype(int):
        pixels[y1:y2, x1:x2] = 250
    return pixels


def write(path, pixels, valid=None, **options):
    form = {"crs": UTM, "transform": CORNER, "dtype": pixels.dtype, **options}
    with rasterio.open(path, "w", "GTiff", *pixels.shape[1::-1], pixels.shape[2], **form) as file:
        file.write(pixels.transpose(2, 0, 1))
        if valid is not None:
            file.write_mask(valid)
    return path


class Model:
    """Its network looks at brightness alone, but the detector's gives all squares, seen or not."""

    def __init__(self, task):
        self.kind, self.network = tasks.named(task).decoders[0], getattr(self, task)
        steps = [{"Normalize": {"mean": [0] * 3, "std": [1] * 3}}]
        self.card = ModelCard(task, self.kind.model_type, 2, {}, ["dark", "bright"], steps, False)
        self.card.postprocess = (
            vars(Suppression("greedy", 0.01, 100, 100, 0.5)) if task == "det" else {}
        )

    def pipeline(self, device=None):
        return Pipeline(self.kind(self.card), self.network)

    def seg(self, x):
        return [np.float32(np.stack([x[:, 0] <= 0.5, x[:, 0] > 0.5], 1))]

    def det(self, x):
        return [np.tile(SQUARES, (len(x), 1, 1)), np.tile(np.float32([0, 0.9]), (len(x), 4, 1))]

    def cls(self, x):
        share = (x > 0.5).mean(axis=(1, 2, 3))
        return [np.float32(np.stack([1 - share, share], 1))]

    multilabel = cls

    def anomaly(self, x):
        unlike = np.abs(x[:, 0] - 60 / 255).reshape(-1, 12, 8, 12, 8).mean(axis=(2, 4))
        heat = np.float32(unlike / (unlike + 0.1))
        return [heat.max(axis=(1, 2))[:, None], heat]


def predict(task, source):
    (result,) = pdx.predict(Model(task), source)
    return result


def area_of(result):
    return sum(feature["properties"]["area"] for feature in result.to_geojson()["features"])


def with_world_file(name, world):
    cv2.imwrite(name, scene())
    Path(world).write_text(WORLD)
    Path("a.prj").write_text(UTM.to_wkt(version="WKT1_ESRI"))
    return name


def half_empty(kind, pixels):
    """A raster whose right half has no data, declared in one of the ways that GDAL knows."""
    if kind == "alpha":
        return write("a.tif", np.dstack([pixels, LEFT_HALF]), photometric="RGB", alpha="YES")
    if kind in ("mask", "sidecar"):
        with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=kind == "mask"):
            return write("a.tif", pixels, LEFT_HALF)
    if kind == "png":
        cv2.imwrite(with_world_file("a.png", "a.pgw"), np.dstack([pixels, LEFT_HALF]))
        return "a.png"
    if kind == "bmp":
        cv2.imwrite(with_world_file("a.bmp", "a.bpw"), pixels)
        Path(half_empty("sidecar", pixels) + ".msk").rename("a.bmp.msk")
        return "a.bmp"
    write("a.tif", pixels * (LEFT_HALF[..., None] > 0), nodata=0 if kind == "value" else None)
    if kind == "notes":
        band = '<PAMRasterBand band="{}"><NoDataValue>0</NoDataValue></PAMRasterBand>'
        bands = "".join(map(band.format, (1, 2, 3)))
        Path("a.tif.aux.xml").write_text(f"<PAMDataset>{bands}</PAMDataset>")
    return "a.tif"


KINDS = ["alpha", "mask", "sidecar", "value", "notes", "png", "bmp"]


@pytest.mark.parametrize("kind", KINDS)
def test_boxes_and_regions_end_where_the_data_does(kind):
    path = half_empty(kind, scene())
    assert sorted(predict("det", path).boxes.tolist()) == [[8, 8, 24, 24], [40, 60, 48, 76]]
    regions = predict("seg", path)
    assert regions.counts() == {"dark": 4608 - 384, "bright": 384}
    assert area_of(regions) == pytest.approx(4608 / UTM_SCALE**2)


@pytest.mark.parametrize("kind", KINDS)
def test_whole_images_are_judged_by_their_data_alone(kind):
    flawed, scores = np.full((96, 96, 3), 60, np.uint8), []
    for columns in (slice(0), slice(64, 80), slice(8, 24)):
        flawed[8:24, columns] = 250
        result = predict("anomaly", path := half_empty(kind, flawed))
        assert not result.heat_map[:, 48:].any()
        scores.append((result.is_anomalous, predict("cls", path).all_scores[1]))
    assert scores[0] == scores[1] and [verdict for verdict, _ in scores] == [False, False, True]


@pytest.mark.parametrize("task", ["cls", "multilabel", "det", "seg", "anomaly"])
def test_a_raster_without_any_data_has_no_rows_and_gets_no_draft(task):
    Path("new").mkdir()
    write("new/a.tif", scene(), LEFT_HALF * 0), write("new/b.tif", scene())
    assert predict(task, "new/a.tif").summary() == "nothing"
    drafts = pdx.label(Model(task), "new", "drafts")
    assert [draft["file"] for draft in drafts["drafts"]] == ["b.tif"]
    assert "no data" in drafts["skipped"][0]["reason"]


def test_masks_are_cut_and_rotated_boxes_are_judged_by_their_own_pixels():
    from paddlekit.tasks.det.counting.nodata import within_data

    classes = np.zeros(4, int)
    masks = mask_array(Mask(Patch(int(x), int(y), np.ones((16, 16), "u1"))) for x, y, *_ in SQUARES)
    corners = SQUARES[:, [0, 1, 2, 1, 2, 3, 0, 3]].reshape(4, 4, 2)
    with geo.coverage_of(half_empty("mask", scene())) as coverage:
        cut = within_data(Instances(SQUARES, classes, masks), coverage)
        turned = within_data(Instances(SQUARES, classes, corners=corners), coverage)
    assert [mask.dense((96, 96)).sum() for mask in cut.masks] == [256, 128]
    assert (turned.corners == corners[:2]).all()


def test_scores_count_neither_labels_nor_boxes_in_nodata():
    Path("data").mkdir()
    Path("data/classes.txt").write_text("dark\nbright\n")
    Path(half_empty("mask", scene())).rename("data/a.tif")
    boxes = np.float32([[16, 16, 16, 16], [44, 68, 8, 16], [56, 40, 8, 8]]) / 96
    Path("data/a.txt").write_text("".join("1 {} {} {} {}\n".format(*box) for box in boxes))
    details = pdx.evaluate(Model("det"), "data", split="all").details
    assert len(details["gt"]["annotations"]) == len(details["bbox"]) == 2


def test_windows_hide_what_lies_under_a_mask_too():
    with geo.windows_of(half_empty("sidecar", scene()), DecodeOptions(3)) as windows:
        assert (windows[0:96, 30:96] == read_image("a.tif")[:, 30:]).all()
        assert windows.shrunk(48)[:, :24].all() and not windows.shrunk(48)[:, 24:].any()


def test_a_transparent_drawing_has_data_everywhere():
    cv2.imwrite("a.png", np.dstack([scene(), LEFT_HALF]))
    Path("a.png.aux.xml").write_text("<PAMDataset></PAMDataset>")
    assert sum(predict("seg", "a.png").counts().values()) == 96 * 96


def placed(kind):
    if kind in ("a.jpg a.jgw", "a.JPG a.JGW", "a.jpeg a.jpegw", "a.png a.wld", "a.tif a.tfw"):
        return with_world_file(*kind.split())
    if kind == "gcps":
        points = [
            GroundControlPoint(row, column, 500_000 + column, 4_000_000 - row)
            for row, column in ((0, 0), (0, 96), (96, 0), (96, 96))
        ]
        return write("a.tif", scene(), transform=None, gcps=points)
    name, driver = kind.split()  # a PNG's place goes to its .aux.xml, and a JP2's into the file
    rasterio.shutil.copy(write("source.tif", scene()), name, driver=driver)
    return name


@pytest.mark.parametrize(
    "kind",
    [
        *("a.jpg a.jgw", "a.JPG a.JGW", "a.jpeg a.jpegw", "a.png a.wld", "a.tif a.tfw"),
        *("a.jp2 JP2OpenJPEG", "地图.png PNG", "a.webp WEBP", "gcps"),
    ],
)
def test_results_lie_where_any_raster_does(kind):
    result = predict("seg", placed(kind))
    found = result.to_geojson()
    assert found["crs"]["properties"]["name"].endswith("EPSG::32633")
    assert (found["units"], found["area_units"]) == ("metre", "square metre")
    bounds = shapely.total_bounds(
        [shapely.geometry.shape(f["geometry"]) for f in found["features"]]
    )
    assert bounds == pytest.approx([500_000, 3_999_904, 500_096, 4_000_000], abs=1e-3)
    assert area_of(result) == pytest.approx(9216 / UTM_SCALE**2)
    saved = geo.place_of(result.save_label_map("map.tif"))
    assert saved.crs == UTM
    assert saved.to_map(np.array([[96.0, 96]]))[0] == pytest.approx([500_096, 3_999_904], abs=1e-3)


@pytest.mark.parametrize("options", [{}, {"PROFILE": "BASELINE", "RPB": "YES"}])
def test_a_satellite_image_is_placed_by_its_camera(options):
    one, east, south = np.eye(20)[[0, 1, 2]] * [[1], [1], [-1]]
    camera = RPC(
        *(100, 500, 0, 0.001, list(one), list(south), 47.5, 48),
        *(30, 0.001, list(one), list(east), 47.5, 48),
    )
    result = predict(
        "seg", write("a.tif", scene(), crs=None, transform=None, rpcs=camera, **options)
    )
    corners = geo.place_of(result.save_label_map("map.tif")).to_map(np.array([[0.0, 0], [96, 96]]))
    assert corners.ravel() == pytest.approx([29.999, 0.001, 30.001, -0.001], abs=1e-7)
    assert area_of(result) == pytest.approx(0.002**2 * 111_319.5 * 110_574.3, rel=1e-4)


@pytest.mark.parametrize(
    ("crs", "corner", "side", "area"),
    [
        (3857, (1_669_792, 8_399_738), 1, 2311.8),  # at 60 degrees north, where lengths double
        (4326, (10, 60), 1e-5, 9216 * 0.558 * 1.114123),
        (4326, (179.9995, 0), 1e-5, 9216 * 1.113195 * 1.105743),  # across the 180th meridian
        (2263, (984_250, 200_000), 1, 9216 * 0.3048006**2),  # in feet
        (3035, (4e6, 4e6), 10_000, 9216e8),  # which keeps areas
        (6932, (-48_000, 48_000), 1000, 9216e6),  # likewise, around the South Pole
        ('LOCAL_CS["site",UNIT["foot",0.3048]]', (0, 0), 1, 9216 * 0.3048**2),
    ],
)
def test_areas_are_square_metres_of_ground(crs, corner, side, area):
    write(
        "a.tif", scene(), crs=CRS.from_user_input(crs), transform=from_origin(*corner, side, side)
    )
    assert area_of(predict("seg", "a.tif")) == pytest.approx(area, rel=2e-4)


def test_the_whole_earth_has_its_area_and_what_lies_off_it_has_none():
    def areas(crs, transform, *boxes):
        shapes = [({}, [[np.array(shapely.box(*box).exterior.coords)]]) for box in boxes]
        found = features.features_of(shapes, geo.Place(CRS.from_user_input(crs), transform))
        return [feature["properties"]["area"] for feature in found]

    assert areas(4326, from_origin(-180, 90, 1, 1), (0, 0, 360, 180)) == pytest.approx(
        [5.100656e14]
    )
    from_space = "+proj=ortho +ellps=WGS84", from_origin(0, 0, 1000, 1000)
    near, off = areas(*from_space, (0, 0, 1, 1), (7000, 0, 7001, 1))
    assert math.isclose(near, 1e6, rel_tol=1e-4) and off is None


def test_a_world_file_without_a_crs_claims_no_units():
    with_world_file("a.png", "a.pgw"), Path("a.prj").unlink()
    assert predict("seg", "a.png").to_geojson()["area_units"] == "unknown"
    Path("a.prj").write_text("UTM, zone 33")
    with pytest.raises(DataError, match=r"a\.prj holds no CRS"):
        predict("seg", "a.png").to_geojson()


def virtual_raster(source):
    return (
        '<VRTDataset rasterXSize="48" rasterYSize="48"><VRTRasterBand dataType="Byte" band="1">'
        f"<SimpleSource><SourceFilename>{Path(source).absolute()}</SourceFilename></SimpleSource>"
        "</VRTRasterBand></VRTDataset>"
    )


def test_no_file_makes_gdal_open_another():
    write("other.tif", np.full((48, 48, 1), 7, np.uint8))
    write("a.tif", scene()[..., :1]), Path("a.tfw").write_text(WORLD)
    Path("a.tif.ovr").write_text(virtual_raster("other.tif"))
    with rasterio.open("a.tif") as unguarded:
        assert (unguarded.read(out_shape=(1, 48, 48)) == 7).all()
    with geo.windows_of("a.tif", DecodeOptions(1)) as windows:
        assert windows.shrunk(48).min() == 60
    Path("a.tif.msk").write_text(virtual_raster("other.tif"))
    with pytest.raises(DataError, match=r"a\.tif\.msk must be a TIFF"):
        read_image("a.tif")
    Path("a.tif.msk").unlink()
    entry = f'<MDI key="OVERVIEW_FILE">{Path("other.tif").absolute()}</MDI>'
    notes = f'<PAMDataset><Metadata domain="OVERVIEWS">{entry}</Metadata></PAMDataset>'
    Path("a.tif.aux.xml").write_text(notes)
    with pytest.raises(DataError, match="OVERVIEW_FILE"):
        read_image("a.tif")
    Path("b.jp2").write_text(virtual_raster("other.tif"))
    assert geo.place_of("b.jp2") is None


def test_ordinary_photos_never_reach_gdal(monkeypatch):
    monkeypatch.setitem(sys.modules, "rasterio", None)
    for name in ("a.jpg", "a.png", "a.webp"):
        cv2.imwrite(name, scene())
        assert predict("seg", name).label_map.max() == 1 and geo.place_of(name) is None


_WITH_LITTLE_ROOM = """
import json, resource, signal, numpy as np
from paddlekit.io.maps import geo
from paddlekit.tasks.seg.result import MapResult
noise = np.random.default_rng(0).integers(0, 200, (200, 200, 3), np.uint8)
names = np.array(list(map(str, range(200))), object)
result = MapResult(names=names, size=(200, 200), _label_map=noise[..., 0], _source=noise)
writers = {"a.tif": result.save_label_map, "a.png": result.save_label_map, "a.jpg": result.save}
writers["scratch"] = lambda _: MapResult.blank(names, (200, 200), False)
for name, write in writers.items():
    write(name)
before = {name: open(name, "rb").read() for name in ("a.tif", "a.png", "a.jpg")}
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_FSIZE, (8000, 8000))
geo.LARGEST_WHOLE, errors = 100, {}
for name, write in writers.items():
    try:
        write(name)
    except OSError as error:
        errors[name] = str(error)
assert all(open(name, "rb").read() == old for name, old in before.items()), "a file was cut"
print(json.dumps(errors))
"""


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no limit on a file's size")
def test_a_write_that_fails_raises_and_leaves_the_old_file():
    errors = json.loads(
        run_script(_WITH_LITTLE_ROOM, PYTHONPATH=str(Path(pdx.__file__).parents[1])).splitlines()[
            -1
        ]
    )
    assert list(errors) == ["a.tif", "a.png", "a.jpg", "scratch"] and "TMPDIR" in errors["scratch"]


def test_a_picture_that_its_format_cannot_hold_is_refused():
    Path("a.webp").write_bytes(b"earlier")
    with pytest.raises(UsageError, match=r"a\.webp can't hold"):
        predict("seg", np.zeros((16, 17_000, 3), np.uint8)).save("a.webp")
    assert Path("a.webp").read_bytes() == b"earlier"


def write_dates(*folders, prefix=""):
    for number in range(6):
        mask = np.zeros((32, 32), np.uint8)
        mask[4:12, number : number + 9] = 255
        for place, folder in enumerate(folders):
            Path("data", folder).mkdir(parents=True, exist_ok=True)
            photo = np.random.default_rng([number, place]).integers(0, 255, (32, 32, 3), np.uint8)
            is_mask = "label" in folder or "mask" in folder
            cv2.imwrite(f"data/{folder}/{prefix}{number}.png", mask if is_mask else photo)


@pytest.mark.parametrize(
    "names",
    ["pre post", "Before After", "t1 t2", "T0 T1", "A B", "im1 im2", "pre_event post_event"],
)
def test_folders_for_two_dates_are_pairs(names):
    first, second = names.split()
    write_dates(first, second, "label")
    pairs = [tuple(part.parent.name for part in pair) for pair, _ in read_folder("data").entries]
    assert pairs == [(first, second)] * 6
    report = str(pdx.check("data"))
    assert f"pairs of images ({first}, then {second})" in report and "Not using" not in report


@pytest.mark.parametrize("shares_names", [True, False])
def test_two_lots_with_their_own_masks_are_no_pairs(shares_names):
    for lot in ("pre", "post"):
        masks, prefix = (f"masks/{lot}", "") if shares_names else ("masks", lot)
        write_dates(f"images/{lot}", masks, prefix=prefix)
    images = [image for image, _ in read_folder("data").entries]
    assert len(images) == 12 and all(isinstance(image, Path) for image in images)
