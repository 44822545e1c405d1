"""Caches stay small, private and true, and downloads and temporary files name a full disk."""

import hashlib
import os
import shutil
import signal
import stat
import struct
import tempfile
import threading
import time
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from damage_support import STORED, files_limited_to
from discovery_support import build, photos, read
from support import Tiny, run_script, start_script

import paddlekit as pdx
from paddlekit.cli import main
from paddlekit.errors import DataError, DiskFullError
from paddlekit.tasks import published
from paddlekit.weights.pretrained import Weights

THIS_PACKAGE = {"PYTHONPATH": str(Path(pdx.__file__).parents[1])}


@pytest.fixture(autouse=True)
def _pets(monkeypatch, tmp_path):
    monkeypatch.setenv("PADDLEKIT_HOME", str(tmp_path / "cache"))
    build(photos("cat/c{}.jpg", "dog/d{}.jpg"), "source")


def packed(name="data"):
    return shutil.make_archive(name, "zip", "source")


def copy_of(archive):
    return read(archive).found.root


def copies():
    return sorted(path for path in Path("cache/datasets").glob("*-*") if path.is_dir())


@pytest.mark.skipif(os.name == "nt", reason="Windows has no such modes")
def test_an_unpacked_archive_is_private():
    copy = copy_of(packed())
    assert [stat.S_IMODE(path.stat().st_mode) for path in (copy, copy.parent)] == [0o700] * 2


@pytest.mark.parametrize("change", ["deleted", "emptied", "added"])
def test_a_copy_that_was_changed_is_unpacked_again(change):
    copy, names = copy_of(archive := packed()), sorted(os.listdir("source/cat"))  # noqa: PTH208
    if change == "deleted":
        (copy / "cat/c0.jpg").unlink()
    else:
        (copy / "cat" / ("c0.jpg" if change == "emptied" else "mine.jpg")).write_bytes(b"mine")
    again = sorted((copy_of(archive) / "cat").iterdir())
    assert [p.read_bytes() for p in again] == [Path("source/cat", n).read_bytes() for n in names]
    kept = [path.read_bytes() for path in Path("cache/datasets").glob("kept_1/cat/*")]
    assert kept == ([] if change == "deleted" else [b"mine"])


def test_a_new_archive_replaces_its_older_copy():
    (copy_of(packed()) / "notes.txt").write_text("mine")
    build(photos("owl/o.jpg"), "source")
    assert read(packed()).found.labels == ["cat", "dog", "owl"]
    assert len(list(Path("cache").rglob("c0.jpg"))) == 1
    assert [path.read_text() for path in Path("cache").rglob("notes.txt")] == ["mine"]


@pytest.mark.skipif(os.name == "nt", reason="without locks, a copy is spared for a day")
def test_copies_go_when_stale_or_over_the_bound_but_not_in_use(monkeypatch):
    from paddlekit.io.storage import caches

    old, orphan, oldest, busy, recent = (copy_of(packed(name)) for name in "abcde")
    for copy, days in ((old, 40), (orphan, 0), (oldest, 3), (busy, 50), (recent, 1)):
        os.utime(copy, (time.time() - days * caches.DAY,) * 2)
        if copy != busy:
            caches.release(copy)
    Path("b.zip").unlink()
    size = sum(path.stat().st_size for path in Path("source").rglob("*.jpg"))
    monkeypatch.setitem(caches.BOUNDS, "datasets", 3 * size)
    new = copy_of(packed("f"))
    assert {copy.name for copy in copies()} == {busy.name, recent.name, new.name}


def test_stale_embedded_images_go():
    from paddlekit.io.storage import caches

    for name, days in (("stale", 40), ("fresh", 2)):
        (folder := Path("cache/images", name)).mkdir(parents=True)
        os.utime(folder, (time.time() - days * caches.DAY,) * 2)
    caches.image_folder("new")
    assert [path.name for path in Path("cache/images").iterdir()] == ["fresh"]


def test_two_first_uses_of_a_published_name_convert_it_once(monkeypatch):
    folders, conversions, model = [], [], Tiny(3)
    model.net_initialize(None)

    def slowly(source):
        conversions.append(source)
        time.sleep(0.3)

    monkeypatch.setattr(model, "net_initialize", slowly)
    monkeypatch.setattr(published.Published, "untrained", lambda _: model)
    published.checkpoints()
    uses = [
        threading.Thread(target=lambda: folders.append(published.checkpoint_folder("ResNet18")))
        for _ in range(2)
    ]
    for action in ("start", "join"):
        for use in uses:
            getattr(use, action)()
    assert len(conversions) == 1 and [pdx.load_model(f).num_classes for f in folders] == [3, 3]


