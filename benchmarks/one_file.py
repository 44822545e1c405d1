"""An end-to-end export in plain ONNX Runtime, against the Predictor on the plain export.

python benchmarks/one_file.py IMAGE ONNX_FOLDER...
"""

import sys
import tempfile
from pathlib import Path

import cv2
import onnxruntime

import paddlekit as pdx
from paddlekit.inference.timing import median_seconds


def compare(image: str, folder: str) -> str:
    """Both start from the file's path. Threads that spin would slow whichever runs next."""
    predictor, options = pdx.deploy.Predictor(folder), onnxruntime.SessionOptions()
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    with tempfile.TemporaryDirectory() as scratch:
        pdx.load_model(folder).export_onnx_model(Path(scratch, "whole"), end_to_end=True)
        session = onnxruntime.InferenceSession(Path(scratch, "whole/model.onnx"), options)

    def alone(path: str) -> object:
        return session.run(None, {"image": cv2.cvtColor(cv2.imread(path), cv2.COLOR_BGR2RGB)})

    def with_pixels(path: str) -> object:
        result = predictor(path)
        return result.heat_map, result.label_map is None and result.masks

    one, usual = median_seconds([(alone, image), (with_pixels, image)], budget=2)
    return (
        f"{predictor.card.model}: {one * 1e3:.1f} ms, against {usual * 1e3:.1f}: {one / usual:.2f}"
    )


if __name__ == "__main__":
    for name in sys.argv[2:]:
        print(compare(sys.argv[1], name))
