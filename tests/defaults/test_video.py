"""Videos keep their times, their turn and their order, and no work on them is lost."""

import csv
import functools
import http.server
import json
import shutil
import signal
import struct
import threading
from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np
import pytest
from damage_support import in_child
from video_support import Blobs, discs, film, install_blobs

import paddlekit as pdx
from paddlekit.cli import main
from paddlekit.errors import DataError
from paddlekit.io.files import in_numeric_order
from paddlekit.io.video import videos
from paddlekit.runtime import stack
from paddlekit.tasks.det.result import ObjectResult

GLIDE = [discs([(14 + 1.5 * n, 32)]) for n in range(45)]
SLOWING = [n / 30 for n in range(30)] + [1 + n / 5 for n in range(15)]
# Each file's times, its stated rate and its codec.
UNEVEN = {
    "a.mp4": (SLOWING, 30, "libx264"),
    "b.mkv": (SLOWING, 30, "libx264"),
    "c.webm": ([n / 15 for n in range(45)], 1000, "libvpx"),
}


@pytest.fixture
def predict(monkeypatch):
    install_blobs(monkeypatch)
    return lambda *arguments: main(["predict", "blobs", *map(str, arguments)])


def saved_records():
    return json.loads(Path("out/predictions.json").read_text("utf-8"))


def saved_rows():
    return list(csv.DictReader(Path("out/predictions.csv").read_text("utf-8-sig").splitlines()))


def times_and_length(path):
    with av.open(str(path)) as file:
        return [frame.time for frame in file.decode(video=0)], file.duration / av.time_base


# Times.


@pytest.mark.parametrize("name", UNEVEN)
def test_uneven_frames_keep_their_times_in_the_sheet_and_the_drawing(name, predict):
    times, rate, codec = UNEVEN[name]
    cv2.imwrite("0.png", GLIDE[0])
    film(name, GLIDE, times, rate, codec)
    assert predict("0.png", name, "--save-dir", "out", "--to", "csv") == 0
    drawn, length = times_and_length(f"out/visualize_{name[0]}.mp4")
    assert length == pytest.approx(times[-1], abs=0.05)
    assert drawn == pytest.approx(times, abs=1e-3)
    photo, *rows = saved_rows()
    assert [float(row["seconds"]) for row in rows] == pytest.approx(times, abs=1e-3)
    assert photo["seconds"] == "" and saved_records()[-1]["seconds"] == float(rows[-1]["seconds"])


@pytest.mark.parametrize("rate", [Fraction(1, 10), Fraction(120_000, 1001), 1000])
def test_a_drawing_lasts_as_long_as_its_source_at_any_rate(rate, predict):
    assert predict(film("a.mp4", GLIDE[:12], rate=rate), "--save-dir", "out") == 0
    assert times_and_length("out/visualize_a.mp4")[1] == pytest.approx(12 / rate, abs=1e-3)


@pytest.mark.parametrize(
    ("name", "codec"),
    [
        *[(f"a.{ending}", "libx264") for ending in ("avi", "ts", "h264", "flv", "mov")],
        ("a.mpg", "mpeg2video"),
        ("a.avi", "mpeg4"),
        ("12:30.wmv", "wmv2"),
    ],
)
def test_every_container_counts_its_time_from_the_first_frame(name, codec):
    found = list(videos.Video(Path(film(name, GLIDE[:20], codec=codec))))
    assert [frame.seconds for frame in found] == pytest.approx(np.arange(20) / 25, abs=1e-3)
    assert all(np.abs(f.pixels - np.int16(GLIDE[f.number])).mean() < 4 for f in found)


def test_recordings_that_were_joined_end_to_end_follow_one_another():
    Path("both.ts").write_bytes(Path(film("a.ts", GLIDE[:10])).read_bytes() * 2)
    seconds = [frame.seconds for frame in videos.Video(Path("both.ts"))]
    assert seconds == pytest.approx(np.arange(20) / 25)


def test_a_whole_video_at_an_address_keeps_its_times():
    class Quiet(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *_):
            pass

    film("b.mkv", GLIDE, *UNEVEN["b.mkv"])
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Quiet) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        results = list(pdx.predict(Blobs(), f"http://127.0.0.1:{server.server_port}/b.mkv"))
        server.shutdown()
    assert [result.seconds for result in results] == pytest.approx(SLOWING, abs=1e-3)