@pytest.mark.parametrize(
    ("classes", "encoding"),
    [
        ("Birnen Äpfel", "cp437"),
        ("Größe Übermaß", "cp850"),
        ("苹果 香蕉", "gbk"),
        ("不良品 良品", "cp932"),
        ("고양이 개", "cp949"),
        ("кошка собака", "cp866"),
        ("Birnen Äpfel", "utf-8"),
    ],
)
def test_names_in_a_systems_code_page(classes, encoding):
    class Unmarked(zipfile.ZipInfo):
        def _encodeFilenameFlags(self):
            return self.filename.encode(encoding), self.flag_bits

    with zipfile.ZipFile("data.zip", "w") as archive:
        for name in classes.split():
            archive.writestr(Unmarked(f"{name}/a.jpg"), Path("source/cat/c0.jpg").read_bytes())
    for named in (None, encoding):
        assert read("data.zip", encoding=named).found.labels == sorted(classes.split())


def test_deflate64_is_named():
    content = bytearray(Path(packed()).read_bytes())
    struct.pack_into("<H", content, content.rindex(b"PK\1\2") + 10, 9)
    Path("data.zip").write_bytes(content)
    with pytest.raises(DataError, match=r"compressed with Deflate64.*give the folder"):
        read("data.zip")


def test_a_full_disk_ends_a_download_and_is_no_reason_for_other_weights(mirror):
    (mirror.root / "host").mkdir()
    (mirror.root / "host/w.pdparams").write_bytes(bytes(1 << 18))
    record = Weights("someone/net", "MIT", dict, "w.pdparams", host="https://host")
    with files_limited_to(1 << 16), pytest.raises(DiskFullError, match="PADDLEKIT_HOME"):
        record.fetch()
    assert len(mirror.requests) == 1 and not record.manual_path.exists()


def test_a_full_temporary_folder_is_named_when_another_library_fails(monkeypatch, capsys):
    def write_natively(*arguments, **keywords):
        raise RuntimeError("(Unavailable) can't write the program")

    monkeypatch.setattr(tempfile, "tempdir", str(Path.cwd()))
    monkeypatch.setattr("paddlekit.workflows.records.predict_sources", write_natively)
    arguments = ["predict", str(STORED / "cls/onnx"), "source"]
    with files_limited_to(1 << 16):
        assert main(arguments) == 2
    assert f"temporary folder {Path.cwd()}" in (said := capsys.readouterr().err)
    assert "TMPDIR" in said
    with pytest.raises(RuntimeError, match="Unavailable"):
        main(arguments)


class _HubMirror(BaseHTTPRequestHandler):
    """It passes on the Hub's headers for its Xet store, as a caching proxy does."""

    content = b"weights"

    def do_HEAD(self):
        self.server.paths.append(self.path)
        if "/resolve/" not in self.path:
            self.send_error(404)
            return
        digest = hashlib.sha256(self.content).hexdigest()
        self.send_response(200)
        self.send_header("Content-Length", len(self.content))
        self.send_header("ETag", f'"{digest}"')
        self.send_header("X-Repo-Commit", "a" * 40)
        self.send_header("X-Xet-Hash", digest)
        self.send_header("X-Xet-Refresh-Route", f"{self.server.url}/xet-read-token")
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(self.content if "/resolve/" in self.path else b"")

    def log_message(self, *arguments):
        pass


def test_a_hub_mirror_serves_the_file_itself_although_hf_xet_is_installed():
    pytest.importorskip("hf_xet")
    code = """
from paddlekit.weights.pretrained import Weights
print(Weights("someone/net", "MIT", dict).fetch().read_text())
"""
    with ThreadingHTTPServer(("127.0.0.1", 0), _HubMirror) as server:
        server.paths, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        settings = {"HF_ENDPOINT": server.url, "HF_HOME": str(Path("hub").absolute())}
        try:
            printed = run_script(
                code, HF_HUB_DISABLE_XET=None, HF_HUB_OFFLINE=None, **settings, **THIS_PACKAGE
            )
        finally:
            server.shutdown()
    assert printed.strip() == "weights" and not any("xet" in path for path in server.paths)


@pytest.mark.skipif(os.name == "nt", reason="sends a signal to itself")
def test_ctrl_c_while_paddle_is_imported_ends_quietly():
    code = f"""
import signal, sys
from paddlekit.cli import main

class Interrupting:
    def find_spec(self, name, *arguments):
        if name == "paddle.base.libpaddle":
            try:
                signal.raise_signal({signal.SIGINT:d})
            except KeyboardInterrupt as error:  # as a native module reports it
                raise ImportError("initialization failed") from error

signal.signal(signal.SIGINT, signal.default_int_handler)
sys.meta_path.insert(0, Interrupting())
sys.exit(main(["train", "source"]))
"""
    process = start_script(code, **THIS_PACKAGE)
    output, errors = process.communicate(timeout=300)
    assert (process.returncode, (output + errors).strip()) == (130, "")
