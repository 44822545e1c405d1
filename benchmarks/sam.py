"""SAM against transformers: CPU seconds to encode a photo, and for each box, on one thread.

python benchmarks/sam.py FOLDER_WITH_BOXES

The contenders take each photo in turn, so that a busy machine slows them alike. Encoding starts
from the file, and each box ends as a mask of the photo's size.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

import environments

import paddlekit as pdx
from paddlekit.data.discovery.layouts import read_folder

_HERE = Path(__file__).parent
_WARM_UP, _BOXES = 1, 16
# A precision, and how many boxes go through the decoder at once.
_THEIRS = {
    "float32 16": "transformers in float32",
    "bfloat16 16": "transformers in bfloat16",
    "bfloat16 1": "The same, a box at a time",
}


def ours(sam: pdx.SAM, photo: Path, boxes: list[tuple[float, ...]], tidy: bool) -> list[float]:
    """An image is encoded for its first prompts, so that takes what a second call saves."""
    times = [time.process_time()]
    encoded = sam.encode(photo)
    for _ in range(2):
        assert encoded.outline(boxes, tidy=tidy).masks is not None
        times.append(time.process_time())
    first, second = times[1] - times[0], times[2] - times[1]
    return [first - second, second / len(boxes)]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--count", type=int, default=5)
    parser.add_argument("--home", type=Path, default=_HERE.parent / ".peers")
    options = parser.parse_args()
    if os.environ.get("OMP_NUM_THREADS") != "1":
        sys.exit("Set OMP_NUM_THREADS=1.")
    command = [environments.pytorch(options.home), _HERE / "workloads/pytorch_sam.py"]
    entries = [entry for entry in read_folder(options.data).entries if entry[1].objects]
    entries.sort(key=lambda entry: len(entry[1].objects) < _BOXES)
    sam, seconds = pdx.SAM(), dict[str, list[list[float]]]()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **pipes) as peer:
        for photo, labels in entries[: _WARM_UP + options.count]:
            boxes = [item.box for item in labels.objects[:_BOXES]]
            for title, tidy in (("paddlekit", False), ("paddlekit with tidy=True", True)):
                seconds.setdefault(title, []).append(ours(sam, photo, boxes, tidy))
            for setting, title in _THEIRS.items():
                print(
                    json.dumps([*setting.split(), str(photo), boxes]), file=peer.stdin, flush=True
                )
                seconds.setdefault(title, []).append(json.loads(peer.stdout.readline()))
    for title, rows in seconds.items():
        encoding, each = map(statistics.median, zip(*rows[_WARM_UP:], strict=True))
        print(f"| {title} | {encoding:.2f} s | {1000 * each:.1f} ms |")
