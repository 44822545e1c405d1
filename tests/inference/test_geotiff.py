"""Results keep their place on the map, and nodata stays nodata."""

import json
from pathlib import Path

import numpy as np
import pytest
import rasterio
import shapely
from rasterio.transform import Affine

import paddlekit as pdx
from paddlekit.data.loading.bands import measure_bands
from paddlekit.inference.pipeline import Pipeline
from paddlekit.io.imaging.images import DecodeOptions, read_image
from paddlekit.io.maps import geo
from paddlekit.stored import outputs
from paddlekit.stored.card import ModelCard
from paddlekit.tasks.seg.decoder import Segmentation
from paddlekit.workflows import drawings
from paddlekit.workflows.saved_results import write_geojson

TRANSFORM = Affine(0.5, 0, 500_000, 0, -0.5, 4_000_000)


def write(path, pixels, valid=None, **options):
    bands = np.moveaxis(pixels.reshape(*pixels.shape[:2], -1), 2, 0)
    form = {"crs": "EPSG:32633", "transform": TRANSFORM, "dtype": bands.dtype, **options}
    with rasterio.open(path, "w", "GTiff", *bands.shape[:0:-1], len(bands), **form) as file:
        file.write(bands)
        if valid is not None:
            file.write_mask(valid)


class Bright:
    """A segmenter of what is over 100 in the first band."""

    def __init__(self, channels):
        steps = [{"Normalize": {"mean": [0], "std": [1], "min_val": [0], "max_val": [1]}}]
        self.card = ModelCard("Bright", "segmenter", 2, {}, ["dark", "roof"], steps, False)
        self.card.input_channel = channels

    def pipeline(self, device=None):
        return Pipeline(
            Segmentation(self.card),
            lambda x: [np.float32(np.stack([x[:, 0] <= 100, x[:, 0] > 100], 1))],
        )


def scene(dtype, bands, missing):
    pixels = np.full((90, 130, bands), 50, dtype)
    pixels[10:40, 20:60], pixels[20:30, 30:40], pixels[:, 100:] = 200, 50, missing
    return pixels


@pytest.mark.parametrize("by_windows", [False, True])
@pytest.mark.parametrize("kind", ["zero", "negative", "nan", "alpha", "mask"])
def test_label_map_and_polygons_lie_on_the_source(kind, by_windows, monkeypatch):
    dtype, bands, nodata = {"negative": ("int16", 5, -9999), "nan": ("float32", 1, np.nan)}.get(
        kind, ("uint8", 3, 0)
    )
    pixels, valid = scene(dtype, bands, nodata), np.uint8(scene("uint8", 1, 0)[..., 0] > 0) * 255
    if kind == "alpha":
        write("a.tif", np.dstack([pixels, valid]), photometric="RGB", alpha="YES")
    else:
        write(
            "a.tif",
            pixels,
            *([valid] if kind == "mask" else []),
            **({} if kind == "mask" else {"nodata": nodata}),
        )
    with geo.windows_of("a.tif", DecodeOptions(bands)) as windows:
        assert (windows[5:50, 90:200] == read_image("a.tif", bands)[5:50, 90:]).all()
    if by_windows:
        monkeypatch.setattr(geo, "LARGEST_WHOLE", 1000)
        monkeypatch.setattr("paddlekit.inference.pipeline.read_image", None)
    (result,) = pdx.predict(Bright(bands), "a.tif", tile=64 if by_windows else "model")
    assert result.counts() == {"dark": 9000 - 1100, "roof": 1100}
    assert sum(row["share"] for row in result.to_json()) == pytest.approx(1)
    assert result["roof"].boxes.tolist() == [[20, 10, 60, 40]]
    assert result.plot(64, legend=False).shape[1] == 64

    saved = Path(drawings.write_label_maps(Path("out"), "a", result)["geotiff"])
    with rasterio.open(saved) as ours, rasterio.open("a.tif") as source:
        assert (ours.bounds, ours.crs, ours.nodata) == (source.bounds, source.crs, 255)
        assert (ours.read_masks(1) == valid).all()
    written = write_geojson(Path("out"), "a", result)
    assert outputs.is_output(saved) and outputs.is_output(written)
    found = result.to_geojson()
    assert json.loads(written.read_bytes()) == found
    (roof,) = (f for f in found["features"] if f["properties"]["class_name"] == "roof")
    polygon = shapely.geometry.shape(roof["geometry"])
    assert polygon.bounds == (500_010, 3_999_980, 500_030, 3_999_995) and polygon.exterior.is_ccw
    assert polygon.area == 1100 / 4  # and UTM shrinks lengths by 0.9996 on its central meridian
    assert roof["properties"]["area"] == pytest.approx(1100 / 4 / 0.9996**2)
    assert found["units"] == "metre" and found["crs"]["properties"]["name"].endswith("32633")


@pytest.mark.parametrize(
    ("nodata", "values", "expected"),
    [(-9999, (0, 1), (0, 1, 255)), (0, (1, 2), (1, 2, 255)), (0, (1, 1), (1, 1, 0))],
)
def test_training_learns_nothing_where_image_or_mask_has_no_data(nodata, values, expected):
    write("a.tif", scene("float32", 4, -9999), nodata=-9999)
    mask = np.full((90, 130), values[0], np.int16)
    mask[30:], mask[60:] = values[1], nodata
    write("mask.tif", mask, nodata=nodata)
    Path("list.txt").write_text("a.tif mask.tif")
    steps = pdx.seg.transforms.Compose([pdx.seg.transforms.Normalize()])
    truth = pdx.datasets.SegDataset(".", "list.txt", transforms=steps).truth(0)
    assert tuple(truth[::30, 0]) == expected and (truth[:, 100:] == 255).all()
    assert measure_bands(["a.tif"], None)["mean"] == pytest.approx([50 + 150 * 11 / 90] * 4, abs=1)