@pytest.mark.slow
def test_drawings_play_in_chromium(predict):
    from playwright.sync_api import sync_playwright

    chromium = shutil.which("chromium") or pytest.skip("Chromium is not installed")
    for name, form in UNEVEN.items():
        assert predict(film(name, GLIDE, *form), "--save-dir", "out") == 0
    with videos.writing_video(Path("out/visualize_odd.mp4"), 10) as add:
        for _ in range(5):
            add(np.full((721, 1281, 3), (40, 90, 200), np.uint8))
    Path("out/page.html").write_text("<video muted></video><canvas></canvas>")
    play = """async name => {
        const video = document.querySelector("video");
        const ended = new Promise((done, fail) => { video.onended = done; video.onerror = fail; });
        video.src = name;
        await video.play();
        await ended;
        const pen = document.querySelector("canvas").getContext("2d");
        pen.drawImage(video, 0, 0);
        return [video.duration, [...pen.getImageData(2, 2, 1, 1).data]];
    }"""
    with sync_playwright() as playwright:
        flags = ["--allow-file-access-from-files"]
        page = playwright.chromium.launch(executable_path=chromium, args=flags).new_page()
        page.goto(Path("out/page.html").absolute().as_uri())
        played = [page.evaluate(play, f"visualize_{stem}.mp4") for stem in ("a", "b", "c", "odd")]
    assert [length for length, _ in played] == pytest.approx([3.83, 3.83, 2.93, 0.5], abs=0.02)
    assert played[-1][1][:3] == pytest.approx([200, 90, 40], abs=4)


# Pixels.


@pytest.mark.parametrize(
    ("matrix", "turn"),
    [
        ((0, 1, -1, 0), lambda picture: np.rot90(picture, -1)),  # a phone that was held upright
        ((0, -1, 1, 0), np.rot90),
        ((-1, 0, 0, -1), lambda picture: np.rot90(picture, 2)),
        ((-1, 0, 0, 1), np.fliplr),
        ((0, 1, 1, 0), lambda picture: picture.swapaxes(0, 1)),
    ],
)
def test_the_rotation_tag_is_honoured(matrix, turn):
    content = bytearray(Path(film("a.mp4", [stored := discs([(20, 16)])])).read_bytes())
    a, b, c, d = (value << 16 for value in matrix)
    struct.pack_into(">5i", content, content.rindex(b"tkhd") + 44, a, b, 0, c, d)
    Path("a.mp4").write_bytes(content)
    (shown,), expected = videos.Video(Path("a.mp4")).frames(), turn(stored)
    assert shown.shape == expected.shape and np.abs(shown - np.int16(expected)).mean() < 2


def test_the_colours_of_interlaced_hd_footage_are_read_by_its_own_standard():
    colour = np.full((64, 96, 3), (40, 90, 200), np.uint8)
    with av.open("a.mts", "w") as file:
        stream = file.add_stream("libx264", 25, {"x264-params": "tff=1:colormatrix=bt709"})
        stream.width, stream.height = 96, 64
        frame = av.VideoFrame.from_ndarray(colour, format="bgr24")
        for number in range(30):
            frame.pts = number
            file.mux(stream.encode(frame.reformat(format="yuv420p", dst_colorspace="ITU709")))
        file.mux(stream.encode())
    frames = list(videos.Video(Path("a.mts")).frames())
    assert len(frames) == 30 and np.abs(frames[0] - np.int16(colour)).max() <= 4


def test_without_pyav_the_extra_is_named_before_any_work(predict, monkeypatch, capsys):
    cv2.imwrite("a.png", GLIDE[0])
    film("b.mp4", GLIDE[:2])
    monkeypatch.setattr(stack, "is_installed", lambda name: name != "av")
    assert predict(".", "--save-dir", "out") == 2
    assert '".[video]"' in capsys.readouterr().err and not list(Path().glob("out/*"))


def test_a_forked_child_reads_video_after_its_parent_has():
    def count():
        return len(list(videos.Video(Path("a.mp4")).frames()))

    film("a.mp4", GLIDE[:3])
    assert count() == 3 and in_child(lambda: count() == 3, seconds=20) == 0


# Counting.


def test_objects_that_move_over_twice_their_size_in_a_frame_are_counted():
    pictures = [discs([(20 * n - 5, 20), (20 * n - 290, 20)], 4, (250, 40)) for n in range(30)]
    *_, last = pdx.predict(Blobs(), film("a.mp4", pictures, rate=10), count_line=(125, 0, 125, 40))
    assert last.totals.crossings == {"=part": {"in": 0, "out": 2}}


