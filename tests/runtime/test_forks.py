"""A child that was forked while other threads predicted can predict too."""

import contextlib
import threading

import pytest
from damage_support import STORED, in_child

import paddlekit as pdx
from paddlekit.det import transforms as T
from paddlekit.runtime import threads

PHOTO = STORED / "seg/image.png"
pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")


@contextlib.contextmanager
def repeating(work, count=2):
    stop, started = threading.Event(), threading.Event()

    def loop():
        while not stop.is_set():
            work()
            started.set()

    workers = [threading.Thread(target=loop) for _ in range(count)]
    for worker in workers:
        worker.start()
    try:
        assert started.wait(60)
        yield
    finally:
        stop.set()
        for worker in workers:
            worker.join()


@pytest.mark.parametrize(
    ("kind", "backend"),
    [("checkpoint", None), ("paddle", None), ("onnx", None), ("onnx", "openvino")],
)
def test_a_fork_beside_predictions(kind, backend):
    predictor = pdx.deploy.Predictor(STORED / "seg" / kind, use_gpu=False, backend=backend)
    expected = predictor.predict(PHOTO)["label_map"]

    def predicts_the_same():
        return (predictor.predict(PHOTO)["label_map"] == expected).all()

    with repeating(predicts_the_same):
        for _ in range(4):
            assert in_child(predicts_the_same, 20) == 0


@pytest.mark.parametrize("place", ["transform", "network"])
def test_a_fork_while_a_users_code_stands_still(place, monkeypatch):
    monkeypatch.setattr(threads, "FORK_WAIT_SECONDS", 0.01, raising=False)
    model = pdx.load_model(STORED / "det/checkpoint")
    inside, go_on = threading.Event(), threading.Event()

    def stand_still(*_):
        if not inside.is_set():
            inside.set()
            go_on.wait()

    def step(image):
        if place == "transform":
            stand_still()
        return image

    model.net.register_forward_pre_hook(stand_still)
    chain = T.Compose([step, T.Normalize()])
    worker = threading.Thread(target=model.predict, args=(PHOTO, chain))
    worker.start()
    try:
        assert inside.wait(60)
        assert in_child(lambda: model.predict(PHOTO, chain), 20) == 0
    finally:
        go_on.set()
        worker.join()
