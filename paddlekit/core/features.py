"""Shapes in an image's pixels as GeoJSON, in the coordinates of its map."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from paddlekit.core import geo
from paddlekit.core.label_maps import VOC_COLOURS
from paddlekit.core.rle import Patch
from paddlekit.core.sample import IGNORE_LABEL
from paddlekit.utils import native_paths

Polygon = list[np.ndarray]  # the outer ring and then any holes, each as [points, 2] on pixel edges
Shape = tuple[dict[str, Any], Sequence[Polygon]]  # with its properties


def polygons_of(patch: Patch) -> list[Polygon]:
    from rasterio import features

    if not patch.pixels.any():
        return []
    pixels = np.ascontiguousarray(patch.pixels, np.uint8)
    found = features.shapes(pixels, pixels > 0)
    return [
        [np.add(ring, (patch.left, patch.top)) for ring in shape["coordinates"]]
        for shape, _ in found
    ]


def regions_of(label_map: np.ndarray) -> Iterator[tuple[int, Polygon]]:
    """Each connected region with its class. GDAL reads a file by lines, but copies an array."""
    import rasterio.features

    with native_paths.scratch_folder() as scratch:
        geo.write_label_map(scratch / "map.tif", label_map, None, VOC_COLOURS)
        with geo.opened(scratch / "map.tif") as file:
            for shape, value in rasterio.features.shapes(rasterio.band(file, 1)):
                if value != IGNORE_LABEL:
                    yield int(value), [np.array(ring) for ring in shape["coordinates"]]


def _signed_area(ring: np.ndarray) -> float:
    x, y = (ring - ring[0]).T
    return float(x[:-1] @ y[1:] - x[1:] @ y[:-1]) / 2


def _feature(properties: dict[str, Any], polygons: Sequence[Polygon], matrix: np.ndarray) -> Any:
    parts, area = [], 0.0
    for polygon in polygons:
        parts.append(rings := list[Any]())
        for number, ring in enumerate(polygon):
            ring = ring if (ring[0] == ring[-1]).all() else np.vstack([ring, ring[:1]])
            ring = ring.astype(np.float64) @ matrix[:2, :2].T + matrix[:2, 2]
            own, sign = _signed_area(ring), -1 if number else 1  # holes run the other way round
            rings.append((ring if own * sign > 0 else ring[::-1]).tolist())
            area += abs(own) * sign
    kind, coordinates = ("Polygon", parts[0]) if len(parts) == 1 else ("MultiPolygon", parts)
    geometry = {"type": kind, "coordinates": coordinates}
    return {"type": "Feature", "properties": {**properties, "area": area}, "geometry": geometry}


def collection_head(place: geo.Place | None) -> dict[str, Any]:
    """`units` are those of the coordinates, and squared of each `area`."""
    head: dict[str, Any] = {"type": "FeatureCollection", "generator": "paddlekit"}
    if place is None or not place.crs:
        return {**head, "units": "pixel" if place is None else "unknown"}
    code = place.crs.to_epsg(confidence_threshold=100)
    name = f"urn:ogc:def:crs:EPSG::{code}" if code else place.crs.to_wkt()
    name = "urn:ogc:def:crs:OGC:1.3:CRS84" if code == 4326 else name  # longitude comes first
    units = "degree" if place.crs.is_geographic else place.crs.linear_units
    return {**head, "units": units, "crs": {"type": "name", "properties": {"name": name}}}


def features_of(shapes: Iterable[Shape], place: geo.Place | None) -> Iterator[dict[str, Any]]:
    matrix = np.eye(3) if place is None else np.reshape(place.transform, (3, 3))
    return (_feature(properties, polygons, matrix) for properties, polygons in shapes)
