"""Ids, counts and crossings, in a generated video and in a stream of it."""

import contextlib
import csv
import http.server
import json
import pickle
import signal
import threading
import time
from pathlib import Path

import cv2
import numpy as np
import pytest
from video_support import Blobs, install_blobs

import paddlekit as pdx
from paddlekit.cli import main
from paddlekit.errors import DataError, UsageError
from paddlekit.inference.tracking import Tracker, checked_line
from paddlekit.io.video import live, videos
from paddlekit.structures.sample import Instances
from paddlekit.tasks.det.result import ObjectResult

LINE, FRAMES = (100, 120, 100, 0), 170


def frame_at(number):
    """20 squares go right in five lanes, at five speeds. A post hides three lanes at the line."""
    frame = np.zeros((120, 200, 3), np.uint8)
    for lane in range(5):
        for start in range(4):
            x = round((number - 27 * start - 3 * lane) * (3 + lane / 2)) - 14
            cv2.rectangle(frame, (x, 6 + 23 * lane), (x + 13, 19 + 23 * lane), (255,) * 3, -1)
    frame[:70, 85:115] = 0
    return frame


@pytest.fixture
def blobs_model(monkeypatch):
    install_blobs(monkeypatch)


@contextlib.contextmanager
def streaming(drop_at, end=FRAMES):
    """MJPEG at 50 frames a second. It hangs up once, and after `end` frames refuses."""
    numbers = iter(range(end))

    class Camera(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
            self.end_headers()
            for number in numbers:
                jpeg = cv2.imencode(".jpg", frame_at(number))[1].tobytes()
                head = f"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: {len(jpeg)}\r\n\r\n"
                with contextlib.suppress(OSError):
                    self.wfile.write(head.encode() + jpeg + b"\r\n")
                time.sleep(0.02)
                if number == drop_at:
                    return

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Camera) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://admin:s3cret@127.0.0.1:{server.server_port}/video?token=s3cret"
        numbers = iter(())
        server.shutdown()


def test_20_objects_cross_a_line_though_some_are_hidden(blobs_model, capsys):
    with videos.writing_video(Path("belt.mp4"), 25) as add:
        for number in range(FRAMES):
            add(frame_at(number))
    *_, last = results = list(pdx.predict(Blobs(), "belt.mp4", count_line=LINE))
    assert last.totals.objects == {"=part": 20}
    assert last.totals.crossings == {"=part": {"in": 20, "out": 0}}
    assert results[60][1:].track_ids.tolist() == results[60].track_ids[1:].tolist()

    options = "--count-line", "100,0,100,58", "--to", "csv", "--save-dir", "out"
    assert main(["predict", "blobs", "belt.mp4", *options]) == 0
    assert capsys.readouterr().out.split()[-4:] == ["=part", "20", "0", "8"]
    rows = list(csv.DictReader(Path("out/predictions.csv").read_text("utf-8-sig").splitlines()))
    assert len(rows) == sum(map(len, results)) and len({row["track_id"] for row in rows}) == 20
    assert rows[0]["class_name"] == "'=part"
    assert main(["predict", "blobs", "belt.mp4", *options]) == 0  # its own files may be replaced


def test_a_stream_that_drops_once_and_then_for_good(blobs_model, capfd):
    with streaming(drop_at=80) as address:
        options = "--count-line", "100,120,100,0", "--reconnect", "0.5", "--save-dir", "out"
        assert main(["predict", "blobs", address, *options]) == 2
    *_, last, error = json.loads(Path("out/predictions.json").read_text("utf-8"))
    assert last["crossings"] == {"=part": {"in": 20, "out": 0}} and "no frame" in error["error"]
    assert list(videos.Video(next(Path("out").glob("*.mp4"))).frames())
    written = b"".join(path.name.encode() + path.read_bytes() for path in Path("out").iterdir())
    assert b"s3cret" not in written and "s3cret" not in "".join(capfd.readouterr())


def test_ctrl_c_leaves_whole_files_and_a_slow_model_skips_frames(blobs_model, monkeypatch):
    plot = ObjectResult.plot

    def slowly(result, *side, **options):
        time.sleep(0.1)
        if result.frame > 20:
            signal.raise_signal(signal.SIGINT)
        return plot(result, *side, **options)

    monkeypatch.setattr(ObjectResult, "plot", slowly)
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job has none
    try:
        with streaming(drop_at=None, end=999) as address:
            assert main(["predict", "blobs", address, "--save-dir", "out"]) == 0
    finally:
        signal.signal(signal.SIGINT, earlier)
    frames = [record["frame"] for record in json.loads(Path("out/predictions.json").read_bytes())]
    drawn = videos.Video(next(Path("out").glob("*.mp4")))
    assert len(list(drawn.frames())) == len(frames) < 15 and frames == sorted(set(frames))


@pytest.mark.parametrize(
    "address",
    [
        "rtsp://admin:s3cret@127.0.0.1:1/live",
        "rtsp://admin:a/b@s3cret#@127.0.0.1:1/",
        "rtsp://127.0.0.1:1/user=admin&password=p@s3cret",
        "rtps://admin:s3cret@127.0.0.1:1",
    ],
)
def test_no_error_shows_a_password(address, blobs_model, capfd):
    with pytest.raises((DataError, UsageError)) as caught:
        pdx.predict(Blobs(), address)
    assert main(["predict", "blobs", address]) == 2
    assert "s3cret" not in f"{caught.value} {capfd.readouterr()} {live.public_name(address)}"


def test_memory_is_flat_and_trembling_is_no_crossing():
    tracker, sizes = Tracker(25, checked_line(LINE)), []
    for number in range(600):
        x = np.array([93 + number % 2 * 2 - 1, number * 4 % 200], np.float32)[:, None]
        boxes = x * [1, 0, 1, 0] + [[0, 0, 14, 14], [0, 50, 14, 64]]
        found = Instances(boxes, np.zeros(2, int), scores=np.ones(2))
        result = tracker(ObjectResult(names=np.array(["a"]), size=(200, 120), _objects=found))
        # What the tracker holds. The process's memory moves with other tests.
        sizes.append(len(pickle.dumps(tracker)))
    assert result.totals.crossings == {"a": {"in": 12, "out": 0}}
    assert max(sizes[400:]) < 1.05 * max(sizes[:200])
