"""Shapes in an image's pixels as GeoJSON, in the coordinates of its map."""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from paddlekit.io.imaging import gdal
from paddlekit.io.imaging.label_maps import VOC_COLOURS
from paddlekit.io.maps import geo
from paddlekit.structures.rle import Patch
from paddlekit.structures.sample import IGNORE_LABEL

Polygon = list[np.ndarray]  # the outer ring and then any holes, each as [points, 2] on pixel edges
Shape = tuple[Mapping[str, object], Sequence[Polygon]]  # with its properties

_SHAPES_AT_ONCE = 2048  # setting up a projection takes longer than projecting a shape
_LONGEST_EDGE = 16  # in pixels. An edge that is straight in the image is curved on the globe.
# Lambert's cylindrical projection keeps areas. Its x is the longitude times the equator's radius,
# and its y reaches `_POLE`.
_EQUAL_AREA = "+proj=cea +ellps=WGS84"
_RADIUS, _POLE = 6_378_137, 6_363_885.331926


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
    """Yield each connected region with its class. GDAL gets a file, as it would copy an array."""
    import rasterio.features

    with geo.label_tiff(label_map, None, VOC_COLOURS) as memory, memory.open() as file:
        for shape, value in rasterio.features.shapes(rasterio.band(file, 1)):
            if value != IGNORE_LABEL:
                yield int(value), [np.array(ring) for ring in shape["coordinates"]]


def _signed_area(ring: np.ndarray) -> float:
    x, y = (ring - ring[0]).T
    return float(x[:-1] @ y[1:] - x[1:] @ y[:-1]) / 2


def _closed(ring: np.ndarray) -> np.ndarray:
    return (ring if (ring[0] == ring[-1]).all() else np.vstack([ring, ring[:1]])).astype(np.float64)


def _with_short_edges(ring: np.ndarray) -> np.ndarray:
    pieces = np.ceil(np.abs(ring[1:] - ring[:-1]).max(axis=1) / _LONGEST_EDGE).clip(1)
    if pieces.max() == 1:
        return ring
    at_corners = np.concatenate([[0], pieces.cumsum()])
    steps = np.arange(at_corners[-1] + 1)
    return np.column_stack([np.interp(steps, at_corners, axis) for axis in ring.T])


def _split_like(points: np.ndarray, rings: list[np.ndarray]) -> list[np.ndarray]:
    return np.split(points, np.cumsum([len(ring) for ring in rings])[:-1])


def _area_on_globe(ring: np.ndarray) -> float:
    """Measure a ring in the equal-area projection, which may cross 180 degrees or circle a pole.

    It sums the strips between each edge and the equator, on the sphere that has the Earth's area.
    """
    turns = np.diff(ring[:, 0]) / _RADIUS
    turns -= math.tau * np.round(turns / math.tau)
    slopes = np.tan(np.arcsin((ring[:, 1] / _POLE).clip(-1, 1)) / 2)
    start, end = slopes[:-1], slopes[1:]
    excess = abs(2 * np.arctan2(np.tan(turns / 2) * (start + end), 1 + start * end).sum())
    return float(math.tau - excess if abs(turns.sum()) > math.pi else excess) * _RADIUS * _POLE


def _ground_areas(rings: list[np.ndarray], place: geo.Place) -> list[float]:
    """Measure rings in square metres on WGS 84. A ring that is not all on the Earth gets NaN."""
    from rasterio import warp
    from rasterio._err import CPLE_BaseError  # which it raises, and has under no other name

    dense = list(map(_with_short_edges, rings))
    try:
        with gdal.environment():
            points = place.to_map(np.concatenate(dense))
            points = np.column_stack(warp.transform(place.crs, _EQUAL_AREA, *points.T.tolist()))
    except CPLE_BaseError:
        if len(rings) == 1:
            return [math.nan]
        return [area for ring in rings for area in _ground_areas([ring], place)]
    with np.errstate(invalid="ignore"):
        return list(map(_area_on_globe, _split_like(points, dense)))


def _is_on_globe(place: geo.Place) -> bool:
    """Whether the CRS is the Earth's, unlike a site's own grid or a world file without a CRS."""
    return bool(place.crs and (place.crs.is_geographic or place.crs.is_projected))


def _feature(shape: Shape, placed: Iterator[tuple[np.ndarray, float]]) -> dict[str, object]:
    """Build a shape's GeoJSON feature.

    `placed` gives each of its rings on the map, and its area.
    """
    (properties, polygons), parts, area = shape, [], 0.0
    for polygon in polygons:
        parts.append(rings := list[list[list[float]]]())
        for number, (ring, own) in enumerate(itertools.islice(placed, len(polygon))):
            sign = -1 if number else 1  # holes run the other way round
            rings.append((ring if _signed_area(ring) * sign > 0 else ring[::-1]).tolist())
            area += own * sign
    kind, coordinates = ("Polygon", parts[0]) if len(parts) == 1 else ("MultiPolygon", parts)
    geometry = {"type": kind, "coordinates": coordinates}
    properties = {**properties, "area": area if math.isfinite(area) else None}
    return {"type": "Feature", "properties": properties, "geometry": geometry}


def collection_head(place: geo.Place | None) -> dict[str, object]:
    """Build a FeatureCollection's keys. `units` is for coordinates, and `area_units` for areas."""
    head = {"type": "FeatureCollection", "generator": "paddlekit"}
    if place is None or not place.crs:
        units = "pixel" if place is None else "unknown"
        return {**head, "units": units, "area_units": "unknown" if place else "square pixel"}
    code = place.crs.to_epsg(confidence_threshold=100)
    name = f"urn:ogc:def:crs:EPSG::{code}" if code else place.crs.to_wkt()
    name = "urn:ogc:def:crs:OGC:1.3:CRS84" if code == 4326 else name  # longitude comes first
    crs = {"type": "name", "properties": {"name": name}}
    return {**head, "units": place.crs.units_factor[0], "area_units": "square metre", "crs": crs}


def features_of(shapes: Iterable[Shape], place: geo.Place | None) -> Iterator[dict[str, object]]:
    waiting = iter(shapes)
    while batch := list(itertools.islice(waiting, _SHAPES_AT_ONCE)):
        rings = [_closed(ring) for _, polygons in batch for part in polygons for ring in part]
        on_map = _split_like(place.to_map(np.concatenate(rings)), rings) if place else rings
        if place and _is_on_globe(place):
            areas = _ground_areas(rings, place)
        else:
            metres = place.crs.units_factor[1] if place and place.crs else 1
            areas = [abs(_signed_area(ring)) * metres**2 for ring in on_map]
        placed = zip(on_map, areas, strict=True)
        yield from (_feature(shape, placed) for shape in batch)
