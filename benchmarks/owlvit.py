"""OWL-ViT against transformers: CPU seconds from a photo's file to its boxes, on one thread.

python benchmarks/owlvit.py FOLDER_OF_PHOTOS [--compile]

The contenders take each photo in turn, so that a busy machine slows them alike.
"""

import argparse
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

import environments

import paddlekit as pdx
from paddlekit.io.imaging.images import find_images

_HERE = Path(__file__).parent
_WORDS = "apple,banana,grape,orange,pineapple,watermelon"
_WARM_UP = 2
_THEIRS = {
    "usual float32": "transformers as documented, in float32",
    "usual bfloat16": "The same in bfloat16",
    "best bfloat16": "transformers in bfloat16, with the words encoded once",
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--count", type=int, default=12)
    parser.add_argument("--compile", action="store_true", help="Also time torch.compile.")
    parser.add_argument("--home", type=Path, default=_HERE.parent / ".peers")
    options = parser.parse_args()
    if os.environ.get("OMP_NUM_THREADS") != "1":
        sys.exit("Set OMP_NUM_THREADS=1.")
    theirs = _THEIRS | ({"compiled bfloat16": "The same, compiled"} if options.compile else {})
    command = [environments.pytorch(options.home), _HERE / "workloads/pytorch_owlvit.py", _WORDS]
    model, seconds = pdx.load_model("OWLViT", find=_WORDS), dict[str, list[float]]()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **pipes) as peer:
        for photo in find_images(options.photos)[: _WARM_UP + options.count]:
            started = time.process_time()
            model(photo)
            seconds.setdefault("paddlekit", []).append(time.process_time() - started)
            for setting, title in theirs.items():
                print(setting, photo, file=peer.stdin, flush=True)
                seconds.setdefault(title, []).append(float(peer.stdout.readline()))
    medians = {title: statistics.median(own[_WARM_UP:]) for title, own in seconds.items()}
    for title, median in medians.items():
        print(f"| {title} | {median:.3f} s | {median / medians['paddlekit']:.2f} |")
