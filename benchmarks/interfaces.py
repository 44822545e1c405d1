"""Each command and call of prediction, as a ratio to the least work that could do its job.

python benchmarks/interfaces.py [photo] [objects] [commands]

Times are CPU time on one thread, and the least of several rounds in which both sides take turns.
The models are the small ones of tests/stored, on which paddlekit's own work shows most.
"""

import contextlib
import http.client
import itertools
import os
import shutil
import socket
import sys
import tempfile
import threading
import time
import tracemalloc
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

os.environ["OMP_NUM_THREADS"] = "1"

import cv2
import numpy as np
import onnxruntime
import uvicorn
import yaml

import paddlekit as pdx
from paddlekit import cli
from paddlekit.data import generated
from paddlekit.io.video import videos
from paddlekit.serving.server import create_app
from paddlekit.structures.sample import stack_images

STORED = Path(__file__).parents[1] / "tests/stored/release-6d41a4e/models"
SCENE = 64  # the side of the images that the stored models learned from
Work = Callable[[], object]
Row = tuple[str, Work, str, Work]  # what is timed, and what it is compared with

_RESIZING = {
    "cls": {"Resize": {"target_size": 224, "interp": "AREA"}},
    "multilabel": {"Resize": {"target_size": 224, "interp": "LINEAR"}},
    "anomaly": {"SmoothResize": {"size": [224, 168]}},
}
_SECONDS_A_ROW, _LEAST_ROUNDS = 0.5, 2
_numbers = itertools.count()


def new_path() -> str:
    return f"made_{next(_numbers)}"


def model_at(task: str, side: int, kind: str = "onnx") -> str:
    """Copy a stored model, and make it resize images as a recipe would for that side."""
    folder = Path(shutil.copytree(STORED / task / kind, new_path()))
    card = yaml.safe_load((folder / "model.yml").read_text())
    resizing = _RESIZING.get(task, {"ResizeByLong": {"long_size": side}})
    card["Transforms"] = [resizing, card["Transforms"][-1]]
    card["recipe"].pop("source_side", None)  # or large images would be predicted in tiles
    card["recipe"].pop("tile", None)
    (folder / "model.yml").write_text(yaml.safe_dump(card))
    return str(folder)


def mosaic(columns: int, rows: int) -> np.ndarray:
    """Join scenes of three objects each."""
    rng = np.random.default_rng(0)
    scenes = [[generated.draw_scene(SCENE, 3, rng)[0] for _ in range(columns)] for _ in range(rows)]
    return np.vstack([np.hstack(row) for row in scenes])


def session_of(folder: str) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(f"{folder}/model.onnx", options)


def bare_network(model: pdx.Model, image: np.ndarray) -> Work:
    pipeline = model.pipeline()
    sample = pipeline.arranged(None, "test").load(image, np.random.default_rng(0))
    return partial(pipeline.runner, stack_images([sample]))


def photo() -> Iterator[Row]:
    """Predict a 12-megapixel array, against the one-file export in plain ONNX Runtime."""
    image = cv2.resize(mosaic(5, 4), (4000, 3000))
    for task in ("cls", "multilabel", "anomaly", "det", "obb", "ins", "seg"):
        folder, whole = model_at(task, 320), new_path()
        pdx.load_model(folder).export_onnx_model(whole, end_to_end=True)
        predictor = pdx.deploy.Predictor(folder, use_gpu=False)
        # A graph with masks draws each on the whole photo, so it gets only one scene's objects.
        given = cv2.resize(mosaic(1, 1), (4000, 3000)) if task == "ins" else image
        one_file = partial(session_of(whole).run, None, {"image": given[..., ::-1].copy()})
        yield f"{task}: predictor(array)", partial(predictor, given), "one file", one_file
        if task not in ("ins", "seg"):  # whose dictionaries hold more than the graph gives
            own = partial(predictor.predict, given, score_threshold="model")
            yield f"{task}: predictor.predict(array)", own, "one file", one_file


