"""Draws the README's picture: python docs/draw_demo.py FOLDER...

Each folder is the --save-dir of a `paddlekit demo --task TASK`.
"""

import sys
from pathlib import Path

import numpy as np

import paddlekit as pdx
from paddlekit.io.imaging.images import write_image

_SIDE, _COLOUR_STEPS = 220, 0xF8  # fewer colours make a much smaller file


def picture(folder: Path) -> np.ndarray:
    """The scored image in which the model is surest of most."""
    images = pdx.datasets.load(next(folder.glob("sample_*")), "val").used_images()
    results = pdx.predict(folder / "onnx", images)
    surest = max(results, key=lambda result: np.power(result.scores, 4).sum())
    return surest.plot(_SIDE, legend=False)


if __name__ == "__main__":
    panels = [picture(Path(name)) & _COLOUR_STEPS for name in sys.argv[1:]]
    spaced = [np.pad(panel, ((0, 0), (2, 2), (0, 0)), constant_values=255) for panel in panels]
    write_image(Path(__file__).with_name("demo.png"), np.hstack(spaced))
