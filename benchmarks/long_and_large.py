"""Peak memory on a long video and on a large GeoTIFF, both generated. For Linux.

python benchmarks/long_and_large.py DETECTOR_ONNX_FOLDER SEGMENTER_ONNX_FOLDER [SIDE]
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import rasterio
from rasterio.windows import Window

from paddlekit.data.generated import draw_scene
from paddlekit.io.video.videos import writing_video

_BLOCK = 512


def measure(*arguments: object) -> str:
    start = time.perf_counter()
    command = [sys.executable, "-m", "paddlekit", "predict", *map(str, arguments)]
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    assert status == 0
    return f"{usage.ru_maxrss / 2**10:.0f} MiB, {time.perf_counter() - start:.0f} s"


def main(folder: Path, detector: str, segmenter: str, side: int = 20_000) -> None:
    rng = np.random.default_rng(0)
    for frames in (1000, 10_000):
        with writing_video(video := folder / f"{frames}.mp4", 25) as add:
            for number in range(frames):
                if number % 20 == 0:  # so that tracks keep ending and beginning
                    scene = draw_scene(96, 3, rng)[0]
                add(np.roll(scene, number % 20, axis=1))
        options = "--count-line", "48,0,48,96", "--to", "csv", "--save-dir", folder / str(frames)
        print(f"{frames} frames: {measure(detector, video, *options)}", flush=True)

    place = {"crs": "EPSG:32633", "transform": rasterio.Affine(0.5, 0, 5e5, 0, -0.5, 4e6)}
    form = {"count": 3, "dtype": "uint8", "tiled": True, "compress": "zstd", **place}
    block = draw_scene(_BLOCK, 4, rng)[0].transpose(2, 0, 1)[::-1] & 0xE0
    with rasterio.open(
        raster := folder / "scene.tif", "w", width=side, height=side, **form
    ) as file:
        for top in range(0, side, _BLOCK):
            strip = np.tile(block, side // _BLOCK + 1)[:, : side - top, :side]
            file.write(strip, window=Window(0, top, side, strip.shape[1]))
    options = "--tile", 1024, "--save-dir", folder / "map"
    print(f"{side} x {side} pixels: {measure(segmenter, raster, *options)}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), sys.argv[1], sys.argv[2], *map(int, sys.argv[3:]))