def objects() -> Iterator[Row]:
    """Call a model on an array of its own size, against its network alone."""
    for task, kind in itertools.product(("ins", "obb", "det"), ("pruned", "onnx")):
        # The stored Mask R-CNN has too few proposals for more than one scene's objects.
        for side, scenes in ((SCENE, 1), (320, 1), (320, 5))[: 2 if task == "ins" else 3]:
            model = pdx.load_model(model_at(task, side, kind))
            image = generated.ground(side, np.random.default_rng(0))
            image[: scenes * SCENE, : scenes * SCENE] = mosaic(scenes, scenes)
            form = "checkpoint" if kind == "pruned" else "ONNX"
            name = f"{task}: model(image), {form}, {side} px, {len(model(image))} objects"
            yield name, partial(model, image), "network", bare_network(model, image)


def command(*arguments: object) -> None:
    """Run `paddlekit` in this process. NEW stands for a path that does not exist yet."""
    words = [new_path() if word == "NEW" else str(word) for word in arguments]
    with Path(os.devnull).open("w") as nowhere, contextlib.redirect_stdout(nowhere):
        assert cli.main(words) == 0


@contextlib.contextmanager
def served(folder: str) -> Iterator[Callable[[bytes], None]]:
    """Yield a function that posts an image to a server in this process."""
    server = uvicorn.Server(uvicorn.Config(create_app(folder), log_level="error"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        (thread := threading.Thread(target=server.run, args=([listener],))).start()
        connection = http.client.HTTPConnection(*listener.getsockname())

        def post(data: bytes) -> None:
            connection.request("POST", "/predict", data)
            response = connection.getresponse()
            assert response.status == 200 and response.read()

        try:
            yield post
        finally:
            connection.close()
            server.should_exit = True
            thread.join()


def on_files(count: int, size: tuple[int, int], folder: str) -> Iterator[Row]:
    """Predict JPEGs, a video and a request, against decoding them and running the network."""
    image, photos, video = cv2.resize(mosaic(4, 3), size), Path(new_path()), f"{new_path()}.mp4"
    data, network = cv2.imencode(".jpg", image)[1], bare_network(pdx.load_model(folder), image)
    photos.mkdir()
    with videos.writing_video(Path(video), 25) as add:
        for number in range(count):
            data.tofile(photos / f"{number}.jpg")
            add(np.roll(image, number, axis=1), number / 25, 1 / 25)

    def one() -> object:
        return cv2.imdecode(data, cv2.IMREAD_COLOR), network()

    def read(writes: bool = False) -> None:
        for path in photos.iterdir():
            pixels, _ = cv2.imread(str(path)), network()
            if writes:
                cv2.imwrite("drawn.jpg", pixels)

    def frames() -> object:
        return [network() for _ in videos.Video(Path(video))]

    what, bare = "{} of {}x{}".format(count, *size), "decoding and network"
    predict = partial(command, "predict", folder)
    yield f"predict, {what}", partial(predict, photos), bare, read
    yield f"predict --to csv, {what}", partial(predict, photos, "--to", "csv"), bare, read
    drawn = partial(predict, photos, "--save-dir", "NEW")
    yield f"predict --save-dir, {what}", drawn, f"{bare}, encoding", partial(read, True)
    yield f"predict a video, {what}", partial(predict, video), bare, frames
    yield f"predict --track, {what}", partial(predict, video, "--track"), bare, frames
    yield f"label, {what}", lambda: pdx.label(folder, photos, new_path()), bare, read
    with served(folder) as post:
        yield "a request, {}x{}".format(*size), partial(post, data.tobytes()), bare, one


def on_dataset(count: int, folder: str, other: str) -> Iterator[Row]:
    """Score and rewrite a VOC dataset, against reading or copying its files."""
    data = generated.generate_scenes(new_path(), count // 2, count // 2, 256)
    files = sorted(data.glob("JPEGImages/*"))
    network = bare_network(pdx.load_model(folder), cv2.imread(str(files[0])))

    def read(times: int = 1) -> object:
        return [(cv2.imread(str(path)), network())[1][0].shape for path in files * times]

    def read_files() -> object:
        return [len(path.read_bytes()) for path in data.glob("*/*")]

    what, bare = f"{count} images", "decoding and network"
    yield f"evaluate, {what}", partial(pdx.evaluate, folder, data, split="all"), bare, read
    yield f"audit, {what}", lambda: pdx.audit(data, folder, save_dir=new_path()), bare, read
    compare = partial(pdx.compare, [folder, other], data, split="all")
    yield f"compare, {what}", lambda: compare(save_dir=new_path()), bare, partial(read, 2)
    convert = partial(command, "convert", data, "--to", "coco", "--save-dir", "NEW")
    yield f"convert, {what}", convert, "copying", lambda: shutil.copytree(data, new_path())
    for path in data.glob("*_list.txt"):
        path.unlink()
    split = partial(command, "split", data, "--save-dir", "NEW")
    yield f"split, {what}", split, "reading the files", read_files


def on_model(name: str) -> Iterator[Row]:
    """Open and export a classifier, against what Paddle and ONNX Runtime need for that."""
    import paddle

    model, checkpoint, export = getattr(pdx.cls, name)(10), new_path(), new_path()
    model.save_model(checkpoint)
    model.export_onnx_model(export)

    def load() -> None:
        getattr(pdx.cls, name)(10).net.set_state_dict(paddle.load(f"{checkpoint}/model.pdparams"))

    def trace() -> None:
        spec = [paddle.static.InputSpec([None, 3, None, None])]
        network = getattr(pdx.cls, name)(10).net
        network.eval()
        paddle.jit.save(paddle.jit.to_static(network, spec, full_graph=True), f"{new_path()}/model")

    yield f"load_model, {name}", partial(pdx.load_model, checkpoint), "building and loading", load
    opened = partial(pdx.load_model, export)
    yield f"load_model, {name} in ONNX", opened, "a session", partial(session_of, export)
    exported = partial(command, "export", checkpoint, "--format", "paddle", "--save-dir", "NEW")
    yield f"export, {name}", exported, "paddle.jit.save", trace


def commands() -> Iterator[Row]:
    """Run each command on a small and a large input."""
    folder, other = model_at("det", 256), model_at("det", 256)
    yield from on_files(100, (256, 192), folder)
    yield from on_files(30, (1920, 1440), folder)
    for count in (40, 400):
        yield from on_dataset(count, folder, other)
    for name in ("ShuffleNetV2", "ResNet18"):
        yield from on_model(name)


def least_seconds(*works: Work) -> list[float]:
    times, started = [], time.perf_counter()
    while len(times) < _LEAST_ROUNDS or time.perf_counter() < started + _SECONDS_A_ROW:
        marks = [time.process_time()]
        for work in works:
            work()
            marks.append(time.process_time())
        times.append(np.diff(marks))
    return np.min(times, axis=0).tolist()


def peak_megabytes(work: Work) -> float:
    """Measure what NumPy and Python allocate. A runtime's own memory does not show."""
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 2**20


def main(names: list[str]) -> None:
    cv2.setNumThreads(1)
    pdx.log_level = 0
    parts = [part for part in (photo, objects, commands) if not names or part.__name__ in names]
    print("| Work | ms | Against | ms | Ratio | MiB of arrays |\n|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        for part in parts:
            for name, work, against, bare in part():
                own, least = least_seconds(work, bare)
                memory = f"{peak_megabytes(work):.0f}" if part is photo else ""
                cells = name, f"{own * 1e3:.1f}", against, f"{least * 1e3:.1f}"
                print("|", " | ".join([*cells, f"{own / least:.2f}", memory]), "|", flush=True)
        os.chdir(STORED)


if __name__ == "__main__":
    main(sys.argv[1:])
