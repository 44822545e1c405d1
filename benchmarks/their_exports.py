"""Times other tools' exports in their own predictors and in ours, from a file to a result.

    pytest -m slow tests/foreign --basetemp made
    python benchmarks/their_exports.py made/their_exports0 .pytest_cache/d

The test makes the exports and installs the tools. Times are CPU milliseconds on one thread. Each
tool runs with and without oneDNN, and counts at the better of the two.
"""

import importlib
import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

ORACLES = Path(__file__).resolve().parents[1] / "tests/oracles/exports"
TOOLKITS, PADDLEX_2 = ["peer-toolkits"], ["peer-paddlex21", "peer-paddle262"]
EXPORTS = {
    "clas": ("paddleclas", TOOLKITS),
    "seg": ("paddleseg", TOOLKITS),
    "x3_clas": ("paddlex3", TOOLKITS),
    "x3_ppyoloe": ("paddlex3", TOOLKITS),
    "x3_seg": ("paddlex3", TOOLKITS),
    "x2_clas": ("paddlex2", PADDLEX_2),
    "x2_yolo": ("paddlex2", PADDLEX_2),
}
SMALL, LARGE = "photos/0.jpg", "large.jpg"
CALLS = {SMALL: 30, LARGE: 8}  # The first half warms up, which takes Paddle about ten calls.


def milliseconds(predict, name):
    """PaddleSeg's export takes a photo at its own size, so it is spared the large one."""
    medians = []
    for photo in [SMALL] if name == "seg" else [SMALL, LARGE]:
        times = []
        for _ in range(CALLS[photo]):
            start = time.process_time()
            predict(photo)
            times.append(time.process_time() - start)
        medians.append(round(1000 * statistics.median(times[len(times) // 2 :]), 1))
    return medians


def in_this_tool(tool, name, onednn):
    import cv2

    cv2.setNumThreads(1)
    predict = importlib.import_module(f"by_{tool}").predictor_for(name, onednn == "True")
    print(json.dumps(milliseconds(predict, name)))


def theirs(name, peers):
    """A tool may crash with oneDNN."""
    tool, packages = EXPORTS[name]
    paths = os.pathsep.join(map(str, [ORACLES, *(peers / own for own in packages)]))
    runs = [
        subprocess.run(
            [sys.executable, Path(__file__).resolve(), tool, name, str(onednn)],
            env={**os.environ, "PYTHONPATH": paths, "OMP_NUM_THREADS": "1"},
            capture_output=True,
            check=False,
        )
        for onednn in (False, True)
    ]
    times = [json.loads(run.stdout.splitlines()[-1]) for run in runs if not run.returncode]
    return list(map(min, zip(*times, strict=True)))


def main(made, peers):
    import cv2

    import paddlekit as pdx

    os.chdir(made)
    cv2.setNumThreads(1)
    cv2.imwrite(LARGE, cv2.resize(cv2.imread(SMALL), (4000, 3000)))
    for name in EXPORTS:
        row = {"theirs": theirs(name, peers)}
        for backend in ("paddle", "onnxruntime"):
            try:
                model = pdx.deploy.Predictor(name, False, mkl_thread_num=1, backend=backend)
                row[backend] = milliseconds(model, name)
            except pdx.errors.ExportError:
                row[backend] = "does not convert"
        print(name, row, flush=True)


if __name__ == "__main__":
    if len(sys.argv) == 4:
        in_this_tool(*sys.argv[1:])
    else:
        main(*(Path(path).resolve() for path in sys.argv[1:]))
