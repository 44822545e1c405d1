"""Images a second through `pdx.embed`, and through transformers' DINOv2-small in bfloat16.

    python benchmarks/embedding.py FOLDER [PYTHON_WITH_TRANSFORMERS]

Both read the folder's first 64 photos, and then 8 copies of 12 megapixels. The time is CPU time on
one thread, after a first call. The peer gets batches of 16, and decodes with Pillow's `draft`.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image

Embed = Callable[[list[Path]], object]


def ours() -> Embed:
    import paddlekit as pdx

    return pdx.embed


def peer() -> Embed:
    import torch
    from transformers import Dinov2Model

    network = Dinov2Model.from_pretrained("facebook/dinov2-small", dtype=torch.bfloat16).eval()

    def pixels(path: Path) -> np.ndarray:
        (image := Image.open(path)).draft("RGB", (672, 672))
        small = np.asarray(image.convert("RGB").resize((224, 224), Image.Resampling.BILINEAR))
        return (small / np.float32(255) - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]

    @torch.inference_mode()
    def embed(paths: list[Path]) -> None:
        for start in range(0, len(paths), 16):
            batch = torch.from_numpy(np.stack([pixels(own) for own in paths[start : start + 16]]))
            network(batch.permute(0, 3, 1, 2).bfloat16()).pooler_output.float().numpy()

    return embed


def measure(name: str, folder: Path) -> None:
    embed, photos = {"paddlekit": ours, "peer": peer}[name](), sorted(folder.rglob("*.jpg"))[:64]
    with tempfile.TemporaryDirectory() as scratch:
        large = [Path(scratch, f"{number}.jpg") for number in range(8)]
        for photo, path in zip(photos, large, strict=False):
            Image.open(photo).resize((4000, 3000)).save(path, quality=92)
        embed(photos[:16])
        for kind, calls in {
            "small": [photos],
            "small, one to a call": [[photo] for photo in photos[:16]],
            "large": [large],
        }.items():
            start = time.process_time()
            for paths in calls:
                embed(paths)
            rate = sum(map(len, calls)) / (time.process_time() - start)
            print(f"{name}, {kind}: {rate:.1f} images a second")


if __name__ == "__main__":
    if sys.argv[1] in ("paddlekit", "peer"):
        measure(sys.argv[1], Path(sys.argv[2]))
    else:
        for name, python in zip(
            ("paddlekit", "peer"), (sys.executable, *sys.argv[2:]), strict=False
        ):
            command = [python, __file__, name, sys.argv[1]]
            subprocess.run(command, env={**os.environ, "OMP_NUM_THREADS": "1"}, check=True)