def test_patience_decides_whether_parts_at_one_station_are_one_or_several(predict, capsys):
    film("a.mp4", ([discs([(48, 32)])] * 8 + [discs([])] * 12) * 4)
    for options, count in (["--track"], 1), (["--patience", 6], 4), (["--patience", 12], 1):
        assert predict("a.mp4", "--save-dir", "out", *options) == 0
        assert saved_records()[-1]["counts"] == {"=part": count}
        assert ("With --patience 6," in capsys.readouterr().err) == (options == ["--track"])
    assert list(pdx.predict(Blobs(), "a.mp4", patience=11))[-1].totals.objects == {"=part": 4}


def test_a_folder_of_frames_is_read_in_numeric_order(predict):
    Path("frames").mkdir()
    names = [f"frames/f{n}.png" for n in range(1, 121)]
    for n, name in enumerate(names):
        cv2.imwrite(name, discs([(12 + 0.6 * n, 32 + 20 * np.sin(n / 15))], 6))
    for source in ("frames", "frames/*.png"):
        results = list(pdx.predict(Blobs(), source, track=True))
        assert [result.path.as_posix() for result in results] == names
        assert results[-1].totals.objects == {"=part": 1}
    assert predict(*sorted(names), "--track", "--save-dir", "out") == 0  # as a shell lists them
    assert [Path(record["image"]).as_posix() for record in saved_records()] == names


@pytest.mark.parametrize(
    "names",
    [
        ["a2/f9.png", "a2/f010.png", "a10/f1.png"],
        ["t0.05.png", "t0.25.png", "t0.5.png", "t2.0.png", "t10.0.png"],
        ["clip1.1.png", "clip1.2.png", "clip1.10.png"],
        ["01.png", "1.png", "a.png", "a².png"],
    ],
)
def test_numbers_in_names_are_compared_by_value(names):
    paths = list(map(Path, names))
    assert in_numeric_order(paths[::-1]) == paths


@pytest.mark.parametrize("line", ["48,0,48,64", "0.5,0,0.5,1", "48.5,-10,48.5,500"])
def test_a_line_may_be_in_pixels_or_in_shares(line, predict):
    assert predict(film("a.mp4", GLIDE), "--count-line", line, "--save-dir", "out") == 0
    assert saved_records()[-1]["crossings"] == {"=part": {"in": 0, "out": 1}}


@pytest.mark.parametrize("line", ["320,0,320,480", "0.5,0,0.5,64", "0,1,1,1", "90,-30,130,10"])
@pytest.mark.parametrize("source", ["a.mp4", "frames"])
def test_a_line_outside_the_frame_is_refused(line, source, predict, capsys):
    Path("frames").mkdir()
    cv2.imwrite("frames/1.png", GLIDE[0])
    film("a.mp4", GLIDE[:2])
    assert predict(source, "--count-line", line) == 2
    assert f"{line} lies outside the frame of 96x64" in capsys.readouterr().err
    with pytest.raises(DataError, match=r"^The count line"):
        next(pdx.predict(Blobs(), source, count_line=list(map(float, line.split(",")))))


# Stopping.


def test_ctrl_c_on_a_file_keeps_the_frames_until_then(predict, monkeypatch, capsys):
    def interrupted(result, *side, plot, **options):
        if result.frame == 9:
            signal.raise_signal(signal.SIGINT)
        return plot(result, *side, **options)

    plot = functools.partialmethod(interrupted, plot=ObjectResult.plot)
    monkeypatch.setattr(ObjectResult, "plot", plot)
    sources = film("a.mp4", GLIDE[:5]), film("b.mp4", GLIDE), film("c.mp4", GLIDE[:5])
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job has none
    try:
        assert predict(*sources, "--track", "--save-dir", "out", "--to", "csv", "--json") == 130
    finally:
        signal.signal(signal.SIGINT, earlier)
    *frames, last = saved_records()
    assert json.loads(capsys.readouterr().out) == [*frames, last]
    assert last == {
        "image": "b.mp4",
        "error": "b.mp4 was stopped after 10 frames.",
        "stopped": True,
    }
    assert len(frames) == len(saved_rows()) == 15
    assert [len(times_and_length(path)[0]) for path in sorted(Path("out").glob("*.mp4"))] == [5, 10]
