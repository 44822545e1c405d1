"""The sheet and the GeoJSON that `paddlekit predict --to` writes, as the results come."""

import csv
import io
import json
from collections.abc import Iterable
from pathlib import Path

from paddlekit.inference.result import Entry, Result
from paddlekit.io import atomic
from paddlekit.io.maps import features, geo
from paddlekit.stored import outputs, sheets

_TIME = "seconds"


class Sheet:
    """Turns rows into lines of CSV. A task's own columns follow the common ones.

    `seconds` is always the last column, since a video may come after a photo.
    """

    def __init__(self) -> None:
        self._columns: list[str] | None = None

    def lines(self, name: str, rows: Iterable[Entry]) -> str:
        writer = csv.writer(text := io.StringIO())
        for row in rows:
            row = {"file": name, **{key: value for key, value in row.items() if key != "path"}}
            if self._columns is None:
                own = [key for key in row if key != _TIME]
                self._columns = list(dict.fromkeys([*outputs.RESULT_COLUMNS, *own, _TIME]))
                writer.writerow(map(sheets.cell, self._columns))  # Users name some of them.
            writer.writerow([sheets.cell(row.get(column)) for column in self._columns])
        return text.getvalue()

    def ending(self) -> str:
        """A sheet without rows still has its header."""
        return "" if self._columns else ",".join([*outputs.RESULT_COLUMNS, _TIME]) + "\r\n"


def write_geojson(save_dir: Path, stem: str, result: Result) -> Path:
    path, place = save_dir / outputs.SHAPES.format(stem), geo.place_of(result.path)
    with atomic.staged_file(path) as staged, staged.open("w", encoding="utf-8") as file:
        file.write(json.dumps(features.collection_head(place))[:-1] + ', "features": [')
        for number, feature in enumerate(features.features_of(result.shapes(), place)):
            file.write(f"{',' if number else ''}\n{json.dumps(feature)}")
        file.write("\n]}\n")
    return path
