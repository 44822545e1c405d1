"""What 10,000 classes cost a recognizer: in a query, and when one more is added and saved.

    python benchmarks/many_classes.py WORK [checkpoint] [onnx] [one_file]

The network is the default one. The classes' embeddings are generated, three to a class, around
those of the demo's packs, since the times do not depend on their values. The class that is added
has three generated photos, which do pass the network.
"""

import functools
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

import paddlekit as pdx
from paddlekit import tasks
from paddlekit.tasks.recognition.data import draw_pack
from paddlekit.tasks.recognition.editing import store
from paddlekit.tasks.recognition.gallery import DIGEST_BYTES, Gallery, Photos

CLASSES, PHOTOS, QUERIES = 10_000, 3, 9


def with_many_classes(model: pdx.Model) -> pdx.Model:
    rng, gallery = np.random.default_rng(0), Gallery.of(model.card)
    real = gallery.photos.embeddings.astype(np.float32)
    classes, width = np.arange(CLASSES).repeat(PHOTOS), real.shape[1]
    centres = real.mean(0) + real.std(0) * rng.standard_normal((CLASSES, width), np.float32)
    rows = centres[classes] + real.std(0) * rng.standard_normal((len(classes), width), np.float32)
    names = [f"product {number}" for number in range(CLASSES)]
    files = [f"{names[number]}/{row}.jpg" for row, number in enumerate(classes)]
    photos = Photos.of(rows, classes.tolist(), files, [bytes(DIGEST_BYTES)] * len(files))
    store(model.card, photos, names, gallery.parts)
    return model


def seconds(work: Callable[[], object]) -> np.ndarray:
    """On the clock, and of CPU time."""
    start = np.array([time.monotonic(), time.process_time()])
    work()
    return np.array([time.monotonic(), time.process_time()]) - start


def measure(kind: str, folder: Path) -> None:
    model, rng = pdx.load_model(folder), np.random.default_rng(0)
    photo, *new = (draw_pack(99, rng) for _ in range(1 + PHOTOS))
    # A one-file export always compares too, so a checkpoint or a plain export is its yardstick.
    works = [functools.partial(pdx.embed, photo, model), functools.partial(model, photo)]
    rounds = np.array([list(map(seconds, works)) for _ in range(1 + QUERIES)])[1:]
    embedding, query = (statistics.median(own) for own in rounds[..., 1].T)
    print(
        f"{kind}: embedding {embedding:.3f} s of CPU, query {query:.3f}, {query / embedding:.2f}x"
    )
    for name, work in {
        "add_class": lambda: model.add_class("new", new),
        "save_model": lambda: model.save_model(folder),
        "remove_class": lambda: model.remove_class("product 0"),
    }.items():
        print("  {}: {:.1f} s, {:.1f} of CPU".format(name, *seconds(work)))
    print(f"  Opened again, it calls a fourth photo {pdx.load_model(folder)(photo).verdict!r}.")


def main(work: Path, *kinds: str) -> None:
    pdx.log_level = 1
    data = tasks.named("recognition").data.generate(work / "data")
    model = with_many_classes(pdx.train(data, task="recognition", save_dir=work / "output"))
    writers = {
        "checkpoint": model.save_model,
        "onnx": model.export_onnx_model,
        "one_file": functools.partial(model.export_onnx_model, end_to_end=True),
    }
    for kind in kinds or writers:
        writers[kind](work / kind)
        measure(kind, work / kind)


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])
